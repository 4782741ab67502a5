// Batch normalisation of a (rows, channels) matrix and its gradients, with what is fused into them.
#include <numeric>

#include "kernels/norm/norm_kernel.h"
#include "kernels/norm/statistics.h"
#include "kernels/registry.h"

namespace lamella {
namespace {

// The matrix is read as one flat stream. Its coefficients repeat with a period of whole rows and
// whole vectors, so a ragged channel count costs nothing.
class Periodic : public NormKernel {
 protected:
  explicit Periodic(const Settings& settings)
      : NormKernel(settings, settings.count("rows"), settings.count("channels")),
        period_(choose_period(width_)),
        tasks_(Split::even(size_ / width_,
                           std::max({2 * kTaskFloats, size_ / 256, 16 * width_}) / width_,
                           period_ / width_)),
        table_(shared, width_, period_),
        bend_(settings) {}

  // Calls `body(offset, position in the period, lanes)` for each vector of some rows.
  template <class Body>
  LAMELLA_INLINE void sweep(Range rows, const Body& body) const {
    const Index period = period_, end = rows.end() * width_;
    Index start = rows.first * width_;
    for (Index phase = start % period; start < end; start += period - phase, phase = 0) {
      for_vectors(std::min(period - phase, end - start), [&](Index at, auto lanes) LAMELLA_LAMBDA {
        body(start + at, phase + at, lanes);
      });
    }
  }

  // Adds up each of the `Count` vectors that `body` returns in a sweep, to (Count, channels).
  // `visit(rows, add)` calls `add` for those among some rows that count.
  template <int Count, class Visit, class Body>
  LAMELLA_INLINE void sweep_and_sum(Range rows, std::byte* scratch, double* totals,
                                    const Visit& visit, const Body& body) const {
    const Index pitch = pitch_, channels = width_;
    float* sums = lanes_.in(scratch);
    std::fill_n(totals, Count * channels, 0.0);
    // float32 takes a bounded number of terms before they move on to float64.
    const Split blocks{rows.count, 128 * period_ / channels};
    for (Index block = 0; block < blocks.parts(); ++block) {
      std::fill_n(sums, Count * pitch, 0.f);
      visit(Range{rows.first + blocks[block].first, blocks[block].count},
            [this, body, sums, pitch](Range counted) {
              sweep(counted, [=](Index at, Index position, auto lanes) LAMELLA_LAMBDA {
                const std::array<Vec, Count> terms = body(at, position, lanes);
                LAMELLA_UNROLL
                for (int i = 0; i < Count; ++i) {
                  float* sum = sums + i * pitch + position;
                  store(sum, load(sum) + first_lanes(terms[i], lanes));
                }
              });
            });
      for (int i = 0; i < Count; ++i) {
        for (Index row = 0; row < period_; row += channels) {
          for (Index c = 0; c < channels; ++c)
            totals[i * channels + c] += sums[i * pitch + row + c];
        }
      }
    }
  }

  // Calls `body(rectifier)`, or without `present`, `body(something that changes nothing)`.
  template <class Body>
  void with_optional_rectifier(bool present, const Body& body) const {
    present ? with_rectifier(bend_, body) : body(NoRectifier());
  }

  const Index period_;
  // Of rows.
  const Split tasks_;
  const AffineTable table_;
  const Bend bend_;

 private:
  const Index pitch_ = round_up(period_, kLanes) + kLanes;
  const Area<float> lanes_ = per_worker.add(2 * pitch_);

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
    const auto loop = [&](auto rectify, auto add, auto add_last) {
      run.for_each(tasks_.parts(), [&](Index task, std::byte* scratch) {
        write_result(run, scratch, tasks_[task], run.at(y_), [&](Range rows, float* to) {
          const Index first = rows.first * width_;
          sweep(rows, [=](Index at, Index position, auto lanes) LAMELLA_LAMBDA {
            Vec value = affine.apply(position, load(x + at, lanes));
            if (add && !add_last) value += load(addend + at, lanes);
            value = rectify(value);
            if (add && add_last) value += load(addend + at, lanes);
            store(to + (at - first), value, lanes);
          });
        });
      });
    };
    with_optional_rectifier(relu_, [&](auto rectify) {
      specialise([&](auto... flags) { loop(rectify, flags...); }, add_, add_last_);
    });
  }

 private:
  const bool add_, add_last_, relu_;
  const int x_ = input(size_), statistics_ = input<double>(4 * width_);
  const int scale_ = input(width_), shift_ = input(width_);
  const int addend_ = input(size_, add_), y_ = output(size_);
};

// The gradients of scale and shift. The gradient may first have to pass a ReLU, whose output is
// either given or recomputed from x; the gradient that passed can be written out. An activation
// gives the gradient, and that is always written out.
class NormalizeSums : public Periodic {
 public:
  explicit NormalizeSums(const Settings& settings)
      : Periodic(settings),
        recompute_(settings.flag("recompute_gate")),
        stored_(settings.flag("stored_gate")),
        keep_(settings.flag("keep_gated")) {
    reserve_side_sums(tasks_.parts());
  }

  void run(const Run& run) const override {
    const double* statistics = run.at<double>(statistics_);
    const Affine affine = table_.fill(run.shared, {statistics, run.at(scale_), run.at(shift_)});
    double* parts = parts_.in(run.shared);
    const auto loop = [&](auto rectify, auto stored, auto keep) {
      run.for_each(tasks_.parts(), [&](Index task, std::byte* scratch) {
        sum_range<stored, keep>(run, affine, rectify, task, scratch, parts + task * 2 * width_);
      });
    };
    start_side_sums(run);
    with_optional_rectifier(recompute_, [&](auto rectify) {
      specialise([&](auto... flags) { loop(rectify, flags...); }, stored_, keep_);
    });
    finish_side_sums(run);
    finish_norm_sums(parts, tasks_.parts(), width_, statistics, totals_.in(run.shared),
                     run.at(scale_gradient_), run.at(shift_gradient_));
  }

 private:
  // Writes (2, channels): the sums of gradient and of gradient * (x - mean).
  template <bool Stored, bool Keep, class Rectify>
  void sum_range(const Run& run, const Affine affine, const Rectify rectify, Index task,
                 std::byte* scratch, double* part) const {
    float* gated = run.at(gated_);
    const float *grad = activated() ? gated : run.at(grad_), *x = run.at(x_);
    const float* activation = run.at(activation_);
    const auto visit = [&](Range block, const auto& add) {
      for_real(run, block, gated, [&](Range real) {
        if (!activated()) return add(real);
        const auto again = [&](Range few, float* to) { normalize(affine, x, few, to); };
        activate(run, scratch, real, true, gated, task, again, add);
      });
    };
    sweep_and_sum<2>(tasks_[task], scratch, part, visit,
                     [=](Index at, Index position, auto lanes) LAMELLA_LAMBDA {
                       const Vec value = load(x + at, lanes);
                       Vec passed = load(grad + at, lanes);
                       passed = rectify.pass(passed, affine.apply(position, value));
                       if (Stored) passed = gate(passed, load(activation + at, lanes));
                       if (Keep) store(gated + at, passed, lanes);
                       return std::array<Vec, 2>{passed, passed * affine.centre(position, value)};
                     });
  }

  void normalize(const Affine affine, const float* x, Range rows, float* to) const {
    const Index first = rows.first * width_;
    sweep(rows, [=](Index at, Index position, auto lanes) LAMELLA_LAMBDA {
      store(to + (at - first), affine.apply(position, load(x + at, lanes)), lanes);
    });
  }

  const bool recompute_, stored_, keep_;
  const bool affine_ = recompute_ || activated();
  const int grad_ = input(size_, !activated()), x_ = input(size_);
  const int statistics_ = input<double>(4 * width_);
  const int scale_ = input(width_, affine_), shift_ = input(width_, affine_);
  const int activation_ = input(size_, stored_), gated_ = output(size_, keep_ || activated());
  const int scale_gradient_ = output(width_), shift_gradient_ = output(width_);
  const Area<double> parts_ = shared.add<double>(product({tasks_.parts(), 2, width_}));
  const Area<double> totals_ = shared.add<double>(2 * width_);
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
    const auto loop = [&](auto rectify, auto from_batch) {
      const auto write = [=](Index at, Index position, auto lanes) LAMELLA_LAMBDA {
        const Vec value = load(x + at, lanes);
        Vec passed = load(grad + at, lanes);
        passed = rectify.pass(passed, affine.apply(position, value));
        const Vec gradient = from_batch ? affine.input_gradient(position, value, passed)
                                        : passed * load(affine.gain + position);
        store(result + at, gradient, lanes);
        return std::array<Vec, 1>{gradient};
      };
      const auto visit = [&](Range rows, const auto& body) { for_real(run, rows, result, body); };
      run.for_each(tasks_.parts(), [&](Index task, std::byte* scratch) {
        if (!with_sums_)
          return visit(tasks_[task], [this, write](Range rows) { sweep(rows, write); });
        sweep_and_sum<1>(tasks_[task], scratch, parts + task * width_, visit, write);
      });
    };
    with_optional_rectifier(recompute_, [&](auto rectify) {
      specialise([&](auto from_batch) { loop(rectify, from_batch); }, from_batch_);
    });
    if (!with_sums_) return;
    for (Index task = 1; task < tasks_.parts(); ++task) {
      for (Index c = 0; c < width_; ++c) parts[c] += parts[task * width_ + c];
    }
    std::copy_n(parts, width_, run.at(sums_));
  }

 private:
  const bool from_batch_, recompute_, with_sums_;
  const int grad_ = input(size_), x_ = input(size_), statistics_ = input<double>(4 * width_);
  const int scale_ = input(width_), scale_gradient_ = input(width_, from_batch_);
  const int shift_gradient_ = input(width_, from_batch_), shift_ = input(width_, recompute_);
  const int result_ = output(size_), sums_ = output(width_, with_sums_);
  const Area<double> parts_ = shared.add<double>(with_sums_ ? tasks_.parts() * width_ : 0);
};

const Registration registrations[] = {
    {"normalize", construct<Normalize>},
    {"normalize_sums", construct<NormalizeSums>},
    {"normalize_gradient", construct<NormalizeGradient>},
};

}  // namespace
}  // namespace lamella
