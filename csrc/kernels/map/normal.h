// The parts of GELU, as backends/cpu/idioms.py finds them. All keep NaN.
#pragma once

#include "kernels/elementary.h"

namespace lamella {
namespace elementary {

// exp(-x * x / 2) is 2^n 2^rest, and the low bits of `biased` are n + 127.
struct Bell {
  Vec biased, rest;
};

LAMELLA_INLINE Bell start_bell(Vec x) {
  // At the limit n is -127, which makes the result exactly 0.
  const Vec rounder = splat(kRounder + 127), gain = splat(-0.72134752f);
  const Vec square = no_more_than(x * x, 176), biased = fma(square, gain, rounder);
  return {biased, fma(square, gain, rounder - biased)};
}

LAMELLA_INLINE Vec finish_bell(Bell b) {
  const Vec power = polynomial(
      b.rest, {0.00132647285f, 0.00967151485f, 0.0555073358f, 0.240222424f, 0.693147004f, 1.f});
  return power * (Vec)((WordVec)b.biased << 23);
}

constexpr Staged<start_bell, finish_bell> bell;

// The distribution function, given the bell at x. The rest of the tail is a rational fit with a
// relative error of 5e-9, as far out as the bell is above 0.
LAMELLA_INLINE Vec normal(Vec x, Vec bell) {
  const Vec size = no_more_than(magnitude(x), 14);
  const Vec above =
      polynomial(size, {0.00402017403f, 0.0399840735f, 0.181306481f, 0.435685962f, 0.5f});
  const Vec below =
      polynomial(size, {0.0100769391f, 0.100232586f, 0.464379609f, 1.19448316f, 1.66925681f, 1.f});
  const Vec tail = bell * (above / below);
  return (IntVec)x < 0 ? tail : 1 - tail;
}

// The limit is that of primitives/activation.py, which keeps infinity from meeting zero.
constexpr float kSaturated = 1000;

LAMELLA_INLINE Vec gated(Vec x, Vec gate) { return no_less_than(x, -kSaturated) * gate; }

LAMELLA_INLINE Vec gelu_slope(Vec x, Vec bell, Vec gate) {
  return fma(clamp(x, -kSaturated, kSaturated) * 0.398942280f, bell, gate);
}

}  // namespace elementary
}  // namespace lamella
