// Running sums. An item is a row.

extern "C" __global__ void cumulative_sum(Int count, Int width, Int reverse, const real* x,
                                          real* y) {
  FOR_EACH(row, count) {
    double sum = 0;
    for (Int step = 0; step < width; ++step) {
      const Int i = row * width + (reverse ? width - 1 - step : step);
      y[i] = sum += x[i];
    }
  }
}
