// How exact Winograd's method will be. Its transforms magnify the rounding errors of the products.
#pragma once

#include "kernels/conv/tiling.h"

namespace lamella {

// Where it can, a product adds up no more terms than this before it starts a new sum.
constexpr Index kLongestChain = 128;

// Whether the error expected of random data is well within 1e-5 of the result, in norm.
bool exact_enough(const Conv& conv, Direction direction, const Tiling& tiling);

// Whether that could hold for some tiling with this scheme.
bool may_be_exact_enough(const Scheme& scheme, Direction direction);

}  // namespace lamella
