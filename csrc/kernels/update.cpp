// Optimizer updates, each in one pass. The outputs are normally the inputs' own memory.
#include "kernels/registry.h"
#include "kernels/tasks.h"

namespace lamella {
namespace {

class SGD : public Kernel {
 public:
  explicit SGD(const Settings& settings)
      : count_(settings.count("count")), momentum_(settings.flag("momentum")) {}

  void run(const Run& run) const override {
    const float rate = run.at<double>(settings_)[0], momentum = run.at<double>(settings_)[1];
    const float *gradient = run.at(gradient_), *weight = run.at(weight_);
    const float* velocity = run.at(velocity_);
    float *next_weight = run.at(next_weight_), *next_velocity = run.at(next_velocity_);
    stream(run, count_, [=](Index at, auto lanes) LAMELLA_LAMBDA {
      Vec step = load(gradient + at, lanes);
      if (velocity) {
        step = fma(momentum, load(velocity + at, lanes), step);
        store(next_velocity + at, step, lanes);
      }
      store(next_weight + at, fma(-rate, step, load(weight + at, lanes)), lanes);
    });
  }

 private:
  const Index count_;
  const bool momentum_;
  const int gradient_ = input(count_), settings_ = input<double>(2);
  const int weight_ = input(count_), velocity_ = input(count_, momentum_);
  const int next_weight_ = output(count_), next_velocity_ = output(count_, momentum_);
};

class Adam : public Kernel {
 public:
  explicit Adam(const Settings& settings) : count_(settings.count("count")) {}

  void run(const Run& run) const override {
    const double* settings = run.at<double>(settings_);
    const double steps = static_cast<double>(*run.at<Index>(steps_)) + 1;
    const float rate = settings[0] / (1 - std::pow(settings[1], steps));
    const float unbias = 1 / (1 - std::pow(settings[2], steps)), eps = settings[3];
    const float keep_first = settings[1], take_first = 1 - settings[1];
    const float keep_second = settings[2], take_second = 1 - settings[2];
    const float *gradient = run.at(gradient_), *weight = run.at(weight_);
    const float *first = run.at(first_), *second = run.at(second_);
    float *next_weight = run.at(next_weight_), *next_first = run.at(next_first_);
    float* next_second = run.at(next_second_);
    stream(run, count_, [=](Index at, auto lanes) LAMELLA_LAMBDA {
      const Vec g = load(gradient + at, lanes);
      const Vec m = fma(keep_first, load(first + at, lanes), take_first * g);
      const Vec v = fma(keep_second, load(second + at, lanes), take_second * g * g);
      const Vec step = m / (sqrt(v * unbias) + eps);
      store(next_weight + at, fma(-rate, step, load(weight + at, lanes)), lanes);
      store(next_first + at, m, lanes);
      store(next_second + at, v, lanes);
    });
    *run.at<std::uint64_t>(next_steps_) = *run.at<std::uint64_t>(steps_) + 1;
  }

 private:
  const Index count_;
  const int gradient_ = input(count_), settings_ = input<double>(4), weight_ = input(count_);
  const int first_ = input(count_), second_ = input(count_), steps_ = input<Index>(1);
  const int next_weight_ = output(count_), next_first_ = output(count_);
  const int next_second_ = output(count_), next_steps_ = output<Index>(1);
};

const Registration registrations[] = {{"sgd", construct<SGD>}, {"adam", construct<Adam>}};

}  // namespace
}  // namespace lamella
