// The matrix product behind convolutions, small dense layers and recurrent cells.
#pragma once

#include "kernels/gemm/prefetcher.h"

namespace lamella {

// A register tile is `rows_for(vectors)` rows by `vectors` vectors.
constexpr int kMaxVectors = kRegisters == 32 ? 4 : 3;

constexpr int rows_for(Index vectors) {
  return static_cast<int>(std::min<Index>(8, (kRegisters == 32 ? 24 : 12) / vectors));
}

// Cuts channels into panels, each as wide as a register tile. Only the last may be narrower.
inline Split panels_of(Index channels) {
  const Index vectors = ceil_div(channels, kLanes), best = kRegisters == 32 ? 4 : 2;
  // A last panel of one vector would be bound by its loads.
  const bool in_threes =
      vectors % best != 0 && (vectors % 3 == 0 || (vectors % best == 1 && vectors % 3 == 2));
  return {channels, std::min(vectors, in_threes ? 3 : best) * kLanes};
}

// Calls `body(panel)` for the panels that make up a block of channels.
template <class Body>
void for_panels(const Split& panels, Range block, const Body& body) {
  for (Index first = block.first; first < block.end(); first += panels.size) {
    body(Range{first, std::min(panels.size, block.end() - first)});
  }
}

inline Index padded(Index channels) { return round_up(channels, kLanes); }

// The floats between rows of `channels`. Long rows are an odd number of cache lines apart, so that
// a walk down a column spreads over the whole cache.
inline Index column_friendly_pitch(Index channels) {
  return channels <= 2 * kLineFloats ? padded(channels) : odd_lines(channels);
}

enum class Terms {
  kPlain,
  kPairs,  // Each element of a and b is two bfloat16 values, which make two terms.
};

struct Segment {
  Index a, b;
};

// For each row r and each column j of one panel:
//
//   c[r * c_step + j] = sum over segments s, and k below depth, of
//                       a[rows[r] + s.a + k * a_step] * b[s.b + k * b_step + j]
//
// With `accumulate` the sum is added to c, which otherwise need not be initialised. Whole vectors
// are read and written. The product is made `repeats` times, with a, b and c moving on by their
// `_repeat`.
struct Product {
  const float* a = nullptr;
  const Index* rows = nullptr;
  Index row_count = 0, a_step = 1;
  const float* b = nullptr;
  Index b_step = 0;
  const Segment* segments = &kWhole;
  Index segment_count = 1, depth = 0;
  float* c = nullptr;
  Index c_step = 0;
  bool accumulate = false;
  // If given, this is added to each row last of all, and then the result may be rectified.
  const Vec* bias = nullptr;
  bool relu = false;
  // Whether the order of additions may depend on the number of rows.
  bool reorder = false;
  Terms terms = Terms::kPlain;
  Index repeats = 1, a_repeat = 0, b_repeat = 0, c_repeat = 0;
  Prefetcher* prefetcher = nullptr;
  Prefetcher* next_weights = nullptr;  // Optional.

  static constexpr Segment kWhole{0, 0};
};

// Evenly spaced `rows`.
inline const Index* list_rows(Index count, Index step, Index* rows) {
  for (Index row = 0; row < count; ++row) rows[row] = row * step;
  return rows;
}

// The `rows` for the cells of a box.
inline const Index* list_cells(const Extents& extents, const Extents& strides, Index* rows) {
  Index* row = rows;
  for_lines(extents, [&](Index n, Index z, Index y) {
    const Index first = line_offset(strides, n, z, y), count = extents[3], step = strides[3];
    for (Index x = 0; x < count; ++x) *row++ = first + x * step;
  });
  return rows;
}

// A segment for each line of a box that lies in both a and b. Returns their number.
inline Index list_lines(const Extents& extents, const Extents& a_strides, const Extents& b_strides,
                        Segment* segments) {
  Segment* segment = segments;
  for_lines(extents, [&](Index n, Index z, Index y) {
    *segment++ = {line_offset(a_strides, n, z, y), line_offset(b_strides, n, z, y)};
  });
  return segment - segments;
}

// A panel's `bias`, which is zero if there are no biases.
struct PanelBias {
  Vec vectors[kMaxVectors] = {};

  PanelBias(const float* biases, Range panel) {
    for_vectors(biases ? panel.count : 0, [&](Index c, auto lanes) {
      vectors[c / kLanes] = load(biases + panel.first + c, lanes);
    });
  }
};

void multiply(const Product& product, Index columns);

// This much of a panel stays in the first-level cache.
constexpr Index kPanelFloats = 4096;

// Takes the segments a few at a time, so that their part of b stays in that cache, and
// no more of them make one chain of additions than fit in `longest_chain` terms.
void multiply_in_blocks(const Product& product, Index columns, Index longest_chain = INT32_MAX);

}  // namespace lamella
