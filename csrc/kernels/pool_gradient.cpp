// The gradients of pooling. Each input cell gathers from the windows that cover it, so no two
// threads add to one place.
#include "kernels/pool.h"
#include "kernels/registry.h"
#include "kernels/statistics.h"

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
    float area;    // the divisor of an average, but for the last axis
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
                             area};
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
    const float *delta = run.at(delta_), *values = run.at(x_);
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
            const Vec share = load(delta + at, lanes);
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

  // Then a window's delta and winners are read once for all of its cells in a line.
  template <bool Normalize>
  void spread_tiles(const Run& run, const Affine& coefficients) const {
    const auto& axes = window_.axes;
    const Index length = axes[2].input;
    const Extents strips{window_.batch, axes[0].input, axes[1].input,
                         ceil_div(length, axes[2].kernel)};
    for_pieces(run, strips, [&](Index n, Index z, Index y, Range part, std::byte*) {
      const Affine affine = coefficients;
      const Index channels = channels_, kernel = axes[2].kernel;
      const Index d = z / axes[0].kernel, h = y / axes[1].kernel;
      const Index covered = d < axes[0].output && h < axes[1].output ? axes[2].output : 0;
      const IntVec first_tap = splat_int(tap({d, h, 0}, {z, y, 0}));
      const Index line = line_offset(input_strides_, n, z, y),
                  out = line_offset(output_strides_, n, d, h);
      const float *delta = run.at(delta_), *values = run.at(x_);
      const Winner* winners = run.at<Winner>(winners_);
      float* result = run.at(result_);
      for (Index x = part.first; x < part.end(); ++x) {
        const Index cells = std::min(kernel, length - x * kernel);
        for_vectors(channels, [&](Index c, auto lanes) LAMELLA_LAMBDA {
          const Index from = out + x * channels + c;
          const Vec share = x < covered ? load(delta + from, lanes) : Vec{};
          IntVec ahead = (x < covered ? load_ints(winners + from, lanes) : IntVec{}) - first_tap;
          for (Index i = 0, at = line + x * kernel * channels + c; i < cells;
               ++i, at += channels, ahead -= 1) {
            const Vec passed = ahead == 0 ? share : Vec{};
            store(result + at,
                  Normalize ? affine.input_gradient(c, load(values + at, lanes), passed) : passed,
                  lanes);
          }
        });
      }
    });
  }

  const bool normalize_;
  const int delta_ = input(output_count_), winners_ = input<Winner>(output_count_);
  const int x_ = input(input_count_, normalize_);
  const int statistics_ = input<double>(4 * channels_, normalize_);
  const int scale_ = input(channels_, normalize_), scale_gradient_ = input(channels_, normalize_);
  const int shift_gradient_ = input(channels_, normalize_), result_ = output(input_count_);
  const AffineTable table_{shared, channels_, channels_};
};

class AvgPoolGradient : public PoolingGradient {
 public:
  explicit AvgPoolGradient(const Settings& settings) : PoolingGradient(settings) {}

  void run(const Run& run) const override {
    const float* delta = run.at(delta_);
    float* result = run.at(result_);
    const Index channels = channels_;
    for_inputs(run, [=](Index offset, Index, const auto& windows) LAMELLA_LAMBDA {
      float* cell = result + offset;
      bool started = false;
      windows([&](const Row& row, Index output) LAMELLA_LAMBDA {
        const Vec share = splat(1 / (row.area * divisor(2, output, count_padding_)));
        const float* source = delta + row.offset + output * channels;
        for_vectors(channels, [&](Index c, auto lanes) LAMELLA_LAMBDA {
          store(cell + c,
                fma(share, load(source + c, lanes), started ? load(cell + c, lanes) : Vec{}),
                lanes);
        });
        started = true;
      });
      if (!started) std::fill_n(cell, channels, 0.f);
    });
  }

 private:
  const int delta_ = input(output_count_), result_ = output(input_count_);
};

const Registration registrations[] = {
    {"max_pool_gradient", construct_for_winner<MaxPoolGradient>},
    {"avg_pool_gradient", construct<AvgPoolGradient>},
};

}  // namespace
}  // namespace lamella
