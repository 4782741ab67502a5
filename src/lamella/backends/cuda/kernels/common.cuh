// What all kernels share. The files of this folder are compiled as one, with `real` defined as
// float or double.
//
// A kernel's first argument is its number of items, and FOR_EACH deals those out to the threads.
// No item reads what another one writes, so there is no shared memory, barrier or atomic, and the
// results do not depend on the order in which threads run. An optional operand is a null pointer.
// Numbers are Int or double, in structs too, so that no struct has padding.

typedef long long Int;

#define FOR_EACH(i, count)                                            \
  for (Int i = blockIdx.x * (Int)blockDim.x + threadIdx.x; i < count; \
       i += gridDim.x * (Int)blockDim.x)

// Maps the number of an element to an offset. The axes come innermost first.
struct Walk {
  Int inner_axes, extent[8], stride[8], outer_stride;

  __device__ Int at(Int index) const {
    Int offset = 0;
#pragma unroll
    for (int axis = 0; axis < 8; ++axis) {
      if (axis >= inner_axes) break;
      offset += index % extent[axis] * stride[axis];
      index /= extent[axis];
    }
    return offset + index * outer_stride;
  }
};

// A sum over `rows` for each of `columns`, in `parts`. Item (part, column) takes the rows part,
// part + parts, and so on. It leaves its sums in partial[part][lane][column].
struct Cut {
  Int parts, rows, columns;

  __device__ Int slot(Int item, Int lanes, Int lane) const {
    return (item / columns * lanes + lane) * columns + item % columns;
  }
  __device__ double total(const double* partial, Int column, Int lanes, Int lane) const {
    double sum = 0;
    for (Int part = 0; part < parts; ++part)
      sum += partial[(part * lanes + lane) * columns + column];
    return sum;
  }
};

#define FOR_ROWS(row, item, cut) \
  for (Int row = item / cut.columns; row < cut.rows; row += cut.parts)

// A sliding window over three axes. Cells are numbered in row-major order, with the batch in front.
struct Window {
  Int input[3], output[3], kernel[3], stride[3], dilation[3], before[3], after[3];

  __device__ Int taps() const { return kernel[0] * kernel[1] * kernel[2]; }

  // Calls visit(tap, input cell) for the taps of an output cell that are not padding, in order.
  template <class Visit>
  __device__ void inputs_of(Int cell, Visit visit) const {
    slide(cell, output, input, visit, [&](int axis, Int place, Int tap) {
      return place * stride[axis] + tap * dilation[axis] - before[axis];
    });
  }

  // Calls visit(tap, output cell) for each output cell that reads an input cell.
  template <class Visit>
  __device__ void outputs_of(Int cell, Visit visit) const {
    slide(cell, input, output, visit, [&](int axis, Int place, Int tap) {
      const Int start = place + before[axis] - tap * dilation[axis];
      return start < 0 || start % stride[axis] ? Int(-1) : start / stride[axis];
    });
  }

  template <class Visit, class Reach>
  __device__ void slide(Int cell, const Int* from, const Int* to, Visit visit, Reach reach) const {
    const Int x = cell % from[2], y = cell / from[2] % from[1], plane = cell / (from[2] * from[1]);
    const Int z = plane % from[0], sample = plane / from[0];
    for (Int i = 0; i < kernel[0]; ++i) {
      const Int w = reach(0, z, i);
      if (w < 0 || w >= to[0]) continue;
      for (Int j = 0; j < kernel[1]; ++j) {
        const Int v = reach(1, y, j);
        if (v < 0 || v >= to[1]) continue;
        for (Int k = 0; k < kernel[2]; ++k) {
          const Int u = reach(2, x, k);
          if (u < 0 || u >= to[2]) continue;
          visit((i * kernel[1] + j) * kernel[2] + k,
                ((sample * to[0] + w) * to[1] + v) * to[2] + u);
        }
      }
    }
  }
};

// These keep a NaN, which fmax and fmin would drop.
__device__ inline real at_least(real x, real low) { return x < low ? low : x; }
__device__ inline real at_most(real x, real high) { return x > high ? high : x; }
__device__ inline real clipped(real x, real low, real high) {
  return at_most(at_least(x, low), high);
}
__device__ inline real sign_of(real x) { return x > 0 ? real(1) : x < 0 ? real(-1) : x; }

__device__ inline real sigmoid(real x) {
  const real decay = exp(-fabs(x));
  return (x >= 0 ? real(1) : decay) / (1 + decay);
}

__device__ inline bool is_real(const bool* mask, const Walk& walk, Int index) {
  return !mask || mask[walk.at(index)];
}

// The logarithms of the softmax of a row.
struct LogSoftmax {
  real largest, logarithm;

  __device__ LogSoftmax(const real* x, Int width) {
    largest = x[0];
    for (Int c = 1; c < width; ++c) largest = at_least(largest, x[c]);
    double sum = 0;
    for (Int c = 0; c < width; ++c) sum += exp(x[c] - largest);
    logarithm = log(sum);
  }
  __device__ real operator()(real x) const { return x - largest - logarithm; }
};
