// Batch-norm statistics, and the per-channel coefficients that kernels make of them.
#pragma once

#include "kernels/vec.h"

namespace lamella {

// The rows of the (4, channels) float64 statistics.
enum Statistic { kCount, kMean, kVariance, kInverseDeviation };

// A view of the coefficients. Position i is for channel i % channels.
struct Affine {
  const float *mean, *gain, *shift, *pull, *drag;

  LAMELLA_INLINE Vec centre(Index at, Vec x) const { return x - load(mean + at); }

  // Every kernel that needs the normalised value gets it here, so all get the same bits.
  LAMELLA_INLINE Vec apply(Index at, Vec x) const {
    return fma(centre(at, x), load(gain + at), load(shift + at));
  }

  LAMELLA_INLINE Vec input_gradient(Index at, Vec x, Vec delta) const {
    return fma(delta, load(gain + at), fma(centre(at, x), load(pull + at), load(drag + at)));
  }
};

// What coefficients are made from. All but the statistics may be null.
struct NormOperands {
  const double* statistics;
  const float* scale = nullptr;
  const float* shift = nullptr;
  const float* scale_gradient = nullptr;
  const float* shift_gradient = nullptr;
};

class AffineTable {
 public:
  AffineTable() = default;
  // `length` is a multiple of `channels`.
  AffineTable(Scratch& shared, Index channels, Index length)
      : channels_(channels), length_(length), rows_(shared.add(product({5, pitch()}))) {}

  Affine fill(std::byte* shared, const NormOperands& operands) const;

 private:
  Index pitch() const { return round_up(length_, kLanes) + kLanes; }

  Index channels_ = 0, length_ = 0;
  Area<float> rows_;
};

}  // namespace lamella
