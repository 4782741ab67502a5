// Between the public layout of weights and those that the algorithms work in.
#pragma once

#include "kernels/conv/gemm.h"
#include "kernels/conv/geometry.h"

namespace lamella {

// Packed weights are (groups, panels of target channels, taps, source channels, panel width), with
// the last panel padded by zeros to whole vectors. A convolution and its transpose pack
// differently.
struct PackedWeights {
  Index depth, taps;
  Split panels;

  explicit PackedWeights(const Conv& conv)
      : depth(conv.depth()),
        taps(conv.taps()),
        panels(conv.lanewise ? Split{conv.target_channels, kLanes}
                             : panels_of(conv.target_channels)) {}

  Index group_count() const { return product({padded(panels.total), taps, depth}); }

  // Of all groups, in whole cache lines.
  Index count(Index groups) const {
    return round_up(product({groups, group_count()}), kCacheLine / sizeof(float));
  }

  // `channels` is one of the panels.
  Index offset(Index group, Range channels, Index tap, Index source_channel) const {
    return (group * padded(panels.total) + channels.first) * taps * depth +
           (tap * depth + source_channel) * padded(channels.count);
  }
};

void pack_weights(const Run& run, const Conv& conv, const float* weights, float* packed);

// Partial weight gradients, one for each slot of boxes. Each is (groups, chunks of source channels,
// taps, channels of the chunk, target channels).
class GradientParts {
 public:
  GradientParts(Scratch& shared, const Conv& conv, const Split& chunks, Index slots);

  Index pitch() const { return pitch_; }
  // Where the rows of one chunk and tap start.
  float* row(std::byte* shared, Index slot, Index group, Range chunk, Index tap) const {
    const Index first = (slot * groups_ + group) * rows_ + chunk.first * taps_ + tap * chunk.count;
    return parts_.in(shared) + first * pitch_;
  }

  // Adds the slots in order, into the public layout. Returns whether all was finite.
  bool reduce(const Run& run, float* gradient) const;

 private:
  Split chunks_;
  Index slots_, groups_, taps_, rows_, channels_, pitch_;
  Area<float> parts_;
};

// The floats between rows of `channels`. Long rows are an odd number of cache lines apart, so that
// a walk down a column spreads over the whole cache.
inline Index column_friendly_pitch(Index channels) {
  constexpr Index kLine = kCacheLine / sizeof(float);
  return channels <= 2 * kLine ? padded(channels) : (ceil_div(channels, kLine) | 1) * kLine;
}

}  // namespace lamella
