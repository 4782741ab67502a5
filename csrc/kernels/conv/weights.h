// Packing weights from their public layout into the panels that products read.
#pragma once

#include "kernels/conv/geometry.h"
#include "kernels/gemm/gemm.h"

namespace lamella {

// A block of one group's weights, as (panels of target channels, taps, source channels, panel
// width). The last panel is padded with zeros to whole vectors.
struct PackedBlock {
  float* data;
  Index taps;
  Range targets, sources;

  float* at(Range panel, Index tap, Index source) const {
    return data + (panel.first - targets.first) * taps * sources.count +
           (tap * sources.count + source - sources.first) * padded(panel.count);
  }
};

// All weights, a block for each group. A convolution and its transpose pack differently.
struct PackedWeights {
  Index groups, depth, taps;
  Split panels;

  explicit PackedWeights(const Conv& conv)
      : groups(conv.groups),
        depth(conv.depth()),
        taps(conv.taps()),
        panels(conv.lanewise ? Split{conv.target_channels, kLanes}
                             : panels_of(conv.target_channels)) {}

  // In whole cache lines.
  Index count() const {
    return round_up(product({groups, padded(panels.total), taps, depth}), kLineFloats);
  }

  PackedBlock block(float* packed, Index group) const {
    return {
        packed + group * padded(panels.total) * taps * depth, taps, {0, panels.total}, {0, depth}};
  }
};

// Packs some channels of one group, which `block` must have room for.
void pack_block(const Conv& conv, const float* weights, Index group, Range targets, Range sources,
                const PackedBlock& block);

void pack_weights(const Run& run, const Conv& conv, const float* weights, float* packed);

}  // namespace lamella
