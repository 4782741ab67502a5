// Batch-norm statistics, and the per-channel coefficients that kernels make of them.
#pragma once

#include "kernels/norm/bend.h"

namespace lamella {

// The rows of the (4, channels) float64 statistics.
enum Statistic { kCount, kMean, kVariance, kInverseDeviation };

// A view of the coefficients. Position i is for channel i % channels.
struct Affine {
  const float *mean, *gain, *shift, *pull, *drag;
  // The ReLU that follows, where one does.
  Bend bend = {};

  struct Lanes {
    Vec mean, gain, shift;
    // Every kernel that needs the normalised value gets it here, so all get the same bits.
    LAMELLA_INLINE Vec apply(Vec x) const { return fma(x - mean, gain, shift); }
  };

  // With this position as the first.
  Affine from(Index i) const { return {mean + i, gain + i, shift + i, pull + i, drag + i, bend}; }

  LAMELLA_INLINE Lanes at(Index i) const {
    return {load(mean + i), load(gain + i), load(shift + i)};
  }
  LAMELLA_INLINE Vec apply(Index i, Vec x) const { return at(i).apply(x); }
  LAMELLA_INLINE Vec centre(Index i, Vec x) const { return x - load(mean + i); }

  struct Slopes {
    Vec mean, gain, pull, drag;
    LAMELLA_INLINE Vec input_gradient(Vec x, Vec grad) const {
      return fma(grad, gain, fma(x - mean, pull, drag));
    }
  };

  LAMELLA_INLINE Slopes slopes_at(Index i) const {
    return {load(mean + i), load(gain + i), load(pull + i), load(drag + i)};
  }
  LAMELLA_INLINE Vec input_gradient(Index i, Vec x, Vec grad) const {
    return slopes_at(i).input_gradient(x, grad);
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

// Adds up (parts, 2, channels) sums of gradient and of gradient * (x - the rounded mean), in order,
// and makes the gradients of scale and shift of them. `totals` is room for one part.
template <class T>
void finish_norm_sums(const T* parts, Index count, Index channels, const double* statistics,
                      double* totals, float* scale_gradient, float* shift_gradient) {
  std::fill_n(totals, 2 * channels, 0.0);
  for (Index part = 0; part < count; ++part, parts += 2 * channels) {
    for (Index i = 0; i < 2 * channels; ++i) totals[i] += parts[i];
  }
  for (Index c = 0; c < channels; ++c) {
    const double mean = statistics[kMean * channels + c],
                 rounding = mean - static_cast<float>(mean);
    const double centred = totals[channels + c] - rounding * totals[c];
    scale_gradient[c] = centred * statistics[kInverseDeviation * channels + c];
    shift_gradient[c] = totals[c];
  }
}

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
