// The lengths at which a network tries its kernels as it loads, to learn what scratch they need.
#pragma once

#include "embedded/plan.h"

namespace lamella::embedded {

// A kernel cuts its work into even parts, and changes its method at some sizes. So its scratch
// rises and falls with a length, and the workspace has this many times the most that trials find.
constexpr int kTrials = 96, kScratchMargin = 2;

// The first trial has every length at its most. In the others each length is at its most, or is
// empty, or is drawn evenly by its logarithm, and differently from the other lengths. So their
// number need not grow with that of the lengths.
inline Index trial_length(const Length& length, int number, int trial) {
  const std::uint64_t lot = (Name("trial") + trial + "of" + number + "drawn").hash() >> 32;
  if (trial == 0 || lot % 8 == 0) return length.most;
  if (lot % 8 == 1) return length.may_be_empty ? 0 : length.least;
  const Index steps = (length.most - length.least) / length.step;
  // Multiples of an irrational number leave no wide gaps.
  const double turns = trial * std::sqrt(2.0 + 4 * number), share = turns - std::floor(turns);
  const auto step = static_cast<Index>(std::pow(steps + 2.0, share)) - 1;
  return length.least + std::min(step, steps) * length.step;
}

}  // namespace lamella::embedded
