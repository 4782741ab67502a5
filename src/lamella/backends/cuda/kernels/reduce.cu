// Sums, in double and in an order that depends on the shape alone. See `Cut`.

extern "C" __global__ void sum_parts(Int count, Cut cut, double* partial, const real* x, Walk kept,
                                     Walk summed, Int squares) {
  FOR_EACH(item, count) {
    const real* column = x + kept.at(item % cut.columns);
    double sum = 0;
    FOR_ROWS(row, item, cut) {
      const double value = column[summed.at(row)];
      sum += squares ? value * value : value;
    }
    partial[item] = sum;
  }
}

// Adds the later parts to the first ones, which hold `count` of the `total` numbers.
extern "C" __global__ void fold_parts(Int count, Int total, double* partial) {
  FOR_EACH(item, count) {
    double sum = 0;
    for (Int i = item; i < total; i += count) sum += partial[i];
    partial[item] = sum;
  }
}

// One lane, or two if there is a `second`.
extern "C" __global__ void finish_sums(Int count, Cut cut, const double* partial, real* first,
                                       real* second) {
  FOR_EACH(column, count) {
    first[column] = cut.total(partial, column, second ? 2 : 1, 0);
    if (second) second[column] = cut.total(partial, column, 2, 1);
  }
}

extern "C" __global__ void add_to_total(Int count, Cut cut, const double* partial,
                                        const double* before, double* after) {
  FOR_EACH(column, count) after[column] = before[column] + cut.total(partial, column, 1, 0);
}

extern "C" __global__ void extremum(Int count, Int rows, Int largest, const real* x, Walk kept,
                                    Walk searched, real* y) {
  FOR_EACH(i, count) {
    const real* column = x + kept.at(i);
    real best = column[0];
    for (Int row = 1; row < rows; ++row) {
      const real value = column[searched.at(row)];
      if (isnan(value) || (largest ? value > best : value < best)) best = value;
    }
    y[i] = best;
  }
}
