#pragma once

#include "kernels/conv/geometry.h"
#include "kernels/statistics.h"

namespace lamella {

// Some channels of a dense, channels-last image.
struct Image {
  float* data;
  Extents extents;
  Index pitch;
  Range channels;
  // If given, what is read from the image is relu(normalised value).
  const Affine* norm = nullptr;

  Index offset(Index n, Index z, Index y, Index x) const {
    return (((n * extents[1] + z) * extents[2] + y) * extents[3] + x) * pitch + channels.first;
  }

  // Of the cell at these positions in a region.
  Index offset(const Region& region, Index n, Index z, Index y, Index x) const {
    return offset(region.samples.first + n, region.axes[0][z], region.axes[1][y],
                  region.axes[2][x]);
  }

  // The steps between the cells of a region.
  Extents strides(const Region& region) const {
    Extents steps = dense_strides(extents, pitch);
    for (int axis = 0; axis < 3; ++axis) steps[axis + 1] *= region.axes[axis].step;
    return steps;
  }

  // A region that holds no padding, as it lies in the image.
  Grid view(const Region& region) const {
    return {data + offset(region, 0, 0, 0, 0), region.extents(), strides(region)};
  }

  // The positions in a region that are not padding.
  std::array<Range, 3> inside(const Region& region) const {
    return {region.axes[0].inside(extents[1]), region.axes[1].inside(extents[2]),
            region.axes[2].inside(extents[3])};
  }
};

}  // namespace lamella
