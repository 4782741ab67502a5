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
  // The direct forward pass: whether each task packs its weights itself, from the public layout.
  bool packs_itself = false;
  // The direct method: how many groups run as one. The other fields are for those wider groups.
  Index merged = 1;
  // The direct method: how many groups a task takes whole, so that it copies long runs of channels.
  Index bundle = 1;
  double cycles = INFINITY;

  bool plain() const { return merged == 1 && scheme.points() == 1; }
  Text describe(const Conv& conv) const;
};

enum class Direction { kForward, kWeightGradient };

struct Choice {
  Tiling tiling;
  // The direct method in float32, where a result that is not finite must be computed again.
  std::optional<Tiling> fallback;
};

// The settings "direct" and "winograd" force a choice; the second holds only where it can apply.
Choice choose_tiling(const Conv& conv, Direction direction, const Settings& settings);

// A tiling that may have been chosen for an image of another size, with a box for this one. It
// reads the same packed weights.
Tiling refitted(const Conv& conv, Tiling tiling);

// Of Winograd's forward pass: the floats between the points of a block of transformed filters, and
// those of all blocks.
Index filter_stride(const Conv& conv, const Tiling& tiling);
Index prepared_floats(const Conv& conv, const Tiling& tiling);

}  // namespace lamella
