// The gradients of pooling. Each input cell gathers from the windows that cover it, so no two
// threads add to one place.
#include "kernels/norm/statistics.h"
#include "kernels/pool/pool.h"
#include "kernels/registry.h"

namespace lamella {
namespace {

class PoolingGradient : public Pooling {
 protected:
  explicit PoolingGradient(const Settings& settings)
      : Pooling(settings), count_padding_(settings.flag("count_padding")) {}

  // A line of windows over a line of the input.
  struct Row {
    Index offset;  // of its first output
    Index tap;     // that input cell 0 has in window 0
    float share;   // the factor of an average, but for the last axis
  };

  // Calls `body(offset, x, windows)` for each input cell. `windows(visit)` calls
  // `visit(row, output x)` for each window that covers the cell.
  template <class Body>
  void for_inputs(const Run& run, const Body& shared_body) const {
    for_pieces(
        run, window_.inputs(), [&](Index n, Index z, Index y, Range part, std::byte* scratch) {
          const Body body = shared_body;
          Row *rows = rows_.in(scratch), *rows_end = rows;
          const Range depth = covering(0, z), height = covering(1, y);
          for (Index d = depth.first; d < depth.end(); ++d) {
            for (Index h = height.first; h < height.end(); ++h) {
              const float area = divisor(0, d, count_padding_) * divisor(1, h, count_padding_);
              *rows_end++ = {line_offset(output_strides_, n, d, h), tap({d, h, 0}, {z, y, 0}),
                             1 / area};
            }
          }
          const WindowAxis axis = window_.axes[2];
          const Index channels = channels_;
          Index offset = line_offset(input_strides_, n, z, y) + part.first * channels;
          Index first = covering(2, part.first).first, end = first;
          for (Index x = part.first; x < part.end(); ++x, offset += channels) {
            // Following the windows along the line saves two divisions a cell.
            while (first * axis.stride + axis.kernel <= x + axis.before) ++first;
            while (end < axis.output && end * axis.stride <= x + axis.before) ++end;
            body(offset, x, [=](const auto& visit) LAMELLA_LAMBDA {
              for (const Row* row = rows; row != rows_end; ++row) {
                for (Index output = first; output < end; ++output) visit(*row, output);
              }
            });
          }
        });
  }

  const bool count_padding_;

 private:
  // The outputs whose windows hold an input.
  Range covering(int axis, Index input) const {
    const WindowAxis& along = window_.axes[axis];
    const Index first =
        ceil_div(std::max<Index>(input + along.before - along.kernel + 1, 0), along.stride);
    return {first, std::min(along.output, (input + along.before) / along.stride + 1) - first};
  }

  Index most_covering(int axis) const {
    const WindowAxis& along = window_.axes[axis];
    return std::min(along.output, ceil_div(along.kernel, along.stride));
  }

  const Area<Row> rows_ = per_worker.add<Row>(product({most_covering(0), most_covering(1)}));
};

// With "normalize" the result goes straight on through a batch norm, to the gradient of its x.
template <class Winner>
class MaxPoolGradient : public PoolingGradient {
 public:
  explicit MaxPoolGradient(const Settings& settings)
      : PoolingGradient(settings), normalize_(settings.flag("normalize")) {}

  void run(const Run& run) const override {
    Affine affine{};
    if (normalize_) {
      affine = table_.fill(run.shared, {run.at<double>(statistics_), run.at(scale_), nullptr,
                                        run.at(scale_gradient_), run.at(shift_gradient_)});
    }
    const float *grad = run.at(grad_), *values = run.at(x_);
    const Winner* winners = run.at<Winner>(winners_);
    float* result = run.at(result_);
    const Index channels = channels_, stride = window_.axes[2].stride;
    const auto loop = [&](auto normalize) {
      if (windows_tile()) return spread_tiles<normalize>(run, affine);
      for_inputs(run, [=](Index offset, Index x, const auto& windows) LAMELLA_LAMBDA {
        for_vectors(channels, [&](Index c, auto lanes) LAMELLA_LAMBDA {
          Vec sum{};
          windows([&](const Row& row, Index output) LAMELLA_LAMBDA {
            const Index at = row.offset + output * channels + c;
            const Vec share = load(grad + at, lanes);
            sum += load_ints(winners + at, lanes) == splat_int(row.tap + x - output * stride)
                       ? share
                       : Vec{};
          });
          if (normalize) sum = affine.input_gradient(c, load(values + offset + c, lanes), sum);
          store(result + offset + c, sum, lanes);
        });
      });
    };
    specialise(loop, normalize_);
  }

 private:
  // Whether each input cell is in one window, or beyond the last.
  bool windows_tile() const {
    return std::all_of(window_.axes.begin(), window_.axes.end(), [](const WindowAxis& axis) {
      return axis.stride == axis.kernel && axis.before == 0;
    });
  }

  // Windows that lie side by side in one line. Without `grad` they stand for cells in no window.
  struct Strip {
    const float* grad;
    const Winner* winners;
    const float* values;
    float* result;
    Index windows, first_tap;
  };

  // Then a window's gradient and winners are read once for all of its cells in a line.
  template <bool Normalize>
  void spread_tiles(const Run& run, const Affine& affine) const {
    const auto& axes = window_.axes;
    const Index kernel = axes[2].kernel, length = axes[2].input;
    const Index together = std::max<Index>(1024 / (kernel * channels_), 4);
    const Extents strips{window_.batch, axes[0].input, axes[1].input, ceil_div(length, kernel)};
    for_pieces(run, strips, [&](Index n, Index z, Index y, Range part, std::byte*) {
      const Index d = z / axes[0].kernel, h = y / axes[1].kernel;
      const Index covered = d < axes[0].output && h < axes[1].output ? axes[2].output : 0;
      for (Index x = part.first; x < part.end();) {
        const Index from = line_offset(output_strides_, n, d, h) + x * channels_;
        const Index at = line_offset(input_strides_, n, z, y) + x * kernel * channels_;
        const Index cells = std::min(kernel, length - x * kernel);
        const Index end = std::min({part.end(), length / kernel, x < covered ? covered : length});
        const Strip strip{x < covered ? run.at(grad_) + from : nullptr,
                          x < covered ? run.at<Winner>(winners_) + from : nullptr,
                          Normalize ? run.at(x_) + at : nullptr,
                          run.at(result_) + at,
                          std::clamp<Index>(end - x, 1, together),
                          tap({d, h, 0}, {z, y, 0})};
        cells == 2 ? spread_strip<Normalize>(strip, affine, Fixed<2>{})
                   : spread_strip<Normalize>(strip, affine, cells);
        x += strip.windows;
      }
    });
  }

  // A vector of channels at a time, so that their coefficients stay in registers.
  template <bool Normalize, class Cells>
  __attribute__((noinline)) void spread_strip(const Strip strip, const Affine& affine,
                                              Cells count) const {
    const Index channels = channels_, cells = count;
    const IntVec first_tap = splat_int(strip.first_tap);
    // That order hides the stream from the processor, so the next strip is fetched on the way.
    Index prefetch_offset = strip.windows * cells * channels;
    // The lanes before `kept` keep their x.
    const auto spread = [&](Index c, auto lanes, auto kept) LAMELLA_LAMBDA {
      const Affine::Slopes slopes = Normalize ? affine.slopes_at(c) : Affine::Slopes{};
      for (Index from = c, at = c; from < strip.windows * channels; from += channels) {
        const Vec share = strip.grad ? load(strip.grad + from, lanes) : Vec{};
        const IntVec winner =
            strip.grad ? load_ints(strip.winners + from, lanes) - first_tap : IntVec{};
        LAMELLA_UNROLL_FEW
        for (Index i = 0; i < cells; ++i, at += channels) {
          if (i % 2 == 0)
            __builtin_prefetch((Normalize ? strip.values : strip.result) + prefetch_offset);
          prefetch_offset += kLanes;
          Vec gradient = winner == splat_int(i) ? share : Vec{};
          if (Normalize) {
            const Vec value = load(strip.values + at, lanes);
            gradient = slopes.input_gradient(value, gradient);
            if (kept) gradient = lane_numbers(Lanes{}) < splat_int(kept) ? value : gradient;
          }
          store(strip.result + at, gradient, lanes);
        }
      }
    };
    if (channels < kLanes) return spread(0, channels, Fixed<0>{});
    // A ragged cell ends in a whole vector that overlaps the one before it. That goes first, and
    // leaves the overlap as it is, since the result may be the memory of x.
    const Index rest = channels % kLanes;
    if (rest) spread(channels - kLanes, Full{}, kLanes - rest);
    for (Index c = 0; c < channels - rest; c += kLanes) spread(c, Full{}, Fixed<0>{});
  }

  const bool normalize_;
  const int grad_ = input(output_count_), winners_ = input<Winner>(output_count_);
  const int x_ = input(input_count_, normalize_);
  const int statistics_ = input<double>(4 * channels_, normalize_);
  const int scale_ = input(channels_, normalize_), scale_gradient_ = input(channels_, normalize_);
  const int shift_gradient_ = input(channels_, normalize_), result_ = output(input_count_);
  const AffineTable table_{shared, channels_, channels_};
};

class AvgPoolGradient : public PoolingGradient {
 public:
  explicit AvgPoolGradient(const Settings& settings) : PoolingGradient(settings) {
    for (Index x = 0; x < window_.axes[2].output; ++x)
      shares_.push_back(1.f / divisor(2, x, count_padding_));
  }

  void run(const Run& run) const override {
    const float *grad = run.at(grad_), *shares = shares_.data();
    float* result = run.at(result_);
    const Index channels = channels_;
    for_inputs(run, [=](Index offset, Index, const auto& windows) LAMELLA_LAMBDA {
      for_overlapping_vectors(channels, [&](Index c, auto lanes) LAMELLA_LAMBDA {
        Vec sum{};
        windows([&](const Row& row, Index output) LAMELLA_LAMBDA {
          const Vec given = load(grad + row.offset + output * channels + c, lanes);
          sum = fma(row.share * shares[output], given, sum);
        });
        store(result + offset + c, sum, lanes);
      });
    });
  }

 private:
  const int grad_ = input(output_count_), result_ = output(input_count_);
  List<float> shares_;  // The factor that the last axis gives each output of a line.
};

const Registration registrations[] = {
    {"max_pool_gradient", construct_for_winner<MaxPoolGradient>},
    {"avg_pool_gradient", construct<AvgPoolGradient>},
};

}  // namespace
}  // namespace lamella
