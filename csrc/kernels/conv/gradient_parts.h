// Sums of the weights' gradient, on their way to the public layout.
#pragma once

#include "kernels/conv/tiling.h"
#include "kernels/gemm/gemm.h"

namespace lamella {

// One task's sums, as (taps, source channels, target channels).
struct GradientBlock {
  float* data;
  Index pitch;
  Range sources, targets;

  float* row(Index tap, Index source) const {
    return data + (tap * sources.count + source) * pitch;
  }
};

// Where several tasks add to one weight, each slot of boxes has its own blocks in shared scratch
// memory, and `reduce` adds them up. Otherwise a task keeps its block to itself, and `deliver`s it
// while it is in the cache. Both return whether all was finite.
class GradientParts {
 public:
  GradientParts(Scratch& shared, Scratch& per_worker, const Conv& conv, const Tiling& tiling);

  GradientBlock block(std::byte* shared, std::byte* scratch, Index slot, Index group, Range sources,
                      Range targets) const;
  bool deliver(const GradientBlock& block, Index group, float* gradient) const;
  bool reduce(const Run& run, float* gradient) const;

 private:
  // `rows` counts pairs of a source channel and a tap, from the block's first, in the public order.
  bool transpose_out(const GradientBlock& block, Range rows, Index group, float* gradient) const;

  Split chunks_;
  Index slots_, groups_, taps_, channels_;
  bool sources_last_, own_blocks_;
  Index pitch_, slot_floats_;
  Area<float> parts_;
};

}  // namespace lamella
