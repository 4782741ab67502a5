// The ReLU and its kin, which are so cheap that kernels apply them in passing.
#pragma once

#include "kernels/vec.h"

namespace lamella {

// z times `slope` up to zero, and from there z itself, but no more than `high`. It keeps NaN.
struct Bend {
  float slope = 0;
  float high = NAN;  // NaN is no limit.

  Bend() = default;
  explicit Bend(const Settings& settings) {
    if (settings.has("bend_slope")) slope = settings.real("bend_slope");
    if (settings.has("bend_high")) high = settings.real("bend_high");
  }

  bool is_relu() const { return slope == 0 && std::isnan(high); }
};

// All of these give the value at z, and the part of a gradient that passes there.
struct NoRectifier {
  LAMELLA_INLINE Vec operator()(Vec z) const { return z; }
  LAMELLA_INLINE Vec pass(Vec grad, Vec) const { return grad; }
};

struct Rectifier {
  explicit Rectifier(const Bend& = {}) {}
  LAMELLA_INLINE Vec operator()(Vec z) const { return relu(z); }
  LAMELLA_INLINE Vec pass(Vec grad, Vec z) const { return gate(grad, z); }
};

struct BentRectifier {
  LAMELLA_INLINE BentRectifier(Vec slopes, float limit)
      : slope(slopes), high(splat(limit)), leaks(slopes != 0) {}
  explicit BentRectifier(const Bend& bend) : BentRectifier(splat(bend.slope), bend.high) {}

  LAMELLA_INLINE Vec operator()(Vec z) const { return z <= 0 ? leak(z) : high < z ? high : z; }
  LAMELLA_INLINE Vec pass(Vec grad, Vec z) const {
    return z <= 0 ? leak(grad) : z >= high ? Vec{} : grad;
  }
  // A slope of zero stops infinity too.
  LAMELLA_INLINE Vec leak(Vec value) const { return (Vec)((IntVec)(value * slope) & leaks); }

  Vec slope, high;
  IntVec leaks;
};

template <class Body>
LAMELLA_INLINE auto with_rectifier(const Bend& bend, const Body& body) {
  if (bend.is_relu()) return body(Rectifier());
  return body(BentRectifier(bend));
}

}  // namespace lamella
