// How a product is cut into tasks.
#pragma once

#include "kernels/gemm/blocks.h"

namespace lamella {

// About this many multiplications make a task worth handing to another thread.
constexpr double kTaskWork = 1 << 18;

// The depth is cut by the shape alone. All other cuts leave the bits as they are.
struct Cuts {
  struct Sizes {
    Index rows, columns, depth, segments, matrices;
    // How many neighbours among the matrices have the same b.
    Index sharers;
    bool dots, dense_b;
    // Blocks of columns are to be multiples of this, beside being whole panels.
    Index column_granule;
  };

  // A block of the result, and a part of its depth.
  struct Piece {
    Index matrix;
    Range rows, columns;
    Index part, number;
    // Whether b must be packed anew, even by the thread that did the piece before.
    bool packs_b = true;
  };

  Cuts() = default;
  Cuts(const Sizes& sizes, Index workers);

  // Neighbours have the same b.
  Piece piece(Index number) const;
  // From a piece to that of the next part.
  Index pieces_in_part() const { return rows.parts() * sharers * columns.parts(); }

  // A step is one of `depths` in one segment. `parts` deals the steps to partial sums, and `tasks`
  // the pieces to tasks.
  Split depths, parts, rows, columns, tasks;
  Index sharers = 1;
  // A band of rows goes through all its columns before the next. So a thread has the same rows from
  // one layer to the next, and finds them in its own cache.
  Index bands = 1;
  // Whether a thread keeps all the steps of b packed, for the next piece.
  bool keeps_b = false;

 private:
  void cut_depth(const Sizes& sizes);
  void cut_result(const Sizes& sizes, Index workers);
};

}  // namespace lamella
