// Cutting work into tasks, and picking a specialised loop.
#pragma once

#include "kernels/vec.h"

namespace lamella {

constexpr Index kLineFloats = kCacheLine / sizeof(float);

// Rounds up to an odd number of cache lines. Rows that far apart spread over the whole cache.
constexpr Index odd_lines(Index floats) {
  return (ceil_div(floats, kLineFloats) | 1) * kLineFloats;
}

// About this many floats make a task worth handing to another thread.
constexpr Index kTaskFloats = 8192;

struct Range {
  Index first;
  Index count;
  Index end() const { return first + count; }
};

// `total` items in parts of `size`, of which the last may be short.
struct Split {
  Index total = 0;
  Index size = 1;

  // As few parts as hold at most `limit` each, of nearly equal size and whole `granule`s.
  static Split even(Index total, Index limit, Index granule = 1) {
    const Index granules = std::max<Index>(ceil_div(total, granule), 1);
    const Index parts = ceil_div(granules, std::max<Index>(limit / granule, 1));
    return {total, ceil_div(granules, parts) * granule};
  }

  Index parts() const { return ceil_div(total, size); }
  Index largest() const { return std::min(size, total); }
  Range operator[](Index part) const { return {part * size, std::min(size, total - part * size)}; }
};

// Takes the lowest digit off a number in a mixed radix.
inline Index pop_digit(Index& number, Index base) {
  const Index digit = number % base;
  number /= base;
  return digit;
}

// Calls `body(offset, lanes)` for each vector of `count` floats, on all threads.
template <class Body>
void stream(const Run& run, Index count, const Body& body) {
  const Split split = Split::even(count, 2 * kTaskFloats, kCacheLine);
  run.for_each(split.parts(), [&](Index task, std::byte*) {
    const Range range = split[task];
    for_vectors(range.count,
                [=](Index at, auto lanes) LAMELLA_LAMBDA { body(range.first + at, lanes); });
  });
}

// Calls `body` with each flag as a compile-time constant, so that no loop has to test them.
template <class Body>
LAMELLA_INLINE void specialise(const Body& body) {
  body();
}

template <class Body, class... Flags>
LAMELLA_INLINE void specialise(const Body& body, bool flag, Flags... flags) {
  if (flag) {
    specialise([&](auto... rest) { body(std::true_type{}, rest...); }, flags...);
  } else {
    specialise([&](auto... rest) { body(std::false_type{}, rest...); }, flags...);
  }
}

}  // namespace lamella
