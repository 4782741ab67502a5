// Winograd's transforms turn exact zeros into noise, which a ReLU would then let through.
#pragma once

#include "kernels/conv/image.h"

namespace lamella {

// Sets a result to exactly zero wherever all that it read was zero. `flags` holds a byte for each
// source cell of the box.
void restore_zeros(const Conv& conv, const Box& box, const Image& source, const Grid& result,
                   Index channels, std::uint8_t* flags);

}  // namespace lamella
