#include "kernels/gemm/blocks.h"

namespace lamella {
namespace {

// A tile's rows of a transposed a are packed this far apart.
constexpr Index kTilePitch = std::max<Index>(kLanes, 8);
// The doubles of a register tile.
constexpr Index kDoubleRows = 6, kDoubleColumns = kLanes;

// From one packed part to the next. They are written together, so must not share sets of the cache.
Index part_step(Index lines, Index pitch) { return odd_lines(lines * pitch); }

template <class T>
Split panels_for(Index columns) {
  return std::is_same_v<T, float> ? panels_of(columns) : Split{columns, kDoubleColumns};
}

template <class T>
Index packed_b(const typename BlockProduct<T>::Shape& shape) {
  if (shape.dots) return shape.columns * padded(shape.depth);
  // A narrower block may have narrower panels, and so more of them.
  const Index columns = padded(shape.columns) + kMaxVectors * kLanes;
  return shape.depth * columns + 2 * kLineFloats * (columns / kLanes);
}

// Packs `lines` dense lines, in the order of memory. Each is cut into `parts`, and a part's lines
// go `pitch` apart, one part after the other. The room after a part holds zeros or its neighbours.
template <int Vectors = kMaxVectors>
void pack_lines(const float* from, Index from_step, Index lines, const Split& parts, float* to,
                Index pitch) {
  if constexpr (Vectors > 1) {
    if (parts.size <= (Vectors - 1) * kLanes) {
      return pack_lines<Vectors - 1>(from, from_step, lines, parts, to, pitch);
    }
  }
  const Index length = parts.total, size = parts.size, step = part_step(lines, pitch);
  for (; lines > 0; --lines, from += from_step, to += pitch) {
    Index first = 0;
    float* target = to;
    for (; first + Vectors * kLanes <= length; first += size, target += step) {
      LAMELLA_UNROLL
      for (Index at = 0; at < Vectors * kLanes; at += kLanes)
        store(target + at, load(from + first + at));
    }
    for (; first < length; first += size, target += step) {
      for_vectors(length - first, [=](Index at, auto lanes) LAMELLA_LAMBDA {
        store(target + at, load(from + first + at, lanes));
      });
    }
  }
}

// c[r] = a[r] . b for a vector's worth of rows, or fewer. b is padded with zeros.
template <class Count>
LAMELLA_INLINE Vec dot_rows(const float* a, Index row_step, Count rows, const float* b,
                            Index depth) {
  Vec sums[kLanes] = {};
  for_vectors(depth, [&](Index k, auto lanes) LAMELLA_LAMBDA {
    const Vec factor = load(b + k);
    LAMELLA_UNROLL
    for (Index r = 0; r < kLanes; ++r) {
      if (r < rows) sums[r] = fma(load(a + r * row_step + k, lanes), factor, sums[r]);
    }
  });
  transpose(sums);
  LAMELLA_UNROLL
  for (Index half = kLanes / 2; half > 0; half /= 2) {
    LAMELLA_UNROLL
    for (Index lane = 0; lane < half; ++lane) sums[lane] += sums[lane + half];
  }
  return sums[0];
}

void multiply_by_dots(Matrix<const float> a, Matrix<const float> b, Matrix<float> c, Index rows,
                      Index depth, Index columns, bool accumulate) {
  for_vectors(rows, [&](Index row, auto count) {
    for (Index column = 0; column < columns; ++column) {
      const Vec dots = dot_rows(a.at(row, 0), a.row_step, count, b.at(0, column), depth);
      for (Index r = 0; r < count; ++r) {
        float& cell = *c.at(row + r, column);
        cell = accumulate ? cell + dots[r] : dots[r];
      }
    }
  });
}

typedef double Doubles __attribute__((vector_size(sizeof(Vec)), aligned(8)));

template <int Rows>
void multiply_doubles(Matrix<const double> a, Matrix<const double> b, Matrix<double> c, Index rows,
                      Index depth, bool accumulate) {
  if constexpr (Rows > 1) {
    if (rows < Rows) return multiply_doubles<Rows - 1>(a, b, c, rows, depth, accumulate);
  }
  Doubles sums[Rows][2] = {};
  for (Index k = 0; k < depth; ++k) {
    const Doubles* factors = reinterpret_cast<const Doubles*>(b.at(k, 0));
    LAMELLA_UNROLL
    for (int r = 0; r < Rows; ++r) {
      sums[r][0] += *a.at(r, k) * factors[0];
      sums[r][1] += *a.at(r, k) * factors[1];
    }
  }
  LAMELLA_UNROLL
  for (int r = 0; r < Rows; ++r) {
    Doubles* cells = reinterpret_cast<Doubles*>(c.at(r, 0));
    cells[0] = accumulate ? cells[0] + sums[r][0] : sums[r][0];
    cells[1] = accumulate ? cells[1] + sums[r][1] : sums[r][1];
  }
}

}  // namespace

template <class T>
Index BlockProduct<T>::room(const Shape& shape) {
  return packed_b<T>(shape) + ceil_div(kGroupRows, 4) * part_step(shape.depth, kTilePitch);
}

template <class T>
void BlockProduct<T>::take(Matrix<const T> b, Index depth, Index columns) {
  if (b.data == taken_ && depth == depth_ && columns == columns_) return;
  taken_ = b.data, depth_ = depth, columns_ = columns;
  if (shape_.dots) {
    b_ = {scratch_, 1, padded(depth)};
    return copy_matrix<true, T>(b.transposed(), {scratch_, padded(depth), 1}, columns, depth);
  }
  panels_ = panels_for<T>(columns);
  const bool compact = b.row_step == columns && depth * columns <= kPanelFloats;
  if (b.column_step == 1 && columns % kLanes == 0 && (shape_.rows < kFewRows || compact)) {
    b_ = b, panel_step_ = panels_.size;
    return;
  }
  b_ = {scratch_, panels_.size, 1}, panel_step_ = part_step(depth, panels_.size);
  if constexpr (std::is_same_v<T, float>) {
    if (b.column_step == 1) {
      return pack_lines(b.data, b.row_step, depth, panels_, scratch_, panels_.size);
    }
  }
  for (Index panel = 0; panel < panels_.parts(); ++panel) {
    copy_matrix<true, T>(b.from(0, panels_[panel].first),
                         {scratch_ + panel * panel_step_, panels_.size, 1}, depth,
                         panels_[panel].count);
  }
}

template <>
void BlockProduct<float>::multiply(Matrix<const float> a, Matrix<float> c, Index rows,
                                   bool accumulate) {
  if (shape_.dots) return multiply_by_dots(a, b_, c, rows, depth_, columns_, accumulate);
  Index offsets[kGroupRows];
  Prefetcher idle;  // Fetching ahead measured slower than leaving it to the processor.
  Product product;
  product.rows = list_rows(rows, a.row_step, offsets);
  product.a_step = a.column_step, product.b_step = b_.row_step, product.c_step = c.row_step;
  product.depth = depth_, product.accumulate = accumulate, product.prefetcher = &idle;
  product.reorder = shape_.rows < kFewRows;  // So few are never cut.
  product.b_repeat = panel_step_, product.c_repeat = panels_.size;
  product.a = a.data, product.row_count = rows;

  if (a.row_step == 1 && a.column_step > kLineFloats && panels_.parts() > 4) {
    // Each step of the depth would touch another cache line, and again for each panel.
    const Split tiles{rows, rows_for(panels_.size / kLanes)};
    float* packed = scratch_ + packed_b<float>(shape_);
    pack_lines(a.data, a.column_step, depth_, tiles, packed, kTilePitch);
    for (Index row = 0, first = 0; row < rows; first += part_step(depth_, kTilePitch)) {
      for (Index lane = 0; lane < tiles.size && row < rows; ++lane) offsets[row++] = first + lane;
    }
    product.a = packed, product.a_step = kTilePitch;
  }

  const Index whole = padded(columns_) / panels_.size, done = whole * panels_.size;
  product.b = b_.data, product.c = c.data, product.repeats = whole;
  lamella::multiply(product, panels_.size);
  if (done < columns_) {
    product.b += whole * panel_step_, product.c += done, product.repeats = 1;
    lamella::multiply(product, columns_ - done);
  }
}

template <>
void BlockProduct<double>::multiply(Matrix<const double> a, Matrix<double> c, Index rows,
                                    bool accumulate) {
  for (Index panel = 0; panel < panels_.parts(); ++panel) {
    const Matrix<const double> b{b_.data + panel * panel_step_, b_.row_step, 1};
    for (Index row = 0; row < rows; row += kDoubleRows) {
      multiply_doubles<kDoubleRows>(a.from(row, 0), b, c.from(row, panels_[panel].first),
                                    rows - row, depth_, accumulate);
    }
  }
}

template class BlockProduct<float>;
template class BlockProduct<double>;

}  // namespace lamella
