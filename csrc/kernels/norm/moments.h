// Per-channel count, mean and sum of squared deviations, gathered a block at a time.
#pragma once

#include "kernels/grid.h"

namespace lamella {

// Each block is measured about its own rounded mean while it is in the cache, so that float32
// loses nothing to a large mean. Blocks are then merged in float64, in a fixed order.
class MomentParts {
 public:
  MomentParts() = default;
  MomentParts(Scratch& shared, Index blocks, Index channels);

  // Measures the cells of `grid`, whose first float is the first of `channels`. They must be the
  // same cells for all channels of one block.
  void measure(std::byte* shared, Index block, const Grid& grid, Range channels) const;

  // The same, from the (2, padded channels) sums of x - centre and of its square that a caller has
  // made. A channel whose centre proves too far from its mean is measured again.
  void keep(std::byte* shared, Index block, const Grid& grid, Range channels, const float* centres,
            const float* sums) const;

  // Writes (3, channels). `bias`, if given, was added to the values after they were measured.
  void merge(std::byte* shared, const float* bias, double* moments) const;

 private:
  // Stores the (centre, sum, squares) that `moments(channel, lanes)` gives for each vector.
  template <class Moments>
  void store_block(std::byte* shared, Index block, Index cells, Range channels,
                   const Moments& moments) const;

  Index blocks_ = 0, channels_ = 0;
  Area<Index> counts_;
  Area<float> parts_;  // (blocks, 3, channels): centre, sum about it, sum of squares about it
};

// Writes and returns values near the mean of each channel, in whole vectors, which it also reads.
const float* guess_centres(const Grid& grid, Index channels, float* centres);

}  // namespace lamella
