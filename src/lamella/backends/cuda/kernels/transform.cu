// `Mix` of primitives/transform.py, on (rows, features). An item is an element of the result.

extern "C" __global__ void mix_features(Int count, Int features, const real* x,
                                        const double* centre, const double* matrix, real* y) {
  FOR_EACH(i, count) {
    const real* row = x + i / features * features;
    const double* weights = matrix + i % features * features;
    double sum = 0;
    for (Int j = 0; j < features; ++j) sum += weights[j] * (row[j] - centre[j]);
    y[i] = sum;
  }
}
