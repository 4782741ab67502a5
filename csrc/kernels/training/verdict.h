// The verdict on a training step, as in `primitives/guard.py`.
#pragma once

#include "kernels/vec.h"

namespace lamella {

// The largest magnitude among some floats, or NaN if there is one. Without its sign, a float's
// bits rise with it, and those of NaN are the highest.
class Largest {
 public:
  LAMELLA_INLINE void add(Vec x) {
    const IntVec bits = (IntVec)x & splat_int(0x7FFFFFFF);
    bits_ = bits > bits_ ? bits : bits_;
  }

  bool below(double limit) const {
    bool all = true;
    for (Index lane = 0; lane < kLanes; ++lane) all &= ((Vec)bits_)[lane] < limit;
    return all;
  }

 private:
  IntVec bits_{};
};

// The first failure stands.
inline double next_verdict(double verdict, bool passed, Index place) {
  return verdict > 0 && !passed ? -static_cast<double>(place) : verdict;
}

}  // namespace lamella
