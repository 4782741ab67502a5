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
      : depth(conv.depth()), taps(conv.taps()), panels(panels_of(conv.target_channels)) {}

  Index group_count() const { return product({padded(panels.total), taps, depth}); }

  // `channels` is one of the panels.
  Index offset(Index group, Range channels, Index tap, Index source_channel) const {
    return (group * padded(panels.total) + channels.first) * taps * depth +
           (tap * depth + source_channel) * padded(channels.count);
  }

  // The panels that make up a block of channels.
  template <class Body>
  void for_panels(Range block, const Body& body) const {
    for (Index first = block.first; first < block.end(); first += panels.size) {
      body(Range{first, std::min(panels.size, block.end() - first)});
    }
  }
};

// Partial weight gradients, one for each slot of boxes. Each is (groups, source channels, taps,
// target channels), which is the public layout transposed.
class GradientParts {
 public:
  GradientParts(Scratch& shared, const Conv& conv, Index slots);

  Index pitch() const { return pitch_; }
  // Where the row of a source channel and a tap starts.
  float* row(std::byte* shared, Index slot, Index group, Index source_channel, Index tap) const {
    return parts_.in(shared) +
           ((slot * groups_ + group) * rows_ + source_channel * taps_ + tap) * pitch_;
  }

  // Adds the slots in order, into the public layout. Returns whether all was finite.
  bool reduce(const Run& run, float* gradient) const;

 private:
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
