// Max and average pooling.
#include "kernels/pool.h"

#include "kernels/registry.h"
#include "kernels/statistics.h"

namespace lamella {
namespace {

// With "normalize" it pools relu(normalised x) without ever storing that. With "keep" it also
// writes each winner's x, which is all that the gradients of scale and shift need.
template <class Winner>
class MaxPool : public Pooling {
 public:
  explicit MaxPool(const Settings& settings)
      : Pooling(settings),
        normalize_(settings.flag("normalize")),
        winners_wanted_(settings.flag("winners")),
        keep_(settings.flag("keep")) {}

  void run(const Run& run) const override {
    Affine affine{};
    if (normalize_) {
      affine =
          table_.fill(run.shared, {run.at<double>(statistics_), run.at(scale_), run.at(shift_)});
    }
    const auto loop = [&](auto normalize) {
      for_pieces(run, window_.outputs(),
                 [&](Index n, Index z, Index y, Range part, std::byte* scratch) {
                   pool_line<normalize>(run, affine, n, z, y, part, rows_.in(scratch));
                 });
    };
    specialise(loop, normalize_);
  }

 private:
  // A line of the input that a line of windows reads, and the tap that its cell 0 has in window 0.
  struct Row {
    const float* cells;
    Index tap;
  };

  template <bool Normalize>
  void pool_line(const Run& run, const Affine affine, Index n, Index z, Index y, Range part,
                 Row* rows) const {
    Row* rows_end = rows;
    for (Index d = reach(0, z).first; d < reach(0, z).end(); ++d) {
      for (Index h = reach(1, y).first; h < reach(1, y).end(); ++h) {
        *rows_end++ = {run.at(x_) + line_offset(input_strides_, n, d, h),
                       tap({z, y, 0}, {d, h, 0})};
      }
    }
    const Index channels = channels_, stride = window_.axes[2].stride;
    float *maxima = run.at(y_), *kept = run.at(kept_);
    Winner* winners = run.at<Winner>(winners_);
    Index out = line_offset(output_strides_, n, z, y) + part.first * channels;
    for (Index x = part.first; x < part.end(); ++x, out += channels) {
      const Range columns = reach(2, x);
      const Index tap_shift = columns.first - x * stride;
      for_vectors(channels, [&](Index c, auto lanes) LAMELLA_LAMBDA {
        Vec best = splat(-INFINITY), source{}, poison{};
        IntVec winner = splat_int(rows->tap + tap_shift);
        const auto for_taps = [&](const auto& body) LAMELLA_LAMBDA {
          for (const Row* row = rows; row != rows_end; ++row) {
            const float* cell = row->cells + columns.first * channels + c;
            IntVec number = splat_int(row->tap + tap_shift);
            for (Index i = 0; i < columns.count; ++i, cell += channels, number += 1) {
              const Vec raw = load(cell, lanes);
              body(Normalize ? relu(affine.apply(c, raw)) : raw, raw, number);
            }
          }
        };
        const auto take = [&](IntVec wins, Vec value, Vec raw, IntVec number) LAMELLA_LAMBDA {
          best = wins ? value : best;
          source = wins ? raw : source;
          winner = wins ? number : winner;
        };
        for_taps([&](Vec value, Vec raw, IntVec number) LAMELLA_LAMBDA {
          take(value > best, value, raw, number);
          poison += value;
        });
        // NaN is rare, so it gets a pass of its own.
        if (any_nonzero((Vec)(poison != poison))) {
          for_taps([&](Vec value, Vec raw, IntVec number) LAMELLA_LAMBDA {
            take((value != value) & (best == best), value, raw, number);
          });
        }
        store(maxima + out + c, best, lanes);
        if (winners) store_ints(winners + out + c, winner, lanes);
        if (kept) store(kept + out + c, source, lanes);
      });
    }
  }

  const bool normalize_, winners_wanted_, keep_;
  const int x_ = input(input_count_), statistics_ = input<double>(4 * channels_, normalize_);
  const int scale_ = input(channels_, normalize_), shift_ = input(channels_, normalize_);
  const int y_ = output(output_count_), winners_ = output<Winner>(output_count_, winners_wanted_);
  const int kept_ = output(output_count_, keep_);
  const AffineTable table_{shared, channels_, channels_};
  const Area<Row> rows_ =
      per_worker.template add<Row>(std::min(window_.axes[0].kernel, window_.axes[0].input) *
                                   std::min(window_.axes[1].kernel, window_.axes[1].input));
};

class AvgPool : public Pooling {
 public:
  explicit AvgPool(const Settings& settings)
      : Pooling(settings), count_padding_(settings.flag("count_padding")) {}

  void run(const Run& run) const override {
    for_pieces(
        run, window_.outputs(), [&](Index n, Index z, Index y, Range part, std::byte* scratch) {
          const Index area = divisor(0, z, count_padding_) * divisor(1, y, count_padding_);
          for (Index x = part.first; x < part.end(); ++x) {
            const Range depth = reach(0, z), height = reach(1, y), width = reach(2, x);
            float* first = run.at(x_) + line_offset(input_strides_, n, depth.first, height.first);
            const Grid cells{first + width.first * channels_,
                             {1, depth.count, height.count, width.count},
                             input_strides_};
            average(cells, 1.0 / (area * divisor(2, x, count_padding_)), scratch,
                    run.at(y_) + line_offset(output_strides_, n, z, y) + x * channels_);
          }
        });
  }

 private:
  // float32 takes about this many terms before they move on to float64.
  static constexpr Index kTerms = 64;

  void average(const Grid& cells, double scale, std::byte* scratch, float* result) const {
    const Index channels = channels_;
    float* sums = sums_.in(scratch);
    double* totals = totals_.in(scratch);
    bool spilled = false;
    Index terms = 0;
    const auto spill = [&] {
      for (Index c = 0; c < channels; ++c) totals[c] = (spilled ? totals[c] : 0) + sums[c];
      spilled = true;
      terms = 0;
    };
    for_lines(cells.extents, [&](Index n, Index z, Index y) {
      for (Index x = 0; x < cells.extents[3]; x += kTerms) {
        if (terms >= kTerms) spill();
        const float* first = cells.line(n, z, y) + x * channels;
        const Index count = std::min(kTerms, cells.extents[3] - x);
        for_vectors(channels, [&](Index c, auto lanes) LAMELLA_LAMBDA {
          Vec sum = terms ? load(sums + c) : Vec{};
          for (Index i = 0; i < count; ++i) sum += load(first + i * channels + c, lanes);
          store(sums + c, sum);
        });
        terms += count;
      }
    });
    if (spilled) {
      for (Index c = 0; c < channels; ++c) result[c] = (totals[c] + sums[c]) * scale;
      return;
    }
    for_vectors(channels, [&](Index c, auto lanes) LAMELLA_LAMBDA {
      store(result + c, load(sums + c) * static_cast<float>(scale), lanes);
    });
  }

  const bool count_padding_;
  const int x_ = input(input_count_), y_ = output(output_count_);
  const Area<float> sums_ = per_worker.add(channels_);
  const Area<double> totals_ = per_worker.add<double>(channels_);
};

const Registration registrations[] = {
    {"max_pool", construct_for_winner<MaxPool>},
    {"avg_pool", construct<AvgPool>},
};

}  // namespace
}  // namespace lamella
