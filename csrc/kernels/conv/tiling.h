// The cost model, which chooses an algorithm and cuts the work into tasks.
//
// It sees only the shape and the instruction set, never a clock or the thread count, so a
// convolution gives the same bits on every run.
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

}  // namespace lamella
