#pragma once

#include "runtime/kernel.h"

namespace lamella {

// The instruction sets that this processor runs and this build has kernels for, fastest first.
std::vector<std::string> available_isas();

// The kernel library of one of them, which is loaded on first use. One thread at a time may ask.
FindKernel kernel_library(const std::string& isa);

}  // namespace lamella
