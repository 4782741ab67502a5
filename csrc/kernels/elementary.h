// Elementary functions over the whole range of float, each to a few units in the last place. At
// infinities and NaN they answer as the C library does.
#pragma once

#include <limits>
#include <tuple>

#include "kernels/special.h"

namespace lamella {
namespace elementary {

constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr float kNaN = std::numeric_limits<float>::quiet_NaN();
// Adding this leaves the nearest whole number in the low bits of the mantissa.
constexpr float kRounder = 0x1.8p23f;

// Half of a vector's lanes, and doubles for them.
typedef float HalfVec __attribute__((vector_size(kLanes * 2)));
typedef double DoubleVec __attribute__((vector_size(kLanes * 4)));
typedef std::uint64_t LongVec __attribute__((vector_size(kLanes * 4)));

template <std::size_t First, std::size_t... lane>
LAMELLA_INLINE DoubleVec widened(Vec x, std::index_sequence<lane...>) {
#if defined(LAMELLA_AVX2)
  return _mm256_cvtps_pd(_mm256_extractf128_ps(x, First != 0));
#else
  return DoubleVec{x[First + lane]...};
#endif
}

template <std::size_t... lane>
LAMELLA_INLINE Vec narrowed(DoubleVec low, DoubleVec high, std::index_sequence<lane...>) {
  const HalfVec a = __builtin_convertvector(low, HalfVec);
  const HalfVec b = __builtin_convertvector(high, HalfVec);
#if defined(LAMELLA_AVX2)
  return _mm256_set_m128(b, a);
#else
  return Vec{a[lane]..., b[lane]...};
#endif
}

// Applies a function of doubles.
template <class Function, class... Vecs>
LAMELLA_INLINE Vec in_double(const Function& function, Vecs... x) {
  constexpr std::make_index_sequence<kLanes / 2> half;
  return narrowed(function(widened<0>(x, half)...), function(widened<kLanes / 2>(x, half)...),
                  half);
}

LAMELLA_INLINE bool any(IntVec mask) { return __builtin_expect(any_nonzero((Vec)mask), false); }

// Has the C library compute the lanes that are `rare`.
template <class Function>
__attribute__((noinline, cold)) Vec patched(Vec result, IntVec rare, Vec a, Vec b,
                                            Function function) {
  for (int lane = 0; lane < kLanes; ++lane) {
    if (rare[lane]) result[lane] = function(a[lane], b[lane]);
  }
  return result;
}

// A function in stages. Taking several vectors through one stage before the next hides latencies
// that are too long for the processor to look across.
template <auto... stages>
struct Staged {
  LAMELLA_INLINE Vec operator()(Vec x) const { return std::get<0>(through<stages...>(x)); }

  template <class... Vecs>
  static LAMELLA_INLINE void apply(Vecs&... x) {
    std::tie(x...) = through<stages...>(x...);
  }

 private:
  template <auto stage, auto... later, class... Values>
  static LAMELLA_INLINE auto through(Values... values) {
    const std::tuple results{stage(values)...};
    if constexpr (sizeof...(later) == 0) {
      return results;
    } else {
      return resume<later...>(results, std::index_sequence_for<Values...>{});
    }
  }

  template <auto... later, class Results, std::size_t... k>
  static LAMELLA_INLINE auto resume(const Results& results, std::index_sequence<k...>) {
    return through<later...>(std::get<k>(results)...);
  }
};

// exp(t) is 2^n exp(rest), or after `with_series` 2^n (1 + rest). t is a function of x, and the
// low bits of `biased` are n + 254.
struct Exponential {
  Vec x;
  WordVec biased;
  Vec rest;

  // 2^(n + shift)
  LAMELLA_INLINE Vec scale(int shift = 0) const { return (Vec)((biased + (shift - 127)) << 23); }
};

LAMELLA_INLINE Exponential reduced(Vec x, Vec t) {
  const Vec rounder = splat(kRounder + 254), biased = fma(1.44269504f, t, rounder);
  return {x, (WordVec)biased, minus_ln2_times(biased - rounder, t)};
}

LAMELLA_INLINE Exponential with_series(Exponential e) {
  const Vec square = e.rest * e.rest;
  const Vec high = polynomial(e.rest, {1.f / 5040, 1.f / 720, 1.f / 120, 1.f / 24});
  return {e.x, e.biased, fma(fma(high, square, fma(1.f / 6, e.rest, splat(0.5f))), square, e.rest)};
}

// The power of two comes in two factors, since it may itself be beyond a float.
LAMELLA_INLINE Exponential start_exp(Vec x) { return reduced(x, clamp(x, -104, 89)); }
LAMELLA_INLINE Vec finish_exp(Exponential e) {
  const WordVec first = e.biased >> 1 << 23;
  return fma(e.rest, (Vec)first, (Vec)first) * (Vec)((e.biased << 23) - first);
}

LAMELLA_INLINE Exponential start_expm1(Vec x) { return reduced(x, clamp(x, -20, 89)); }
LAMELLA_INLINE Vec finish_expm1(Exponential e) {
  return magnitude(e.x) < 0x1p-60f ? e.x : 2 * fma(e.rest, e.scale(-1), e.scale(-1) - 0.5f);
}

LAMELLA_INLINE Exponential start_logistic(Vec x) { return reduced(x, clamp(-x, -20, 89)); }
LAMELLA_INLINE Vec finish_logistic(Exponential e) {
  return 1 / fma(1 + e.rest, e.scale(), splat(1));
}

LAMELLA_INLINE Exponential start_tanh(Vec x) {
  return reduced(x, clamp(-2 * magnitude(x), -20, 0));
}
LAMELLA_INLINE Vec finish_tanh(Exponential e) {
  const Vec rise = fma(e.rest, e.scale(), e.scale() - 1);
  return with_sign_of(e.x, magnitude(rise) / (rise + 2));
}

constexpr Staged<start_exp, with_series, finish_exp> exp;
constexpr Staged<start_expm1, with_series, finish_expm1> expm1;
constexpr Staged<start_logistic, with_series, finish_logistic> logistic;
constexpr Staged<start_tanh, with_series, finish_tanh> tanh;

// x = 2^n (1 + excess), with 1 + excess between the roots of 1/2 and 2. For a finite x > 0.
struct Binade {
  Vec n, excess;
};

LAMELLA_INLINE Binade binade(Vec x) {
  const IntVec subnormal = x < 0x1p-126f;
  const WordVec bits = (WordVec)(subnormal ? x * 0x1p24f : x);
  const IntVec n = (IntVec)(bits - (WordVec)splat(0.70710678f)) >> 23;
  return {__builtin_convertvector(n - (subnormal & 24), Vec), (Vec)(bits - ((WordVec)n << 23)) - 1};
}

// log(1 + e) is 2 atanh(s) with s = e / (2 + e), and 2s is e - s e. Where the result is not finite,
// n is that result.
struct Logarithm {
  Vec n, excess, s;
};

LAMELLA_INLINE Logarithm start_log(Vec x) {
  const auto [n, excess] = binade(x);
  const Vec nan_if_negative = (Vec)(x < 0);
  return {bit_or(x == 0          ? splat(-kInfinity)
                 : x < kInfinity ? n
                                 : x,
                 nan_if_negative),
          excess, Vec{}};
}

// Near 0, where the rounding of 1 + x would matter, x is itself the excess.
LAMELLA_INLINE Logarithm start_log1p(Vec x) {
  const Logarithm rounded = start_log(1 + x);
  return {rounded.n, rounded.n == 0 ? x : rounded.excess, Vec{}};
}

LAMELLA_INLINE Logarithm with_ratio(Logarithm l) {
  return {l.n, l.excess, l.excess / (2 + l.excess)};
}

LAMELLA_INLINE Vec finish_log(Logarithm l) {
  const Vec square = l.s * l.s, series = polynomial(square, {2.f / 9, 2.f / 7, 2.f / 5, 2.f / 3});
  return minus_ln2_times(-l.n, fma(l.s, fma(series, square, -l.excess), l.excess));
}

constexpr Staged<start_log, with_ratio, finish_log> log;
constexpr Staged<start_log1p, with_ratio, finish_log> log1p;

// sin(x + Quarters * pi / 2)
template <int Quarters>
LAMELLA_INLINE Vec shifted_sine(Vec x) {
  const Vec shifted = fma(0.636619772f, x, splat(kRounder));
  // pi / 2 comes in two parts, of which the first times n is exact.
  const auto reduce = [](DoubleVec angle, DoubleVec n) LAMELLA_LAMBDA {
    return angle - n * 0x1.921fb544p0 - n * 0x1.0b4611a626331p-34;
  };
  const Vec rest = in_double(reduce, x, shifted - kRounder), square = rest * rest;
  const Vec sine = rest * polynomial(square, {1.f / 362880, -1.f / 5040, 1.f / 120, -1.f / 6, 1.f});
  const Vec cosine = polynomial(square, {1.f / 40320, -1.f / 720, 1.f / 24, -0.5f, 1.f});
  const WordVec quadrant = (WordVec)shifted + Quarters;
  const Vec size = (IntVec)(quadrant << 31) < 0 ? cosine : sine;
  const Vec result = (Vec)((WordVec)size ^ (quadrant >> 1 << 31));
  const IntVec large = magnitude(x) > 1e5f;
  if (!any(large)) return result;
  return patched(result, large, x, x,
                 [](float a, float) { return Quarters ? std::cos(a) : std::sin(a); });
}

LAMELLA_INLINE Vec sin(Vec x) { return shifted_sine<0>(x); }
LAMELLA_INLINE Vec cos(Vec x) { return shifted_sine<1>(x); }

LAMELLA_INLINE Vec copysign(Vec size, Vec sign) { return with_sign_of(sign, magnitude(size)); }

// Both keep NaN, as NumPy's do.
LAMELLA_INLINE Vec minimum(Vec a, Vec b) { return bit_or(a < b ? a : b, (Vec)(a != a)); }
LAMELLA_INLINE Vec maximum(Vec a, Vec b) { return bit_or(a > b ? a : b, (Vec)(a != a)); }

// Both keep NaN. Written as selections, these would take GCC two instructions each.
LAMELLA_INLINE Vec no_more_than(Vec x, float limit) {
#if defined(LAMELLA_AVX2)
  return _mm256_min_ps(splat(limit), x);
#else
  return x > limit ? splat(limit) : x;
#endif
}

LAMELLA_INLINE Vec no_less_than(Vec x, float limit) {
#if defined(LAMELLA_AVX2)
  return _mm256_max_ps(splat(limit), x);
#else
  return x < limit ? splat(limit) : x;
#endif
}

// From 2^23 on, every float is whole.
LAMELLA_INLINE Vec floor(Vec x) {
  const Vec nearest = with_sign_of(x, magnitude(x) + 0x1p23f - 0x1p23f);
  return magnitude(x) < 0x1p23f ? (nearest > x ? nearest - 1 : nearest) : x;
}

template <std::size_t Count>
LAMELLA_INLINE DoubleVec series_in(DoubleVec x, const double (&coefficients)[Count]) {
  DoubleVec result = coefficients[0] - DoubleVec{};
  LAMELLA_UNROLL
  for (std::size_t i = 1; i < Count; ++i) {
#if defined(LAMELLA_AVX2)
    result = _mm256_fmadd_pd(result, x, coefficients[i] - DoubleVec{});
#else
    result = result * x + coefficients[i];
#endif
  }
  return result;
}

// (2^n (1 + excess))^y. In float, the error of the logarithm would grow with the exponent.
LAMELLA_INLINE DoubleVec positive_power(DoubleVec n, DoubleVec excess, DoubleVec y) {
  constexpr double kLn2 = 0.6931471805599453, kLimit = 200, kWhole = 0x1.8p52;
  const DoubleVec s = excess / (2 + excess), limit = kLimit - DoubleVec{};
  const DoubleVec series = series_in(s * s, {2. / 11, 2. / 9, 2. / 7, 2. / 5, 2. / 3, 2.});
  DoubleVec binary = y * (n + s * series * (1 / kLn2));
  binary = binary > limit ? limit : binary;
  binary = binary < -limit ? -limit : binary;
  const DoubleVec shifted = binary + kWhole, rest = (binary - (shifted - kWhole)) * kLn2;
  return (DoubleVec)(((LongVec)shifted + 1023) << 52) *
         series_in(rest, {1. / 40320, 1. / 5040, 1. / 720, 1. / 120, 1. / 24, 1. / 6, 0.5, 1., 1.});
}

LAMELLA_INLINE Vec power(Vec x, Vec y) {
  const auto [n, excess] = binade(magnitude(x));
  Vec result = in_double([](auto... parts) LAMELLA_LAMBDA { return positive_power(parts...); }, n,
                         excess, y);
  result = x == 0 ? (y > 0 ? Vec{} : y < 0 ? splat(kInfinity) : splat(1)) : result;
  const IntVec whole = floor(y) == y, odd = whole & (floor(y * 0.5f) * 2 != y);
  result = (x < 0) & ~whole ? splat(kNaN) : odd ? with_sign_of(x, result) : result;
  const IntVec rare = ~((magnitude(x) < kInfinity) & (magnitude(y) < kInfinity));
  if (!any(rare)) return result;
  return patched(result, rare, x, y, [](float a, float b) { return std::pow(a, b); });
}

// The angle is brought to within pi / 8 of an axis or a diagonal, where the series is short.
LAMELLA_INLINE Vec atan2(Vec y, Vec x) {
  constexpr float kPi = 3.14159265f;
  const IntVec steep = magnitude(y) > magnitude(x);
  const Vec low = magnitude(steep ? x : y), high = magnitude(steep ? y : x);
  const IntVec diagonal = low > 0.41421356f * high;
  const Vec ratio = (diagonal ? low - high : low) / (diagonal ? low + high : high);
  const Vec t = high == 0 ? Vec{} : ratio;
  Vec angle = t * polynomial(t * t, {1.f / 17, -1.f / 15, 1.f / 13, -1.f / 11, 1.f / 9, -1.f / 7,
                                     1.f / 5, -1.f / 3, 1.f});
  angle = diagonal ? angle + kPi / 4 : angle;
  angle = steep ? kPi / 2 - angle : angle;
  const Vec result = with_sign_of(y, (IntVec)x < 0 ? kPi - angle : angle);
  const IntVec rare = ~((low < 1e38f) & (high < 1e38f)) | ((high < 1e-37f) & (high != 0));
  if (!any(rare)) return result;
  return patched(result, rare, y, x, [](float a, float b) { return std::atan2(a, b); });
}

}  // namespace elementary
}  // namespace lamella
