// The sums of a factor along the depth, which in a weight's gradient are the bias's gradient.
#pragma once

#include "kernels/gemm/matrix.h"

namespace lamella {

// Adds the sum of each row of a block to its total. The order of additions depends on the block's
// steps and depth alone.
void add_row_sums(Matrix<const float> block, Index rows, Index depth, double* totals);

}  // namespace lamella
