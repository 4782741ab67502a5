// Groups of a few channels fill neither vectors nor cache lines. Several of them run as one wider
// group, whose weights are zero between the real ones.
#pragma once

#include "kernels/conv/algorithm.h"

namespace lamella {

Shared<Algorithm> merged_forward(const Conv&, const Tiling&, const Scratch& taken, bool with_sums);
Shared<Algorithm> merged_weight_gradient(const Conv&, const Tiling&, const Scratch& taken);

}  // namespace lamella
