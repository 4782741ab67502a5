// Winograd's matrices for one axis, as rules that take `kIn` vectors to `kOut`.
#pragma once

#include "kernels/vec.h"

namespace lamella {

// The points are 0 if their count is even, then pairs +a and -a, and last infinity. A pair shares
// the sums of its even and of its odd terms. The values are short in binary, and close to those
// that magnify rounding errors least.
template <int Points>
struct Interpolation {
  static constexpr int kZeros = 1 - Points % 2, kPairs = (Points - 1) / 2;

  static constexpr double point(int pair) {
    constexpr double values[][4] = {{1},
                                    {0.375, 1.25},
                                    {0.625, 1.5},
                                    {0.3125, 0.875, 1.625},
                                    {0.5, 1, 2},
                                    {0.25, 0.6875, 1.125, 2},
                                    {0.4375, 0.8125, 1.25, 2.25}};
    return values[Points - 4][pair];
  }

  static constexpr double power(int pair, int exponent) {
    return exponent == 0 ? 1 : point(pair) * power(pair, exponent - 1);
  }

  // The coefficient of y^degree in the product of (y - a^2) over all pairs but `skipped`.
  static constexpr double even_coefficient(int skipped, int degree) {
    double coefficients[kPairs + 1] = {1};
    for (int pair = 0; pair < kPairs; ++pair) {
      if (pair == skipped) continue;
      for (int i = kPairs; i >= 0; --i) {
        coefficients[i] = (i ? coefficients[i - 1] : 0) - power(pair, 2) * coefficients[i];
      }
    }
    return coefficients[degree];
  }

  // Lagrange's denominators, for the point 0 and for a pair. The filter's transform carries them.
  static constexpr double zero_weight() { return 1 / even_coefficient(-1, 0); }
  static constexpr double pair_weight(int pair) {
    double denominator = 2 * power(pair, 1 + kZeros);
    for (int other = 0; other < kPairs; ++other) {
      if (other != pair) denominator *= power(pair, 2) - power(other, 2);
    }
    return 1 / denominator;
  }
};

// Calls `body` with each number below Count as a compile-time constant.
template <class Body, int... i>
LAMELLA_INLINE void unrolled(const Body& body, std::integer_sequence<int, i...>) {
  (body(std::integral_constant<int, i>{}), ...);
}

template <int Count, class Body>
LAMELLA_INLINE void unrolled(const Body& body) {
  unrolled(body, std::make_integer_sequence<int, Count>{});
}

// B': each point's Lagrange numerator, applied to the inputs.
template <int Points>
struct InputRule {
  static constexpr int kIn = Points, kOut = Points;
  using Math = Interpolation<Points>;

  // The polynomial in y = x^2, on every second input.
  template <int Skipped>
  static LAMELLA_INLINE Vec even_sum(const Vec* in) {
    constexpr int kDegree = Math::kPairs - (Skipped >= 0);
    Vec sum = in[2 * kDegree];
    unrolled<kDegree>([&](auto i) LAMELLA_LAMBDA {
      constexpr float kFactor = Math::even_coefficient(Skipped, i);
      sum = fma(kFactor, in[2 * i], sum);
    });
    return sum;
  }

  static LAMELLA_INLINE void apply(const Vec* in, Vec* out) {
    if constexpr (Math::kZeros) *out++ = even_sum<-1>(in++);
    unrolled<Math::kPairs>([&](auto pair) LAMELLA_LAMBDA {
      constexpr float kPoint = Math::point(pair);
      const Vec upper = even_sum<pair>(in + 1), lower = even_sum<pair>(in);
      out[2 * pair] = fma(kPoint, lower, upper);
      // Without the point 0, the denominators of a pair differ in sign. That is taken in here.
      out[2 * pair + 1] = Math::kZeros ? fma(-kPoint, lower, upper) : fma(kPoint, lower, -upper);
    });
    out[2 * Math::kPairs] = even_sum<-1>(in);
  }
};

// A, or with `Weighted` G: a polynomial of `Terms` coefficients, evaluated at each point.
template <int Points, int Terms, bool Weighted>
struct Evaluate {
  static constexpr int kIn = Terms, kOut = Points;
  using Math = Interpolation<Points>;

  static LAMELLA_INLINE void apply(const Vec* in, Vec* out) {
    constexpr float kZeroWeight = Weighted ? Math::zero_weight() : 1;
    if constexpr (Math::kZeros) *out++ = in[0] * kZeroWeight;
    unrolled<Math::kPairs>([&](auto pair) LAMELLA_LAMBDA {
      Vec sums[2];
      unrolled<Terms>([&](auto i) LAMELLA_LAMBDA {
        constexpr int kPair = decltype(pair)::value;
        constexpr float kFactor = Math::power(kPair, i) * (Weighted ? Math::pair_weight(kPair) : 1);
        sums[i % 2] = i < 2 ? in[i] * kFactor : fma(kFactor, in[i], sums[i % 2]);
      });
      out[2 * pair] = sums[0] + sums[1];
      out[2 * pair + 1] = sums[0] - sums[1];
    });
    out[2 * Math::kPairs] = in[Terms - 1];
  }
};

// A', or with `Weighted` G': the transpose of `Evaluate`.
template <int Points, int Terms, bool Weighted>
struct Combine {
  static constexpr int kIn = Points, kOut = Terms;
  using Math = Interpolation<Points>;

  static LAMELLA_INLINE void apply(const Vec* in, Vec* out) {
    constexpr float kZeroWeight = Weighted ? Math::zero_weight() : 1;
    if constexpr (Math::kZeros) out[0] = *in++ * kZeroWeight;
    out[Terms - 1] = in[2 * Math::kPairs];
    unrolled<Math::kPairs>([&](auto pair) LAMELLA_LAMBDA {
      const Vec plus = in[2 * pair], minus = in[2 * pair + 1];
      const Vec parts[2] = {plus + minus, plus - minus};
      unrolled<Terms>([&](auto i) LAMELLA_LAMBDA {
        constexpr int kPair = decltype(pair)::value;
        constexpr float kFactor = Math::power(kPair, i) * (Weighted ? Math::pair_weight(kPair) : 1);
        if constexpr (kPair == 0 && i >= Math::kZeros && i != Terms - 1) {
          out[i] = parts[i % 2] * kFactor;
        } else {
          out[i] = kFactor == 1 ? out[i] + parts[i % 2] : fma(kFactor, parts[i % 2], out[i]);
        }
      });
    });
  }
};

struct Identity {
  static constexpr int kIn = 1, kOut = 1;
  static LAMELLA_INLINE void apply(const Vec* in, Vec* out) { out[0] = in[0]; }
};

}  // namespace lamella
