// Pooling, with channels last. A gradient gathers, so that no two items write one cell.
// The winning taps are in one of two arrays, by how many taps there are.

extern "C" __global__ void max_pool(Int count, Int channels, Window window, const real* x, real* y,
                                    unsigned char* narrow, int* wide) {
  FOR_EACH(i, count) {
    const real* channel = x + i % channels;
    real best = log(real(0));
    int winner = -1;
    window.inputs_of(i / channels, [&](Int tap, Int cell) {
      const real value = channel[cell * channels];
      if (winner < 0 || value > best || (isnan(value) && !isnan(best))) {
        best = value;
        winner = tap;
      }
    });
    y[i] = best;
    if (winner < 0) winner = 0;
    if (narrow) narrow[i] = winner;
    if (wide) wide[i] = winner;
  }
}

extern "C" __global__ void max_pool_gradient(Int count, Int channels, Window window,
                                             const real* grad, const unsigned char* narrow,
                                             const int* wide, real* dx) {
  FOR_EACH(i, count) {
    const Int channel = i % channels;
    real sum = 0;
    window.outputs_of(i / channels, [&](Int tap, Int cell) {
      const Int j = cell * channels + channel;
      if ((narrow ? narrow[j] : wide[j]) == tap) sum += grad[j];
    });
    dx[i] = sum;
  }
}

__device__ inline Int cells_counted(const Window& window, Int cell, bool count_padding) {
  Int cells = 1;
#pragma unroll
  for (int axis = 2; axis >= 0; --axis) {
    const Int start = cell % window.output[axis] * window.stride[axis] - window.before[axis];
    const Int stop = start + window.kernel[axis];
    const Int low = count_padding ? -window.before[axis] : 0;
    const Int high = window.input[axis] + (count_padding ? window.after[axis] : 0);
    cells *= (stop < high ? stop : high) - (start > low ? start : low);
    cell /= window.output[axis];
  }
  return cells;
}

extern "C" __global__ void avg_pool(Int count, Int channels, Window window, Int count_padding,
                                    const real* x, real* y) {
  FOR_EACH(i, count) {
    const real* channel = x + i % channels;
    double sum = 0;
    window.inputs_of(i / channels, [&](Int, Int cell) { sum += channel[cell * channels]; });
    y[i] = real(sum) / cells_counted(window, i / channels, count_padding);
  }
}

extern "C" __global__ void avg_pool_gradient(Int count, Int channels, Window window,
                                             Int count_padding, const real* grad, real* dx) {
  FOR_EACH(i, count) {
    const real* channel = grad + i % channels;
    real sum = 0;
    window.outputs_of(i / channels, [&](Int, Int cell) {
      sum += channel[cell * channels] / cells_counted(window, cell, count_padding);
    });
    dx[i] = sum;
  }
}
