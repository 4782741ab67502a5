// Layer normalisation of the rows of a matrix. Statistics are (3, rows): count, mean and inverse
// deviation. The result may be the first input.
#include "kernels/registry.h"
#include "kernels/tasks.h"

namespace lamella {
namespace {

// The sum of `term(offset, lanes)` over a row. Float32 holds only the sums of short pieces.
template <class Term>
LAMELLA_INLINE double row_sum(Index count, const Term& term) {
  constexpr Index kPiece = 32 * kLanes;
  double total = 0;
  for (Index first = 0; first < count; first += kPiece) {
    Vec sum{};
    for_vectors(std::min(kPiece, count - first), [&](Index at, auto lanes) LAMELLA_LAMBDA {
      sum += first_lanes(term(first + at, lanes), lanes);
    });
    LAMELLA_UNROLL
    for (Index half = kLanes / 2; half > 0; half /= 2) {
      LAMELLA_UNROLL
      for (Index lane = 0; lane < half; ++lane) sum[lane] += sum[lane + half];
    }
    total += sum[0];
  }
  return total;
}

// (x - mean) * inverse deviation. The mean is taken off in two parts, so a large one loses nothing.
struct Standard {
  Standard(double mean, double inverse)
      : centre(mean), gain(inverse), offset((centre - mean) * inverse) {}
  LAMELLA_INLINE Vec operator()(Vec x) const { return fma(gain, x - centre, splat(offset)); }
  float centre, gain, offset;
};

class LayerNorm : public Kernel {
 public:
  explicit LayerNorm(const Settings& settings)
      : columns_(settings.count("columns")),
        rows_(Split::even(settings.count("rows"), kTaskFloats / columns_)),
        eps_(settings.real("eps")) {}

  void run(const Run& run) const override {
    const float *scale = run.at(scale_), *shift = run.at(shift_);
    double* statistics = run.at<double>(statistics_);
    const Index count = columns_;
    const double share = 1.0 / count;
    run.for_each(rows_.parts(), [&](Index task, std::byte*) {
      const Range rows = rows_[task];
      // Rows are measured first and then written, so that many square roots are under way at once.
      for (Index row = rows.first; row < rows.end(); ++row) {
        const float* x = run.at(x_) + row * count;
        const auto value = [=](Index at, auto lanes) LAMELLA_LAMBDA { return load(x + at, lanes); };
        const float centre = row_sum(count, value) * share;
        const auto centred = [=](Index at, auto lanes)
                                 LAMELLA_LAMBDA { return value(at, lanes) - centre; };
        const double rest = row_sum(count, centred) * share;
        const double squares = row_sum(count, [=](Index at, auto lanes) LAMELLA_LAMBDA {
          return centred(at, lanes) * centred(at, lanes);
        });
        statistics[row] = count;
        statistics[rows_.total + row] = centre + rest;
        statistics[2 * rows_.total + row] =
            1 / std::sqrt(std::max(squares * share - rest * rest, 0.0) + eps_);
      }
      for (Index row = rows.first; row < rows.end(); ++row) {
        const float* x = run.at(x_) + row * count;
        float* y = run.at(y_) + row * count;
        const Standard standard(statistics[rows_.total + row], statistics[2 * rows_.total + row]);
        for_vectors(count, [=](Index at, auto lanes) LAMELLA_LAMBDA {
          const Vec value = standard(load(x + at, lanes));
          store(y + at, fma(value, load(scale + at, lanes), load(shift + at, lanes)), lanes);
        });
      }
    });
  }

 private:
  const Index columns_;
  const Split rows_;
  const double eps_;
  const Index size_ = product({rows_.total, columns_});
  const int x_ = input(size_), scale_ = input(columns_), shift_ = input(columns_);
  const int y_ = output(size_), statistics_ = output<double>(3 * rows_.total);
};

class LayerNormGradient : public Kernel {
 public:
  explicit LayerNormGradient(const Settings& settings)
      : columns_(settings.count("columns")),
        rows_(Split::even(settings.count("rows"),
                          std::clamp<Index>(2 * kTaskFloats / columns_, 8, 256))) {}

  void run(const Run& run) const override {
    run.for_each(rows_.parts(), [&](Index task, std::byte*) {
      float* sums = sums_.in(run.shared) + task * 2 * pitch_;
      std::fill_n(sums, 2 * pitch_, 0.f);
      for (Index row = rows_[task].first; row < rows_[task].end(); ++row) one_row(run, row, sums);
    });
    const Split pieces = Split::even(columns_, kPiece, kLineFloats);
    run.for_each(2 * pieces.parts(), [&](Index task, std::byte*) {
      const Index which = pop_digit(task, 2);
      const Range piece = pieces[task];
      double totals[kPiece] = {};
      for (Index part = 0; part < rows_.parts(); ++part) {
        const float* sums = sums_.in(run.shared) + (2 * part + which) * pitch_ + piece.first;
        for (Index i = 0; i < piece.count; ++i) totals[i] += sums[i];
      }
      std::copy_n(totals, piece.count, run.at(which ? dshift_ : dscale_) + piece.first);
    });
  }

 private:
  static constexpr Index kPiece = 256;

  // Writes a row of dx, and adds its terms to the sums for the scale and the shift.
  void one_row(const Run& run, Index row, float* sums) const {
    const Index count = columns_, pitch = pitch_;
    const float *grad = run.at(grad_) + row * count, *x = run.at(x_) + row * count;
    const float* scale = run.at(scale_);
    float* dx = run.at(dx_) + row * count;
    const double* statistics = run.at<double>(statistics_) + row;
    const Standard standard(statistics[rows_.total], statistics[2 * rows_.total]);
    const auto scaled = [=](Index at, auto lanes) LAMELLA_LAMBDA {
      return load(grad + at, lanes) * load(scale + at, lanes);
    };
    const auto along = [=](Index at, auto lanes) LAMELLA_LAMBDA {
      return scaled(at, lanes) * standard(load(x + at, lanes));
    };
    const float mean = row_sum(count, scaled) / count, pull = row_sum(count, along) / count;
    for_vectors(count, [=](Index at, auto lanes) LAMELLA_LAMBDA {
      const Vec own = load(grad + at, lanes), value = standard(load(x + at, lanes));
      store(sums + at, fma(own, value, load(sums + at)));
      store(sums + pitch + at, own + load(sums + pitch + at));
      store(dx + at, fma(-pull, value, scaled(at, lanes) - mean) * standard.gain, lanes);
    });
  }

  const Index columns_;
  const Split rows_;
  const Index size_ = product({rows_.total, columns_}), pitch_ = round_up(columns_, kLineFloats);
  const int grad_ = input(size_), x_ = input(size_);
  const int statistics_ = input<double>(3 * rows_.total), scale_ = input(columns_);
  const int dx_ = output(size_), dscale_ = output(columns_), dshift_ = output(columns_);
  const Area<float> sums_ = shared.add(product({rows_.parts(), 2, pitch_}));
};

const Registration registrations[] = {
    {"layer_norm", construct<LayerNorm>},
    {"layer_norm_gradient", construct<LayerNormGradient>},
};

}  // namespace
}  // namespace lamella
