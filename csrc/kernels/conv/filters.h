// Taking the pieces of a kernel to Winograd's points, and their gradients back.
#pragma once

#include "kernels/conv/gradient_parts.h"
#include "kernels/conv/pieces.h"
#include "kernels/conv/weights.h"

namespace lamella {

// Filters are transformed about this many floats of channels at a time.
constexpr Index kFilterRun = 128;

// The transformed side is (points, pieces, source channels, padded target channels).
class Filters {
 public:
  // For at most this many target channels at once.
  Filters(Scratch& per_worker, const Conv& conv, const Scheme& scheme, Index targets);

  // Of the pieces that have taps in this box.
  void transform_in(const PackedBlock& weights, const Box& box, Range sources, Range panel,
                    float* filters, Index point_stride, std::byte* scratch) const;

  void transform_out(float* sums, Index point_stride, const Box& box, const GradientBlock& gradient,
                     std::byte* scratch) const;

 private:
  // Calls `body(cell, tap)` for each cell of a grid of taps; `tap` is -1 past a piece's own.
  template <class Body>
  void for_taps(const std::array<Stretch, 3>& taps, const Grid& grid, const Body& body) const;

  const Conv conv_;
  const Scheme scheme_;
  const Pieces pieces_;
  const Index longest_run_;
  const Slab slab_;
  // To the transforms of planes, each point of the depth is a tile.
  const Extents planes_{1, scheme_.axes[0].points, 1, 1};
  const Area<float> taps_, work_;
};

}  // namespace lamella
