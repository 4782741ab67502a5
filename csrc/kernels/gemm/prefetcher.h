#pragma once

#include "kernels/grid.h"

namespace lamella {

// To fetch more lines than this would push what is in use out of the second-level cache.
constexpr Index kMostLines = 4096;

// Memory that will be read or written next. A task fetches it a few lines at a time, so that the
// wait for memory passes while it works.
class Prefetcher {
 public:
  // Runs of `bytes`, in four nested loops.
  struct Runs {
    const float* first;
    Index bytes;
    Extents counts, steps;
    bool written = false;
  };

  void add(Runs runs);

  // Adds `count` runs of `floats`, `step` apart.
  void add(const float* first, Index floats, Index count, Index step);

  // Spreads all that was added over this much work.
  void pace(double work) {
    burst_work_ = std::max<Index>(0.95 * work * kBurst / std::max<Index>(lines_, 1), 1);
    until_burst_ = 0;
  }

  // Fetches the lines that are due in this much more work.
  LAMELLA_INLINE void advance(Index work) {
    if ((until_burst_ -= work) < 0) fetch();
  }

 private:
  // Lines are fetched this many at a time, which keeps the counting out of the products' loops.
  static constexpr Index kBurst = 8, kNever = Index{1} << 62;

  void fetch();
  bool next_run();

  std::array<Runs, 5> regions_;
  std::size_t added_ = 0, current_ = 0;
  Extents position_{};
  const float* run_ = nullptr;
  const char* at_ = nullptr;
  bool written_ = false;
  Index left_ = 0, lines_ = 0;
  Index until_burst_ = kNever, burst_work_ = 0;
};

}  // namespace lamella
