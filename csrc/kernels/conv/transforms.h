// Winograd's transforms, in up to three dimensions.
//
// Along one axis, F(m, r) gets m outputs of an r-tap filter from m + r - 1 multiplications, one for
// each interpolation point:
//
//   outputs         = A' ((G filter) * (B' inputs))
//   filter gradient = G' sum over tiles of ((A gradients) * (B' inputs))
#pragma once

#include "kernels/conv/geometry.h"

namespace lamella {

// There are transforms for these point counts and all between them.
constexpr int kFewestPoints = 4, kMostPoints = 10;

struct AxisScheme {
  Index points = 1, taps = 1;
  Index outputs() const { return points - taps + 1; }
  bool plain() const { return points == 1; }  // It has no transform.
};

struct Scheme {
  std::array<AxisScheme, 3> axes;

  Index points() const { return axes[0].points * axes[1].points * axes[2].points; }
  Index plane_points() const { return axes[1].points * axes[2].points; }
  Extents taps() const { return {1, axes[0].taps, axes[1].taps, axes[2].taps}; }
  Extents tile() const { return {1, axes[0].outputs(), axes[1].outputs(), axes[2].outputs()}; }

  // The floats of a cell of inputs. A product reads only real channels, so cells need no padding if
  // they are thin, or if no transform runs from cell to cell.
  Index cell_width(Index channels) const {
    return channels < kLanes || axes[2].plain() ? channels : round_up(channels, kLanes);
  }

  Extents tiles_for(const Extents& targets) const {
    Extents tiles = targets;
    for (int i = 1; i < 4; ++i) tiles[i] = ceil_div(targets[i], tile()[i]);
    return tiles;
  }

  Extents outputs_of(Extents tiles) const {
    for (int i = 1; i < 4; ++i) tiles[i] *= tile()[i];
    return tiles;
  }

  Extents inputs_of(const Extents& tiles) const {
    Extents inputs = outputs_of(tiles);
    for (int i = 1; i < 4; ++i) inputs[i] += taps()[i] - 1;
    return inputs;
  }
};

// What is transformed decides the matrix: B', A or G on the way in, and A' or G' on the way out.
enum class Role { kInputs, kOutputs, kFilter };

// A box in scratch memory whose depth is transformed in place. Afterwards each tile has a plane for
// each of its points, and those of one point make a box that is left with two axes to transform.
class Slab {
 public:
  // For this many tiles. A plane has room for `plane_floats`.
  Slab(const Scheme& scheme, const Extents& tiles, Index plane_floats);

  Index floats() const { return product({tiles_[0], sample_step_}); }

  // With dense planes of cells that are `width` floats.
  Grid grid(float* data, const Extents& extents, Index width) const {
    return {data, extents, {sample_step_, plane_step_, extents[3] * width, width}};
  }

  // The planes of one point.
  Grid slice(Grid grid, Index point) const {
    grid.data += point * plane_step_;
    grid.strides[1] *= depth_.points;
    return grid;
  }

  void transform_in(Role role, const Grid& grid) const;
  void transform_out(Role role, const Grid& grid) const;

 private:
  AxisScheme depth_;
  Extents tiles_;
  Index plane_step_, sample_step_;
};

// (points of a plane, tiles, channels). Tiles are in row-major order.
struct Transformed {
  float* data;
  Index point_stride, tile_stride;
};

// The floats between the matrices of two points: an odd number of cache lines.
inline Index point_stride(Index rows, Index width) {
  return odd_lines(product({rows, width}) + kLanes);
}

// The floats of `work` that transforms need for lines of this many floats.
Index transform_work(const Scheme& scheme, Index line_floats);

// The last two axes, from a grid whose lines are dense. Where its cells are not whole vectors,
// writes run over into the next tile, which is written later.
void transform_planes_in(const Scheme& scheme, Role role, const Grid& grid, const Extents& tiles,
                         const Transformed& target, float* work);

// The last two axes, to `width` floats of each cell of a grid that holds whole tiles.
void transform_planes_out(const Scheme& scheme, Role role, const Transformed& source,
                          const Extents& tiles, Index width, const Grid& grid, float* work);

}  // namespace lamella
