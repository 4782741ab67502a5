// What a guarded step does with arrays that its forward pass writes: see `primitives/guard.py`.
#include "kernels/registry.h"
#include "kernels/training/verdict.h"

namespace lamella {
namespace {

template <class T>
class CheckValues : public Kernel {
 public:
  explicit CheckValues(const Settings& settings)
      : count_(settings.count("count")), place_(settings.count("place")) {}

  void run(const Run& run) const override {
    const double verdict = *run.at<double>(verdict_);
    *run.at<double>(next_verdict_) = next_verdict(verdict, below(run.at<T>(x_), verdict), place_);
  }

 private:
  bool below(const float* x, double limit) const {
    Largest largest;
    for_vectors(count_,
                [&](Index at, auto lanes) LAMELLA_LAMBDA { largest.add(load(x + at, lanes)); });
    return largest.below(limit);
  }

  bool below(const double* x, double limit) const {
    Index passed = 0;
    for (Index i = 0; i < count_; ++i) passed += std::fabs(x[i]) < limit;
    return passed == count_;
  }

  const Index count_, place_;
  const int x_ = input<T>(count_), verdict_ = input<double>(1), next_verdict_ = output<double>(1);
};

// Copies x, or its backup if it is given one and a bad verdict.
template <class T>
class Restore : public Kernel {
 public:
  explicit Restore(const Settings& settings)
      : count_(settings.count("count")), judged_(settings.flag("judged")) {}

  void run(const Run& run) const override {
    const T* from = run.at<T>(judged_ && !(*run.at<double>(verdict_) > 0) ? backup_ : x_);
    if (from != run.at<T>(y_)) std::memmove(run.at<T>(y_), from, count_ * sizeof(T));
  }

 private:
  const Index count_;
  const bool judged_;
  const int x_ = input<T>(count_), backup_ = input<T>(count_, judged_);
  const int verdict_ = input<double>(1, judged_), y_ = output<T>(count_);
};

const Registration registrations[] = {
    {"check_float32", construct<CheckValues<float>>},
    {"check_float64", construct<CheckValues<double>>},
    {"restore_32", construct<Restore<std::uint32_t>>},
    {"restore_64", construct<Restore<std::uint64_t>>},
};

}  // namespace
}  // namespace lamella
