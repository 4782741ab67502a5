// The second half of a transposed convolution with few channels. Each source cell holds its
// products with all taps, as (taps, channels), and each target adds up those that land on it.
#include "kernels/grid.h"
#include "kernels/registry.h"

namespace lamella {
namespace {

// For each target along an axis, the pairs of a source cell and a tap that land on it.
class Landings {
 public:
  // A pair is given as an offset, by these steps.
  Landings(const WindowAxis& axis, Index cell_step, Index tap_step)
      : stride_(axis.stride), cells_(axis.output), cell_step_(cell_step) {
    for (Index phase = 0; phase < std::min(axis.stride, axis.input); ++phase) {
      for (Index tap = 0; tap < axis.kernel; ++tap) {
        const Index start = phase + axis.before - tap * axis.dilation;
        if (start % axis.stride == 0) pairs_.push_back({start / axis.stride, tap * tap_step});
      }
      starts_.push_back(pairs_.size());
    }
  }

  // Calls `body(offset)` for each pair that lands on this target.
  template <class Body>
  LAMELLA_INLINE void each(Index target, const Body& body) const {
    const Index turn = target / stride_, phase = target % stride_;
    const Pair* end = pairs_.data() + starts_[phase + 1];
    for (const Pair* at = pairs_.data() + starts_[phase]; at != end; ++at) {
      const Index cell = at->cell + turn;
      if (std::uint64_t(cell) < std::uint64_t(cells_)) body(cell * cell_step_ + at->offset);
    }
  }

  // Calls `body(target, offset)` for all pairs of all targets, in that same order for each target.
  template <class Body>
  LAMELLA_INLINE void all(Index targets, const Body& body) const {
    const Index stride = stride_, cell_step = cell_step_;
    for (Index phase = 0; phase < std::min(stride, targets); ++phase) {
      for (Index at = starts_[phase]; at != starts_[phase + 1]; ++at) {
        const auto [cell, offset] = pairs_[at];
        const Index end = std::min(ceil_div(targets - phase, stride), cells_ - cell);
        for (Index turn = std::max<Index>(-cell, 0); turn < end; ++turn)
          body(turn * stride + phase, (cell + turn) * cell_step + offset);
      }
    }
  }

 private:
  // Those of the first targets. A stride further on, the same taps land from the next cells.
  struct Pair {
    Index cell, offset;
  };

  const Index stride_, cells_, cell_step_;
  List<Index> starts_{0};
  List<Pair> pairs_;
};

class Fold : public Kernel {
 public:
  explicit Fold(const Settings& settings)
      : window_(settings),
        channels_(settings.count("channels")),
        x_(input(product({volume(window_.outputs()), window_.taps(), channels_}))),
        bias_(input(channels_, settings.flag("bias"))),
        y_(output(product({volume(window_.inputs()), channels_}))) {
    require(channels_ <= kLanes, "the channels must fit one vector");
  }

  void run(const Run& run) const override {
    const Extents targets = window_.inputs();
    const Index pitch = targets[3] * channels_;
    const Split lines = Split::even(volume(targets) / targets[3], kTaskFloats / pitch);
    run.for_each(lines.parts(), [&](Index task, std::byte* scratch) {
      for (Index line = lines[task].first; line < lines[task].end(); ++line) {
        add_lines(run.at(x_), line, sums_.in(scratch));
        write_line(sums_.in(scratch), run.at(bias_), totals_.in(scratch),
                   run.at(y_) + line * pitch);
      }
    });
  }

 private:
  // The source lines that land on a line of targets, as (cells, taps along the line, channels).
  void add_lines(const float* x, Index line, float* sums) const {
    const Index y = pop_digit(line, window_.axes[1].input);
    const Index z = pop_digit(line, window_.axes[0].input);
    const Index cells = window_.axes[2].output, pitch = steps_[3], width = padded_run_;
    std::fill_n(sums, cells * width, 0.f);
    planes_.each(z, [&](Index plane) {
      rows_.each(y, [&](Index row) {
        const float* from = x + line * steps_[0] + plane + row;
        for_vectors(run_, [=](Index at, auto n) LAMELLA_LAMBDA {
          for (Index cell = 0; cell < cells; ++cell) {
            float* sum = sums + cell * width + at;
            store(sum, load(sum) + load(from + cell * pitch + at, n));
          }
        });
      });
    });
  }

  void write_line(const float* sums, const float* biases, Vec* totals, float* y) const {
    const Index channels = channels_, cells = window_.axes[2].input;
    std::fill_n(totals, cells, biases ? load(biases, channels) : Vec{});
    columns_.all(cells,
                 [=](Index cell, Index at) LAMELLA_LAMBDA { totals[cell] += load(sums + at); });
    for (Index cell = 0; cell < cells; ++cell, y += channels) {
      const Vec total = totals[cell];
      // What a whole vector writes past a cell, the next cells write again.
      (cells - cell) * channels >= kLanes ? store(y, total) : store(y, total, channels);
    }
  }

  const Window window_;
  const Index channels_;
  const int x_, bias_, y_;
  // The floats of the taps along a line.
  const Index run_ = window_.axes[2].kernel * channels_, padded_run_ = round_up(run_, kLanes);
  const Extents steps_ = dense_strides(window_.outputs(), window_.taps() * channels_);
  const Landings planes_{window_.axes[0], steps_[1], product({window_.axes[1].kernel, run_})};
  const Landings rows_{window_.axes[1], steps_[2], run_};
  const Landings columns_{window_.axes[2], padded_run_, channels_};
  const Area<float> sums_ = per_worker.add(product({window_.axes[2].output, padded_run_}));
  const Area<Vec> totals_ = per_worker.add<Vec>(window_.axes[2].input);
};

const Registration registration{"fold", construct<Fold>};

}  // namespace
}  // namespace lamella
