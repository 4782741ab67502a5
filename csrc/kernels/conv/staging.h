// Copying a box from an image to a thread's scratch memory, with its padding made real. Algorithms
// then compute in whole vectors, with no edge cases.
#pragma once

#include "kernels/conv/image.h"
#include "kernels/gemm/prefetcher.h"

namespace lamella {

// The work of staging and of draining one vector, counted in multiplications of vectors.
constexpr Index kStageWork = 4, kDrainWork = 6;

// Copies a region to `patch`, with zeros outside the image. If cells are further apart there than
// their channels need, the rest of a cell's last vector is zero too.
void stage(const Image& image, const Region& region, float* patch, const Extents& strides,
           Prefetcher* prefetcher = nullptr);

// Adds a region of an image, or the same region of another array like it, to what is fetched.
void prefetch(Prefetcher& prefetcher, const Image& image, const Region& region, const float* data,
              bool written = false);

}  // namespace lamella
