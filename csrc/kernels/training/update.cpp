// Optimizer updates, each in one pass. The outputs are normally the inputs' own memory.
#include "kernels/registry.h"
#include "kernels/tasks.h"
#include "kernels/training/verdict.h"

namespace lamella {
namespace {

// What is done to a gradient and a weight before any rule: see `primitives/update.py`.
struct Adjustment {
  static constexpr Index kSettings = 5;
  float scale = 1, limit = 0, l1 = 0, twice_l2 = 0, keep = 1;

  Adjustment() = default;
  Adjustment(const double* settings, const double* squared_norm)
      : limit(settings[1]), l1(settings[2]), twice_l2(2 * settings[3]), keep(settings[4]) {
    const double norm = squared_norm ? std::sqrt(*squared_norm) : 0;
    if (!(norm <= settings[0])) scale = settings[0] / norm;
  }

  LAMELLA_INLINE void operator()(Vec& gradient, Vec& weight) const {
    gradient *= scale;
    gradient = gradient > limit ? splat(limit) : gradient < -limit ? splat(-limit) : gradient;
    gradient += weight > 0 ? splat(l1) : weight < 0 ? splat(-l1) : Vec{};
    gradient = fma(twice_l2, weight, gradient);
    weight *= keep;
  }
};

// A rule is made anew for each update. It advances a vector of each of its `kStates` arrays, and
// returns the step that `rate` multiplies. With `kMomentum`, the last of them is a velocity that
// may be absent. `variant` is the rule's one switch.
struct RuleDefaults {
  static constexpr bool kMomentum = false, kCountsSteps = false;
};

// The variant is Nesterov's.
struct SGD : RuleDefaults {
  static constexpr Index kSettings = 2, kStates = 1;
  static constexpr bool kMomentum = true;
  const float rate, momentum;

  SGD(const double* settings, double, bool) : rate(settings[0]), momentum(settings[1]) {}

  LAMELLA_INLINE Vec operator()(Vec g, Vec* state, bool variant, bool has_velocity) const {
    if (!has_velocity) return g;
    state[0] = fma(momentum, state[0], g);
    return variant ? fma(momentum, state[0], g) : state[0];
  }
};

// A running mean.
struct Average {
  const float keep, take;
  explicit Average(double decay) : keep(decay), take(1 - decay) {}
  LAMELLA_INLINE Vec of(Vec mean, Vec x) const { return fma(keep, mean, take * x); }
  LAMELLA_INLINE Vec of_square(Vec mean, Vec x) const { return fma(keep, mean, take * x * x); }
};

// The variant adds eps before the second moment is corrected.
struct Adam : RuleDefaults {
  static constexpr Index kSettings = 4, kStates = 2;
  static constexpr bool kCountsSteps = true;
  const float rate, unbias, eps;
  const Average first, second;

  Adam(const double* settings, double steps, bool variant)
      : rate(settings[0] / (1 - std::pow(settings[1], steps))),
        unbias(1 / (1 - std::pow(settings[2], steps))),
        eps(settings[3] * (variant ? std::sqrt(unbias) : 1)),
        first(settings[1]),
        second(settings[2]) {}

  LAMELLA_INLINE Vec operator()(Vec g, Vec* state, bool, bool) const {
    state[0] = first.of(state[0], g);
    state[1] = second.of_square(state[1], g);
    return state[0] / (sqrt(state[1] * unbias) + eps);
  }
};

LAMELLA_INLINE Vec root(Vec square, float eps, bool eps_inside) {
  return eps_inside ? sqrt(square + eps) : sqrt(square) + eps;
}

// Here and in RMSprop, the variant has eps under the root.
struct Adagrad : RuleDefaults {
  static constexpr Index kSettings = 2, kStates = 1;
  const float rate, eps;

  Adagrad(const double* settings, double, bool) : rate(settings[0]), eps(settings[1]) {}

  LAMELLA_INLINE Vec operator()(Vec g, Vec* state, bool variant, bool) const {
    state[0] = fma(g, g, state[0]);
    return g / root(state[0], eps, variant);
  }
};

struct RMSprop : RuleDefaults {
  static constexpr Index kSettings = 4, kStates = 2;
  static constexpr bool kMomentum = true;
  const float rate, eps, momentum;
  const Average average;

  RMSprop(const double* settings, double, bool)
      : rate(settings[0]), eps(settings[2]), momentum(settings[3]), average(settings[1]) {}

  LAMELLA_INLINE Vec operator()(Vec g, Vec* state, bool variant, bool has_velocity) const {
    state[0] = average.of_square(state[0], g);
    const Vec step = g / root(state[0], eps, variant);
    return has_velocity ? state[1] = fma(momentum, state[1], step) : step;
  }
};

struct Adadelta : RuleDefaults {
  static constexpr Index kSettings = 3, kStates = 2;
  const float rate, eps;
  const Average average;

  Adadelta(const double* settings, double, bool)
      : rate(settings[0]), eps(settings[2]), average(settings[1]) {}

  LAMELLA_INLINE Vec operator()(Vec g, Vec* state, bool, bool) const {
    state[0] = average.of_square(state[0], g);
    const Vec step = g * sqrt((state[1] + eps) / (state[0] + eps));
    state[1] = average.of_square(state[1], step);
    return step;
  }
};

// The first operands: gradient, settings, weight, the states, the count of steps if the rule has
// one, the squared norm if clipping by it, and the verdict if guarded by it.
template <class Rule>
class RuleKernel : public Kernel {
 protected:
  explicit RuleKernel(const Settings& settings)
      : count_(settings.count("count")),
        variant_(settings.flag("variant")),
        adjusted_(settings.flag("adjusted")),
        velocity_(Rule::kMomentum && settings.flag("momentum")) {
    gradient_ = input(count_);
    settings_ = input<double>(Rule::kSettings + (adjusted_ ? Adjustment::kSettings : 0));
    weight_ = input(count_);
    for (Index i = 0; i < Rule::kStates; ++i) states_[i] = input(count_, i < used(velocity_));
    if (Rule::kCountsSteps) steps_ = input<Index>(1);
    if (settings.flag("clipped")) norm_ = input<double>(1);
    if (settings.flag("guarded")) verdict_ = input<double>(1);
  }

  static constexpr Index used(bool velocity) {
    return Rule::kStates - (Rule::kMomentum && !velocity);
  }

  // Calls `pass(advance, rate, adjusted, count of states)`. For one vector, `advance(at, lanes, w,
  // state)` adjusts the weight, gives the next state, and returns the step that `rate` multiplies.
  template <class Pass>
  void with_rule(const Run& run, const Pass& pass) const {
    const double* settings = run.at<double>(settings_);
    const double steps = Rule::kCountsSteps ? static_cast<double>(*run.at<Index>(steps_)) + 1 : 0;
    const Rule rule(settings, steps, variant_);
    const double* norm = norm_ < 0 ? nullptr : run.at<double>(norm_);
    const Adjustment adjust =
        adjusted_ ? Adjustment(settings + Rule::kSettings, norm) : Adjustment();
    const float* gradient = run.at(gradient_);
    const auto states = buffers(run, states_);
    const auto specialised = [&](auto adjusted, auto variant, auto velocity) {
      using Used = Fixed<used(decltype(velocity)::value)>;
      const auto advance = [=](Index at, auto lanes, Vec& w, Vec* state) LAMELLA_LAMBDA {
        Vec g = load(gradient + at, lanes);
        if (decltype(adjusted)::value) adjust(g, w);
        LAMELLA_UNROLL
        for (Index i = 0; i < Used::value; ++i) state[i] = load(states[i] + at, lanes);
        return rule(g, state, decltype(variant)::value, decltype(velocity)::value);
      };
      pass(advance, rule.rate, adjusted, Used{});
    };
    specialise(specialised, adjusted_, variant_, velocity_);
  }

  static auto buffers(const Run& run, const std::array<int, Rule::kStates>& operands) {
    std::array<float*, Rule::kStates> found;
    for (Index i = 0; i < Rule::kStates; ++i) found[i] = run.at(operands[i]);
    return found;
  }

  const Index count_;
  const bool variant_, adjusted_, velocity_;
  int gradient_, settings_, weight_, steps_ = -1, norm_ = -1, verdict_ = -1;
  std::array<int, Rule::kStates> states_;
};

// The outputs are the next weight, states and count.
template <class Rule>
class Update : public RuleKernel<Rule> {
  using Base = RuleKernel<Rule>;
  using Base::count_, Base::steps_, Base::used, Base::velocity_, Base::verdict_, Base::weight_;

 public:
  explicit Update(const Settings& settings) : Base(settings) {
    next_weight_ = Kernel::output(count_);
    for (Index i = 0; i < Rule::kStates; ++i) {
      next_states_[i] = Kernel::output(count_, i < used(velocity_));
    }
    if (Rule::kCountsSteps) next_steps_ = Kernel::output<Index>(1);
  }

  void run(const Run& run) const override {
    if (verdict_ >= 0 && !(*run.at<double>(verdict_) > 0)) return leave_unchanged(run);
    const float* weight = run.at(weight_);
    float* next_weight = run.at(next_weight_);
    const auto next_states = Base::buffers(run, next_states_);
    Base::with_rule(run, [&](auto advance, float rate, auto, auto states) {
      stream(run, count_, [=](Index at, auto lanes) LAMELLA_LAMBDA {
        Vec w = load(weight + at, lanes), state[Rule::kStates] = {};
        const Vec step = advance(at, lanes, w, state);
        store(next_weight + at, fma(-rate, step, w), lanes);
        LAMELLA_UNROLL
        for (Index i = 0; i < decltype(states)::value; ++i) {
          store(next_states[i] + at, state[i], lanes);
        }
      });
    });
    if (Rule::kCountsSteps) {
      *run.at<std::uint64_t>(next_steps_) = *run.at<std::uint64_t>(steps_) + 1;
    }
  }

 private:
  void leave_unchanged(const Run& run) const {
    const auto keep = [&](int from, int to) {
      if (run.at(from) != run.at(to)) std::copy_n(run.at(from), count_, run.at(to));
    };
    keep(weight_, next_weight_);
    for (Index i = 0; i < used(velocity_); ++i) keep(Base::states_[i], next_states_[i]);
    if (Rule::kCountsSteps) *run.at<Index>(next_steps_) = *run.at<Index>(steps_);
  }

  int next_weight_, next_steps_ = -1;
  std::array<int, Rule::kStates> next_states_;
};

// Works out an update and stores nothing. The output is the next verdict.
template <class Rule>
class CheckUpdate : public RuleKernel<Rule> {
  using Base = RuleKernel<Rule>;
  // No finite float overflows by a smaller change, so the weights need not be read.
  static constexpr double kLargestChange = 0x1p102;

 public:
  explicit CheckUpdate(const Settings& settings) : Base(settings), place_(settings.count("place")) {
    require(Base::verdict_ >= 0, "a check needs a verdict");
  }

  void run(const Run& run) const override {
    const double verdict = *run.at<double>(Base::verdict_);
    const float* weight = run.at(Base::weight_);
    bool* passed = passed_.in(run.shared);
    Base::with_rule(run, [&](auto advance, float rate, auto adjusted, auto states) {
      run.for_each(split_.parts(), [&](Index task, std::byte*) {
        const Range range = split_[task];
        Largest changes, values;
        for_vectors(range.count, [=, &changes, &values](Index offset, auto lanes) LAMELLA_LAMBDA {
          constexpr bool kAdjusted = decltype(adjusted)::value;
          const Index at = range.first + offset;
          const Vec before = kAdjusted ? load(weight + at, lanes) : Vec{};
          Vec w = before, state[Rule::kStates] = {};
          const Vec change = rate * advance(at, lanes, w, state);
          changes.add(first_lanes(kAdjusted ? change + (before - w) : change, lanes));
          LAMELLA_UNROLL
          for (Index i = 0; i < decltype(states)::value; ++i) {
            values.add(first_lanes(state[i], lanes));
          }
        });
        passed[task] = changes.below(std::min(verdict, kLargestChange)) && values.below(verdict);
      });
    });
    const bool all = std::all_of(passed, passed + split_.parts(), [](bool each) { return each; });
    *run.at<double>(next_verdict_) = next_verdict(verdict, all, place_);
  }

 private:
  const Index place_;
  const Split split_ = Split::even(Base::count_, 2 * kTaskFloats, kCacheLine);
  const int next_verdict_ = Kernel::output<double>(1);
  const Area<bool> passed_ = Kernel::shared.add<bool>(split_.parts());
};

// Adds the squares of an array to a running total. It works in double, since the gradients that
// most need clipping have squares beyond a float's range.
class AddSquares : public Kernel {
 public:
  explicit AddSquares(const Settings& settings)
      : split_(Split::even(settings.count("count"), 2 * kTaskFloats, kCacheLine)) {}

  void run(const Run& run) const override {
    typedef double Doubles __attribute__((vector_size(kLanes * 8)));
    double* sums = sums_.in(run.shared);
    run.for_each(split_.parts(), [&](Index task, std::byte*) {
      const float* x = run.at(x_) + split_[task].first;
      Doubles squares{};
      for_vectors(split_[task].count, [&](Index at, auto lanes) LAMELLA_LAMBDA {
        const Doubles values = __builtin_convertvector(load(x + at, lanes), Doubles);
        squares += values * values;
      });
      sums[task] = 0;
      for (Index lane = 0; lane < kLanes; ++lane) sums[task] += squares[lane];
    });
    double total = *run.at<double>(total_);
    for (Index task = 0; task < split_.parts(); ++task) total += sums[task];
    *run.at<double>(next_total_) = total;
  }

 private:
  const Split split_;
  const int x_ = input(split_.total), total_ = input<double>(1), next_total_ = output<double>(1);
  const Area<double> sums_ = shared.add<double>(split_.parts());
};

const Registration registrations[] = {
    {"sgd", construct<Update<SGD>>},           {"check_sgd", construct<CheckUpdate<SGD>>},
    {"adam", construct<Update<Adam>>},         {"check_adam", construct<CheckUpdate<Adam>>},
    {"adagrad", construct<Update<Adagrad>>},   {"check_adagrad", construct<CheckUpdate<Adagrad>>},
    {"rmsprop", construct<Update<RMSprop>>},   {"check_rmsprop", construct<CheckUpdate<RMSprop>>},
    {"adadelta", construct<Update<Adadelta>>}, {"check_adadelta", construct<CheckUpdate<Adadelta>>},
    {"add_squares", construct<AddSquares>},
};

}  // namespace
}  // namespace lamella
