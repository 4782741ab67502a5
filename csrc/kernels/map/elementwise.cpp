// Element-wise kernels on dense arrays. The result may be one of the inputs.
#include "kernels/exp.h"
#include "kernels/registry.h"
#include "kernels/tasks.h"

namespace lamella {
namespace {

template <Vec (*function)(Vec)>
class Unary : public Kernel {
 public:
  explicit Unary(const Settings& settings) : count_(settings.count("count")) {}

  void run(const Run& run) const override {
    const float* x = run.at(x_);
    float* y = run.at(y_);
    stream(run, count_, [=](Index at, auto lanes) LAMELLA_LAMBDA {
      store(y + at, function(load(x + at, lanes)), lanes);
    });
  }

 private:
  const Index count_;
  const int x_ = input(count_), y_ = output(count_);
};

// Either operand may be a single number.
template <Vec (*function)(Vec, Vec)>
class Binary : public Kernel {
 public:
  explicit Binary(const Settings& settings)
      : count_(settings.count("count")),
        scalar_a_(settings.flag("scalar_a")),
        scalar_b_(settings.flag("scalar_b")) {}

  void run(const Run& run) const override {
    const float *a = run.at(a_), *b = run.at(b_);
    float* y = run.at(y_);
    const auto loop = [&](auto scalar_a, auto scalar_b) {
      stream(run, count_, [=](Index at, auto lanes) LAMELLA_LAMBDA {
        const Vec first = scalar_a ? splat(*a) : load(a + at, lanes);
        const Vec second = scalar_b ? splat(*b) : load(b + at, lanes);
        store(y + at, function(first, second), lanes);
      });
    };
    specialise(loop, scalar_a_, scalar_b_);
  }

 private:
  const Index count_;
  const bool scalar_a_, scalar_b_;
  const int a_ = input(scalar_a_ ? 1 : count_), b_ = input(scalar_b_ ? 1 : count_);
  const int y_ = output(count_);
};

Vec add(Vec a, Vec b) { return a + b; }
Vec subtract(Vec a, Vec b) { return a - b; }
Vec multiply(Vec a, Vec b) { return a * b; }
Vec divide(Vec a, Vec b) { return a / b; }

const Registration registrations[] = {
    {"relu", construct<Unary<relu>>},
    {"sigmoid", construct<Unary<sigmoid>>},
    {"add", construct<Binary<add>>},
    {"subtract", construct<Binary<subtract>>},
    {"multiply", construct<Binary<multiply>>},
    {"divide", construct<Binary<divide>>},
    {"relu_gradient", construct<Binary<gate>>},
};

}  // namespace
}  // namespace lamella
