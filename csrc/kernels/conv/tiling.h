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

  Text describe(const Conv& conv) const;
};

enum class Direction { kForward, kWeightGradient };

// With `packed`, tasks must read weights that have been packed for them.
Tiling tile_direct(const Conv& conv, Direction direction, bool packed);

// The direct method with several groups run as one; nothing, if they are not narrow.
std::optional<Tiling> tile_merged(const Conv& conv, Direction direction);

// Nothing, if no axis has taps that a transform could save on, or no tiling is exact enough.
std::optional<Tiling> tile_winograd(const Conv& conv, Direction direction);

// The direct method with several narrow groups in each task, if that is cheaper than `tiling`.
Tiling in_bundles(const Conv& conv, Direction direction, const Tiling& tiling);

// Chooses the blocks of channels again, for this many threads. Each element of the result belongs
// to one block, so that changes no sum.
Tiling share_out(const Conv& conv, Direction direction, Tiling tiling, Index workers);

}  // namespace lamella
