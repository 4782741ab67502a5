// One description for a convolution and for its transpose: targets that gather from a source.
//
// Along each axis the targets fall into phases. Within a phase, targets and sources lie on evenly
// spaced lattices, and target j reads the source cells j * stride + u for u below `taps`. So no
// algorithm sees a dilation, and a transposed convolution multiplies no inserted zeros.
#pragma once

#include "kernels/grid.h"

namespace lamella {

// `count` coordinates from `first`, `step` apart. Some may lie outside the image.
struct Stretch {
  Index first, step, count;

  Index operator[](Index i) const { return first + i * step; }
  // The positions whose coordinates are from 0 up to `size`.
  Range inside(Index size) const;
};

// Some targets of one phase, the sources that they read, and the kernel's taps in reading order.
struct Span {
  Stretch targets, sources, taps;
};

class Lattice {
 public:
  Lattice() = default;
  Lattice(const WindowAxis& axis, bool transposed, bool any_size);

  // At most `count` targets of a phase, from its `first`.
  Span span(Index phase, Index first, Index count) const;
  Index sources_for(Index targets) const { return (targets - 1) * stride + taps; }

  Index phases = 1;
  Index stride = 1;
  Index targets = 1;  // in the longest phase
  Index taps = 1;     // in the phase with most
  double mean_taps = 1;
  bool same_taps = true;  // in all phases

 private:
  WindowAxis axis_;
  bool transposed_ = false;
  Index target_step_ = 1, source_step_ = 1, tap_step_ = 1;
};

// A box of cells of an image.
struct Region {
  Range samples;
  std::array<Stretch, 3> axes;

  Extents extents() const { return {samples.count, axes[0].count, axes[1].count, axes[2].count}; }
};

// The targets that one task computes.
struct Box {
  Range samples;
  std::array<Span, 3> spans;

  Region targets() const {
    return {samples, {spans[0].targets, spans[1].targets, spans[2].targets}};
  }
  Region sources() const {
    return {samples, {spans[0].sources, spans[1].sources, spans[2].sources}};
  }
  Extents taps() const {
    return {1, spans[0].taps.count, spans[1].taps.count, spans[2].taps.count};
  }
};

struct Conv {
  explicit Conv(const Settings& settings);

  // With this many groups run as one.
  Conv merged(Index count) const {
    Conv wide = *this;
    wide.groups /= count, wide.source_channels *= count, wide.target_channels *= count;
    wide.pairs = false;
    return wide;
  }

  // How many boxes of this size cover the targets, and each of them. Some may be empty.
  Index box_count(const Extents& size) const;
  Box box(const Extents& size, Index number) const;
  Extents sources_for(const Extents& size) const;

  // The steps in staged sources from one target's window to the next.
  Extents target_strides(Extents strides) const {
    for (int axis = 0; axis < 3; ++axis) strides[axis + 1] *= axes[axis].stride;
    return strides;
  }

  // The number of a tap in the kernel, row-major.
  Index tap_number(Index z, Index y, Index x) const { return (z * kernel[2] + y) * kernel[3] + x; }
  Index taps() const { return volume(kernel); }
  // The source channels that one target channel reads.
  Index depth() const { return lanewise ? 1 : source_channels; }
  Index source_count() const { return product({volume(sources), groups, source_channels}); }
  Index target_count() const { return product({volume(targets), groups, target_channels}); }
  Index weight_count() const { return product({groups, target_channels, depth(), taps()}); }
  // Whether the images are so small that they come from the cache.
  bool cached() const { return source_count() + target_count() <= 1 << 17; }

  bool transposed;
  // A depthwise convolution is one group in which each channel reads only its own lane.
  bool lanewise;
  // Whether each target reads just its own cell. All cells of all samples are then one long line.
  bool pointwise;
  // Whether the direct method multiplies in bfloat16. It gains nothing for thin or lone channels.
  bool pairs;
  // Whether the weights are packed once for many runs, so that the work of packing does not count.
  bool constant_weights;
  // Whether it is in a written file: on one thread, with its weights in storage of a bounded size.
  bool embedded;
  // Whether one choice of algorithm, and one packing, must serve for images of any size.
  bool any_size;
  // Whether the public weights, or their gradient, have their second axis after the taps.
  bool weights_channels_last;
  Index groups, source_channels, target_channels;  // The channels are those of one group.
  Extents sources, targets, kernel;
  std::array<Lattice, 3> axes;
};

}  // namespace lamella
