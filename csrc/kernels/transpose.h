#pragma once

#include "kernels/vec.h"

namespace lamella {

// Transposes a block of at most kLanes by kLanes. `get(row)` loads a row, and `put(column, vector)`
// receives each column, with zeros past the last row.
template <class Get, class Put>
LAMELLA_INLINE void transpose_block(Index rows, Index columns, const Get& get, const Put& put) {
  Vec block[kLanes];
  LAMELLA_UNROLL
  for (Index row = 0; row < kLanes; ++row) block[row] = row < rows ? get(row) : Vec{};
  transpose(block);
  LAMELLA_UNROLL
  for (Index column = 0; column < kLanes; ++column) {
    if (column < columns) put(column, block[column]);
  }
}

}  // namespace lamella
