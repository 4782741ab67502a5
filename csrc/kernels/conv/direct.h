// The direct method: products that read a staged patch through tables of offsets.
#pragma once

#include "kernels/conv/algorithm.h"

namespace lamella {

Shared<Algorithm> direct_forward(const Conv&, const Tiling&, const Scratch& taken, bool with_sums);
Shared<Algorithm> direct_weight_gradient(const Conv&, const Tiling&, const Scratch& taken);

}  // namespace lamella
