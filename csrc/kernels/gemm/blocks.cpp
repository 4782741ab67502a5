#include "kernels/gemm/blocks.h"

namespace lamella {
namespace {

// The doubles of a register tile.
constexpr Index kDoubleRows = 6, kDoubleColumns = kLanes;

// From one packed part to the next. They are written together, so must not share sets of the cache.
Index part_step(Index lines, Index pitch) { return odd_lines(lines * pitch); }

template <class T>
Split panels_for(Index columns) {
  return std::is_same_v<T, float> ? panels_of(columns) : Split{columns, kDoubleColumns};
}

// The bytes of a packed b, and of a packed group of a.
template <class T>
Index packed_b(const typename BlockProduct<T>::Shape& shape) {
  // A narrower block may have narrower panels, and so more of them.
  const Index columns = padded(shape.columns) + kMaxVectors * kLanes;
  const Index count = shape.dots ? shape.columns * padded(shape.depth)
                                 : shape.depth * columns + 2 * kLineFloats * (columns / kLanes);
  return round_up(count * sizeof(T), kCacheLine);
}

Index packed_a(Index depth) {
  return ceil_div(kGroupRows, 4) * part_step(depth, kTilePitch) * sizeof(float);
}

// Packs `lines` dense lines. Each is cut into `parts`, which go `step`
// apart, and a part's lines go `pitch` apart. The room after a part holds zeros or its neighbours.
template <int Vectors = kMaxVectors>
void pack_lines(const float* from, Index from_step, Index lines, const Split& parts, float* to,
                Index pitch, Index step) {
  if constexpr (Vectors > 1) {
    if (parts.size <= (Vectors - 1) * kLanes) {
      return pack_lines<Vectors - 1>(from, from_step, lines, parts, to, pitch, step);
    }
  }
  // Several lines at a time keep more reads in flight.
  constexpr Index kTogether = 4, kAhead = 8;
  const Index length = parts.total, size = parts.size;
  const auto pack = [&](auto together) LAMELLA_LAMBDA {
    constexpr Index count = together;
    Index first = 0;
    float* target = to;
    for (; first + Vectors * kLanes <= length; first += size, target += step) {
      LAMELLA_UNROLL
      for (Index line = 0; line < count; ++line) {
        const float* source = from + line * from_step + first;
        LAMELLA_UNROLL
        for (Index at = 0; at < Vectors * kLanes; at += kLanes) {
          if (Vectors > 1 && at % kLineFloats == 0)
            __builtin_prefetch(source + kAhead * from_step + at);
          store(target + line * pitch + at, load(source + at));
        }
      }
    }
    for (; first < length; first += size, target += step) {
      for (Index line = 0; line < count; ++line) {
        for_vectors(length - first, [=](Index at, auto lanes) LAMELLA_LAMBDA {
          store(target + line * pitch + at, load(from + line * from_step + first + at, lanes));
        });
      }
    }
    lines -= count, from += count * from_step, to += count * pitch;
  };
  while (lines >= kTogether) pack(Fixed<kTogether>{});
  while (lines > 0) pack(Fixed<1>{});
}

// Closes the gaps between the lines. Returns the step from one part to the next.
Index pack_live(const float* from, Index from_step, const LiveLines<kBlockDepth>& live,
                const Split& parts, float* to, Index pitch) {
  const Index step = part_step(live.lines, pitch);
  for (const Range& run : live) {
    pack_lines(from + run.first * from_step, from_step, run.count, parts, to, pitch, step);
    to += run.count * pitch;
  }
  return step;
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

// So few rows are never cut, and so their sums may take turns.
void multiply_few_rows(const Tiles& p) {
  Index offsets[kFewRows];
  Prefetcher idle;
  Product product;
  product.a = p.a, product.rows = list_rows(p.rows, p.row_step, offsets),
  product.row_count = p.rows;
  product.a_step = p.a_step, product.b_step = p.b_step, product.c_step = p.c_step;
  product.depth = p.depth, product.accumulate = p.accumulate, product.prefetcher = &idle;
  product.reorder = true, product.b_repeat = p.panel_step, product.c_repeat = p.panels.size;
  const Index columns = p.panels.total, whole = padded(columns) / p.panels.size;
  product.b = p.b, product.c = p.c, product.repeats = whole;
  multiply(product, p.panels.size);
  if (const Index done = whole * p.panels.size; done < columns) {
    product.b += whole * p.panel_step, product.c += done, product.repeats = 1;
    multiply(product, columns - done);
  }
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

// The scratch memory has the number of slots in use, then a packed group of a, and then the slots.
// Each is followed by its packed b.
template <class T>
struct alignas(kCacheLine) BlockProduct<T>::Slot {
  // What was taken. `a` matters only if lines were left out.
  const T *a, *taken;
  Index depth;
  Split panels;
  // The first panel, and the step to each further one.
  Matrix<const T> b;
  Index panel_step;
  // The steps through the depth that add anything.
  LiveLines<kBlockDepth> live;
  // A row of a that has come several times in turn, if any, and its product with b.
  const T* usual;
  alignas(kCacheLine) T usual_product[kBlockColumns];

  T* packed() { return reinterpret_cast<T*>(this + 1); }
};

template <class T>
Index BlockProduct<T>::room(const Shape& shape) {
  return kCacheLine + packed_a(shape.depth) + shape.slots * (sizeof(Slot) + packed_b<T>(shape));
}

template <class T>
void BlockProduct<T>::forget(std::byte* scratch) {
  *reinterpret_cast<Index*>(scratch) = 0;
}

template <class T>
void BlockProduct<T>::take(Index slot, Matrix<const T> a, Matrix<const T> b, Index depth,
                           Index columns) {
  const Index before = packed_a(shape_.depth) + slot * (sizeof(Slot) + packed_b<T>(shape_));
  Slot& s = *(taken_ = reinterpret_cast<Slot*>(scratch_ + kCacheLine + before));
  Index& used = *reinterpret_cast<Index*>(scratch_);
  if (slot < used && s.taken == b.data && s.depth == depth && s.panels.total == columns &&
      (s.live.lines == depth || s.a == a.data)) {
    return;
  }
  used = std::max(used, slot + 1);
  s.a = a.data, s.taken = b.data, s.depth = depth, s.panels = panels_for<T>(columns);
  s.usual = nullptr;
  s.live.take_all(depth);
  if (shape_.dots) {
    s.b = {s.packed(), 1, padded(depth)};
    return copy_matrix<true, T>(b.transposed(), {s.packed(), padded(depth), 1}, columns, depth);
  }
  if constexpr (std::is_same_v<T, float>) {
    if (has_tiles(shape_) && a.row_step == 1 && b.column_step == 1) {
      s.live.find(depth, [&](Index k) {
        const float *left = a.at(0, k), *right = b.at(k, 0);
        return (all_zero(left, shape_.rows) && all_finite(right, columns)) ||
               (all_zero(right, columns) && all_finite(left, shape_.rows));
      });
    }
  }
  const bool compact = b.row_step == columns && depth * columns <= kPanelFloats;
  if (b.column_step == 1 && columns % kLanes == 0 && s.live.lines == depth &&
      (shape_.rows < kFewRows || compact)) {
    s.b = b, s.panel_step = s.panels.size;
    return;
  }
  s.b = {s.packed(), s.panels.size, 1};
  if constexpr (std::is_same_v<T, float>) {
    if (b.column_step == 1) {
      s.panel_step = pack_live(b.data, b.row_step, s.live, s.panels, s.packed(), s.panels.size);
      return;
    }
  }
  s.panel_step = part_step(depth, s.panels.size);
  for (Index panel = 0; panel < s.panels.parts(); ++panel) {
    copy_matrix<true, T>(b.from(0, s.panels[panel].first),
                         {s.packed() + panel * s.panel_step, s.panels.size, 1}, depth,
                         s.panels[panel].count);
  }
}

template <>
void BlockProduct<float>::multiply(Matrix<const float> a, Matrix<float> c, Index rows,
                                   bool accumulate, const Ending& ending, const Lookahead& ahead) {
  Slot& s = *taken_;
  const Index columns = s.panels.total;
  if (shape_.dots) return multiply_by_dots(a, s.b, c, rows, s.depth, columns, accumulate);
  Tiles tiles{a.data,       a.row_step,   a.column_step, 0,      s.b.data,
              s.b.row_step, s.panel_step, s.panels,      c.data, c.row_step,
              rows,         s.live.lines, accumulate,    ending, nullptr};
  if (shape_.rows < kFewRows) return multiply_few_rows(tiles);

  LiveLines<kGroupRows> live;
  live.take_all(rows);
  // Each step of the depth would touch another cache line, and again for each panel.
  const bool scattered = a.row_step == 1 && a.column_step > kLineFloats && s.panels.parts() > 4;
  float* packed = reinterpret_cast<float*>(scratch_ + kCacheLine);
  if (scattered && s.live.lines == s.depth && rows % tile_rows(s.panels) == 0) {
    Lookahead::Cursor cursor = ahead.spread_over(fetches(tiles));
    tiles.ahead = &cursor, tiles.tile_step = part_step(s.depth, kTilePitch);
    return multiply_and_pack(tiles, packed);
  }
  if (scattered || s.live.lines < s.depth) {
    tiles.tile_step =
        pack_live(a.data, a.column_step, s.live, {rows, tile_rows(s.panels)}, packed, kTilePitch);
    tiles.a = packed, tiles.a_step = kTilePitch;
  } else if (a.column_step == 1) {
    // These are the rows that the next group will probe, which would else wait for memory.
    for (Index row = rows + kLeastGap - 1; row < 2 * rows; row += kLeastGap) {
      __builtin_prefetch(a.at(row, 0));
    }
    // A group has at most one usual row, since the gaps that are found all take its product.
    bool settled = false;
    live.find(rows, [&](Index row) {
      const float* line = a.at(row, 0);
      if (s.usual && all_equal(line, s.usual, s.depth)) return settled = true;
      if (settled || row < kLeastGap - 1 || !all_equal(line, line - a.row_step, s.depth) ||
          !all_equal(line, line - (kLeastGap - 1) * a.row_step, s.depth)) {
        return false;
      }
      Lookahead::Cursor still = ahead.spread_over(0);
      Tiles one = tiles;
      one.a = s.usual = line, one.c = s.usual_product, one.rows = 1;
      one.accumulate = false, one.ending = {}, one.ahead = &still;
      lamella::multiply(one);
      return settled = true;
    });
  }
  Index count = 0;
  for (const Range& run : live) tiles.rows = run.count, count += fetches(tiles);
  Lookahead::Cursor cursor = ahead.spread_over(count);
  tiles.ahead = &cursor;

  const auto part = [&](Index first, Index end) {
    Tiles own = tiles;
    own.a += first * a.row_step, own.c += first * c.row_step;
    own.rows = end - first, own.ending = ending.from(first * c.row_step, 0);
    return own;
  };
  Index done = 0;
  for (const Range& run : live) {
    if (done < run.first) repeat_row(part(done, run.first), s.usual_product);
    done = run.end();
    lamella::multiply(part(run.first, done));
  }
  if (done < rows) repeat_row(part(done, rows), s.usual_product);
}

template <>
void BlockProduct<double>::multiply(Matrix<const double> a, Matrix<double> c, Index rows,
                                    bool accumulate, const Ending&, const Lookahead&) {
  const Slot& s = *taken_;
  for (Index panel = 0; panel < s.panels.parts(); ++panel) {
    const Matrix<const double> b{s.b.data + panel * s.panel_step, s.b.row_step, 1};
    for (Index row = 0; row < rows; row += kDoubleRows) {
      multiply_doubles<kDoubleRows>(a.from(row, 0), b, c.from(row, s.panels[panel].first),
                                    rows - row, s.depth, accumulate);
    }
  }
}

template class BlockProduct<float>;
template class BlockProduct<double>;

}  // namespace lamella
