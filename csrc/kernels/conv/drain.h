// Writing a box of results from scratch memory to its image. What is fused onto the end of a
// convolution happens here.
#pragma once

#include "kernels/conv/staging.h"

namespace lamella {

// Each part is optional. Arrays are per channel, or like the image.
struct Finish {
  // First, target = relu(result + bias + addend).
  const float* bias = nullptr;
  const float* addend = nullptr;
  bool relu = false;
  // Or the target is a gradient. It passes a ReLU whose output was `activation`, or else normalised
  // x.
  const float* activation = nullptr;
  // Given the x of a batch norm, the sums of gradient and of gradient * (x - mean) are gathered
  // too.
  const float* x = nullptr;
  Affine norm = {};
  // Then the gradient may pass the ReLU only on its way to the sums, and be stored as it came.
  bool gates_only_sums = false;
  // Or, with nothing but a bias: the sums of result - centre and of its square are gathered. These
  // are for the image's channels alone, and padded to vectors.
  const float* centres = nullptr;

  // What is left once the bias has been added, and the ReLU applied unless an addend comes first.
  Finish after_bias() const {
    Finish rest = *this;
    rest.bias = nullptr;
    rest.relu = relu && addend;
    return rest;
  }

  bool empty() const { return !(bias || addend || relu || activation || x || centres); }
};

// Returns whether all of the result was finite. `sums` has room for two rows of padded channels.
bool drain(const Grid& result, const Finish& finish, const Image& image, const Region& region,
           float* sums, Prefetcher& prefetcher);

}  // namespace lamella
