// Activations and their gradients, on dense arrays. The result may be the first input.
//
// A function has a `value`, and a `derivative` from its input x or its output y: whichever its op
// in primitives/activation.py keeps.
#include "kernels/registry.h"
#include "kernels/special.h"
#include "kernels/tasks.h"

namespace lamella {
namespace {

// Beyond this every gate is exactly 0 or 1. Stopping here keeps infinity from meeting zero.
constexpr float kSaturated = 1000;

struct Plain {
  explicit Plain(const Settings&) {}
};

struct Tanh : Plain {
  using Plain::Plain;
  LAMELLA_INLINE Vec value(Vec x) const { return hyperbolic_tangent(x); }
  LAMELLA_INLINE Vec derivative(Vec y) const { return 1 - y * y; }
};

struct Sigmoid : Plain {
  using Plain::Plain;
  LAMELLA_INLINE Vec derivative(Vec y) const { return y * (1 - y); }
};

struct LeakyRelu {
  explicit LeakyRelu(const Settings& settings) : slope(settings.real("slope")) {}
  LAMELLA_INLINE Vec value(Vec x) const { return x > 0 ? x : x * slope; }
  LAMELLA_INLINE Vec derivative(Vec y) const { return y > 0 ? splat(1) : splat(slope); }
  float slope;
};

struct Elu {
  explicit Elu(const Settings& settings)
      : scale(settings.real("scale")), depth(settings.real("alpha") * settings.real("scale")) {}
  LAMELLA_INLINE Vec value(Vec x) const {
    return x > 0 ? x * scale : depth * expm1_of_negative(-magnitude(x));
  }
  LAMELLA_INLINE Vec derivative(Vec y) const { return y > 0 ? splat(scale) : y + depth; }
  float scale, depth;
};

struct Gate {
  Vec value, slope;
};

// x times a gate that rises from 0 to 1.
template <Gate (*gate_at)(Vec)>
struct Gated : Plain {
  using Plain::Plain;
  LAMELLA_INLINE Vec value(Vec x) const {
    const Vec bounded = clip(x, -kSaturated, kSaturated);
    return (x < 0 ? bounded : x) * gate_at(bounded).value;
  }
  LAMELLA_INLINE Vec derivative(Vec x) const {
    const Vec bounded = clip(x, -kSaturated, kSaturated);
    const Gate gate = gate_at(bounded);
    return fma(bounded, gate.slope, gate.value);
  }
};

LAMELLA_INLINE Gate normal_gate(Vec x) {
  const Vec bell = exp_of_negative(-0.5f * x * x);
  return {normal_distribution(x, bell), 0.398942280f * bell};
}

LAMELLA_INLINE Gate sigmoid_gate(Vec x) {
  const Vec decay = exp_of_negative(-magnitude(x)), upper = 1 / (1 + decay), lower = decay * upper;
  return {x < 0 ? lower : upper, lower * upper};
}

// (1 + tanh u) / 2 is sigmoid(2u).
LAMELLA_INLINE Gate tanh_gate(Vec x) {
  constexpr float kGain = 1.59576912f, kCubic = kGain * 0.044715f;
  const Gate gate = sigmoid_gate(x * fma(kCubic, x * x, splat(kGain)));
  return {gate.value, gate.slope * fma(3 * kCubic, x * x, splat(kGain))};
}

// tanh(log(1 + e)) is n / (n + 2) with n = e (e + 2). Above zero both are divided by e * e.
LAMELLA_INLINE Gate mish_gate(Vec x) {
  const Vec decay = exp_of_negative(-magnitude(x));
  const Vec open = x < 0 ? decay * (decay + 2) : 1 + 2 * decay;
  const Vec shut = x < 0 ? splat(2) : 2 * decay * decay;
  const Vec inverse = 1 / (open + shut), value = open * inverse;
  return {value, shut * inverse * (1 + value) * sigmoid(x)};
}

LAMELLA_INLINE Gate hard_gate(Vec x) {
  return {clip(x + 3, 0, 6) * (1.f / 6), magnitude(x) < 3 ? splat(1.f / 6) : Vec{}};
}

struct Softplus : Plain {
  using Plain::Plain;
  LAMELLA_INLINE Vec value(Vec x) const { return softplus(x); }
  LAMELLA_INLINE Vec derivative(Vec x) const { return sigmoid(x); }
};

struct SoftSign : Plain {
  using Plain::Plain;
  LAMELLA_INLINE Vec value(Vec x) const {
    const Vec finite = clip(x, -1e30f, 1e30f);
    return finite / (1 + magnitude(finite));
  }
  LAMELLA_INLINE Vec derivative(Vec x) const {
    const Vec inverse = 1 / (1 + magnitude(x));
    return inverse * inverse;
  }
};

struct Gauss : Plain {
  using Plain::Plain;
  LAMELLA_INLINE Vec value(Vec x) const { return exp_of_negative(-x * x); }
  LAMELLA_INLINE Vec derivative(Vec x) const {
    return -2 * clip(x, -kSaturated, kSaturated) * value(x);
  }
};

struct HardSigmoid {
  explicit HardSigmoid(const Settings& settings)
      : slope(settings.real("slope")), offset(settings.real("offset")) {}
  LAMELLA_INLINE Vec value(Vec x) const { return clip(x * slope + offset, 0, 1); }
  LAMELLA_INLINE Vec derivative(Vec y) const { return (y > 0) & (y < 1) ? splat(slope) : Vec{}; }
  float slope, offset;
};

struct Clip {
  explicit Clip(const Settings& settings)
      : low(settings.real("low")), high(settings.real("high")) {}
  LAMELLA_INLINE Vec value(Vec x) const { return clip(x, low, high); }
  LAMELLA_INLINE Vec derivative(Vec x) const { return (x >= low) & (x <= high) ? splat(1) : Vec{}; }
  float low, high;
};

template <class Function>
class Value : public Kernel {
 public:
  explicit Value(const Settings& settings) : function_(settings), count_(settings.count("count")) {}

  void run(const Run& run) const override {
    const float* x = run.at(x_);
    float* y = run.at(y_);
    stream(run, count_, [=, function = function_](Index at, auto lanes) LAMELLA_LAMBDA {
      store(y + at, function.value(load(x + at, lanes)), lanes);
    });
  }

 private:
  const Function function_;
  const Index count_;
  const int x_ = input(count_), y_ = output(count_);
};

template <class Function>
class Gradient : public Kernel {
 public:
  explicit Gradient(const Settings& settings)
      : function_(settings), count_(settings.count("count")) {}

  void run(const Run& run) const override {
    const float *grad = run.at(grad_), *saved = run.at(saved_);
    float* dx = run.at(dx_);
    stream(run, count_, [=, function = function_](Index at, auto lanes) LAMELLA_LAMBDA {
      store(dx + at, load(grad + at, lanes) * function.derivative(load(saved + at, lanes)), lanes);
    });
  }

 private:
  const Function function_;
  const Index count_;
  const int grad_ = input(count_), saved_ = input(count_), dx_ = output(count_);
};

template <class Function>
std::unique_ptr<Kernel> activation(const Settings& settings) {
  return settings.flag("gradient") ? construct<Gradient<Function>>(settings)
                                   : construct<Value<Function>>(settings);
}

const Registration registrations[] = {
    {"tanh", activation<Tanh>},
    {"sigmoid_gradient", construct<Gradient<Sigmoid>>},
    {"leaky_relu", activation<LeakyRelu>},
    {"elu", activation<Elu>},
    {"gelu", activation<Gated<normal_gate>>},
    {"tanh_gelu", activation<Gated<tanh_gate>>},
    {"silu", activation<Gated<sigmoid_gate>>},
    {"mish", activation<Gated<mish_gate>>},
    {"hard_swish", activation<Gated<hard_gate>>},
    {"softplus", activation<Softplus>},
    {"softsign", activation<SoftSign>},
    {"gauss", activation<Gauss>},
    {"hard_sigmoid", activation<HardSigmoid>},
    {"clip", activation<Clip>},
};

}  // namespace
}  // namespace lamella
