// Batch normalisation of a (rows, channels) matrix and its gradients, with what is fused into them.
#include <numeric>

#include "kernels/norm/statistics.h"
#include "kernels/registry.h"
#include "kernels/tasks.h"

namespace lamella {
namespace {

// The matrix is read as one flat stream. Its coefficients repeat with a period of whole rows and
// whole vectors, so a ragged channel count costs nothing.
class Periodic : public Kernel {
 protected:
  explicit Periodic(const Settings& settings)
      : channels_(settings.count("channels")),
        count_(product({settings.count("rows"), channels_})),
        period_(choose_period(channels_)),
        tasks_(Split::even(count_, std::max({2 * kTaskFloats, count_ / 256, 16 * channels_}),
                           period_)),
        table_(shared, channels_, period_) {}

  // Calls `body(offset, position in the period, lanes)` for each vector of a range of periods.
  template <class Body>
  LAMELLA_INLINE void sweep(Range range, const Body& body) const {
    const Index period = period_;
    for (Index start = range.first; start < range.end(); start += period) {
      for_vectors(std::min(period, range.end() - start),
                  [&](Index at, auto lanes) LAMELLA_LAMBDA { body(start + at, at, lanes); });
    }
  }

  // As `sweep`, and adds up each of the `Count` vectors that `body` returns, to (Count, channels).
  template <int Count, class Body>
  LAMELLA_INLINE void sweep_and_sum(Range range, std::byte* scratch, double* totals,
                                    const Body& body) const {
    const Index pitch = round_up(period_, kLanes), channels = channels_;
    float* sums = lanes_.in(scratch);
    std::fill_n(totals, Count * channels, 0.0);
    // float32 takes a bounded number of terms before they move on to float64.
    const Split blocks{range.count, 128 * period_};
    for (Index block = 0; block < blocks.parts(); ++block) {
      std::fill_n(sums, Count * pitch, 0.f);
      const Range stretch{range.first + blocks[block].first, blocks[block].count};
      sweep(stretch, [=](Index at, Index position, auto lanes) LAMELLA_LAMBDA {
        const std::array<Vec, Count> terms = body(at, position, lanes);
        LAMELLA_UNROLL
        for (int i = 0; i < Count; ++i) {
          float* sum = sums + i * pitch + position;
          store(sum, load(sum) + first_lanes(terms[i], lanes));
        }
      });
      for (int i = 0; i < Count; ++i) {
        for (Index row = 0; row < period_; row += channels) {
          for (Index c = 0; c < channels; ++c)
            totals[i * channels + c] += sums[i * pitch + row + c];
        }
      }
    }
  }

  const Index channels_, count_, period_;
  const Split tasks_;
  const AffineTable table_;

 private:
  const Area<float> lanes_ = per_worker.add(2 * round_up(period_, kLanes));

  static Index choose_period(Index channels) {
    if (channels > 256) return channels;  // One short vector in a long row is no loss.
    return round_up(16 * kLanes, std::lcm(channels, kLanes));
  }
};

// Normalised x, with an optional ReLU, and an optional addend before it or, with "add_last", after.
class Normalize : public Periodic {
 public:
  explicit Normalize(const Settings& settings)
      : Periodic(settings),
        add_(settings.flag("add")),
        add_last_(settings.flag("add_last")),
        relu_(settings.flag("relu")) {}

  void run(const Run& run) const override {
    const Affine affine =
        table_.fill(run.shared, {run.at<double>(statistics_), run.at(scale_), run.at(shift_)});
    const float *x = run.at(x_), *addend = run.at(addend_);
    float* y = run.at(y_);
    const auto loop = [&](auto add, auto add_last, auto rectify) {
      run.for_each(tasks_.parts(), [&](Index task, std::byte*) {
        sweep(tasks_[task], [=](Index at, Index position, auto lanes) LAMELLA_LAMBDA {
          Vec value = affine.apply(position, load(x + at, lanes));
          if (add && !add_last) value += load(addend + at, lanes);
          if (rectify) value = relu(value);
          if (add && add_last) value += load(addend + at, lanes);
          store(y + at, value, lanes);
        });
      });
    };
    specialise(loop, add_, add_last_, relu_);
  }

 private:
  const bool add_, add_last_, relu_;
  const int x_ = input(count_), statistics_ = input<double>(4 * channels_);
  const int scale_ = input(channels_), shift_ = input(channels_);
  const int addend_ = input(count_, add_), y_ = output(count_);
};

// The gradients of scale and shift. The gradient may first have to pass a ReLU, whose output is
// either given or recomputed from x; the gradient that passed can be written out.
class NormalizeSums : public Periodic {
 public:
  explicit NormalizeSums(const Settings& settings)
      : Periodic(settings),
        recompute_(settings.flag("recompute_gate")),
        stored_(settings.flag("stored_gate")),
        keep_(settings.flag("keep_gated")) {}

  void run(const Run& run) const override {
    const double* statistics = run.at<double>(statistics_);
    const Affine affine = table_.fill(run.shared, {statistics, run.at(scale_), run.at(shift_)});
    double* parts = parts_.in(run.shared);
    const auto loop = [&](auto recompute, auto stored, auto keep) {
      run.for_each(tasks_.parts(), [&](Index task, std::byte* scratch) {
        sum_range<recompute, stored, keep>(run, affine, tasks_[task], scratch,
                                           parts + task * 2 * channels_);
      });
    };
    specialise(loop, recompute_, stored_, keep_);
    finish_norm_sums(parts, tasks_.parts(), channels_, statistics, totals_.in(run.shared),
                     run.at(scale_gradient_), run.at(shift_gradient_));
  }

 private:
  // Writes (2, channels): the sums of gradient and of gradient * (x - mean).
  template <bool Recompute, bool Stored, bool Keep>
  void sum_range(const Run& run, const Affine affine, Range range, std::byte* scratch,
                 double* part) const {
    const float *grad = run.at(grad_), *x = run.at(x_), *activation = run.at(activation_);
    float* gated = run.at(gated_);
    sweep_and_sum<2>(range, scratch, part,
                     [=](Index at, Index position, auto lanes) LAMELLA_LAMBDA {
                       const Vec value = load(x + at, lanes);
                       Vec passed = load(grad + at, lanes);
                       if (Recompute) passed = gate(passed, affine.apply(position, value));
                       if (Stored) passed = gate(passed, load(activation + at, lanes));
                       if (Keep) store(gated + at, passed, lanes);
                       return std::array<Vec, 2>{passed, passed * affine.centre(position, value)};
                     });
  }

  const bool recompute_, stored_, keep_;
  const int grad_ = input(count_), x_ = input(count_), statistics_ = input<double>(4 * channels_);
  const int scale_ = input(channels_, recompute_), shift_ = input(channels_, recompute_);
  const int activation_ = input(count_, stored_), gated_ = output(count_, keep_);
  const int scale_gradient_ = output(channels_), shift_gradient_ = output(channels_);
  const Area<double> parts_ = shared.add<double>(product({tasks_.parts(), 2, channels_}));
  const Area<double> totals_ = shared.add<double>(2 * channels_);
};

// The gradient of x. Given the shift, the gradient first passes a ReLU that is recomputed from x.
// With "sums" it also adds up each channel of the result, which is the gradient of a bias.
class NormalizeGradient : public Periodic {
 public:
  explicit NormalizeGradient(const Settings& settings)
      : Periodic(settings),
        from_batch_(settings.flag("from_batch")),
        recompute_(settings.flag("recompute_gate")),
        with_sums_(settings.flag("sums")) {}

  void run(const Run& run) const override {
    const Affine affine =
        table_.fill(run.shared, {run.at<double>(statistics_), run.at(scale_), run.at(shift_),
                                 run.at(scale_gradient_), run.at(shift_gradient_)});
    const float *grad = run.at(grad_), *x = run.at(x_);
    float* result = run.at(result_);
    double* parts = parts_.in(run.shared);
    const auto loop = [&](auto from_batch, auto recompute) {
      const auto write = [=](Index at, Index position, auto lanes) LAMELLA_LAMBDA {
        const Vec value = load(x + at, lanes);
        Vec passed = load(grad + at, lanes);
        if (recompute) passed = gate(passed, affine.apply(position, value));
        const Vec gradient = from_batch ? affine.input_gradient(position, value, passed)
                                        : passed * load(affine.gain + position);
        store(result + at, gradient, lanes);
        return std::array<Vec, 1>{gradient};
      };
      run.for_each(tasks_.parts(), [&](Index task, std::byte* scratch) {
        if (!with_sums_) return sweep(tasks_[task], write);
        sweep_and_sum<1>(tasks_[task], scratch, parts + task * channels_, write);
      });
    };
    specialise(loop, from_batch_, recompute_);
    if (!with_sums_) return;
    for (Index task = 1; task < tasks_.parts(); ++task) {
      for (Index c = 0; c < channels_; ++c) parts[c] += parts[task * channels_ + c];
    }
    std::copy_n(parts, channels_, run.at(sums_));
  }

 private:
  const bool from_batch_, recompute_, with_sums_;
  const int grad_ = input(count_), x_ = input(count_), statistics_ = input<double>(4 * channels_);
  const int scale_ = input(channels_), scale_gradient_ = input(channels_, from_batch_);
  const int shift_gradient_ = input(channels_, from_batch_), shift_ = input(channels_, recompute_);
  const int result_ = output(count_), sums_ = output(channels_, with_sums_);
  const Area<double> parts_ = shared.add<double>(with_sums_ ? tasks_.parts() * channels_ : 0);
};

const Registration registrations[] = {
    {"normalize", construct<Normalize>},
    {"normalize_sums", construct<NormalizeSums>},
    {"normalize_gradient", construct<NormalizeGradient>},
};

}  // namespace
}  // namespace lamella
