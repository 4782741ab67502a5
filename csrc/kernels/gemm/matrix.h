// Strided matrices, and copies between them.
#pragma once

#include "kernels/tasks.h"
#include "kernels/transpose.h"

namespace lamella {

template <class T>
struct Matrix {
  T* data;
  Index row_step, column_step;

  T* at(Index row, Index column) const { return data + row * row_step + column * column_step; }
  Matrix from(Index row, Index column) const { return {at(row, column), row_step, column_step}; }
  Matrix transposed() const { return {data, column_step, row_step}; }
  operator Matrix<const T>() const { return {data, row_step, column_step}; }
};

// With `Pad`, the target's rows are dense, and are filled with zeros up to a whole vector.
template <bool Pad, class T>
void copy_matrix(Matrix<const T> from, Matrix<T> to, Index rows, Index columns) {
  if constexpr (std::is_same_v<T, float>) {
    const auto put = [](float* target, Vec values, auto lanes) LAMELLA_LAMBDA {
      Pad ? store(target, values) : store(target, values, lanes);
    };
    if (to.column_step == 1 && (from.column_step == 1 || columns == 1)) {
      for (Index row = 0; row < rows; ++row) {
        const float* source = from.at(row, 0);
        float* target = to.at(row, 0);
        for_vectors(columns, [=](Index at, auto lanes) LAMELLA_LAMBDA {
          put(target + at, load(source + at, lanes), lanes);
        });
      }
      return;
    }
    if (to.column_step == 1 && from.row_step == 1) {
      return for_vectors(columns, [=](Index column, auto width) {
        for_vectors(rows, [=](Index row, auto height) LAMELLA_LAMBDA {
          const float* source = from.at(row, column);
          float* target = to.at(row, column);
          transpose_block(
              width, height,
              [=](Index i) LAMELLA_LAMBDA { return load(source + i * from.column_step, height); },
              [=](Index j, Vec line)
                  LAMELLA_LAMBDA { put(target + j * to.row_step, line, width); });
        });
      });
    }
  }
  for (Index row = 0; row < rows; ++row) {
    for (Index column = 0; column < columns; ++column) *to.at(row, column) = *from.at(row, column);
    if (Pad) std::fill(to.at(row, columns), to.at(row, round_up(columns, kLanes)), T{});
  }
}

}  // namespace lamella
