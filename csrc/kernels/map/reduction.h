// Sums, minima and maxima over some axes of a dense tile.
#pragma once

#include "kernels/map/evaluator.h"

namespace lamella {

// A tile holds floats, whose *totals* are doubles, or 64-bit integers, whose totals are the same.
// Totals are dense, with extent 1 on the reduced axes.
class Reduction {
 public:
  static constexpr int kTotalBytes = 8;

  // Of `Code::kAdd`, `kMinimum` or `kMaximum`.
  static const Reduction& of(Code code, Type type);

  // Both set elements to the one that changes nothing.
  virtual void clear_tile(void* tile, Index count) const = 0;
  virtual void clear_totals(void* totals, Index count) const = 0;
  // Takes the `box` at the start of a tile into the totals, which have the shape `kept`. The
  // tile's columns are adjacent, and a vector past its end may be read.
  virtual void fold(const View& tile, const Cuboid& box, void* totals,
                    const Cuboid& kept) const = 0;
  virtual void merge(void* totals, const void* others, Index count) const = 0;
  // As floats, or as integers of this size.
  virtual void write(const void* totals, const Cuboid& kept, const View& target,
                     int item_bytes) const = 0;

 protected:
  ~Reduction() = default;
};

}  // namespace lamella
