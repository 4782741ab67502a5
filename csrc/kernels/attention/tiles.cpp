#include "kernels/attention/tiles.h"

#include "kernels/lines/lines.h"

namespace lamella::attention {
namespace {

template <int Height, int Width, bool Add>
LAMELLA_INLINE void multiply_in_registers(Factor a, Rows<const float> b, Rows<float> c,
                                          Index depth) {
  Vec sums[Height][Width] = {};
  do {
    Vec right[Width];
    LAMELLA_UNROLL
    for (int v = 0; v < Width; ++v) right[v] = load(b.data + v * kLanes);
    LAMELLA_UNROLL
    for (int row = 0; row < Height; ++row) {
      const Vec left = splat(a.data[row * a.row_step]);
      LAMELLA_UNROLL
      for (int v = 0; v < Width; ++v) sums[row][v] = fma(left, right[v], sums[row][v]);
    }
    a.data += a.depth_step, b.data += b.step;
  } while (--depth > 0);
  LAMELLA_UNROLL
  for (int row = 0; row < Height; ++row) {
    LAMELLA_UNROLL
    for (int v = 0; v < Width; ++v) {
      float* target = c[row] + v * kLanes;
      store(target, Add ? sums[row][v] + load(target) : sums[row][v]);
    }
  }
}

template <int Width, bool Add>
__attribute__((noinline)) void multiply_strip(Factor a, Rows<const float> b, Rows<float> c,
                                              Index rows, Index depth) {
  constexpr int kTall = kRegisters > 16 || Width == 1 ? 8 : Width == 2 ? 6 : 4;
  constexpr Index kWhole = kTall % kRowGranule ? 2 * kTall : kTall;
  const auto take = [&](auto height) LAMELLA_LAMBDA {
    multiply_in_registers<height, Width, Add>(a, b, c, depth);
    a.data += height * a.row_step, c = c.from(height);
  };
  const Index all = round_up(rows, kRowGranule), rest = all % kWhole;
  for (Index row = rest; row < all; row += kTall) take(Fixed<kTall>{});
  for (Index row = 0; row < rest; row += kRowGranule) take(Fixed<kRowGranule>{});
}

// One column of the result takes its sums. The first of a vector fills the spare lanes too.
LAMELLA_INLINE void put(float* target, Vec sum, bool fills, bool add) {
  if (fills && !add) return store(target, sum);
  *target = add ? *target + sum[0] : sum[0];
}

// One column of a product, with the depth along the lanes.
void multiply_by_dots(Factor a, Rows<const float> b, Rows<float> c, Index rows, Index depth,
                      bool fills, bool add) {
  constexpr Index kPiece = 256;
  float column[kPiece];
  for (Index done = 0; done < depth; done += kPiece, add = true) {
    const Index count = std::min(kPiece, depth - done);
    for (Index t = 0; t < count; ++t) column[t] = *b[done + t];
    with_width(count, [&](auto width) LAMELLA_LAMBDA {
      for (Index row = 0; row < rows; row += kRowGranule) {
        const float* left = a.data + row * a.row_step + done;
        Vec sums[kRowGranule] = {};
        along_row(width, [&](Index at, auto lanes) LAMELLA_LAMBDA {
          const Vec right = load(column + at, lanes);
          LAMELLA_UNROLL
          for (int n = 0; n < kRowGranule; ++n)
            sums[n] = fma(load(left + n * a.row_step + at, lanes), right, sums[n]);
        });
        LAMELLA_UNROLL
        for (int n = 0; n < kRowGranule; ++n) put(c[row + n], lane_sum(sums[n]), fills, add);
      }
    });
  }
}

// One column of a product, with the rows along the lanes.
void multiply_by_sums(Factor a, Rows<const float> b, Rows<float> c, Index rows, Index depth,
                      bool fills, bool add) {
  constexpr int kChains = 4;
  for (Index row = 0; row < rows; row += kLanes) {
    const Rows<const float> left{a.data + row, a.depth_step};
    Vec sums[kChains] = {};
    Index t = 0;
    for (; t + kChains <= depth; t += kChains) {
      LAMELLA_UNROLL
      for (int n = 0; n < kChains; ++n) sums[n] = fma(*b[t + n], load(left[t + n]), sums[n]);
    }
    for (; t < depth; ++t) sums[0] = fma(*b[t], load(left[t]), sums[0]);
    float totals[kLanes];
    store(totals, (sums[0] + sums[1]) + (sums[2] + sums[3]));
    for (Index n = 0; n < kLanes; ++n) put(c[row + n], splat(totals[n]), fills, add);
  }
}

}  // namespace

void multiply(Factor a, Rows<const float> b, Rows<float> c, Index rows, Index columns, Index depth,
              bool add) {
  // A last vector with very few columns, such as one query, is faster column by column.
  const bool by_dots = a.depth_step == 1;
  const Index few = columns % kLanes, length = by_dots ? depth : rows;
  if (few * (ceil_div(length, kLanes) + 4) < length / 2) {
    columns -= few;
    for (Index n = columns; n < columns + few; ++n) {
      (by_dots ? multiply_by_dots : multiply_by_sums)(a, {b.data + n, b.step}, {c.data + n, c.step},
                                                      rows, depth, n == columns, add);
    }
  }
  specialise(
      [&](auto adds) {
        for (Index left = ceil_div(columns, kLanes); left > 0;) {
          const Index width = left == 4 ? 2 : std::min<Index>(left, 3);
          if (width == 3) multiply_strip<3, adds>(a, b, c, rows, depth);
          if (width == 2) multiply_strip<2, adds>(a, b, c, rows, depth);
          if (width == 1) multiply_strip<1, adds>(a, b, c, rows, depth);
          b.data += width * kLanes, c.data += width * kLanes, left -= width;
        }
      },
      add);
}

void load_tile(float* tile, Rows<const float> source, Index queries, Index columns, float scale) {
  for_vectors(queries, [&](Index query, auto count) LAMELLA_LAMBDA {
    for_vectors(columns, [&](Index column, auto lanes) LAMELLA_LAMBDA {
      Vec block[kLanes];
      const float* row = source[query] + column;
      LAMELLA_UNROLL
      for (Index n = 0; n < kLanes; ++n) {
        block[n] = load(row, lanes) * scale;
        row += n + 1 < count ? source.step : 0;
      }
      transpose(block);
      LAMELLA_UNROLL
      for (Index n = 0; n < kLanes; ++n) store(tile + (column + n) * kPanel + query, block[n]);
    });
  });
}

void store_tile(Rows<float> target, const float* tile, Index queries, Index columns, float scale,
                bool add) {
  for (Index query = 0; query < queries; query += kLanes) {
    for_vectors(columns, [&](Index column, auto lanes) LAMELLA_LAMBDA {
      Vec block[kLanes];
      LAMELLA_UNROLL
      for (Index n = 0; n < kLanes; ++n) block[n] = load(tile + (column + n) * kPanel + query);
      transpose(block);
      float* row = target[query] + column;
      LAMELLA_UNROLL
      for (Index n = 0; n < kLanes; ++n, row += target.step) {
        if (query + n == queries) break;
        store(row, add ? fma(scale, block[n], load(row, lanes)) : block[n] * scale, lanes);
      }
    });
  }
}

void write_rows(Rows<float> target, Rows<const float> source, Index rows, Index columns, bool add) {
  const auto write = [=](auto width, auto adds) LAMELLA_LAMBDA {
    for (Index row = 0; row < rows; ++row) {
      along_row(width, [=](Index at, auto lanes) LAMELLA_LAMBDA {
        const Vec x = load(source[row] + at, lanes);
        store(target[row] + at, adds ? x + load(target[row] + at, lanes) : x, lanes);
      });
    }
  };
  with_width(columns, [&](auto width) LAMELLA_LAMBDA {
    add ? write(width, std::true_type{}) : write(width, std::false_type{});
  });
}

void clear(Rows<float> target, Range rows, Range columns) {
  for (Index row = rows.first; row < rows.end() && columns.count; ++row) {
    for_overlapping_vectors(columns.count, [=](Index at, auto lanes) LAMELLA_LAMBDA {
      store(target[row] + columns.first + at, Vec{}, lanes);
    });
  }
}

}  // namespace lamella::attention
