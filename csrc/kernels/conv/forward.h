// The kernel of a convolution or of its transpose.
#pragma once

#include "kernels/conv/tiling.h"

namespace lamella {

class Algorithm;

// `with_sums` makes room for moments, or for the sums of a norm's gradients.
using MakeForward = Shared<Algorithm> (*)(const Conv&, const Tiling&, const Scratch& taken,
                                          bool with_sums);

Shared<Kernel> forward_kernel(const Settings& settings, MakeForward make);

// "conv" has all algorithms. A written file takes a kernel with just one, where that is enough.
template <MakeForward make>
Shared<Kernel> construct_forward(const Settings& settings) {
  return forward_kernel(settings, make);
}

}  // namespace lamella
