// Boxes of cells with channels last. Every image has three spatial axes here; missing ones have
// extent 1.
#pragma once

#include "kernels/tasks.h"

namespace lamella {

// Samples, depth, height, width.
using Extents = std::array<Index, 4>;

inline Index volume(const Extents& extents) {
  return product({extents[0], extents[1], extents[2], extents[3]});
}

// The steps between cells of a dense box, whose cells are `pitch` floats apart.
inline Extents dense_strides(const Extents& extents, Index pitch) {
  const Index row = extents[3] * pitch, plane = extents[2] * row;
  return {extents[1] * plane, plane, row, pitch};
}

// The offset of the first cell of a line, which is a run of cells along the last axis.
inline Index line_offset(const Extents& strides, Index n, Index z, Index y) {
  return n * strides[0] + z * strides[1] + y * strides[2];
}

template <class Body>
LAMELLA_INLINE void for_lines(const Extents& extents, const Body& body) {
  for (Index n = 0; n < extents[0]; ++n) {
    for (Index z = 0; z < extents[1]; ++z) {
      for (Index y = 0; y < extents[2]; ++y) body(n, z, y);
    }
  }
}

struct Grid {
  float* data;
  Extents extents;
  Extents strides;

  float* line(Index n, Index z, Index y) const { return data + line_offset(strides, n, z, y); }

  // Whether all cells are one step apart, as the rows of a product's result must be.
  bool evenly_spaced() const {
    const Extents dense = dense_strides(extents, strides[3]);
    for (int axis = 0; axis < 3; ++axis) {
      if (extents[axis] > 1 && strides[axis] != dense[axis]) return false;
    }
    return true;
  }
};

// One spatial axis of a sliding window: tap t of output o reads o * stride + t * dilation - before.
struct WindowAxis {
  Index input = 1, output = 1, kernel = 1, stride = 1, dilation = 1, before = 0, after = 0;
};

struct Window {
  Index batch;
  std::array<WindowAxis, 3> axes;

  explicit Window(const Settings& settings) : batch(settings.count("batch")) {
    const auto read = [&](Name name, Index WindowAxis::* field, Index minimum) {
      const auto values = settings.counts<3>(name, minimum);
      for (int axis = 0; axis < 3; ++axis) axes[axis].*field = values[axis];
    };
    read("input", &WindowAxis::input, 1);
    read("output", &WindowAxis::output, 1);
    read("kernel", &WindowAxis::kernel, 1);
    read("stride", &WindowAxis::stride, 1);
    read("dilation", &WindowAxis::dilation, 1);
    // It is negative where the input is a part of a larger one, and starts before the first window.
    read("before", &WindowAxis::before, -(Index{1} << 40));
    read("after", &WindowAxis::after, 0);
    for (const WindowAxis& axis : axes) {
      // These bound every coordinate that is computed from the window.
      product({axis.output, axis.stride});
      product({axis.kernel, axis.dilation});
      product({axis.stride, axis.dilation});
    }
  }

  Extents inputs() const { return {batch, axes[0].input, axes[1].input, axes[2].input}; }
  Extents outputs() const { return {batch, axes[0].output, axes[1].output, axes[2].output}; }
  Index taps() const { return product({axes[0].kernel, axes[1].kernel, axes[2].kernel}); }
};

}  // namespace lamella
