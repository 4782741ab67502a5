#pragma once

#include "kernels/gemm/matrix.h"

namespace lamella {

// The cache lines that a product will touch next. Its innermost loop asks for them one at a time,
// where that costs nothing. A `Prefetcher` works between tiles, and there costs what it saves.
class Lookahead {
 public:
  using Address = std::uint64_t;

  // Steps through the list in fractions of an entry, so that no loop has a branch for it.
  struct Cursor {
    const Address* lines;
    Index position, pace;

    LAMELLA_INLINE void fetch() {
      __builtin_prefetch(reinterpret_cast<const void*>(lines[position >> kFractionBits]), 0, 2);
      position += pace;
    }
  };

  // With nothing to fetch it asks for itself, since a null address would cost a walk of the pages.
  Lookahead() { lines_[0] = reinterpret_cast<Address>(this); }

  // `count` runs of `floats`, `step` apart. What there is no room for is left out.
  void add(const float* first, Index floats, Index count, Index step) {
    if (step == floats) floats *= count, count = 1;
    Address start = reinterpret_cast<Address>(first);
    const Index lead =
        step % kLineFloats && count > 1 ? kLineFloats / 2 : start % kCacheLine / sizeof(float);
    const Index lines = std::min(ceil_div(lead + floats, kLineFloats), kMost - count_);
    if (lines == 0) return;
    count = std::min(count, (kMost - count_) / lines);
    Address* run = lines_ + count_;
    count_ += count * lines;
    for (; count > 0; --count, run += lines, start += step * sizeof(float)) {
      Four four = start + Four{0, kCacheLine, 2 * kCacheLine, 3 * kCacheLine};
      for (Index at = 0; at < lines; at += 4, four += 4 * kCacheLine) {
        *reinterpret_cast<Four*>(run + at) = four;
      }
    }
  }

  // Nothing, unless its rows or its columns are dense.
  void add(Matrix<const float> block, Index rows, Index columns) {
    if (block.column_step == 1) return add(block.data, columns, rows, block.row_step);
    if (block.row_step == 1) add(block.data, rows, columns, block.column_step);
  }

  // For at most this many calls of `fetch`.
  Cursor spread_over(Index fetches) const {
    const Index pace =
        fetches ? std::min(count_ << kFractionBits, fetches << kFractionBits) / fetches : 0;
    return {lines_, 0, pace};
  }

 private:
  // More would push what is in use out of the second-level cache.
  static constexpr Index kMost = 3072, kFractionBits = 16;

  typedef Address Four __attribute__((vector_size(32), aligned(8), may_alias));

  Address lines_[kMost + 4];
  Index count_ = 0;
};

}  // namespace lamella
