// How a kernel is cut into filters that a Winograd scheme can take.
//
// Along an axis with a transform, a kernel that is strided or too long is a sum of pieces that are
// neither, and each reads a patch of its own. Along a plain axis every tap is a piece, and they
// read the same patch at different shifts. All pieces add up in one product.
#pragma once

#include "kernels/conv/transforms.h"

namespace lamella {

class Pieces {
 public:
  Pieces(const Conv& conv, const Scheme& scheme);

  // How many pieces an axis needs.
  static Index along(const Lattice& axis, const AxisScheme& scheme);

  Index patches() const { return volume(patches_); }
  Index count() const { return patches() * volume(shifts_); }
  // Pieces come in runs of this many, whose shifts are neighbours along a line.
  Index run() const { return shifts_[3]; }

  // The tiles of each patch, for these tiles of targets.
  Extents patch_tiles(Extents tiles) const;
  // The steps in a patch's tiles from one tile of targets to the next.
  Extents target_strides(Extents strides) const;
  // The cells of a patch.
  Region sources(const Box& box, Index patch) const;

  // Where a piece starts to read, in patches that follow each other and have dense `strides`.
  Index offset(Index piece, const Extents& strides, Index patch_floats) const;

  // A piece's taps of the kernel. They may be fewer than the scheme's, or none.
  std::array<Stretch, 3> taps(const Box& box, Index piece) const;

 private:
  // The first tap along an axis of the pieces that read a patch.
  Index first_tap(int axis, Index part) const;

  Scheme scheme_;
  std::array<Lattice, 3> axes_;
  Extents patches_{1, 1, 1, 1}, shifts_{1, 1, 1, 1};
};

inline bool has_taps(const std::array<Stretch, 3>& taps) {
  return taps[0].count && taps[1].count && taps[2].count;
}

}  // namespace lamella
