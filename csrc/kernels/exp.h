#pragma once

#include "kernels/vec.h"

namespace lamella {

// x - n ln 2, for a whole n. ln 2 comes in two parts, of which the first times n is exact.
LAMELLA_INLINE Vec minus_ln2_times(Vec n, Vec x) {
  return fma(-3.19461849e-5f, n, fma(-0.693115234375f, n, x));
}

// exp(x) for x <= 0, to about one unit in the last place. Results below 1e-38 are zero.
LAMELLA_INLINE Vec exp_of_negative(Vec x) {
  // Adding this leaves round(x / ln 2) in the low bits of the mantissa.
  const Vec rounder = splat(0x1.8p23f);
  const Vec shifted = fma(1.44269504f, x, rounder);
  const Vec rest = minus_ln2_times(shifted - rounder, x);
  Vec series = splat(1.f / 5040);
  for (float coefficient : {1.f / 720, 1.f / 120, 1.f / 24, 1.f / 6, 0.5f, 1.f, 1.f}) {
    series = fma(series, rest, splat(coefficient));
  }
  const Vec power_of_two = (Vec)(((WordVec)shifted + 127) << 23);
  return x < -87.f ? Vec{} : series * power_of_two;
}

LAMELLA_INLINE Vec sigmoid(Vec x) {
  const Vec decay = exp_of_negative(x < 0 ? x : -x);
  return (x < 0 ? decay : splat(1)) / (1 + decay);
}

}  // namespace lamella
