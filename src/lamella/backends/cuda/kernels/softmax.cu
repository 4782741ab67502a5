// Softmax, its logarithm and their gradients. An item is a row.

extern "C" __global__ void softmax(Int count, Int width, Int logarithms, const real* x, real* y) {
  FOR_EACH(row, count) {
    const LogSoftmax logarithm(x + row * width, width);
    for (Int i = row * width; i < (row + 1) * width; ++i) {
      y[i] = logarithms ? logarithm(x[i]) : exp(logarithm(x[i]));
    }
  }
}

extern "C" __global__ void softmax_gradient(Int count, Int width, Int logarithms, const real* grad,
                                            const real* y, real* dx) {
  FOR_EACH(row, count) {
    const Int first = row * width, end = first + width;
    double sum = 0;
    for (Int i = first; i < end; ++i) sum += logarithms ? grad[i] : grad[i] * y[i];
    for (Int i = first; i < end; ++i) {
      dx[i] = logarithms ? grad[i] - exp(y[i]) * sum : y[i] * (grad[i] - sum);
    }
  }
}
