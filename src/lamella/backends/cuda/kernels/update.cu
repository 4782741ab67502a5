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

// An update with its settings. `adjustments` is the last five settings of an adjusted one.
struct Update {
  Rule rule;
  const double *settings, *adjustments;
  real bias[2] = {1, 1}, shrink = 1;

  __device__ Update(Rule rule, const double* settings, const double* adjustments,
                    const double* squared_norm, const Int* steps)
      : rule(rule), settings(settings), adjustments(adjustments) {
    if (steps) {
      bias[0] = 1 - pow(settings[1], double(*steps + 1));
      bias[1] = sqrt(1 - pow(settings[2], double(*steps + 1)));
    }
    if (adjustments && squared_norm && !(sqrt(*squared_norm) <= adjustments[0])) {
      shrink = adjustments[0] / sqrt(*squared_norm);
    }
  }

  // Decays the value, advances the state, and returns what is then taken from the value.
  __device__ real change(real slope, real& value, real& first, real& second) const {
    if (adjustments) {
      slope = clipped(slope * shrink, -adjustments[1], adjustments[1]) +
              real(adjustments[2]) * sign_of(value) + 2 * real(adjustments[3]) * value;
      value *= real(adjustments[4]);
    }
    return real(settings[0]) * advance(rule, settings + 1, bias, slope, first, second);
  }
};

}  // namespace updates

// Verdicts are as in primitives/guard.py. Given a bad one, nothing changes.
extern "C" __global__ void update(Int count, updates::Rule rule, const real* gradient,
                                  const double* settings, const double* adjustments,
                                  const double* squared_norm, const double* verdict,
                                  const Int* steps, const real* parameter, const real* first,
                                  const real* second, real* next_parameter, real* next_first,
                                  real* next_second) {
  const updates::Update own(rule, settings, adjustments, squared_norm, steps);
  FOR_EACH(i, count) {
    real value = parameter[i];
    real one = first ? first[i] : real(0), two = second ? second[i] : real(0);
    if (!verdict || *verdict > 0) {
      const real change = own.change(gradient[i], value, one, two);
      value -= change;
    }
    next_parameter[i] = value;
    if (first) next_first[i] = one;
    if (second) next_second[i] = two;
  }
}

// One item. It is a kernel of its own, since every item of `update` reads the old count.
extern "C" __global__ void count_step(Int count, const double* verdict, const Int* steps,
                                      Int* next_steps) {
  FOR_EACH(item, count)* next_steps = *steps + (!verdict || *verdict > 0);
}

// In both checks `next_verdict` comes as a copy of `verdict`. All items that fail write the same.
extern "C" __global__ void check_update(Int count, updates::Rule rule, const real* gradient,
                                        const double* settings, const double* adjustments,
                                        const double* squared_norm, const double* verdict,
                                        const Int* steps, const real* parameter, const real* first,
                                        const real* second, double largest_change, Int place,
                                        double* next_verdict) {
  const updates::Update own(rule, settings, adjustments, squared_norm, steps);
  const double limit = *verdict;
  FOR_EACH(i, count) {
    const real before = adjustments ? parameter[i] : real(0);
    real value = before, one = first ? first[i] : real(0), two = second ? second[i] : real(0);
    real change = own.change(gradient[i], value, one, two);
    change = fabs(change + (before - value));
    const bool passes =
        change < limit && change < largest_change && fabs(one) < limit && fabs(two) < limit;
    if (limit > 0 && !passes) *next_verdict = -place;
  }
}

extern "C" __global__ void check_values(Int count, const real* x, const double* verdict, Int place,
                                        double* next_verdict) {
  FOR_EACH(i, count) {
    if (*verdict > 0 && !(fabs(x[i]) < *verdict)) *next_verdict = -place;
  }
}

extern "C" __global__ void restore(Int count, const real* x, const real* backup,
                                   const double* verdict, real* y) {
  FOR_EACH(i, count) y[i] = *verdict > 0 ? x[i] : backup[i];
}

extern "C" __global__ void restore_count(Int count, const Int* x, const Int* backup,
                                         const double* verdict, Int* y) {
  FOR_EACH(i, count) y[i] = *verdict > 0 ? x[i] : backup[i];
}
