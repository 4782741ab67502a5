// Elementary functions over the whole range of float, each to a few units in the last place. At
// zeros, infinities and NaN they answer as the C library does.
#pragma once

#include <limits>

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

LAMELLA_INLINE Vec two_to_the(IntVec n) { return (Vec)((WordVec)(n + 127) << 23); }

// exp(x) = 2^n (1 + rise)
struct Exponential {
  IntVec n;
  Vec rise;
};

LAMELLA_INLINE Exponential exponential(Vec x) {
  const Vec shifted = fma(1.44269504f, x, splat(kRounder));
  const Vec rest = minus_ln2_times(shifted - kRounder, x);
  const Vec series = polynomial(rest, {1.f / 5040, 1.f / 720, 1.f / 120, 1.f / 24, 1.f / 6, 0.5f});
  return {(IntVec)((WordVec)shifted - (WordVec)splat(kRounder)), fma(series, rest * rest, rest)};
}

// The power of two comes in two factors, since it may itself be beyond a float.
LAMELLA_INLINE Vec exp(Vec x) {
  const auto [n, rise] = exponential(clamp(x, -104, 89));
  const Vec first = two_to_the(n >> 1);
  return fma(rise, first, first) * two_to_the(n - (n >> 1));
}

LAMELLA_INLINE Vec expm1(Vec x) {
  const auto [n, rise] = exponential(clamp(x, -20, 89));
  const Vec half = two_to_the(n - 1);
  return magnitude(x) < 0x1p-60f ? x : 2 * fma(rise, half, half - 0.5f);
}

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

// log(x) + small. log(1 + e) is 2 atanh(s) with s = e / (2 + e), and 2s is e - s e.
LAMELLA_INLINE Vec log_plus(Vec x, Vec small) {
  const auto [n, excess] = binade(x);
  const Vec s = excess / (2 + excess), square = s * s;
  const Vec series = polynomial(square, {2.f / 9, 2.f / 7, 2.f / 5, 2.f / 3});
  const Vec result = minus_ln2_times(-n, fma(s, fma(series, square, -excess), small) + excess);
  return (x > 0) & (x < kInfinity) ? result : x == 0 ? splat(-kInfinity) : x < 0 ? splat(kNaN) : x;
}

LAMELLA_INLINE Vec log(Vec x) { return log_plus(x, Vec{}); }

LAMELLA_INLINE Vec log1p(Vec x) {
  const Vec sum = 1 + x;
  return x == 0 ? x : log_plus(sum, (x - (sum - 1)) / sum);
}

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

// From 2^23 on, every float is whole.
LAMELLA_INLINE Vec floor(Vec x) {
  const Vec nearest = with_sign_of(x, magnitude(x) + 0x1p23f - 0x1p23f);
  return magnitude(x) < 0x1p23f ? (nearest > x ? nearest - 1 : nearest) : x;
}

template <std::size_t Count>
LAMELLA_INLINE DoubleVec series_in(DoubleVec x, const double (&coefficients)[Count]) {
  DoubleVec result = coefficients[0] - DoubleVec{};
  LAMELLA_UNROLL
  for (std::size_t i = 1; i < Count; ++i) result = result * x + coefficients[i];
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
