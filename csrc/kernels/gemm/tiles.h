// The register tiles of `matmul`. Unlike those of gemm.h they have one long, evenly spaced depth,
// and can apply the commonest last stages before they store their sums.
#pragma once

#include "kernels/gemm/gemm.h"
#include "kernels/gemm/lookahead.h"

namespace lamella {

// A tile's rows of a transposed a are packed this far apart.
constexpr Index kTilePitch = std::max<Index>(kLanes, 8);

// What is done to a finished sum, in this order. Pointers are at the first row and column.
struct Ending {
  enum class Use { kNone, kAdd, kMultiply, kGate };

  // Added to each row, if given.
  const float* bias = nullptr;
  // What it does with the same element of `other`, which has the steps of c.
  Use use = Use::kNone;
  const float* other = nullptr;
  bool relu = false;

  Ending from(Index offset, Index column) const {
    return {bias ? bias + column : bias, use, other ? other + offset : other, relu};
  }
};

// c = a @ b, or c += a @ b, and then the ending. Whole vectors of b, c and the ending are touched.
struct Tiles {
  // Row r of tile t begins at a[t * tile_step + r * row_step], and goes on by `a_step`. With no
  // `tile_step` all rows are `row_step` apart, and may be dealt to tiles in any way.
  const float* a;
  Index row_step, a_step, tile_step;
  // Panel p of b begins at b[p * panel_step], and goes on by `b_step`.
  const float* b;
  Index b_step, panel_step;
  Split panels;
  float* c;
  Index c_step;
  Index rows, depth;
  bool accumulate;
  Ending ending;
  Lookahead::Cursor* ahead;
};

void multiply(const Tiles& tiles);
// The same for an a whose rows are neighbours in memory, and make whole tiles. The first panel
// copies them to `packed` as it goes, and the others read that, `tile_step` and `kTilePitch` apart.
void multiply_and_pack(const Tiles& tiles, float* packed);
// The same where each row of a @ b is known to be this one.
void repeat_row(const Tiles& tiles, const float* product);
// No less than how often `multiply` fetches.
Index fetches(const Tiles& tiles);

// The rows of a tile where there is a `tile_step`.
inline Index tile_rows(const Split& panels) { return rows_for(panels.size / kLanes); }

}  // namespace lamella
