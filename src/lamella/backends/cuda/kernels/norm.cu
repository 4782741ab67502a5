// Batch normalisation, as in primitives/norm.py. x is a matrix (rows, units).

// Sums of distances from a unit's first value do not cancel when the mean is large.
__device__ inline double pivot_of(const real* x, const bool* mask, const Walk& in_mask, Int first) {
  return is_real(mask, in_mask, first) && isfinite(x[first]) ? x[first] : 0;
}

// Three lanes: the count, the distances and their squares. It also serves sample_norm.cu.
extern "C" __global__ void moment_parts(Int count, Cut cut, double* partial, const real* x,
                                        Walk kept, Walk summed, const bool* mask, Walk in_mask) {
  FOR_EACH(item, count) {
    const Int first = kept.at(item % cut.columns);
    const double pivot = pivot_of(x, mask, in_mask, first);
    double sum = 0, squares = 0;
    Int cells = 0;
    FOR_ROWS(row, item, cut) {
      const Int i = first + summed.at(row);
      if (!is_real(mask, in_mask, i)) continue;
      const double distance = x[i] - pivot;
      ++cells;
      sum += distance;
      squares += distance * distance;
    }
    partial[cut.slot(item, 3, 0)] = cells;
    partial[cut.slot(item, 3, 1)] = sum;
    partial[cut.slot(item, 3, 2)] = squares;
  }
}

extern "C" __global__ void finish_moments(Int units, Cut cut, const double* partial, const real* x,
                                          Walk kept, const bool* mask, Walk in_mask,
                                          double* moments) {
  FOR_EACH(unit, units) {
    const double cells = cut.total(partial, unit, 3, 0), sum = cut.total(partial, unit, 3, 1);
    const double offset = cells ? sum / cells : 0;
    const double squares = cut.total(partial, unit, 3, 2) - offset * sum;
    moments[unit] = cells;
    moments[units + unit] = pivot_of(x, mask, in_mask, kept.at(unit)) + offset;
    moments[2 * units + unit] = squares < 0 ? 0 : squares;
  }
}

extern "C" __global__ void merge_moments(Int units, Int parts, double eps, const double* moments,
                                         double* statistics) {
  FOR_EACH(unit, units) {
    double cells = 0, sum = 0, squares = 0;
    for (Int i = unit; i < parts * 3 * units; i += 3 * units) {
      cells += moments[i];
      sum += moments[i] * moments[i + units];
    }
    const double divisor = cells < 1 ? 1 : cells, mean = sum / divisor;
    for (Int i = unit; i < parts * 3 * units; i += 3 * units) {
      const double distance = moments[i + units] - mean;
      squares += moments[i + 2 * units] + moments[i] * distance * distance;
    }
    statistics[unit] = cells;
    statistics[units + unit] = mean;
    statistics[2 * units + unit] = squares / divisor;
    statistics[3 * units + unit] = 1 / sqrt(squares / divisor + eps);
  }
}

extern "C" __global__ void stored_statistics(Int units, double eps, const real* mean,
                                             const real* variance, double* statistics) {
  FOR_EACH(unit, units) {
    statistics[unit] = 0;
    statistics[units + unit] = mean[unit];
    statistics[2 * units + unit] = variance[unit];
    statistics[3 * units + unit] = 1 / sqrt(variance[unit] + eps);
  }
}

// A negative momentum asks for the cumulative average.
extern "C" __global__ void track_statistics(Int units, double momentum, Int overwrite_first,
                                            double count_offset, const double* statistics,
                                            const real* mean, const real* variance,
                                            const Int* batches, real* next_mean,
                                            real* next_variance, double* copy) {
  const double seen = *batches;
  const double keep = overwrite_first && !seen ? 0 : momentum < 0 ? seen / (seen + 1) : momentum;
  FOR_EACH(unit, units) {
    const double cells = statistics[unit];
    const auto blended = [&](double old, double fresh) {
      return cells <= 1 ? old : keep ? keep * old + (1 - keep) * fresh : fresh;
    };
    const double unbiased = statistics[2 * units + unit] * cells / (cells - 1 + count_offset);
    next_mean[unit] = blended(mean[unit], statistics[units + unit]);
    next_variance[unit] = blended(variance[unit], unbiased);
    for (Int i = unit; i < 4 * units; i += units) copy[i] = statistics[i];
  }
}

// One item. It is a kernel of its own, since every item of `track_statistics` reads the old count.
extern "C" __global__ void count_batch(Int count, Int units, const double* statistics,
                                       const Int* batches, Int* next_batches) {
  FOR_EACH(item, count) {
    Int unit = 0;
    while (unit < units && statistics[unit] <= 1) ++unit;
    *next_batches = *batches + (unit < units);
  }
}

__device__ inline double standardised(real x, const double* statistics, Int units, Int unit) {
  return (x - statistics[units + unit]) * statistics[3 * units + unit];
}

__device__ inline real scaled(double standard, const real* scale, const real* shift, Int unit) {
  return standard * scale[unit] + shift[unit];
}

extern "C" __global__ void normalize(Int count, Int units, const real* x, const double* statistics,
                                     const real* scale, const real* shift, const bool* mask,
                                     Walk in_mask, const real* addend, Int relu, Int add_last,
                                     real* y) {
  FOR_EACH(i, count) {
    const Int unit = i % units;
    real value = scaled(standardised(x[i], statistics, units, unit), scale, shift, unit);
    if (addend && !add_last) value += addend[i];
    if (relu) value = at_least(value, 0);
    if (addend && add_last) value += addend[i];
    y[i] = is_real(mask, in_mask, i) ? value : real(0);
  }
}

// Two lanes: the gradients of the scale and of the shift. The gradient first passes a ReLU's
// gradient, given that ReLU's `activation`, or the scale and the shift to compute it again.
extern "C" __global__ void normalize_sum_parts(Int count, Cut cut, double* partial,
                                               const real* grad, const real* x,
                                               const double* statistics, const real* scale,
                                               const real* shift, const real* activation,
                                               const bool* mask, Walk in_mask, real* gated) {
  FOR_EACH(item, count) {
    const Int unit = item % cut.columns;
    double products = 0, sum = 0;
    FOR_ROWS(row, item, cut) {
      const Int i = row * cut.columns + unit;
      if (!is_real(mask, in_mask, i)) continue;
      const double standard = standardised(x[i], statistics, cut.columns, unit);
      const real gate = activation ? activation[i]
                        : shift    ? scaled(standard, scale, shift, unit)
                                   : real(1);
      const real passed = gate <= 0 ? real(0) : grad[i];
      if (gated) gated[i] = passed;
      products += passed * standard;
      sum += passed;
    }
    partial[cut.slot(item, 2, 0)] = products;
    partial[cut.slot(item, 2, 1)] = sum;
  }
}

// Given the shift, the gradient first passes the gradient of a ReLU that is computed again.
extern "C" __global__ void normalize_gradient(Int count, Int units, const real* grad, const real* x,
                                              const double* statistics, const real* scale,
                                              const real* scale_gradient,
                                              const real* shift_gradient, const real* shift,
                                              const bool* mask, Walk in_mask, real* dx) {
  FOR_EACH(i, count) {
    const Int unit = i % units;
    const double standard = standardised(x[i], statistics, units, unit);
    double passed = shift && scaled(standard, scale, shift, unit) <= 0 ? real(0) : grad[i];
    if (scale_gradient && shift_gradient) {
      const real pull = standard * scale_gradient[unit] + shift_gradient[unit];
      passed -= pull / at_least(statistics[unit], 1);
    }
    dx[i] = is_real(mask, in_mask, i) ? passed * statistics[3 * units + unit] * scale[unit] : 0;
  }
}

// The items are the weights, of which there are at least as many as units.
extern "C" __global__ void fold_norm(Int count, Int units, Walk unit_of, const real* weight,
                                     const real* bias, const double* statistics, const real* scale,
                                     const real* shift, real* folded_weight, real* folded_bias) {
  FOR_EACH(i, count) {
    const Int unit = unit_of.at(i);
    folded_weight[i] = weight[i] * (statistics[3 * units + unit] * scale[unit]);
    if (i < units) {
      const double standard = standardised(bias ? bias[i] : real(0), statistics, units, i);
      folded_bias[i] = scaled(standard, scale, shift, i);
    }
  }
}
