// The sigmoid and tanh of the gates, to a few units in the last place.
//
// Both are quotients of exponentials. With exp itself written as a quotient (Pade's of degree 3),
// the one division does the work of half a series. That is faster than the general functions, but
// the sigmoid stops falling at 2e-22.
#pragma once

#include "kernels/exp.h"

namespace lamella::gates {

// exp(x) = power_of_two * (even + odd) / (even - odd), with x held between -limit and limit.
struct Exp {
  Vec power_of_two, even, odd;

  LAMELLA_INLINE Exp(Vec x, float limit) {
    x = clamp(x, -limit, limit);
    // Adding this leaves round(x / ln 2), biased as an exponent, in the low bits of the mantissa.
    const Vec rounder = splat(0x1.8p23f + 127);
    const Vec shifted = fma(1.44269504f, x, rounder);
    const Vec rest = minus_ln2_times(shifted - rounder, x), square = rest * rest;
    power_of_two = (Vec)((WordVec)shifted << 23);
    even = fma(1.f / 10, square, splat(1));
    odd = rest * fma(1.f / 120, square, splat(0.5f));
  }
};

LAMELLA_INLINE Vec sigmoid(Vec x) {
  const Exp e(x, 50);
  const Vec above = e.power_of_two * (e.even + e.odd);
  return above / (above + (e.even - e.odd));
}

// Grouped so that nothing cancels near zero.
LAMELLA_INLINE Vec tanh(Vec x) {
  const Exp e(x + x, 20);
  const Vec less = e.power_of_two - 1, more = e.power_of_two + 1;
  return fma(less, e.even, more * e.odd) / fma(more, e.even, less * e.odd);
}

LAMELLA_INLINE Vec sigmoid_slope(Vec y) { return fma(-y, y, y); }
LAMELLA_INLINE Vec tanh_slope(Vec y) { return fma(-y, y, splat(1)); }

}  // namespace lamella::gates
