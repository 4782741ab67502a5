#pragma once

#include "kernels/conv/geometry.h"
#include "kernels/norm/statistics.h"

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

  // Whether a region can be read as it lies: it has no padding, and needs no norm.
  bool holds(const Region& region) const {
    const auto [planes, rows, columns] = inside(region);
    return !norm && region.extents() ==
                        Extents{region.samples.count, planes.count, rows.count, columns.count};
  }

  // The positions in a region that are not padding.
  std::array<Range, 3> inside(const Region& region) const {
    return {region.axes[0].inside(extents[1]), region.axes[1].inside(extents[2]),
            region.axes[2].inside(extents[3])};
  }
};

// Readers give one vector of a cell's channels, with zeros in the other lanes.
struct PlainReader {
  template <class Count>
  LAMELLA_INLINE Vec operator()(const float* cell, Index c, Count lanes) const {
    return load(cell + c, lanes);
  }
};

template <class Rectify>
struct NormalisingReader {
  Affine norm;
  Rectify rectify;

  template <class Count>
  LAMELLA_INLINE Vec operator()(const float* cell, Index c, Count lanes) const {
    return first_lanes(rectify(norm.apply(c, load(cell + c, lanes))), lanes);
  }
};

template <class Body>
LAMELLA_INLINE auto with_reader(const Image& image, const Body& body) {
  if (!image.norm) return body(PlainReader{});
  const Affine norm = image.norm->from(image.channels.first);
  return with_rectifier(norm.bend, [&](auto rectify) LAMELLA_LAMBDA {
    return body(NormalisingReader<decltype(rectify)>{norm, rectify});
  });
}

}  // namespace lamella
