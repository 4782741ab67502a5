// Layer normalisation of the rows of a matrix. Statistics are (3, rows): count, mean and inverse
// deviation. The result may be x, the incoming gradient, or an operand of the activation.
#include "kernels/lines/lines.h"
#include "kernels/norm/norm_kernel.h"
#include "kernels/registry.h"

namespace lamella {
namespace {

// (x - mean) * inverse deviation. The mean is taken off in two parts, so a large one loses nothing.
struct Standard {
  Standard(double mean, double inverse)
      : centre(mean), gain(inverse), offset((centre - mean) * inverse) {}
  LAMELLA_INLINE Vec operator()(Vec x) const { return fma(gain, x - centre, splat(offset)); }
  float centre, gain, offset;
};

class ByRows : public NormKernel {
 protected:
  explicit ByRows(const Settings& settings)
      : NormKernel(settings, settings.count("rows"), settings.count("channels")),
        height_(settings.count("rows")) {
    require(!masked(), "a layer norm takes no mask");
  }

  Standard standard(const double* statistics, Index row) const {
    return {statistics[height_ + row], statistics[2 * height_ + row]};
  }

  void normalize(const float* x, const double* statistics, const float* scale, const float* shift,
                 Range rows, float* to) const {
    const Index width = width_;
    x += rows.first * width;
    for (Index row = rows.first; row < rows.end(); ++row, x += width, to += width) {
      const Standard own = standard(statistics, row);
      for_vectors(width, [=](Index at, auto lanes) LAMELLA_LAMBDA {
        const Vec value = own(load(x + at, lanes));
        store(to + at, fma(value, load(scale + at, lanes), load(shift + at, lanes)), lanes);
      });
    }
  }

  const Index height_;
};

class LayerNorm : public ByRows {
 public:
  explicit LayerNorm(const Settings& settings) : ByRows(settings), eps_(settings.real("eps")) {}

  void run(const Run& run) const override {
    const Split tasks = Split::even(height_, kTaskFloats / width_);
    const float* x = run.at(x_);
    double* statistics = run.at<double>(statistics_);
    run.for_each(tasks.parts(), [&](Index task, std::byte* scratch) {
      write_result(run, scratch, tasks[task], run.at(y_), [&](Range rows, float* to) {
        measure(x, rows, statistics);
        normalize(x, statistics, run.at(scale_), run.at(shift_), rows, to);
      });
    });
  }

 private:
  // Each step is taken for all rows before the next, so that none waits for a sum or a root.
  void measure(const float* x, Range rows, double* statistics) const {
    const Row line{width_};
    const double share = 1.0 / width_;
    double *means = statistics + height_, *inverses = means + height_;
    for (Index row = rows.first; row < rows.end(); ++row) {
      const float* own = x + row * line.length;
      const Vec sum = line.sum([=](Index at, auto n) LAMELLA_LAMBDA { return load(own + at, n); });
      means[row] = static_cast<float>(sum[0] * share);
    }
    for (Index row = rows.first; row < rows.end(); ++row) {
      const float *own = x + row * line.length, centre = means[row];
      const auto centred = [=](Index at, auto n)
                               LAMELLA_LAMBDA { return load(own + at, n) - centre; };
      const auto squared = [=](Index at, auto n)
                               LAMELLA_LAMBDA { return centred(at, n) * centred(at, n); };
      const double rest = line.sum(centred)[0] * share;
      means[row] += rest;
      inverses[row] = line.sum(squared)[0] * share - rest * rest;
    }
    for (Index row = rows.first; row < rows.end(); ++row) {
      statistics[row] = line.length;
      inverses[row] = 1 / std::sqrt(std::max(inverses[row], 0.0) + eps_);
    }
  }

  const double eps_;
  const int x_ = input(size_), scale_ = input(width_), shift_ = input(width_);
  const int y_ = output(size_), statistics_ = output<double>(3 * height_);
};

// An activation gives the incoming gradient, which then passes through the memory of the result.
class LayerNormGradient : public ByRows {
 public:
  explicit LayerNormGradient(const Settings& settings) : ByRows(settings) {}

  void run(const Run& run) const override {
    run.for_each(tasks_.parts(), [&](Index task, std::byte* scratch) {
      float* sums = sums_.in(run.shared) + task * 2 * pitch_;
      std::fill_n(sums, 2 * pitch_, 0.f);
      if (!activated()) return pass_back(run, run.at(grad_), tasks_[task], sums);
      const auto again = [&](Range rows, float* to) {
        normalize(run.at(x_), run.at<double>(statistics_), run.at(scale_), run.at(shift_), rows,
                  to);
      };
      activate(run, scratch, tasks_[task], true, run.at(dx_), again,
               [&](Range rows) { pass_back(run, run.at(dx_), rows, sums); });
    });
    const Split pieces = Split::even(width_, kPiece, kLineFloats);
    run.for_each(2 * pieces.parts(), [&](Index task, std::byte*) {
      const Index which = pop_digit(task, 2);
      const Range piece = pieces[task];
      double totals[kPiece] = {};
      for (Index part = 0; part < tasks_.parts(); ++part) {
        const float* sums = sums_.in(run.shared) + (2 * part + which) * pitch_ + piece.first;
        for (Index i = 0; i < piece.count; ++i) totals[i] += sums[i];
      }
      std::copy_n(totals, piece.count, run.at(which ? dshift_ : dscale_) + piece.first);
    });
  }

 private:
  static constexpr Index kPiece = 256;

  // Writes rows of dx, and adds their terms to the sums for the scale and the shift.
  void pass_back(const Run& run, const float* gradients, Range rows, float* sums) const {
    const Row line{width_};
    const Index pitch = pitch_;
    const float *scale = run.at(scale_), count = width_;
    for (Index row = rows.first; row < rows.end(); ++row) {
      const float *grad = gradients + row * width_, *x = run.at(x_) + row * width_;
      float* dx = run.at(dx_) + row * width_;
      const Standard own = standard(run.at<double>(statistics_), row);
      const auto scaled = [=](Index at, auto n)
                              LAMELLA_LAMBDA { return load(grad + at, n) * load(scale + at, n); };
      const auto along = [=](Index at, auto n)
                             LAMELLA_LAMBDA { return scaled(at, n) * own(load(x + at, n)); };
      const Vec mean = line.sum(scaled) / count, pull = line.sum(along) / count;
      line.each([=](Index at, auto n) LAMELLA_LAMBDA {
        const Vec given = load(grad + at, n), value = own(load(x + at, n));
        const Vec result = fma(-pull, value, scaled(at, n) - mean) * own.gain;
        store(sums + at, fma(given, value, load(sums + at)));
        store(sums + pitch + at, given + load(sums + pitch + at));
        store(dx + at, result, n);
      });
    }
  }

  const Split tasks_ = Split::even(height_, std::clamp<Index>(2 * kTaskFloats / width_, 8, 256));
  const Index pitch_ = round_up(width_, kLineFloats);
  const int grad_ = input(size_, !activated()), x_ = input(size_);
  const int statistics_ = input<double>(3 * height_);
  const int scale_ = input(width_), shift_ = input(width_, activated());
  const int dx_ = output(size_), dscale_ = output(width_), dshift_ = output(width_);
  const Area<float> sums_ = shared.add(product({tasks_.parts(), 2, pitch_}));
};

const Registration registrations[] = {
    {"layer_norm", construct<LayerNorm>},
    {"layer_norm_gradient", construct<LayerNormGradient>},
};

}  // namespace
}  // namespace lamella
