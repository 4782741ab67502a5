// Lines along the middle axis of (outer, length, inner), and two ways to put them into vectors.
//
// Both ways have the same members, so a function of a line is written once:
//   each(body)      calls body(offset, lanes) for all of its vectors
//   sum(term)       the sum of term(offset, lanes), in each lane that belongs to the line
//   largest(term)   the same for the maximum, which may pass over NaN
#pragma once

#include "kernels/tasks.h"

namespace lamella {

typedef double WideVec __attribute__((vector_size(kLanes * 8)));

// Float32 holds the sum of at most this many terms, which then moves on to float64.
constexpr Index kShortSum = 64;

LAMELLA_INLINE Vec larger(Vec a, Vec b) { return a > b ? a : b; }

// Joins all lanes, and gives the result in each.
template <std::size_t Block = kLanes / 2, class Join>
LAMELLA_INLINE Vec across_lanes(Vec x, const Join& join) {
  x = join(swap_blocks<Block, false>(x, x, Lanes{}), swap_blocks<Block, true>(x, x, Lanes{}));
  if constexpr (Block > 1) return across_lanes<Block / 2>(x, join);
  return x;
}

LAMELLA_INLINE Vec lane_sum(Vec x) {
  return across_lanes(x, [](Vec a, Vec b) LAMELLA_LAMBDA { return a + b; });
}

// One dense line, along the lanes.
struct Row {
  Index length;

  template <class Body>
  LAMELLA_INLINE void each(const Body& body) const {
    for_vectors(length, body);
  }

  template <class Term>
  LAMELLA_INLINE Vec sum(const Term& term) const {
    constexpr Index kPiece = kShortSum * kLanes;
    double total = 0;
    for (Index first = 0; first < length; first += kPiece) {
      Vec piece{};
      for_vectors(std::min(kPiece, length - first), [&](Index at, auto lanes) LAMELLA_LAMBDA {
        piece += first_lanes(term(first + at, lanes), lanes);
      });
      if (length <= kPiece) return lane_sum(piece);
      total += lane_sum(piece)[0];
    }
    return splat(total);
  }

  template <class Term>
  LAMELLA_INLINE Vec largest(const Term& term) const {
    Vec most = splat(-INFINITY);
    each([&](Index at, auto lanes) LAMELLA_LAMBDA {
      const Vec joined = larger(term(at, lanes), most);
      most = lanes == kLanes ? joined : lane_numbers(Lanes{}) < splat_int(lanes) ? joined : most;
    });
    return across_lanes(most, [](Vec a, Vec b) LAMELLA_LAMBDA { return larger(a, b); });
  }
};

// A line in each lane, whose elements are `pitch` floats apart.
template <class Count>
struct Columns {
  Index length, pitch;
  Count lanes;

  template <class Body>
  LAMELLA_INLINE void each(const Body& body) const {
    for (Index i = 0; i < length; ++i) body(i * pitch, lanes);
  }

  template <class Term>
  LAMELLA_INLINE Vec sum(const Term& term) const {
    WideVec total{};
    for (Index first = 0; first < length; first += kShortSum) {
      Vec piece{};
      const Index end = std::min(first + kShortSum, length);
      for (Index i = first; i < end; ++i) piece += term(i * pitch, lanes);
      if (length <= kShortSum) return piece;
      total += __builtin_convertvector(piece, WideVec);
    }
    return __builtin_convertvector(total, Vec);
  }

  template <class Term>
  LAMELLA_INLINE Vec largest(const Term& term) const {
    Vec most = splat(-INFINITY);
    each([&](Index at, auto n) LAMELLA_LAMBDA { most = larger(term(at, n), most); });
    return most;
  }
};

}  // namespace lamella
