// The product of two strided blocks, on one thread. `matmul.cpp` cuts whole products into these.
#pragma once

#include "kernels/gemm/gemm.h"
#include "kernels/gemm/matrix.h"

namespace lamella {

// The most columns of a block. Its b then stays in the second-level cache.
constexpr Index kBlockColumns = 256;
// The most rows that are multiplied at a time.
constexpr Index kGroupRows = 96;
// A result with no more columns than this can be made of dot products.
constexpr Index kMostDots = 3;
// With fewer rows than this, packing b would take about as long as the product.
constexpr Index kFewRows = 8;

// c = a @ b, or c += a @ b, for one b and any number of blocks of rows of a and c.
//
// a and b may have any strides, and nothing outside them is read. The rows of c are dense, and are
// read and written in whole vectors, unless it works by `dots`. An element's additions have an
// order that depends only on the `Shape`, and not on how rows and columns are cut, unless it has
// fewer than `kFewRows`.
template <class T>
class BlockProduct {
 public:
  struct Shape {
    // The rows of the whole result, and the most columns and the greatest depth of a block.
    Index rows, columns, depth;
    // Whether each element is a dot product of vectors. The rows of a must then be dense.
    bool dots;
  };

  // The elements of scratch memory that it needs.
  static Index room(const Shape& shape);

  BlockProduct(const Shape& shape, T* scratch) : shape_(shape), scratch_(scratch) {}

  // Packs b, unless it is the one from last time.
  void take(Matrix<const T> b, Index depth, Index columns);
  // For at most `kGroupRows`.
  void multiply(Matrix<const T> a, Matrix<T> c, Index rows, bool accumulate);

 private:
  const Shape shape_;
  T* const scratch_;
  const T* taken_ = nullptr;
  Index depth_ = 0, columns_ = 0;
  Split panels_;
  // The first panel, and the step to each further one.
  Matrix<const T> b_{};
  Index panel_step_ = 0;
};

}  // namespace lamella
