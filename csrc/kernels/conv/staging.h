// Copying a box from an image to a thread's scratch memory, with its padding made real. Algorithms
// then compute in whole vectors, with no edge cases.
#pragma once

#include "kernels/conv/image.h"

namespace lamella {

// Copies a region to `patch`, with zeros outside the image. If cells are further apart there than
// their channels need, the rest of a cell's last vector is zero too. With `watch_zeros` it returns
// whether some cell of the image may have been zero in all of these channels.
bool stage(const Image& image, const Region& region, float* patch, const Extents& strides,
           bool watch_zeros = false);

// Sets a result to exactly zero wherever all that it read was zero. `flags` holds a byte for each
// source cell of the box.
void restore_zeros(const Conv& conv, const Box& box, const Image& source, const Grid& result,
                   Index channels, std::uint8_t* flags);

// Whether some target of the box reads nothing but padding.
bool reads_only_padding(const Conv& conv, const Box& box);

}  // namespace lamella
