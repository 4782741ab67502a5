// Running sums along the middle axis of (outer, length, inner). The result may be the input.
#include "kernels/registry.h"
#include "kernels/tasks.h"

namespace lamella {
namespace {

// Items of type T are added up as `Total`s, one after the other.
template <class T, class Total>
class CumulativeSum : public Kernel {
 public:
  explicit CumulativeSum(const Settings& settings)
      : length_(settings.count("length")),
        columns_(Split::even(settings.count("inner"), kWidest, kLineFloats)),
        planes_(Split::even(settings.count("outer"),
                            kTaskFloats / product({length_, columns_.largest()}))),
        reverse_(settings.flag("reverse")) {}

  void run(const Run& run) const override {
    const Index inner = columns_.total, step = reverse_ ? -inner : inner;
    run.for_each(planes_.parts() * columns_.parts(), [&](Index task, std::byte*) {
      const Range columns = columns_[pop_digit(task, columns_.parts())];
      for (Index plane = planes_[task].first; plane < planes_[task].end(); ++plane) {
        const Index start = (plane * length_ + reverse_ * (length_ - 1)) * inner + columns.first;
        add_up(run.at<T>(x_) + start, run.at<T>(y_) + start, step, columns.count);
      }
    });
  }

 private:
  static constexpr Index kWidest = 256;

  void add_up(const T* x, T* y, Index step, Index width) const {
    const Index length = length_;
    if (width == 1) {
      Total total = 0;
      for (Index i = 0; i < length; ++i) y[i * step] = total += x[i * step];
      return;
    }
    Total totals[kWidest];
    std::fill_n(totals, width, Total{});
    for (Index i = 0; i < length; ++i) {
      for (Index column = 0; column < width; ++column) totals[column] += x[i * step + column];
      for (Index column = 0; column < width; ++column) y[i * step + column] = totals[column];
    }
  }

  const Index length_;
  const Split columns_, planes_;
  const bool reverse_;
  const Index count_ = product({planes_.total, length_, columns_.total});
  const int x_ = input<T>(count_), y_ = output<T>(count_);
};

const Registration registrations[] = {
    {"cumsum_float32", construct<CumulativeSum<float, double>>},
    {"cumsum_float64", construct<CumulativeSum<double, double>>},
    // Without a sign an overflow wraps around, as it does in NumPy.
    {"cumsum_int64", construct<CumulativeSum<std::uint64_t, std::uint64_t>>},
};

}  // namespace
}  // namespace lamella
