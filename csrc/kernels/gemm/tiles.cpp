#include "kernels/gemm/tiles.h"

#include "kernels/accumulate.h"
#include "kernels/claim.h"
#include "kernels/gemm/idle_lines.h"

namespace lamella {
namespace {

// The steps through the depth in one turn of the loop, which also fetches a line.
constexpr Index kTurn = 4;

// Applies the ending and stores. `offset` is that of the tile in c, and `column` its first column.
template <int Rows, int Vectors>
LAMELLA_INLINE void finish(const Tiles& p, Vec (&sums)[Rows][Vectors], Index offset, Index column) {
  // Calls `body(sum, cell)` with the cells of an array that has the steps of c.
  const Index c_step = p.c_step;
  const auto each = [&](auto* row, Index row_step, const auto& body) LAMELLA_LAMBDA {
    LAMELLA_UNROLL
    for (int r = 0; r < Rows; ++r, row += row_step) {
      LAMELLA_UNROLL
      for (int v = 0; v < Vectors; ++v) body(sums[r][v], row + v * kLanes);
    }
  };
  const auto add = [](Vec& sum, const float* cell) LAMELLA_LAMBDA { sum += load(cell); };
  const Ending& ending = p.ending;
  // Adding c last keeps each chain of additions short, and so its rounding error small.
  if (p.accumulate) each(p.c + offset, c_step, add);
  if (ending.bias) each(ending.bias + column, 0, add);
  if (ending.use == Ending::Use::kAdd) {
    each(ending.other + offset, c_step, add);
  } else if (ending.use == Ending::Use::kMultiply) {
    each(ending.other + offset, c_step,
         [](Vec& sum, const float* cell) LAMELLA_LAMBDA { sum *= load(cell); });
  } else if (ending.use == Ending::Use::kGate) {
    each(ending.other + offset, c_step,
         [](Vec& sum, const float* cell) LAMELLA_LAMBDA { sum = gate(sum, load(cell)); });
  }
  if (ending.relu) each(p.c, 0, [](Vec& sum, float*) LAMELLA_LAMBDA { sum = relu(sum); });
  each(p.c + offset, c_step, [](Vec& sum, float* cell) LAMELLA_LAMBDA { store(cell, sum); });
}

template <int Rows, int Vectors, bool Packs = false>
LAMELLA_INLINE void multiply_tile(const Tiles& p, const float* a, const float* b, Index offset,
                                  Index column, [[maybe_unused]] float* packed = nullptr) {
  const Index c_step = p.c_step;
  const auto fetch = [&](const float* row, bool written) LAMELLA_LAMBDA {
    LAMELLA_UNROLL
    for (int r = 0; r < Rows; ++r, row += c_step) {
      LAMELLA_UNROLL
      for (Index at = Vectors * kLanes - 1; at >= 0; at -= kLineFloats)
        written ? claim(row + at) : __builtin_prefetch(row + at);
    }
  };
  // Even a c that is only written, since its stores would wait for their lines one by one.
  fetch(p.c + offset, true);
  if (p.ending.other) fetch(p.ending.other + offset, false);

  Vec sums[Rows][Vectors] = {};
  const float* lines[Rows];
  LAMELLA_UNROLL
  for (int r = 0; r < Rows; ++r) lines[r] = a + r * (Packs ? 1 : p.row_step);
  const Index a_step = p.a_step, b_step = p.b_step;
  Index at = 0;
  const auto step = [&]() LAMELLA_LAMBDA {
    // Hides `at` from the optimizer, which would otherwise step one pointer for each row.
    asm("" : "+r"(at), "+r"(b));
    if constexpr (Packs) std::memcpy(packed, a + at, Rows * sizeof(float)), packed += kTilePitch;
    Vec weights[Vectors];
    LAMELLA_UNROLL
    for (int v = 0; v < Vectors; ++v) weights[v] = load(b + v * kLanes);
    LAMELLA_UNROLL
    for (int r = 0; r < Rows; ++r) {
      const Vec value = splat(lines[r][at]);
      LAMELLA_UNROLL
      for (int v = 0; v < Vectors; ++v) accumulate(sums[r][v], value, weights[v]);
    }
    b += b_step, at += a_step;
  };
  Lookahead::Cursor ahead = *p.ahead;
  for (Index left = p.depth / kTurn; left > 0; --left) {
    ahead.fetch();
    LAMELLA_UNROLL
    for (Index k = 0; k < kTurn; ++k) step();
  }
  p.ahead->position = ahead.position;
  for (Index left = p.depth % kTurn; left > 0; --left) step();

  finish(p, sums, offset, column);
}

template <int Vectors>
LAMELLA_INLINE void repeat(const Tiles& p, const float* product, Index row, Index column) {
  Vec sums[1][Vectors];
  LAMELLA_UNROLL
  for (int v = 0; v < Vectors; ++v) sums[0][v] = load(product + column + v * kLanes);
  finish(p, sums, row * p.c_step + column, column);
}

// Tiles of one height, one below the other.
struct Column {
  Index tiles, row;
  const float* a;
  Index a_step;
};

template <int Rows, int Vectors>
__attribute__((noinline)) void multiply_column(const Tiles& p, const Column& column, Index panel) {
  const Index first = panel * p.panels.size;
  const float* b = p.b + panel * p.panel_step;
  for (Index tile = 0; tile < column.tiles; ++tile) {
    multiply_tile<Rows, Vectors>(p, column.a + tile * column.a_step, b,
                                 (column.row + tile * Rows) * p.c_step + first, first);
  }
}

// The taller tiles, and then the others.
template <int Vectors, std::size_t... Fewer>
void multiply_panels(const Tiles& p, Range panels, std::index_sequence<Fewer...>) {
  constexpr decltype(&multiply_column<1, 1>) by_rows[] = {nullptr,
                                                          multiply_column<Fewer + 1, Vectors>...};
  Index tall, low;
  Column upper{0, 0, p.a, p.tile_step}, lower = upper;
  if (p.tile_step) {
    tall = tile_rows(p.panels), low = p.rows % tall;
    upper.tiles = p.rows / tall, lower.tiles = low > 0;
  } else {
    // Rows are dealt evenly, since a last tile of one row would wait on its own additions.
    const Index tiles = ceil_div(p.rows, rows_for(Vectors));
    low = p.rows / tiles, tall = low + 1;
    upper.tiles = p.rows % tiles, lower.tiles = tiles - upper.tiles;
    upper.a_step = tall * p.row_step, lower.a_step = low * p.row_step;
  }
  lower.row = upper.tiles * tall, lower.a += upper.tiles * upper.a_step;
  for (Index panel = panels.first; panel < panels.end(); ++panel) {
    if (upper.tiles) by_rows[tall](p, upper, panel);
    if (lower.tiles) by_rows[low](p, lower, panel);
  }
}

template <int Vectors = kMaxVectors>
void multiply_up_to(const Tiles& p, Range panels, Index vectors) {
  if constexpr (Vectors > 1) {
    if (vectors < Vectors) return multiply_up_to<Vectors - 1>(p, panels, vectors);
  }
  multiply_panels<Vectors>(p, panels, std::make_index_sequence<rows_for(Vectors)>{});
}

template <int Vectors = kMaxVectors>
void pack_with_first_panel(const Tiles& p, float* packed) {
  if constexpr (Vectors > 1) {
    if (p.panels.size < Vectors * kLanes) return pack_with_first_panel<Vectors - 1>(p, packed);
  }
  constexpr int kRows = rows_for(Vectors);
  for (Index row = 0; row < p.rows; row += kRows, packed += p.tile_step) {
    multiply_tile<kRows, Vectors, true>(p, p.a + row, p.b, row * p.c_step, 0, packed);
  }
}

void multiply_from(const Tiles& tiles, Index panel) {
  const Index vectors = ceil_div(tiles.panels.total, kLanes), widest = tiles.panels.size / kLanes;
  const Index whole = vectors / widest;
  multiply_up_to(tiles, {panel, whole - panel}, widest);
  if (vectors % widest) multiply_up_to(tiles, {whole, 1}, vectors % widest);
}

}  // namespace

void repeat_row(const Tiles& tiles, const float* product) {
  Tiles p = tiles;
  const Index columns = padded(p.panels.total);
  // A gate leaves zero as it is, so what it would read need not come from memory.
  if (p.ending.use == Ending::Use::kGate && !p.accumulate && !p.ending.bias &&
      all_zero(product, columns)) {
    p.ending = {};
  }
  for (Index row = 0; row < p.rows; ++row) {
    Index column = 0;
    for (; column + 4 * kLanes <= columns; column += 4 * kLanes) repeat<4>(p, product, row, column);
    for (; column < columns; column += kLanes) repeat<1>(p, product, row, column);
  }
}

Index fetches(const Tiles& tiles) {
  return ceil_div(tiles.rows, tile_rows(tiles.panels)) * tiles.panels.parts() *
         (tiles.depth / kTurn);
}

void multiply(const Tiles& tiles) { multiply_from(tiles, 0); }

void multiply_and_pack(const Tiles& tiles, float* packed) {
  pack_with_first_panel(tiles, packed);
  Tiles rest = tiles;
  rest.a = packed, rest.a_step = kTilePitch;
  multiply_from(rest, 1);
}

}  // namespace lamella
