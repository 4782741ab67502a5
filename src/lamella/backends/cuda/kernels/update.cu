// The optimizers of primitives/update.py. `Kind` follows `_KINDS` in update.py.

namespace updates {

enum Kind { kSGD, kAdam, kAdagrad, kRMSprop, kAdadelta };

struct Rule {
  Int kind, variant, has_first, has_second;
};

// A factor and its complement, which is taken in double: 1 - 0.999f is off by 1e-5.
struct Decay {
  real keep, take;

  __device__ Decay(double factor) : keep(factor), take(1 - factor) {}
  __device__ real mean(real old, real x) const { return keep * old + take * x; }
  __device__ real mean_square(real old, real x) const { return keep * old + take * x * x; }
};

__device__ inline real root(real square, real eps, bool inside) {
  return inside ? sqrt(square + eps) : sqrt(square) + eps;
}

// The step that the rate multiplies. `own` is the rule's settings, and `bias` Adam's corrections.
__device__ inline real advance(const Rule& rule, const double* own, const real* bias, real gradient,
                               real& first, real& second) {
  switch (rule.kind) {
    case kSGD:
      if (!rule.has_first) return gradient;
      first = real(own[0]) * first + gradient;
      return rule.variant ? real(own[0]) * first + gradient : first;
    case kAdam: {
      first = Decay(own[0]).mean(first, gradient);
      second = Decay(own[1]).mean_square(second, gradient);
      const real eps = rule.variant ? real(own[2]) / bias[1] : real(own[2]);
      return first / bias[0] / (sqrt(second) / bias[1] + eps);
    }
    case kAdagrad:
      first += gradient * gradient;
      return gradient / root(first, own[0], rule.variant);
    case kRMSprop: {
      first = Decay(own[0]).mean_square(first, gradient);
      const real step = gradient / root(first, own[1], rule.variant);
      return rule.has_second ? second = real(own[2]) * second + step : step;
    }
    default: {
      first = Decay(own[0]).mean_square(first, gradient);
      const real step = gradient * sqrt((second + real(own[1])) / (first + real(own[1])));
      second = Decay(own[0]).mean_square(second, step);
      return step;
    }
  }
}

}  // namespace updates

// `adjustments` is the last five settings of an adjusted update. Given a loss that is not
// finite, nothing changes.
extern "C" __global__ void update(Int count, updates::Rule rule, const real* gradient,
                                  const double* settings, const double* adjustments,
                                  const double* squared_norm, const real* loss, const Int* steps,
                                  const real* parameter, const real* first, const real* second,
                                  real* next_parameter, real* next_first, real* next_second) {
  const bool proceeds = !loss || isfinite(*loss);
  real bias[2] = {1, 1}, shrink = 1;
  if (steps) {
    bias[0] = 1 - pow(settings[1], double(*steps + 1));
    bias[1] = sqrt(1 - pow(settings[2], double(*steps + 1)));
  }
  if (adjustments && squared_norm && !(sqrt(*squared_norm) <= adjustments[0])) {
    shrink = adjustments[0] / sqrt(*squared_norm);
  }
  FOR_EACH(i, count) {
    real slope = gradient[i], value = parameter[i];
    real one = first ? first[i] : real(0), two = second ? second[i] : real(0);
    if (adjustments && proceeds) {
      slope = clipped(slope * shrink, -adjustments[1], adjustments[1]) +
              real(adjustments[2]) * sign_of(value) + 2 * real(adjustments[3]) * value;
      value *= real(adjustments[4]);
    }
    if (proceeds) {
      value -= real(settings[0]) * updates::advance(rule, settings + 1, bias, slope, one, two);
    }
    next_parameter[i] = value;
    if (first) next_first[i] = one;
    if (second) next_second[i] = two;
  }
}

// One item. It is a kernel of its own, since every item of `update` reads the old count.
extern "C" __global__ void count_step(Int count, const real* loss, const Int* steps,
                                      Int* next_steps) {
  FOR_EACH(item, count)* next_steps = *steps + (!loss || isfinite(*loss));
}
