#pragma once

#include "kernels/conv/algorithm.h"

namespace lamella {

// The depthwise convolution of one box. Each channel reads only its own lane, so there is no
// product to speak of: a window slides along a line, and a loaded cell serves every tap that meets
// it.
class Depthwise {
 public:
  // For boxes of at most this size and this many channels.
  Depthwise(Scratch& per_worker, const Conv& conv, const Extents& box, Index channels);

  struct Filter {
    const float* weights;  // packed
    const float* bias;     // or null
    bool relu;
  };

  // Writes whole vectors of the source's channels to each cell of `result`.
  void compute(const Image& source, const Box& box, const Filter& filter, const Grid& result,
               Prefetcher& prefetcher, std::byte* scratch) const;

  // Neighbouring taps along a line: where the first reads for target 0, and where its weights are.
  struct TapRun {
    Index cell, weight;
    std::uint32_t present;  // A bit for each of the cells that a strip of targets reads.
  };

 private:
  const Conv conv_;
  const Area<float> patch_, bias_;
  const Area<TapRun> runs_;
};

Shared<Algorithm> depthwise_forward(const Conv&, const Tiling&, const Scratch& taken,
                                    bool with_sums);
Shared<Algorithm> depthwise_weight_gradient(const Conv&, const Tiling&, const Scratch& taken);

}  // namespace lamella
