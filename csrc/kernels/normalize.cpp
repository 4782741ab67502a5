// Batch normalisation of a (rows, channels) matrix and its gradients, with what is fused into them.
#include <numeric>

#include "kernels/registry.h"
#include "kernels/statistics.h"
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

  const Index channels_, count_, period_;
  const Split tasks_;
  const AffineTable table_;

 private:
  static Index choose_period(Index channels) {
    if (channels > 256) return channels;  // One short vector in a long row is no loss.
    return round_up(16 * kLanes, std::lcm(channels, kLanes));
  }
};

// y = relu(normalised x + addend), where the addend and the ReLU are optional.
class Normalize : public Periodic {
 public:
  explicit Normalize(const Settings& settings)
      : Periodic(settings), add_(settings.flag("add")), relu_(settings.flag("relu")) {}

  void run(const Run& run) const override {
    const Affine affine =
        table_.fill(run.shared, {run.at<double>(statistics_), run.at(scale_), run.at(shift_)});
    const float *x = run.at(x_), *addend = run.at(addend_);
    float* y = run.at(y_);
    const auto loop = [&](auto add, auto rectify) {
      run.for_each(tasks_.parts(), [&](Index task, std::byte*) {
        sweep(tasks_[task], [=](Index at, Index position, auto lanes) LAMELLA_LAMBDA {
          Vec value = affine.apply(position, load(x + at, lanes));
          if (add) value += load(addend + at, lanes);
          store(y + at, rectify ? relu(value) : value, lanes);
        });
      });
    };
    specialise(loop, add_, relu_);
  }

 private:
  const bool add_, relu_;
  const int x_ = input(count_), statistics_ = input<double>(4 * channels_);
  const int scale_ = input(channels_), shift_ = input(channels_);
  const int addend_ = input(count_, add_), y_ = output(count_);
};

// The gradients of scale and shift. The delta may first have to pass a ReLU, whose output is either
// given or recomputed from x; the delta that passed can be written out.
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
        sum_range<recompute, stored, keep>(run, affine, tasks_[task], lanes_.in(scratch),
                                           parts + task * 2 * channels_);
      });
    };
    specialise(loop, recompute_, stored_, keep_);

    for (Index task = 1; task < tasks_.parts(); ++task) {
      for (Index i = 0; i < 2 * channels_; ++i) parts[i] += parts[task * 2 * channels_ + i];
    }
    for (Index c = 0; c < channels_; ++c) {
      const double rounding = statistics[kMean * channels_ + c] - affine.mean[c];
      const double centred = parts[channels_ + c] - rounding * parts[c];
      run.at(scale_gradient_)[c] = centred * statistics[kInverseDeviation * channels_ + c];
      run.at(shift_gradient_)[c] = parts[c];
    }
  }

 private:
  // Writes (2, channels): the sums of delta and of delta * (x - mean).
  template <bool Recompute, bool Stored, bool Keep>
  void sum_range(const Run& run, const Affine affine, Range range, float* sums,
                 double* part) const {
    const float *delta = run.at(delta_), *x = run.at(x_), *activation = run.at(activation_);
    float *gated = run.at(gated_), *products = sums + pitch_;
    std::fill_n(part, 2 * channels_, 0.0);
    // float32 takes a bounded number of terms before they move on to float64.
    const Split blocks{range.count, 128 * period_};
    for (Index block = 0; block < blocks.parts(); ++block) {
      std::fill_n(sums, 2 * pitch_, 0.f);
      const Range stretch{range.first + blocks[block].first, blocks[block].count};
      sweep(stretch, [=](Index at, Index position, auto lanes) LAMELLA_LAMBDA {
        const Vec value = load(x + at, lanes);
        Vec passed = load(delta + at, lanes);
        if (Recompute) passed = gate(passed, affine.apply(position, value));
        if (Stored) passed = gate(passed, load(activation + at, lanes));
        if (Keep) store(gated + at, passed, lanes);
        store(sums + position, load(sums + position) + passed);
        store(products + position,
              fma(passed, affine.centre(position, value), load(products + position)));
      });
      for (Index row = 0; row < period_; row += channels_) {
        for (Index c = 0; c < channels_; ++c) part[c] += sums[row + c];
        for (Index c = 0; c < channels_; ++c) part[channels_ + c] += products[row + c];
      }
    }
  }

  const bool recompute_, stored_, keep_;
  const int delta_ = input(count_), x_ = input(count_), statistics_ = input<double>(4 * channels_);
  const int scale_ = input(channels_, recompute_), shift_ = input(channels_, recompute_);
  const int activation_ = input(count_, stored_), gated_ = output(count_, keep_);
  const int scale_gradient_ = output(channels_), shift_gradient_ = output(channels_);
  const Index pitch_ = round_up(period_, kLanes);
  const Area<float> lanes_ = per_worker.add(2 * pitch_);
  const Area<double> parts_ = shared.add<double>(product({tasks_.parts(), 2, channels_}));
};

// The gradient of x. Given the shift, the delta first passes a ReLU that is recomputed from x.
class NormalizeGradient : public Periodic {
 public:
  explicit NormalizeGradient(const Settings& settings)
      : Periodic(settings),
        from_batch_(settings.flag("from_batch")),
        recompute_(settings.flag("recompute_gate")) {}

  void run(const Run& run) const override {
    const Affine affine =
        table_.fill(run.shared, {run.at<double>(statistics_), run.at(scale_), run.at(shift_),
                                 run.at(scale_gradient_), run.at(shift_gradient_)});
    const float *delta = run.at(delta_), *x = run.at(x_);
    float* result = run.at(result_);
    const auto loop = [&](auto from_batch, auto recompute) {
      run.for_each(tasks_.parts(), [&](Index task, std::byte*) {
        sweep(tasks_[task], [=](Index at, Index position, auto lanes) LAMELLA_LAMBDA {
          const Vec value = load(x + at, lanes);
          Vec passed = load(delta + at, lanes);
          if (recompute) passed = gate(passed, affine.apply(position, value));
          store(result + at,
                from_batch ? affine.input_gradient(position, value, passed)
                           : passed * load(affine.gain + position),
                lanes);
        });
      });
    };
    specialise(loop, from_batch_, recompute_);
  }

 private:
  const bool from_batch_, recompute_;
  const int delta_ = input(count_), x_ = input(count_), statistics_ = input<double>(4 * channels_);
  const int scale_ = input(channels_), scale_gradient_ = input(channels_, from_batch_);
  const int shift_gradient_ = input(channels_, from_batch_), shift_ = input(channels_, recompute_);
  const int result_ = output(count_);
};

const Registration registrations[] = {
    {"normalize", construct<Normalize>},
    {"normalize_sums", construct<NormalizeSums>},
    {"normalize_gradient", construct<NormalizeGradient>},
};

}  // namespace
}  // namespace lamella
