// Winograd's method: transform a box of tiles, multiply at each point, and transform back.
#pragma once

#include "kernels/conv/algorithm.h"

namespace lamella {

Shared<Algorithm> winograd_forward(const Conv&, const Tiling&, const Scratch& taken,
                                   bool with_sums);

}  // namespace lamella
