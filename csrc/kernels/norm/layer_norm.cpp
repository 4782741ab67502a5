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

// The sum of each vector's lanes, in the lane with its number.
template <std::size_t Block = 1>
LAMELLA_INLINE Vec lane_sums(Vec (&rows)[kLanes]) {
  LAMELLA_UNROLL
  for (std::size_t row = 0; row < kLanes; row += 2 * Block) {
    const Vec a = rows[row], b = rows[row + Block];
    rows[row] = swap_blocks<Block, false>(a, b, Lanes{}) + swap_blocks<Block, true>(a, b, Lanes{});
  }
  if constexpr (2 * Block < kLanes) return lane_sums<2 * Block>(rows);
  return rows[0];
}

// Means along up to `kLanes` rows, a row in each lane, so that short rows share the work that
// follows. `terms_of(row)` gives the function of (offset, lanes) whose `Count` vectors are added.
template <std::size_t Count, class TermsOf>
LAMELLA_INLINE std::array<Vec, Count> row_means(Index rows, Index width, const TermsOf& terms_of) {
  constexpr Index kPiece = 2 * kShortSum * kLanes;
  WideVec totals[Count] = {};
  std::array<Vec, Count> means{};
  for (Index first = 0; first < width; first += kPiece) {
    const Index end = std::min(first + kPiece, width);
    Vec sums[Count][kLanes];
    for (Index row = 0; row < kLanes; ++row) {
      Vec even[Count] = {}, odd[Count] = {};
      if (row < rows) {
        const auto terms = terms_of(row);
        const auto add = [&](Vec(&chain)[Count], Index at, auto lanes) LAMELLA_LAMBDA {
          const std::array<Vec, Count> own = terms(at, lanes);
          LAMELLA_UNROLL
          for (std::size_t i = 0; i < Count; ++i) chain[i] += first_lanes(own[i], lanes);
        };
        Index at = first;
        for (; at + 2 * kLanes <= end; at += 2 * kLanes)
          add(even, at, Full{}), add(odd, at + kLanes, Full{});
        if (at + kLanes <= end) add(even, at, Full{}), at += kLanes;
        if (at < end) add(odd, at, end - at);
      }
      LAMELLA_UNROLL
      for (std::size_t i = 0; i < Count; ++i) sums[i][row] = even[i] + odd[i];
    }
    LAMELLA_UNROLL
    for (std::size_t i = 0; i < Count; ++i) {
      means[i] = lane_sums(sums[i]);
      if (width > kPiece) totals[i] += __builtin_convertvector(means[i], WideVec);
    }
  }
  LAMELLA_UNROLL
  for (std::size_t i = 0; i < Count; ++i) {
    if (width > kPiece) means[i] = __builtin_convertvector(totals[i], Vec);
    means[i] /= static_cast<float>(width);
  }
  return means;
}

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
    const Split tasks =
        Split::even(height_, 2 * kTaskFloats / width_, width_ <= kTile ? kLanes : 1);
    const float* x = run.at(x_);
    double* statistics = run.at<double>(statistics_);
    run.for_each(tasks.parts(), [&](Index task, std::byte* scratch) {
      const Range own = tasks[task];
      // A few rows at a time, while they are in the cache, unless an activation sets the pace.
      const Index step = activated() ? own.count : few_;
      for (Index first = own.first; first < own.end(); first += step) {
        const Range rows{first, std::min(step, own.end() - first)};
        for (Index row = first; row < rows.end(); row += kLanes)
          measure(x, {row, std::min(kLanes, rows.end() - row)}, statistics);
        write_result(run, scratch, rows, run.at(y_), [&](Range few, float* to) {
          normalize(x, statistics, run.at(scale_), run.at(shift_), few, to);
        });
      }
    });
  }

 private:
  // Up to `kLanes` rows, each about its rounded mean.
  void measure(const float* x, Range rows, double* statistics) const {
    const Index width = width_;
    x += rows.first * width;
    const Vec centres = row_means<1>(rows.count, width, [=](Index row) LAMELLA_LAMBDA {
      return [own = x + row * width](Index at, auto n)
                 LAMELLA_LAMBDA { return std::array<Vec, 1>{load(own + at, n)}; };
    })[0];
    const auto [rests, squares] = row_means<2>(rows.count, width, [&](Index row) LAMELLA_LAMBDA {
      return [own = x + row * width, centre = centres[row]](Index at, auto n) LAMELLA_LAMBDA {
        const Vec centred = load(own + at, n) - centre;
        return std::array<Vec, 2>{centred, centred * centred};
      };
    });
    const Vec inverses = 1 / sqrt(relu(squares - rests * rests) + static_cast<float>(eps_));
    double *counts = statistics + rows.first, *means = counts + height_;
    for (Index row = 0; row < rows.count; ++row) {
      counts[row] = width;
      means[row] = double{centres[row]} + rests[row];
      means[height_ + row] = inverses[row];
    }
  }

  const Index few_ = round_up(ceil_div(kTile, width_), kLanes);
  const double eps_;
  const int x_ = input(size_), scale_ = input(width_), shift_ = input(width_);
  const int y_ = output(size_), statistics_ = output<double>(3 * height_);
};

// An activation gives the incoming gradient, which then passes through the memory of the result.
// With "add" an addend joins the result, and with "sums" the columns of that are added up too.
class LayerNormGradient : public ByRows {
 public:
  explicit LayerNormGradient(const Settings& settings)
      : ByRows(settings), add_(settings.flag("add")), with_sums_(settings.flag("sums")) {
    reserve_side_sums(tasks_.parts());
  }

  void run(const Run& run) const override {
    start_side_sums(run);
    run.for_each(tasks_.parts(), [&](Index task, std::byte* scratch) {
      float* sums = sums_.in(run.shared) + task * outputs_ * pitch_;
      std::fill_n(sums, outputs_ * pitch_, 0.f);
      if (!activated()) return pass_back(run, run.at(grad_), tasks_[task], sums);
      const auto again = [&](Range rows, float* to) {
        normalize(run.at(x_), run.at<double>(statistics_), run.at(scale_), run.at(shift_), rows,
                  to);
      };
      activate(run, scratch, tasks_[task], true, run.at(dx_), task, again,
               [&](Range rows) { pass_back(run, run.at(dx_), rows, sums); });
    });
    finish_side_sums(run);
    const Split pieces = Split::even(width_, kPiece, kLineFloats);
    run.for_each(outputs_ * pieces.parts(), [&](Index task, std::byte*) {
      const Index which = pop_digit(task, outputs_);
      const Range piece = pieces[task];
      double totals[kPiece] = {};
      for (Index part = 0; part < tasks_.parts(); ++part) {
        const float* sums = sums_.in(run.shared) + (outputs_ * part + which) * pitch_ + piece.first;
        for (Index i = 0; i < piece.count; ++i) totals[i] += sums[i];
      }
      std::copy_n(totals, piece.count,
                  run.at(std::array{dscale_, dshift_, total_}[which]) + piece.first);
    });
  }

 private:
  static constexpr Index kPiece = 256;

  void pass_back(const Run& run, const float* gradients, Range rows, float* sums) const {
    const auto loop = [&](auto add, auto with_sums) {
      for (Index row = rows.first; row < rows.end(); row += kLanes)
        pass_few<add, with_sums>(run, gradients, {row, std::min(kLanes, rows.end() - row)}, sums);
    };
    specialise(loop, add_, with_sums_);
  }

  // Writes up to `kLanes` rows of dx, and adds their terms to the sums.
  template <bool Add, bool Sums>
  void pass_few(const Run& run, const float* grad, Range rows, float* sums) const {
    const Index width = width_, pitch = pitch_;
    const float *scale = run.at(scale_), *x = run.at(x_), *addend = run.at(addend_);
    const double* statistics = run.at<double>(statistics_);
    float* dx = run.at(dx_);
    const auto [means, pulls] = row_means<2>(rows.count, width, [&](Index row) LAMELLA_LAMBDA {
      const Index start = (rows.first + row) * width;
      return [=, own = standard(statistics, rows.first + row)](Index at, auto n) LAMELLA_LAMBDA {
        const Vec scaled = load(grad + start + at, n) * load(scale + at, n);
        return std::array<Vec, 2>{scaled, scaled * own(load(x + start + at, n))};
      };
    });
    for (Index row = 0; row < rows.count; ++row) {
      const Index start = (rows.first + row) * width;
      const Standard own = standard(statistics, rows.first + row);
      const float mean = means[row], pull = -pulls[row];
      for_vectors(width, [=](Index at, auto n) LAMELLA_LAMBDA {
        const Vec given = load(grad + start + at, n), value = own(load(x + start + at, n));
        Vec result = fma(pull, value, given * load(scale + at, n) - mean) * own.gain;
        if (Add) result += load(addend + start + at, n);
        store(sums + at, fma(given, value, load(sums + at)));
        store(sums + pitch + at, given + load(sums + pitch + at));
        if (Sums) store(sums + 2 * pitch + at, result + load(sums + 2 * pitch + at));
        store(dx + start + at, result, n);
      });
    }
  }

  const bool add_, with_sums_;
  const Index outputs_ = 2 + with_sums_;
  const Split tasks_ = Split::even(height_, std::clamp<Index>(2 * kTaskFloats / width_, 8, 256), 8);
  const Index pitch_ = round_up(width_, kLineFloats);
  const int grad_ = input(size_, !activated()), x_ = input(size_);
  const int statistics_ = input<double>(3 * height_);
  const int scale_ = input(width_), shift_ = input(width_, activated());
  const int addend_ = input(size_, add_), dx_ = output(size_);
  const int dscale_ = output(width_), dshift_ = output(width_), total_ = output(width_, with_sums_);
  const Area<float> sums_ = shared.add(product({tasks_.parts(), outputs_, pitch_}));
};

const Registration registrations[] = {
    {"layer_norm", construct<LayerNorm>},
    {"layer_norm_gradient", construct<LayerNormGradient>},
};

}  // namespace
}  // namespace lamella
