// Copying a box from an image to a thread's scratch memory, with its padding made real. Algorithms
// then compute in whole vectors, with no edge cases.
#pragma once

#include "kernels/gemm/prefetcher.h"

namespace lamella {

// Copies a region to `patch`, with zeros outside the image. If cells are further apart there than
// their channels need, the rest of a cell's last vector is zero too.
void stage(const Image& image, const Region& region, float* patch, const Extents& strides,
           Lookahead* ahead = nullptr);

}  // namespace lamella
