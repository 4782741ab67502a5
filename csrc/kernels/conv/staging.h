// Moving a box between an image and a thread's scratch memory.
//
// Every algorithm stages its sources with their padding made real, computes in whole vectors with
// no edge cases, and drains the result. What is fused into a convolution happens on the way out.
#pragma once

#include "kernels/conv/geometry.h"

namespace lamella {

// Some channels of a dense, channels-last image.
struct Image {
  float* data;
  Extents extents;
  Index pitch;
  Range channels;

  Index offset(Index n, Index z, Index y, Index x) const {
    return (((n * extents[1] + z) * extents[2] + y) * extents[3] + x) * pitch + channels.first;
  }
};

// Copies a region to `patch`, with zeros outside the image and in the rest of a cell's last vector.
// With `watch_zeros` it returns whether some cell of the image was zero in all of these channels.
bool stage(const Image& image, const Region& region, float* patch, const Extents& strides,
           bool watch_zeros = false);

// target = relu(result + bias + addend). The bias is per channel, and the addend is like the image.
struct Finish {
  const float* bias = nullptr;
  const float* addend = nullptr;
  bool relu = false;
};

// Writes a result to a region. Returns whether all of the result was finite.
bool drain(const Grid& result, const Finish& finish, const Image& image, const Region& region);

// Sets a result to exactly zero wherever all that it read was zero. `flags` holds a byte for each
// source cell of the box.
void restore_zeros(const Conv& conv, const Box& box, const Image& source, const Grid& result,
                   Index channels, std::uint8_t* flags);

// Whether some target of the box reads nothing but padding.
bool reads_only_padding(const Conv& conv, const Box& box);

}  // namespace lamella
