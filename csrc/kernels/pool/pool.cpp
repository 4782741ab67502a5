// Max and average pooling.
#include "kernels/pool/pool.h"

#include "kernels/norm/statistics.h"
#include "kernels/registry.h"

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
                   pool_line<normalize>(run, affine, n, z, y, part, taps_.in(scratch));
                 });
    };
    specialise(loop, normalize_);
  }

 private:
  // A real cell of a window, and where it lies in its sample.
  struct Tap {
    Index offset;
    std::int32_t number;
  };

  // Neighbouring windows with the same real cells.
  struct Windows {
    const Tap* taps;
    Index first_input, first_output, count;
  };

  template <bool Normalize>
  void pool_line(const Run& run, const Affine& affine, Index n, Index z, Index y, Range part,
                 Tap* taps) const {
    const WindowAxis& axis = window_.axes[2];
    const Range planes = reach(0, z), rows = reach(1, y);
    const Index whole_end = (axis.input + axis.before - axis.kernel) / axis.stride + 1;
    for (Index x = part.first, count; x < part.end(); x += count) {
      const Range columns = reach(2, x);
      count = columns.count == axis.kernel ? std::min(whole_end, part.end()) - x : 1;
      Index listed = 0;
      for (Index d = planes.first; d < planes.end(); ++d) {
        for (Index h = rows.first; h < rows.end(); ++h) {
          for (Index w = columns.first; w < columns.end(); ++w) {
            taps[listed++] = {line_offset(input_strides_, 0, d, h) + w * channels_,
                              static_cast<std::int32_t>(tap({z, y, x}, {d, h, w}))};
          }
        }
      }
      const Windows windows{taps, n * input_strides_[0],
                            line_offset(output_strides_, n, z, y) + x * channels_, count};
      const auto pool = [&](auto size) { pool_windows<Normalize>(run, affine, windows, size); };
      // The usual windows get unrolled loops.
      if (listed == 2)
        pool(Fixed<2>{});
      else if (listed == 4)
        pool(Fixed<4>{});
      else if (listed == 8)
        pool(Fixed<8>{});
      else
        pool(listed);
    }
  }

  template <bool Normalize, class Size>
  void pool_windows(const Run& run, const Affine affine, const Windows windows, Size size) const {
    const Index channels = channels_, step = window_.axes[2].stride * channels;
    const float* cells = run.at(x_) + windows.first_input;
    float *maxima = run.at(y_), *kept = run.at(kept_);
    Winner* winners = run.at<Winner>(winners_);
    for (Index i = 0, out = windows.first_output; i < windows.count;
         ++i, cells += step, out += channels) {
      for_overlapping_vectors(channels, [&](Index c, auto lanes) LAMELLA_LAMBDA {
        const Affine::Lanes norm = Normalize ? affine.at(c) : Affine::Lanes{};
        // Starting from zero is the ReLU.
        Vec best = splat(Normalize ? 0 : -INFINITY), poison{};
        Vec source = load(cells + windows.taps->offset + c, lanes);
        IntVec winner = splat_int(windows.taps->number);
        const auto take_where = [&](const auto& wins) LAMELLA_LAMBDA {
          const Index taps = size;
          LAMELLA_UNROLL_FEW
          for (Index t = 0; t < taps; ++t) {
            const Vec raw = load(cells + windows.taps[t].offset + c, lanes);
            const Vec value = Normalize ? norm.apply(raw) : raw;
            const IntVec won = wins(value);
            best = won ? value : best;
            source = won ? raw : source;
            winner = won ? splat_int(windows.taps[t].number) : winner;
            poison += value;
          }
        };
        take_where([&](Vec value) LAMELLA_LAMBDA { return value > best; });
        // NaN is rare, so it gets a pass of its own.
        if (__builtin_expect(any_nonzero((Vec)(poison != poison)), false))
          take_where([&](Vec value) LAMELLA_LAMBDA { return (value != value) & (best == best); });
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
  const Area<Tap> taps_ =
      per_worker.template add<Tap>(std::min(window_.taps(), volume(window_.inputs())));
};

class AvgPool : public Pooling {
 public:
  explicit AvgPool(const Settings& settings)
      : Pooling(settings), count_padding_(settings.flag("count_padding")) {}

  void run(const Run& run) const override {
    for_pieces(
        run, window_.outputs(), [&](Index n, Index z, Index y, Range part, std::byte* scratch) {
          const Index area = divisor(0, z, count_padding_) * divisor(1, y, count_padding_);
          const Range depth = reach(0, z), height = reach(1, y);
          const WindowAxis& axis = window_.axes[2];
          const Index whole_end = (axis.input + axis.before - axis.kernel) / axis.stride + 1;
          for (Index x = part.first, count; x < part.end(); x += count) {
            const Range width = reach(2, x);
            float* first = run.at(x_) + line_offset(input_strides_, n, depth.first, height.first);
            const Grid cells{first + width.first * channels_,
                             {1, depth.count, height.count, width.count},
                             input_strides_};
            const double scale = 1.0 / (area * divisor(2, x, count_padding_));
            float* result = run.at(y_) + line_offset(output_strides_, n, z, y) + x * channels_;
            const bool small = volume(cells.extents) <= kTerms;
            count = small && width.count == axis.kernel ? std::min(whole_end, part.end()) - x : 1;
            small ? average_small(cells, count, scale, result)
                  : average(cells, scale, scratch, result);
          }
        });
  }

 private:
  // float32 takes about this many terms before they move on to float64.
  static constexpr Index kTerms = 64;

  // This window and those that follow it in its line, `count` in all.
  void average_small(const Grid& cells, Index count, float scale, float* result) const {
    Index offsets[kTerms], taps = 0;
    const Index channels = channels_, step = window_.axes[2].stride * channels;
    for_lines(cells.extents, [&](Index n, Index z, Index y) {
      for (Index x = 0; x < cells.extents[3]; ++x)
        offsets[taps++] = line_offset(cells.strides, n, z, y) + x * channels;
    });
    for (const float* first = cells.data; count > 0; --count, first += step, result += channels) {
      for_overlapping_vectors(channels, [&](Index c, auto lanes) LAMELLA_LAMBDA {
        Vec sum{};
        for (Index tap = 0; tap < taps; ++tap) sum += load(first + offsets[tap] + c, lanes);
        store(result + c, sum * scale, lanes);
      });
    }
  }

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
