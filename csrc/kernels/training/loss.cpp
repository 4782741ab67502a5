// The losses, each with its gradient in the same pass.
#include "kernels/exp.h"
#include "kernels/lines/lines.h"
#include "kernels/registry.h"
#include "kernels/special.h"
#include "kernels/tasks.h"

namespace lamella {
namespace {

constexpr Index kTaskLogits = 4096;
constexpr double kCeiling = 7;  // CEILING in primitives/loss.py.

// exp(x - max(x)) for each row of logits. Doing all rows at once fills vectors when rows are short.
void exponentiate_rows(const float* x, Index rows, Index classes, float* maxima, float* result) {
  for (Index row = 0; row < rows; ++row) {
    const float* logits = x + row * classes;
    float largest = logits[0];
    for (Index i = 1; i < classes; ++i) largest = logits[i] > largest ? logits[i] : largest;
    for (Index i = 0; i < classes; ++i) result[row * classes + i] = logits[i] - largest;
    maxima[row] = largest;
  }
  for_vectors(rows * classes, [=](Index at, auto lanes) LAMELLA_LAMBDA {
    store(result + at, exp_of_negative(load(result + at, lanes)));
  });
}

double sum_of(const float* values, Index count) {
  double sum = 0;
  for (Index i = 0; i < count; ++i) sum += values[i];
  return sum;
}

// Operands: outputs, targets, sample weights, the gradient of the sum; then the sum and the
// gradient, which with "of_targets" is that of the targets. A sample has `elements` loss elements.
// An element has `classes` outputs, and one label or as many targets.
template <class Target>
class Loss : public Kernel {
 public:
  explicit Loss(const Settings& settings, bool by_class = false)
      : elements_(settings.count("elements")),
        classes_(by_class ? settings.count("classes") : 1),
        of_targets_(settings.flag("of_targets")),
        rows_(Split::even(product({settings.count("batch"), elements_}), kTaskLogits / classes_)),
        x_(input(product({rows_.total, classes_}))),
        targets_(input<Target>(rows_.total * targets_each())),
        weights_(input(settings.count("batch"), settings.flag("weighted"))),
        grad_(input(1, settings.flag("gradient"))),
        sum_(output(1, settings.flag("sum"))),
        gradient_(output(rows_.total * classes_, settings.flag("gradient"))) {}

  void run(const Run& run) const final {
    double* sums = sums_.in(run.shared);
    const float *weights = run.at(weights_), *grad = run.at(grad_);
    run.for_each(rows_.parts(), [&](Index task, std::byte* scratch) {
      sums[task] = 0;
      for (Index row = rows_[task].first, end = rows_[task].end(); row < end;) {
        // Neighbours of one weight go together, as do the real steps under a mask.
        Index sample = row / elements_;
        const float weight = weights ? weights[sample] : 1;
        while (weights && ++sample * elements_ < end && weights[sample] == weight) continue;
        const Index stop = weights ? std::min(end, sample * elements_) : end;
        const Part part{run.at(x_) + row * classes_,
                        run.at<Target>(targets_) + row * targets_each(), stop - row,
                        grad ? run.at(gradient_) + row * classes_ : nullptr,
                        grad ? weight * *grad : 0};
        const bool capped = weight < 0 && has_ceiling();
        sums[task] += weight * (capped ? compute_capped(part, scratch) : compute(part, scratch));
        row = stop;
      }
    });
    double total = 0;
    for (Index task = 0; task < rows_.parts(); ++task) total += sums[task];
    if (run.at(sum_)) *run.at(sum_) = total;
  }

 protected:
  // Loss elements of one weight. The gradient may be null, and may be the memory of x.
  struct Part {
    const float* x;
    const Target* targets;
    Index rows;
    float* gradient;
    float scale;
  };

  // Returns the sum of the losses, and writes `scale` times their gradient.
  virtual double compute(const Part& part, std::byte* scratch) const = 0;
  // Whether the elements of a negative weight count only up to kCeiling.
  virtual bool has_ceiling() const { return true; }

  const Index elements_, classes_;
  const bool of_targets_;
  const Split rows_;
  const Area<float> per_row_ = per_worker.add(rows_.size);

 private:
  Index targets_each() const { return std::is_integral_v<Target> ? 1 : classes_; }

  double compute_capped(const Part& part, std::byte* scratch) const {
    double total = 0;
    for (Index row = 0; row < part.rows; ++row) {
      float* gradient = part.gradient ? part.gradient + row * classes_ : nullptr;
      const Part element{part.x + row * classes_, part.targets + row * targets_each(), 1, gradient,
                         part.scale};
      const double loss = compute(element, scratch);
      if (loss > kCeiling && gradient) std::fill_n(gradient, classes_, 0.f);
      total += loss > kCeiling ? kCeiling : loss;
    }
    return total;
  }

  const int x_, targets_, weights_, grad_, sum_, gradient_;
  const Area<double> sums_ = shared.add<double>(rows_.parts());
};

class CrossEntropy : public Loss<Index> {
 public:
  explicit CrossEntropy(const Settings& settings)
      : Loss(settings, true),
        smoothing_(settings.has("smoothing") ? settings.real("smoothing") : 0) {}

 private:
  double compute(const Part& part, std::byte* scratch) const override {
    float *maxima = per_row_.in(scratch), *powers = powers_.in(scratch);
    exponentiate_rows(part.x, part.rows, classes_, maxima, powers);
    // One logarithm serves many rows. Each total is from 1 to the number of classes.
    double loss = 0, totals = 1;
    for (Index row = 0; row < part.rows; ++row, powers += classes_) {
      const Index label = part.targets[row];
      const bool known = label >= 0 && label < classes_;
      const double total = sum_of(powers, classes_);
      if ((totals *= total) > 1e200) loss += std::log(std::exchange(totals, 1));
      loss += known ? maxima[row] - part.x[row * classes_ + label] : NAN;
      if (smoothing_ && known) {
        const float* logits = part.x + row * classes_;
        loss += smoothing_ * (logits[label] - sum_of(logits, classes_) / classes_);
      }
      if (!part.gradient) continue;
      float* gradient = part.gradient + row * classes_;
      const double scale = part.scale / total;
      for (Index i = 0; i < classes_; ++i) gradient[i] = powers[i] * static_cast<float>(scale);
      if (known) gradient[label] = (powers[label] - total * (1 - smoothing_)) * scale;
      if (!smoothing_) continue;
      const float share = part.scale * smoothing_ / classes_;
      for (Index i = 0; i < classes_; ++i) gradient[i] -= share;
    }
    return loss + std::log(totals);
  }

  const double smoothing_;
  const Area<float> powers_ = per_worker.add(rows_.size * classes_);
};

class SoftCrossEntropy : public Loss<float> {
 public:
  explicit SoftCrossEntropy(const Settings& settings) : Loss(settings, true) {}

 private:
  double compute(const Part& part, std::byte* scratch) const override {
    float *maxima = per_row_.in(scratch), *powers = powers_.in(scratch);
    exponentiate_rows(part.x, part.rows, classes_, maxima, powers);
    const Row line{classes_};
    double loss = 0;
    for (Index row = 0, first = 0; row < part.rows; ++row, first += classes_) {
      const auto of = [=](const float* values) {
        return [=](Index at, auto n) LAMELLA_LAMBDA { return load(values + first + at, n); };
      };
      const auto x = of(part.x), target = of(part.targets), power = of(powers);
      const float total = line.sum(power)[0], logarithm = std::log(total), most = maxima[row];
      const auto surprise = [=](Index at, auto n)
                                LAMELLA_LAMBDA { return (most - x(at, n)) + logarithm; };
      // A class that is not wanted may have a logit of -inf.
      loss += line.sum([=](Index at, auto n) LAMELLA_LAMBDA {
        return target(at, n) == 0 ? Vec{} : target(at, n) * surprise(at, n);
      })[0];
      if (!part.gradient) continue;
      const Vec share = line.sum(target) / total;
      line.each([&](Index at, auto n) LAMELLA_LAMBDA {
        const Vec slope = of_targets_ ? surprise(at, n) : fma(power(at, n), share, -target(at, n));
        store(part.gradient + first + at, slope * part.scale, n);
      });
    }
    return loss;
  }

  const Area<float> powers_ = per_worker.add(rows_.size * classes_);
};

class BinaryCrossEntropy : public Loss<float> {
 public:
  using Loss::Loss;

 private:
  double compute(const Part& part, std::byte* scratch) const override {
    float* losses = per_row_.in(scratch);
    for_vectors(part.rows, [&](Index at, auto lanes) LAMELLA_LAMBDA {
      const Vec x = load(part.x + at, lanes), target = load(part.targets + at, lanes);
      // The large terms cancel first, or they would round away a small loss.
      store(losses + at, relu(x) - x * target + softplus(-magnitude(x)));
      if (!part.gradient) return;
      store(part.gradient + at, (of_targets_ ? -x : sigmoid(x) - target) * part.scale, lanes);
    });
    return sum_of(losses, part.rows);
  }
};

// The penalties on a difference. Each gives the loss, and sets the slope.
struct Squared {
  explicit Squared(const Settings&) {}
  LAMELLA_INLINE Vec operator()(Vec error, Vec& slope) const {
    slope = 2 * error;
    return error * error;
  }
};

struct Absolute {
  explicit Absolute(const Settings&) {}
  LAMELLA_INLINE Vec operator()(Vec error, Vec& slope) const {
    slope = error > 0 ? splat(1) : error < 0 ? splat(-1) : error;
    return error * slope;
  }
};

struct Huber {
  const float delta;
  explicit Huber(const Settings& settings) : delta(settings.real("delta")) {}
  LAMELLA_INLINE Vec operator()(Vec error, Vec& slope) const {
    slope = error > delta ? splat(delta) : error < -delta ? splat(-delta) : error;
    return slope * (error - 0.5f * slope);
  }
};

template <class Penalty>
class Distance : public Loss<float> {
 public:
  explicit Distance(const Settings& settings) : Loss(settings), penalty_(settings) {}

 private:
  bool has_ceiling() const override { return false; }

  double compute(const Part& part, std::byte* scratch) const override {
    float* losses = per_row_.in(scratch);
    const float scale = of_targets_ ? -part.scale : part.scale;
    for_vectors(part.rows, [&](Index at, auto lanes) LAMELLA_LAMBDA {
      const Vec error = load(part.x + at, lanes) - load(part.targets + at, lanes);
      Vec slope;
      store(losses + at, penalty_(error, slope));
      if (part.gradient) store(part.gradient + at, slope * scale, lanes);
    });
    return sum_of(losses, part.rows);
  }

  const Penalty penalty_;
};

const Registration registrations[] = {
    {"cross_entropy", construct<CrossEntropy>},
    {"soft_cross_entropy", construct<SoftCrossEntropy>},
    {"binary_cross_entropy", construct<BinaryCrossEntropy>},
    {"mse", construct<Distance<Squared>>},
    {"mae", construct<Distance<Absolute>>},
    {"huber", construct<Distance<Huber>>},
};

}  // namespace
}  // namespace lamella
