// Group and layer normalisation, as in primitives/sample_norm.py.

// For an element's offset: its unit, its weight, and its cell of the mask.
struct Places {
  Walk unit, weight, mask;
};

// Turns what `finish_moments` gave into statistics, in place.
extern "C" __global__ void sample_statistics(Int units, double eps, double* statistics) {
  FOR_EACH(unit, units) {
    if (statistics[unit] < 1) statistics[unit] = 1;
    double& last = statistics[2 * units + unit];
    last = 1 / sqrt(last / statistics[unit] + eps);
  }
}

__device__ inline double sample_standardised(real x, const double* statistics, Int units,
                                             Int unit) {
  return (x - statistics[units + unit]) * statistics[2 * units + unit];
}

extern "C" __global__ void sample_normalize(Int count, Int units, Places places, const real* x,
                                            const double* statistics, const real* scale,
                                            const real* shift, const bool* mask, real* y) {
  FOR_EACH(i, count) {
    const double standard = sample_standardised(x[i], statistics, units, places.unit.at(i));
    const Int weight = places.weight.at(i);
    y[i] = is_real(mask, places.mask, i) ? standard * scale[weight] + shift[weight] : 0;
  }
}

// Two lanes: the sums of grad times standardised x, and of grad. Given the scale, of scaled
// gradient.
extern "C" __global__ void sample_sum_parts(Int count, Cut cut, double* partial, Walk kept,
                                            Walk summed, Int units, Places places, const real* grad,
                                            const real* x, const double* statistics,
                                            const real* scale, const bool* mask) {
  FOR_EACH(item, count) {
    const Int first = kept.at(item % cut.columns);
    double products = 0, sum = 0;
    FOR_ROWS(row, item, cut) {
      const Int i = first + summed.at(row);
      if (!is_real(mask, places.mask, i)) continue;
      const double term = double(grad[i]) * (scale ? scale[places.weight.at(i)] : real(1));
      products += term * sample_standardised(x[i], statistics, units, places.unit.at(i));
      sum += term;
    }
    partial[cut.slot(item, 2, 0)] = products;
    partial[cut.slot(item, 2, 1)] = sum;
  }
}

extern "C" __global__ void sample_norm_gradient(Int count, Int units, Places places,
                                                const double* sums, const real* grad, const real* x,
                                                const double* statistics, const real* scale,
                                                const bool* mask, real* dx) {
  FOR_EACH(i, count) {
    const Int unit = places.unit.at(i);
    const double standard = sample_standardised(x[i], statistics, units, unit);
    const double pull = (standard * sums[unit] + sums[units + unit]) / statistics[unit];
    const double term = double(grad[i]) * scale[places.weight.at(i)];
    dx[i] = is_real(mask, places.mask, i) ? (term - pull) * statistics[2 * units + unit] : 0;
  }
}
