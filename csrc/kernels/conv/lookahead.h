#pragma once

#include "kernels/conv/image.h"

namespace lamella {

// Memory that will be staged or drained next. Products fetch it a few lines at a time, so that the
// wait for memory passes while they multiply.
class Lookahead {
 public:
  // Adds a region of an image, or the same region of another array like it.
  void add(const Image& image, const Region& region, const float* data);

  // Adds `count` runs of `floats`, `step` apart.
  void add(const float* first, Index floats, Index count, Index step);

  // Spreads all that was added over this many multiplications of vectors.
  void pace(double work) { lines_per_work_ = lines_ / (0.9 * work); }

  Index lines_for(Index work) const { return static_cast<Index>(lines_per_work_ * work) + 1; }

  LAMELLA_INLINE void fetch(Index lines) {
    while (lines > 0 && (left_ > 0 || next_run())) {
      const Index count = std::min(lines, left_);
      for (Index i = 0; i < count; ++i) __builtin_prefetch(at_ + i * kCacheLine, 0, 2);
      at_ += count * kCacheLine, left_ -= count, lines -= count;
    }
  }

 private:
  // Runs of `bytes`, in four nested loops.
  struct Runs {
    const float* first;
    Index bytes;
    Extents counts, steps;
  };

  void add(Runs runs);
  bool next_run();

  std::array<Runs, 5> regions_;
  std::size_t added_ = 0, current_ = 0;
  Extents position_{};
  const char* at_ = nullptr;
  Index left_ = 0, lines_ = 0;
  double lines_per_work_ = 0;
};

}  // namespace lamella
