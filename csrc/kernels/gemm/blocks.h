// The product of two strided blocks, on one thread. `matmul.cpp` cuts whole products into these.
#pragma once

#include "kernels/gemm/idle_lines.h"
#include "kernels/gemm/matrix.h"
#include "kernels/gemm/tiles.h"

namespace lamella {

// The most columns of a block, and its greatest depth. Its b then stays in the second-level cache.
constexpr Index kBlockColumns = 256, kBlockDepth = 256;
// The most rows that are multiplied at a time.
constexpr Index kGroupRows = 48;
// A result with no more columns than this can be made of dot products.
constexpr Index kMostDots = 3;
// With fewer rows than this, packing b would take about as long as the product.
constexpr Index kFewRows = 8;

// c = a @ b, or c += a @ b, for one b and any number of groups of rows of a and c.
//
// a and b may have any strides, and nothing outside them is read. The rows of c are dense, and are
// read and written in whole vectors, unless it works by `dots`. An element's additions have an
// order that depends only on the `Shape`, and not on how rows and columns are cut, unless it has
// fewer than `kFewRows`. Rows that repeat are multiplied once, and steps through the depth that
// add exactly zero not at all. Neither changes a result.
template <class T>
class BlockProduct {
 public:
  struct Shape {
    // The rows of the whole result, and the most columns and the greatest depth of a block.
    Index rows, columns, depth;
    // Whether each element is a dot product of vectors. The rows of a must then be dense.
    bool dots;
    // How many blocks of b stay packed in the scratch memory, from one task to the next.
    Index slots;
  };

  // Whether `multiply` can take an ending, and looks ahead.
  static bool has_tiles(const Shape& shape) {
    return std::is_same_v<T, float> && !shape.dots && shape.rows >= kFewRows;
  }

  // The bytes of scratch memory that it needs. `forget` must see them before each run.
  static Index room(const Shape& shape);
  static void forget(std::byte* scratch);

  BlockProduct(const Shape& shape, std::byte* scratch) : shape_(shape), scratch_(scratch) {}

  // Packs b into a slot, unless that holds it. `a` has all the rows of the whole result. Slots
  // are first used in order.
  void take(Index slot, Matrix<const T> a, Matrix<const T> b, Index depth, Index columns);

  // For at most `kGroupRows`, and the b that was taken last.
  void multiply(Matrix<const T> a, Matrix<T> c, Index rows, bool accumulate, const Ending& ending,
                const Lookahead& ahead);

 private:
  struct Slot;

  const Shape shape_;
  std::byte* const scratch_;
  Slot* taken_ = nullptr;
};

}  // namespace lamella
