#include "kernels/conv/gemm.h"

namespace lamella {
namespace {

template <int Rows, int Vectors, bool Lanewise>
LAMELLA_INLINE void multiply_tile(const Product& p, const float* a, const Index* rows,
                                  const float* b, float* c) {
  Vec sums[Rows][Vectors] = {};
  const float* lines[Rows];
  LAMELLA_UNROLL
  for (int r = 0; r < Rows; ++r) lines[r] = a + rows[r];

  const Index a_step = p.a_step, b_step = p.b_step, length = p.depth * a_step;
  const Segment *segment = p.segments, *last = segment + p.segment_count;
  do {
    const float* panel = b + segment->b;
    Index at = segment->a;
    const Index end = at + length;
    do {
      // Hides `at` from the optimizer, which would otherwise step one pointer for each row.
      asm("" : "+r"(at));
      Vec weights[Vectors];
      LAMELLA_UNROLL
      for (int v = 0; v < Vectors; ++v) weights[v] = load(panel + v * kLanes);
      LAMELLA_UNROLL
      for (int r = 0; r < Rows; ++r) {
        LAMELLA_UNROLL
        for (int v = 0; v < Vectors; ++v) {
          const Vec value = Lanewise ? load(lines[r] + at + v * kLanes) : splat(lines[r][at]);
          sums[r][v] = fma(value, weights[v], sums[r][v]);
        }
      }
      panel += b_step;
      at += a_step;
    } while (at != end);
  } while (++segment != last);

  // Adding c last keeps each chain of additions short, and so its rounding error small.
  const Index c_step = p.c_step;
  const auto write = [&](auto accumulate) LAMELLA_LAMBDA {
    LAMELLA_UNROLL
    for (int r = 0; r < Rows; ++r, c += c_step) {
      LAMELLA_UNROLL
      for (int v = 0; v < Vectors; ++v) {
        store(c + v * kLanes, accumulate ? load(c + v * kLanes) + sums[r][v] : sums[r][v]);
      }
    }
  };
  p.accumulate ? write(std::true_type{}) : write(std::false_type{});
}

// `tiles` register tiles of `Rows` rows each.
template <int Rows, int Vectors, bool Lanewise>
__attribute__((noinline)) void multiply_tiles(const Product& p, Index tiles, const float* a,
                                              const Index* rows, const float* b, float* c) {
  for (; tiles > 0; --tiles, rows += Rows, c += Rows * p.c_step) {
    multiply_tile<Rows, Vectors, Lanewise>(p, a, rows, b, c);
  }
}

template <int Vectors, bool Lanewise, std::size_t... Fewer>
void multiply_panel(const Product& p, std::index_sequence<Fewer...>) {
  constexpr decltype(&multiply_tiles<1, 1, false>) by_rows[] = {
      nullptr, multiply_tiles<Fewer + 1, Vectors, Lanewise>...};
  // Rows are dealt evenly, since a last tile of one row would wait on its own additions.
  const Index tiles = ceil_div(p.row_count, rows_for(Vectors));
  const Index height = p.row_count / tiles, taller = p.row_count % tiles;
  const Index done = taller * (height + 1);
  for (Index i = 0; i < p.repeats; ++i) {
    const float *a = p.a + i * p.a_repeat, *b = p.b + i * p.b_repeat;
    float* c = p.c + i * p.c_repeat;
    if (taller) by_rows[height + 1](p, taller, a, p.rows, b, c);
    by_rows[height](p, tiles - taller, a, p.rows + done, b, c + done * p.c_step);
  }
}

template <int Vectors>
void multiply_up_to(const Product& p, Index vectors) {
  if constexpr (Vectors > 1) {
    if (vectors < Vectors) return multiply_up_to<Vectors - 1>(p, vectors);
  }
  const auto heights = std::make_index_sequence<rows_for(Vectors)>{};
  p.lanewise ? multiply_panel<Vectors, true>(p, heights)
             : multiply_panel<Vectors, false>(p, heights);
}

}  // namespace

void multiply(const Product& product, Index columns) {
  if (product.row_count && product.segment_count && product.depth) {
    multiply_up_to<kMaxVectors>(product, ceil_div(columns, kLanes));
  }
}

}  // namespace lamella
