// Functions built on exp, each to a few units in the last place. All keep NaN.
#pragma once

#include "kernels/exp.h"

namespace lamella {

LAMELLA_INLINE Vec magnitude(Vec x) { return (Vec)((IntVec)x & 0x7FFFFFFF); }
LAMELLA_INLINE Vec with_sign_of(Vec x, Vec size) {
  return bit_or(size, (Vec)((WordVec)x >> 31 << 31));
}

LAMELLA_INLINE Vec clip(Vec x, float low, float high) {
  const Vec raised = x < low ? splat(low) : x;
  return raised > high ? splat(high) : raised;
}

// Coefficients come highest power first.
template <std::size_t Count>
LAMELLA_INLINE Vec polynomial(Vec x, const float (&coefficients)[Count]) {
  Vec result = splat(coefficients[0]);
  LAMELLA_UNROLL
  for (std::size_t i = 1; i < Count; ++i) result = fma(result, x, splat(coefficients[i]));
  return result;
}

// exp(x) - 1 for x <= 0. Near zero the subtraction would cancel, so a series takes over.
LAMELLA_INLINE Vec expm1_of_negative(Vec x) {
  const Vec series = polynomial(x, {1.f / 720, 1.f / 120, 1.f / 24, 1.f / 6, 0.5f, 1.f});
  return x > -0.25f ? x * series : exp_of_negative(x) - 1;
}

LAMELLA_INLINE Vec hyperbolic_tangent(Vec x) {
  const Vec rise = magnitude(expm1_of_negative(-2 * magnitude(x)));
  return with_sign_of(x, rise / (2 - rise));
}

// log(1 + exp(x)). The logarithm is the series of 2 atanh(d / (2 + d)), for d from 0 to 1.
LAMELLA_INLINE Vec softplus(Vec x) {
  const Vec decay = exp_of_negative(-magnitude(x)), ratio = decay / (2 + decay);
  const Vec series = polynomial(
      ratio * ratio, {2.f / 15, 2.f / 13, 2.f / 11, 2.f / 9, 2.f / 7, 2.f / 5, 2.f / 3, 2.f});
  return fma(series, ratio, relu(x));
}

}  // namespace lamella
