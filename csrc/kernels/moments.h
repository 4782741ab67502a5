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

  // Writes (3, channels). `bias`, if given, was added to the values after they were measured.
  void merge(std::byte* shared, const float* bias, double* moments) const;

  // Writes the plain sum of each channel.
  void total(std::byte* shared, float* sums) const;

 private:
  Index blocks_ = 0, channels_ = 0;
  Area<Index> counts_;
  Area<float> parts_;  // (blocks, 3, channels): centre, sum about it, sum of squares about it
  Area<double> merged_;
};

}  // namespace lamella
