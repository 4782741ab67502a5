#include "kernels/conv/pieces.h"

namespace lamella {

Pieces::Pieces(const Conv& conv, const Scheme& scheme) : scheme_(scheme), axes_(conv.axes) {
  for (int axis = 0; axis < 3; ++axis) {
    const AxisScheme& own = scheme.axes[axis];
    (own.plain() ? shifts_ : patches_)[axis + 1] = along(axes_[axis], own);
  }
}

Index Pieces::along(const Lattice& axis, const AxisScheme& scheme) {
  if (scheme.plain()) return axis.taps;
  return std::min(axis.stride, axis.taps) * ceil_div(ceil_div(axis.taps, axis.stride), scheme.taps);
}

Extents Pieces::patch_tiles(Extents tiles) const {
  for (int axis = 0; axis < 3; ++axis) {
    if (scheme_.axes[axis].plain()) tiles[axis + 1] = axes_[axis].sources_for(tiles[axis + 1]);
  }
  return tiles;
}

Extents Pieces::target_strides(Extents strides) const {
  for (int axis = 0; axis < 3; ++axis) {
    if (scheme_.axes[axis].plain()) strides[axis + 1] *= axes_[axis].stride;
  }
  return strides;
}

Index Pieces::first_tap(int axis, Index part) const {
  const Index stride = axes_[axis].stride, residues = std::min(stride, axes_[axis].taps);
  return part % residues + part / residues * scheme_.axes[axis].taps * stride;
}

Region Pieces::sources(const Box& box, Index patch) const {
  const Extents cells = scheme_.inputs_of(patch_tiles(scheme_.tiles_for(box.targets().extents())));
  Region region{box.samples, {}};
  for (int axis = 3; axis-- > 0;) {
    const Stretch& all = box.spans[axis].sources;
    const Index first = first_tap(axis, pop_digit(patch, patches_[axis + 1]));
    const Index stride = scheme_.axes[axis].plain() ? 1 : axes_[axis].stride;
    region.axes[axis] = {all[first], all.step * stride, cells[axis + 1]};
  }
  return region;
}

Index Pieces::offset(Index piece, const Extents& strides, Index patch_floats) const {
  Index offset = 0;
  for (int axis = 3; axis > 0; --axis) offset += pop_digit(piece, shifts_[axis]) * strides[axis];
  return offset + piece * patch_floats;
}

std::array<Stretch, 3> Pieces::taps(const Box& box, Index piece) const {
  Index patch = piece / volume(shifts_);
  std::array<Stretch, 3> taps;
  for (int axis = 3; axis-- > 0;) {
    const Stretch& all = box.spans[axis].taps;
    const Index stride = axes_[axis].stride;
    const Index first =
        pop_digit(piece, shifts_[axis + 1]) + first_tap(axis, pop_digit(patch, patches_[axis + 1]));
    const Index count = Stretch{first, stride, scheme_.axes[axis].taps}.inside(all.count).count;
    taps[axis] = {all[first], all.step * stride, count};
  }
  return taps;
}

}  // namespace lamella
