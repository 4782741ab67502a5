// The lengths at which a network tries its kernels as it loads, to learn what scratch they need.
//
// A kernel cuts its work into even parts, and changes its method at some sizes, so its scratch
// rises and falls with a length. Each length therefore takes its values in turn, which gives the
// exact need of any launch that follows one length. For launches that follow several, and for
// lengths with too many values, there are drawn trials and a margin.
#pragma once

#include "embedded/plan.h"

namespace lamella::embedded {

// The workspace has this many times the most that the trials find.
constexpr int kScratchMargin = 2;

class Trials {
 public:
  // Each trial makes so many kernels.
  Trials(const Plan& plan, Index kernels) : lengths_(plan.lengths) {
    Index most = 0;
    for (int k = 0; k < plan.length_count; ++k) most = std::max(most, values_of(lengths_[k]));
    in_turn_ = kernels ? std::min(most, kMostKernels / kernels) : 0;
    drawn_ = kernels && (plan.length_count > 1 || in_turn_ < most) ? kDrawn : 0;
  }

  Index count() const { return in_turn_ + drawn_; }

  Index length(int number, Index trial) const {
    const Length& length = lengths_[number];
    if (trial >= in_turn_) return drawn(length, number, static_cast<int>(trial - in_turn_));
    const Index step = trial % values_of(length) - length.may_be_empty;
    return step < 0 ? 0 : length.least + step * length.step;
  }

 private:
  // Making a kernel takes about a microsecond.
  static constexpr Index kMostKernels = 1 << 15, kDrawn = 96;

  static Index steps_of(const Length& length) { return (length.most - length.least) / length.step; }
  static Index values_of(const Length& length) {
    return length.may_be_empty + steps_of(length) + 1;
  }

  // The first trial has every length at its most. In the others each length is at its most, or is
  // empty, or is drawn evenly by its logarithm, and differently from the other lengths. So their
  // number need not grow with that of the lengths.
  static Index drawn(const Length& length, int number, int trial) {
    const std::uint64_t lot = (Name("trial") + trial + "of" + number + "drawn").hash() >> 32;
    if (trial == 0 || lot % 8 == 0) return length.most;
    if (lot % 8 == 1) return length.may_be_empty ? 0 : length.least;
    // Multiples of an irrational number leave no wide gaps.
    const double turns = trial * std::sqrt(2.0 + 4 * number), share = turns - std::floor(turns);
    const auto step = static_cast<Index>(std::pow(steps_of(length) + 2.0, share)) - 1;
    return length.least + std::min(step, steps_of(length)) * length.step;
  }

  const Length* lengths_;
  Index in_turn_, drawn_;
};

}  // namespace lamella::embedded
