// Attention works on *panels* of queries, which lie along the lanes of a few vectors. A *tile* has
// one such row for each key or feature:
//
//                  query 0   1   2  ...  kPanel - 1
//     key 0            [ s   s   s  ...  s ]
//     key 1            [ s   s   s  ...  s ]
//
// So the softmax never adds across lanes, and any key can be left out on its own.
#pragma once

#include "kernels/tasks.h"

namespace lamella::attention {

constexpr Index kPanel = 3 * kLanes;
// Products and the softmax take rows in whole multiples of this.
constexpr Index kRowGranule = 4;

// Rows of floats, `step` apart.
template <class T>
struct Rows {
  T* data;
  Index step;
  T* operator[](Index row) const { return data + row * step; }
  Rows from(Index row) const { return {(*this)[row], step}; }
  operator Rows<const T>() const { return {data, step}; }
};

template <class T>
Rows<T> tile_at(T* data) {
  return {data, kPanel};
}

// Calls `body(width)`, with a constant if it is a common small one. A loop along so short a row
// would cost more than its work.
template <class Body>
LAMELLA_INLINE void with_width(Index width, const Body& body) {
  if (width == 16) return body(Fixed<16>{});
  if (width == 32) return body(Fixed<32>{});
  if (width == 64) return body(Fixed<64>{});
  body(width);
}

// As `for_vectors`, and unrolled for a constant.
template <class Width, class Body>
LAMELLA_INLINE void along_row(Width width, const Body& body) {
  if constexpr (std::is_same_v<Width, Index>) {
    for_vectors(width, body);
  } else {
    LAMELLA_UNROLL
    for (Index at = 0; at < Width::value; at += kLanes) body(at, Full{});
  }
}

// The left factor of a product, whose elements are read one by one.
struct Factor {
  const float* data;
  Index row_step, depth_step;
};

inline Factor plain(Rows<const float> rows) { return {rows.data, rows.step, 1}; }
inline Factor transposed(Rows<const float> rows) { return {rows.data, 1, rows.step}; }

// c[i][j] = sum of a[i][t] * b[t][j] over t < depth, plus the old c[i][j] if `add`.
// It rounds `columns` up to kLanes, and `rows` to kRowGranule or, if a is transposed, to kLanes. So
// all three need room for that. A last vector that is not full may be summed in another order.
void multiply(Factor a, Rows<const float> b, Rows<float> c, Index rows, Index columns, Index depth,
              bool add);

// tile[column][query] = source[query][column] * scale. Spare lanes repeat the last query, and the
// tile's rows are written in whole multiples of kLanes.
void load_tile(float* tile, Rows<const float> source, Index queries, Index columns, float scale);

// The way back: target[query][column] = tile[column][query] * scale, plus its old value if `add`.
void store_tile(Rows<float> target, const float* tile, Index queries, Index columns, float scale,
                bool add);

// Copies rows, or adds them to the target's.
void write_rows(Rows<float> target, Rows<const float> source, Index rows, Index columns, bool add);
void clear(Rows<float> target, Range rows, Range columns);

// A weight is exactly 0 if its score is this far below the largest. That is 1e-28 of the largest
// weight, and keeps subnormal numbers, which are slow, out of the products.
constexpr float kNegligible = 65;

// Replaces each x <= 0 by exp(x), within two units in the last place near 0. It keeps NaN.
// Several vectors go through each stage together, since one alone would wait on itself.
template <int Count>
LAMELLA_INLINE void exponentiate(Vec (&x)[Count]) {
  // x = (n + rest) ln 2. The factor 2^(n - 34) is 0 at the least n, and the series has the 2^34.
  constexpr float kLog2E = 1.44269504f, kLeast = -93 / kLog2E, kRounder = 0x1.8p23f + 93;
  constexpr float kSeries[] = {0.00132647274f, 0.00967151297f, 0.0555073375f,
                               0.240222421f,   0.693146978f,   1.f};
  Vec power[Count], rest[Count];
  LAMELLA_UNROLL
  for (int n = 0; n < Count; ++n) {
    const Vec bounded = x[n] < kLeast ? splat(kLeast) : x[n];
    const Vec shifted = fma(kLog2E, bounded, splat(kRounder));
    rest[n] = fma(kLog2E, bounded, kRounder - shifted);
    power[n] = (Vec)((WordVec)shifted << 23);
    x[n] = splat(kSeries[0] * 0x1p34f);
  }
  LAMELLA_UNROLL
  for (int term = 1; term < 6; ++term) {
    LAMELLA_UNROLL
    for (int n = 0; n < Count; ++n) x[n] = fma(x[n], rest[n], splat(kSeries[term] * 0x1p34f));
  }
  LAMELLA_UNROLL
  for (int n = 0; n < Count; ++n) x[n] *= power[n];
}

}  // namespace lamella::attention
