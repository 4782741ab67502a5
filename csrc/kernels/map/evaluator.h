// Runs an expression on a block of elements, on the calling thread.
//
//   const Shared<const Expression> stage_ = Expression::of(settings, "stage_");  // in a kernel
//   const Area<std::byte> area_ = per_worker.add<std::byte>(Evaluator::scratch_bytes(*stage_));
//
//   Evaluator evaluate(*stage_, area_.in(scratch));          // once in a task
//   const View views[] = {{c, pitch}, {bias, 0}, {c, pitch}};
//   evaluate(views, rows, columns);                          // any number of times
//
// The contract:
// - There is one view for each operand of the expression: its inputs, and then its outputs.
// - Only the elements of the block are read and written. They need no more than their own
// alignment.
// - An output may be the very same view as an input. Otherwise it overlaps no other operand.
// - Of an input that the settings list as `uniform`, only the first element is read.
// - An input that has a stride of 0 must not change while the evaluator lives, for its repeats
//   are kept from call to call.
// - A result depends on the values of its inputs alone: not on its place, the strides or the block.
//
// Operands are used where they lie if they are dense over the block, or along rows that are whole
// strips. The others are *staged*: copied to or from a dense tile in the first-level cache. A call
// costs about as much as a few hundred elements.
#pragma once

#include "kernels/map/expression.h"

namespace lamella {

// Planes, rows and columns.
using Cuboid = std::array<Index, 3>;

inline Index elements(const Cuboid& box) { return box[0] * box[1] * box[2]; }

// Strides count elements, and may be zero or negative.
struct View {
  const void* data;
  Index row_stride;
  Index column_stride = 1;
  Index plane_stride = 0;

  View shifted(Index items, int item_bytes) const {
    const std::byte* start = static_cast<const std::byte*>(data) + items * item_bytes;
    return {start, row_stride, column_stride, plane_stride};
  }

  // Whether neighbours in memory are in different rows.
  bool transposed() const { return row_stride == 1 && std::abs(column_stride) > 1; }
};

inline View dense_view(const void* data, const Cuboid& box) {
  return {data, box[2], 1, box[1] * box[2]};
}

constexpr Index kTile = 2048;

// The shape in which to cut a box into parts of at most `limit` elements. They are as dense as can
// be, or where an operand is transposed, have enough rows to use its cache lines up.
Cuboid tile_shape(const Cuboid& box, Index limit, bool transposed);

class Evaluator {
 public:
  // For blocks of at most `largest` elements. The memory must be aligned to a cache line.
  static Index scratch_bytes(const Expression& expression, Index largest = kTile);
  Evaluator(const Expression& expression, std::byte* scratch, Index largest = kTile);

  void operator()(const View* views, const Cuboid& box);
  void operator()(const View* views, Index rows, Index columns) {
    (*this)(views, {1, rows, columns});
  }

 private:
  struct Operand;

  static Index tile_bytes(const Expression& expression, int operand, Index largest);
  bool choose_access(const View* views, const Cuboid& box);
  void run_tile(const Cuboid& box);
  void run_line(Index count);

  const Expression& expression_;
  const int count_;
  Operand* operands_;
  Slot* slots_;
  bool by_rows_ = false;
};

}  // namespace lamella
