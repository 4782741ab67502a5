// Finds the lines of a factor that need not be multiplied, such as padding and its gradients.
#pragma once

#include "kernels/tasks.h"

namespace lamella {

// Shorter gaps would save little, and would leave tiles of few rows between them.
constexpr Index kLeastGap = 8;

// Whether `differences(at, lanes)` is zero all along a line. Most lines fail at once.
template <class Differences>
LAMELLA_INLINE bool all_agree(Index count, const Differences& differences) {
  constexpr Index kStride = 4 * kLanes;
  Index at = 0;
  for (; at + kStride <= count; at += kStride) {
    Vec bits = differences(at, Full{});
    if (at == 0 && any_nonzero(bits)) return false;
    LAMELLA_UNROLL
    for (Index v = kLanes; v < kStride; v += kLanes)
      bits = bit_or(bits, differences(at + v, Full{}));
    if (any_nonzero(bits)) return false;
  }
  Vec bits{};
  for_vectors(count - at, [&](Index v, auto lanes)
                              LAMELLA_LAMBDA { bits = bit_or(bits, differences(at + v, lanes)); });
  return !any_nonzero(bits);
}

LAMELLA_INLINE bool all_zero(const float* line, Index count) {
  return all_agree(count,
                   [=](Index at, auto lanes) LAMELLA_LAMBDA { return load(line + at, lanes); });
}

LAMELLA_INLINE bool all_equal(const float* line, const float* other, Index count) {
  return all_agree(count, [=](Index at, auto lanes) LAMELLA_LAMBDA {
    return (Vec)(load(line + at, lanes) != load(other + at, lanes));
  });
}

// Zero times anything else is NaN, so only these may be left out with a line of zeros.
LAMELLA_INLINE bool all_finite(const float* line, Index count) {
  Vec bits{};
  for_vectors(count, [&](Index at, auto lanes)
                         LAMELLA_LAMBDA { bits = bit_or(bits, load(line + at, lanes) * 0); });
  return !any_nonzero(bits);
}

// Up to `Most` lines, less the gaps in which all are idle.
template <Index Most>
struct LiveLines {
  Range runs[Most / kLeastGap + 1];
  Index run_count, lines;

  void take_all(Index count) { runs[0] = {0, count}, run_count = 1, lines = count; }

  // Where there are no gaps, it asks `idle(line)` of only one line in `kLeastGap`.
  template <class Idle>
  void find(Index count, const Idle& idle) {
    run_count = lines = 0;
    Index start = 0;
    const auto end_run = [&](Index end) {
      if (end > start) runs[run_count++] = {start, end - start}, lines += end - start;
    };
    for (Index probe = kLeastGap - 1; probe < count; probe += kLeastGap) {
      if (!idle(probe)) continue;
      Index first = probe, end = probe + 1;
      while (first > start && idle(first - 1)) --first;
      while (end < count && idle(end)) ++end;
      if (end - first >= kLeastGap) end_run(first), start = end;
      probe = end;
    }
    end_run(count);
  }

  const Range* begin() const { return runs; }
  const Range* end() const { return runs + run_count; }
};

}  // namespace lamella
