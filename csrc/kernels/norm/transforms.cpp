// The fitted transforms of primitives/transform.py. They compute in float64, on (rows, features).
#include "kernels/registry.h"
#include "kernels/tasks.h"

namespace lamella {
namespace {

// Straight lines through each feature's points, as np.interp draws them, held within a margin.
template <class T>
class Interpolate : public Kernel {
 public:
  explicit Interpolate(const Settings& settings)
      : features_(settings.count("features")),
        points_(settings.count("points")),
        rows_(Split::even(settings.count("rows"), kTaskFloats / 8 / features_, kTogether)),
        low_(settings.real("low")),
        high_(settings.real("high")) {}

  void run(const Run& run) const override {
    run.for_each(rows_.parts(), [&](Index task, std::byte*) {
      const Range rows = rows_[task];
      for (Index feature = 0; feature < features_; ++feature) {
        for (Index row = rows.first; row < rows.end(); row += kTogether) {
          few(run, feature, {row, std::min(kTogether, rows.end() - row)});
        }
      }
    });
  }

 private:
  static constexpr Index kTogether = 8;

  // The searches take their steps together and without a branch, so that their loads overlap.
  void few(const Run& run, Index feature, Range rows) const {
    const double* knots = run.at<double>(knots_) + feature * points_;
    const double* levels = run.at<double>(levels_) + feature * points_;
    const Index first = rows.first * features_ + feature;
    double x[kTogether] = {};
    Index below[kTogether] = {};
    for (Index i = 0; i < rows.count; ++i) x[i] = run.at<T>(x_)[first + i * features_];
    for (Index left = points_; left > 1; left -= left / 2) {
      LAMELLA_UNROLL
      for (Index i = 0; i < kTogether; ++i) {
        below[i] += left / 2 & -Index{knots[below[i] + left / 2] <= x[i]};
      }
    }
    for (Index i = 0; i < rows.count; ++i) {
      const Index at = below[i];
      double y = x[i] == x[i] ? levels[at] : x[i];
      if (at + 1 < points_ && x[i] > knots[at]) {
        y += (levels[at + 1] - y) / (knots[at + 1] - knots[at]) * (x[i] - knots[at]);
      }
      run.at<double>(y_)[first + i * features_] = y < low_ ? low_ : y > high_ ? high_ : y;
    }
  }

  const Index features_, points_;
  const Split rows_;
  const double low_, high_;
  const int x_ = input<T>(product({rows_.total, features_}));
  const int knots_ = input<double>(product({features_, points_}));
  const int levels_ = input<double>(features_ * points_);
  const int y_ = output<double>(rows_.total * features_);
};

// A ratio of polynomials, whose coefficients come highest power first.
class Ratio {
 public:
  Ratio(const Settings& settings, Name name) {
    for (int side = 0; side < 2; ++side) {
      for (int i = 0; settings.has(key(name, side, i)); ++i) {
        sides_[side].push_back(settings.real(key(name, side, i)));
      }
    }
  }

  double operator()(double x) const {
    double sums[2] = {};
    for (int side = 0; side < 2; ++side) {
      for (double coefficient : sides_[side]) sums[side] = sums[side] * x + coefficient;
    }
    return sums[0] / sums[1];
  }

 private:
  static Name key(Name name, Index side, Index i) { return name + side + "_" + i; }

  List<double> sides_[2];
};

class NormalQuantile : public Kernel {
 public:
  explicit NormalQuantile(const Settings& settings)
      : items_(Split::even(settings.count("count"), kTaskFloats / 4)),
        middle_(settings, "middle"),
        tail_(settings, "tail"),
        tail_start_(settings.real("tail_start")) {}

  void run(const Run& run) const override {
    run.for_each(items_.parts(), [&](Index task, std::byte*) {
      for (Index at = items_[task].first, end = items_[task].end(); at < end; ++at) {
        const double p = run.at<double>(p_)[at], q = p - 0.5, rest = std::min(p, 1 - p);
        run.at<double>(z_)[at] = rest < tail_start_
                                     ? std::copysign(tail_(std::sqrt(-2 * std::log(rest))), q)
                                     : q * middle_(q * q);
      }
    });
  }

 private:
  const Split items_;
  const Ratio middle_, tail_;
  const double tail_start_;
  const int p_ = input<double>(items_.total), z_ = output<double>(items_.total);
};

// Each row, less the centre, times a square matrix. The result may be x.
class Mix : public Kernel {
 public:
  explicit Mix(const Settings& settings)
      : features_(settings.count("features")),
        rows_(Split::even(settings.count("rows"),
                          std::max<Index>(16 * kTaskFloats / product({features_, features_}), 4))) {
  }

  void run(const Run& run) const override {
    const Index features = features_;
    const double *centre = run.at<double>(centre_), *matrix = run.at<double>(matrix_);
    run.for_each(rows_.parts(), [&](Index task, std::byte* scratch) {
      double* __restrict sums = sums_.in(scratch);
      for (Index row = rows_[task].first; row < rows_[task].end(); ++row) {
        std::fill_n(sums, features, 0.0);
        for (Index i = 0; i < features; ++i) {
          const double centred = run.at(x_)[row * features + i] - centre[i];
          for (Index j = 0; j < features; ++j) sums[j] += centred * matrix[i * features + j];
        }
        std::copy_n(sums, features, run.at(y_) + row * features);
      }
    });
  }

 private:
  const Index features_;
  const Split rows_;
  const int x_ = input(product({rows_.total, features_})), centre_ = input<double>(features_);
  const int matrix_ = input<double>(features_ * features_), y_ = output(rows_.total * features_);
  const Area<double> sums_ = per_worker.add<double>(features_);
};

const Registration registrations[] = {
    {"interpolate_float32", construct<Interpolate<float>>},
    {"interpolate_float64", construct<Interpolate<double>>},
    {"normal_quantile", construct<NormalQuantile>},
    {"mix_features", construct<Mix>},
};

}  // namespace
}  // namespace lamella
