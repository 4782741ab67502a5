// The cost model. It sees only the shape and the instruction set, and never a clock.
#pragma once

#include "kernels/conv/tiling.h"

namespace lamella {

// In place of a thread count: mostly a few cores, and sometimes many.
constexpr Index kAnyWorkers = 0;

// The cycles of all threads together, waiting included.
double estimate_cycles(const Conv& conv, Direction direction, const Tiling& tiling, Index workers);

// A first guess for a Winograd scheme, whatever the tiling. It serves to rank them.
double rough_cycles(const Conv& conv, const Scheme& scheme);

}  // namespace lamella
