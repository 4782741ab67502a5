#include "kernels/gemm/gemm.h"

#include "kernels/bfloat16.h"

namespace lamella {
namespace {

template <int Rows, int Vectors, Terms Kind>
LAMELLA_INLINE void multiply_tile(const Product& p, const float* a, const Index* rows,
                                  const float* b, float* c) {
  // A small tile would wait on its own additions, so it may take turns between several sums.
  constexpr int kChains = std::clamp(8 / (Rows * Vectors), 1, 4);
  Vec sums[kChains][Rows][Vectors] = {};
  const float* lines[Rows];
  LAMELLA_UNROLL
  for (int r = 0; r < Rows; ++r) lines[r] = a + rows[r];

  if (p.accumulate) {
    LAMELLA_UNROLL
    for (int r = 0; r < Rows; ++r) {
      LAMELLA_UNROLL
      for (int v = 0; v < Vectors; v += kCacheLine / sizeof(Vec)) {
        __builtin_prefetch(c + r * p.c_step + v * kLanes);
      }
    }
  }

  const Index a_step = p.a_step, b_step = p.b_step, length = p.depth * a_step;
  const Segment *segment = p.segments, *last = segment + p.segment_count;
  do {
    const float* panel = b + segment->b;
    Index at = segment->a;
    const Index end = at + length;
    const auto step = [&](Vec(&tile)[Rows][Vectors]) LAMELLA_LAMBDA {
      // Hides `at` from the optimizer, which would otherwise step one pointer for each row.
      asm("" : "+r"(at));
      Vec weights[Vectors];
      LAMELLA_UNROLL
      for (int v = 0; v < Vectors; ++v) {
        weights[v] = load(panel + v * kLanes);
        if constexpr (Rows > 1) weights[v] = in_register(weights[v]);
      }
      LAMELLA_UNROLL
      for (int r = 0; r < Rows; ++r) {
        LAMELLA_UNROLL
        for (int v = 0; v < Vectors; ++v) {
          const Vec value = splat(lines[r][at]);
          tile[r][v] = Kind == Terms::kPairs ? multiply_pairs(value, weights[v], tile[r][v])
                                             : fma(value, weights[v], tile[r][v]);
        }
      }
      panel += b_step;
      at += a_step;
    };
    if constexpr (kChains > 1) {
      while (p.reorder && end - at > kChains * a_step) {
        // Written out: GCC 12 leaves a loop here rolled, and the sums in memory.
        step(sums[0]);
        step(sums[1]);
        if constexpr (kChains > 2) step(sums[2]);
        if constexpr (kChains > 3) step(sums[3]);
      }
    }
    do {
      step(sums[0]);
    } while (at != end);
  } while (++segment != last);

  // Adding c last keeps each chain of additions short, and so its rounding error small.
  const Index c_step = p.c_step;
  const auto each = [&](const auto& body) LAMELLA_LAMBDA {
    float* row = c;
    LAMELLA_UNROLL
    for (int r = 0; r < Rows; ++r, row += c_step) {
      LAMELLA_UNROLL
      for (int v = 0; v < Vectors; ++v) body(sums[0][r][v], row + v * kLanes, r, v);
    }
  };
  LAMELLA_UNROLL
  for (int chain = 1; chain < kChains; ++chain) {
    each([&](Vec& sum, float*, int r, int v) LAMELLA_LAMBDA { sum += sums[chain][r][v]; });
  }
  if (p.accumulate) each([](Vec& sum, float* cell, int, int) LAMELLA_LAMBDA { sum += load(cell); });
  if (const Vec* bias = p.bias) {
    each([&](Vec& sum, float*, int, int v) LAMELLA_LAMBDA { sum += bias[v]; });
    if (p.relu) each([](Vec& sum, float*, int, int) LAMELLA_LAMBDA { sum = relu(sum); });
  }
  each([](Vec& sum, float* cell, int, int) LAMELLA_LAMBDA { store(cell, sum); });
}

// `tiles` register tiles of `Rows` rows each.
template <int Rows, int Vectors, Terms Kind>
__attribute__((noinline)) void multiply_tiles(const Product& p, Index tiles, const float* a,
                                              const Index* rows, const float* b, float* c) {
  const Index work = Rows * Vectors * p.depth * p.segment_count;
  for (; tiles > 0; --tiles, rows += Rows, c += Rows * p.c_step) {
    if (p.next_weights) p.next_weights->advance(work);
    p.prefetcher->advance(work);
    multiply_tile<Rows, Vectors, Kind>(p, a, rows, b, c);
  }
}

template <int Vectors, Terms Kind, std::size_t... Fewer>
void multiply_panel(const Product& p, std::index_sequence<Fewer...>) {
  constexpr decltype(&multiply_tiles<1, 1, Kind>) by_rows[] = {
      nullptr, multiply_tiles<Fewer + 1, Vectors, Kind>...};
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
  if constexpr (kBuiltWithPairs) {
    if (p.terms == Terms::kPairs) return multiply_panel<Vectors, Terms::kPairs>(p, heights);
  }
  multiply_panel<Vectors, Terms::kPlain>(p, heights);
}

}  // namespace

void multiply(const Product& product, Index columns) {
  if (product.row_count && product.segment_count && product.depth) {
    multiply_up_to<kMaxVectors>(product, ceil_div(columns, kLanes));
  }
}

void multiply_in_blocks(const Product& whole, Index columns, Index longest_chain) {
  if (whole.segment_count == 1) return multiply(whole, columns);
  Product product = whole;
  const Index terms = std::min(kPanelFloats / padded(columns), longest_chain);
  const Split blocks = Split::even(product.segment_count, terms / product.depth);
  const Vec* bias = product.bias;
  for (Index block = 0; block < blocks.parts(); ++block) {
    product.bias = block == blocks.parts() - 1 ? bias : nullptr;
    product.segment_count = blocks[block].count;
    multiply(product, columns);
    product.segments += product.segment_count;
    product.accumulate = true;
  }
}

}  // namespace lamella
