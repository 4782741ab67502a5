// Winograd's transforms, in up to three dimensions.
//
// Along one axis, F(m, r) gets m outputs of an r-tap filter from m + r - 1 multiplications, one for
// each interpolation point:
//
//   outputs         = A' ((G filter) * (B' inputs))
//   filter gradient = G' sum over tiles of ((A deltas) * (B' inputs))
#pragma once

#include "kernels/conv/geometry.h"

namespace lamella {

// The point counts that there are transforms for. One point is no transform.
constexpr Index kPointCounts[] = {4, 6, 8};

// Filters are transformed about this many floats of channels at a time.
constexpr Index kFilterRun = 128;

struct AxisScheme {
  Index points = 1, taps = 1;
  Index outputs() const { return points - taps + 1; }
};

struct Scheme {
  std::array<AxisScheme, 3> axes;

  Index points() const { return axes[0].points * axes[1].points * axes[2].points; }
  Extents taps() const { return {1, axes[0].taps, axes[1].taps, axes[2].taps}; }
  Extents tile() const { return {1, axes[0].outputs(), axes[1].outputs(), axes[2].outputs()}; }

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

// (points, tiles, channels). Tiles are in row-major order.
struct Transformed {
  float* data;
  Index point_stride, tile_stride;
};

// The floats of `work` that a transform of a grid of this size needs.
Index transform_work(const Scheme& scheme, const Extents& extents, Index width);

// From a grid whose lines are dense, with cells of `width` floats. Where that is not whole vectors,
// writes run over into the next tile, which is written later.
void transform_in(const Scheme& scheme, Role role, const Grid& grid, const Extents& tiles,
                  Index width, const Transformed& target, float* work);

// To `width` floats of each cell of a grid that holds whole tiles.
void transform_out(const Scheme& scheme, Role role, const Transformed& source, const Extents& tiles,
                   Index width, const Grid& grid, float* work);

// A kernel that is strided, or longer than the scheme's filter, is a sum of pieces that are
// neither. They add up before the transform out.
class Pieces {
 public:
  Pieces(const Conv& conv, const Scheme& scheme);

  static Index along(const Lattice& axis, Index taps) {
    return std::min(axis.stride, axis.taps) * ceil_div(ceil_div(axis.taps, axis.stride), taps);
  }

  // A piece's taps may be fewer than the scheme's, or none; the rest count as zero.
  struct Piece {
    Region sources;
    std::array<Stretch, 3> taps;
    Extents tap_extents() const { return {1, taps[0].count, taps[1].count, taps[2].count}; }
  };

  Index count() const { return counts_[0] * counts_[1] * counts_[2]; }
  Piece of(const Box& box, Index number) const;

 private:
  Scheme scheme_;
  std::array<Index, 3> strides_, residues_, counts_;
};

}  // namespace lamella
