// A matrix for each gate, packed as the second factor of a product.
#pragma once

#include "kernels/gemm/gemm.h"

namespace lamella {

// In memory it is (gates, panels, depth, panel width), with each panel padded to whole vectors.
struct GateWeights {
  Index gates, depth, columns;
  Split panels = panels_of(columns);

  Index floats() const { return product({gates, depth, padded(columns)}); }
  Index offset(Index gate, Range panel) const {
    return (gate * padded(columns) + panel.first) * depth;
  }

  // Multiplies the rows that `partial` describes by one gate's matrix.
  void multiply(Product partial, const float* packed, Index gate) const;

  // The multiplications of vectors in that, for each row.
  Index work() const { return depth * ceil_div(columns, kLanes); }
};

}  // namespace lamella
