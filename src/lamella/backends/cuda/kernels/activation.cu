// The functions of primitives/activation.py. `Kind` follows `_KINDS` in pointwise.py.

namespace activation {

enum Kind {
  kReLU,
  kTanh,
  kSigmoid,
  kLeakyReLU,
  kELU,
  kSoftplus,
  kSoftSign,
  kGauss,
  kHardSigmoid,
  kClip,
  kGELU,
  kTanhGELU,
  kSiLU,
  kMish,
  kHardSwish
};

constexpr real kSaturated = 1000;

struct Gate {
  real value, slope;
};

__device__ inline Gate gate_of(Int kind, real x) {
  switch (kind) {
    case kGELU:
      return {erfc(x * real(-0.70710678118654752)) / 2,
              exp(x * x / -2) * real(0.39894228040143268)};
    case kTanhGELU: {
      const real gain = 1.5957691216057307, cubic = 0.044715;
      const real inner = gain * x * (1 + cubic * x * x), gate = sigmoid(inner);
      return {gate, gate * sigmoid(-inner) * gain * (1 + 3 * cubic * x * x)};
    }
    case kSiLU:
      return {sigmoid(x), sigmoid(x) * sigmoid(-x)};
    case kMish: {
      const real gate = tanh(softplus(x));
      return {gate, (1 - gate * gate) * sigmoid(x)};
    }
    default:
      return {clipped(x + 3, 0, 6) / 6, real(fabs(x) < 3) / 6};
  }
}

__device__ inline real value(Int kind, real a, real b, real x) {
  switch (kind) {
    case kReLU:
      return at_least(x, 0);
    case kTanh:
      return tanh(x);
    case kSigmoid:
      return sigmoid(x);
    case kLeakyReLU:
      return x > 0 ? x : x * a;
    case kELU:
      return (x > 0 ? x : a * expm1(x)) * b;
    case kSoftplus:
      return softplus(x);
    case kSoftSign:
      return isinf(x) ? sign_of(x) : x / (1 + fabs(x));
    case kGauss:
      return exp(-x * x);
    case kHardSigmoid:
      return clipped(x * a + b, 0, 1);
    case kClip:
      return clipped(x, a, b);
    default:
      x = at_least(x, -kSaturated);
      return x * gate_of(kind, at_most(x, kSaturated)).value;
  }
}

// From the input or from the output: whichever the op saves.
__device__ inline real slope(Int kind, real a, real b, real saved) {
  switch (kind) {
    case kTanh:
      return 1 - saved * saved;
    case kSigmoid:
      return saved * (1 - saved);
    case kLeakyReLU:
      return saved > 0 ? real(1) : a;
    case kELU:
      return saved > 0 ? b : saved + a * b;
    case kSoftplus:
      return sigmoid(saved);
    case kSoftSign: {
      const real inverse = 1 / (1 + fabs(saved));
      return inverse * inverse;
    }
    case kGauss:
      return -2 * clipped(saved, -kSaturated, kSaturated) * exp(-saved * saved);
    case kHardSigmoid:
      return saved > 0 && saved < 1 ? a : real(0);
    case kClip:
      return saved >= a && saved <= b;
    default: {
      const real x = clipped(saved, -kSaturated, kSaturated);
      const Gate gate = gate_of(kind, x);
      return gate.value + x * gate.slope;
    }
  }
}

}  // namespace activation

extern "C" __global__ void activate(Int count, Int kind, double a, double b, const real* x,
                                    real* y) {
  FOR_EACH(i, count) y[i] = activation::value(kind, a, b, x[i]);
}

extern "C" __global__ void activation_gradient(Int count, Int kind, double a, double b,
                                               const real* grad, const real* saved, real* dx) {
  FOR_EACH(i, count) {
    if (kind == activation::kReLU) {
      dx[i] = saved[i] <= 0 ? real(0) : grad[i];
    } else {
      dx[i] = grad[i] * activation::slope(kind, a, b, saved[i]);
    }
  }
}
