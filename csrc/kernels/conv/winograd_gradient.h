// The weights' gradient by Winograd's method: transform sources and gradients, add up their
// products at each point over many boxes, and transform back once.
#pragma once

#include "kernels/conv/algorithm.h"

namespace lamella {

Shared<Algorithm> winograd_weight_gradient(const Conv&, const Tiling&, const Scratch& taken);

}  // namespace lamella
