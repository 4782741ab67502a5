// Choosing an algorithm for a convolution, and cutting its work into tasks.
//
// All that decides the order of additions is chosen from the shape and the instruction set alone,
// so a convolution gives the same bits on every run and on any number of threads.
#pragma once

#include <optional>

#include "kernels/conv/transforms.h"

namespace lamella {

struct Tiling {
  Scheme scheme;  // One point means the direct method.
  Extents box;
  Split sources;  // The channels that are staged together.
  Split targets;  // The channels of one task.
  // Winograd's forward pass: whether the weights are transformed once for all tasks, not by each.
  bool prepared = false;
  // The weight gradient: how many partial sums the boxes are dealt to.
  Index slots = 1;
  double cycles = INFINITY;

  std::string describe(const Conv& conv) const;
};

enum class Direction { kForward, kWeightGradient };

Tiling tile_direct(const Conv& conv, Direction direction);

// Nothing, if no axis has taps that a transform could save on.
std::optional<Tiling> tile_winograd(const Conv& conv, Direction direction);

// Chooses the blocks of channels again, for this many threads. Each element of the result belongs
// to one block, so that changes no sum.
Tiling share_out(const Conv& conv, Direction direction, Tiling tiling, Index workers);

}  // namespace lamella
