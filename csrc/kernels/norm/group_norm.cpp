// Group normalisation of (batch, cells, channels). Statistics are (3, batch, groups): count, mean
// and inverse deviation. The result may be the first input, or an operand of the activation.
//
// Both directions take three passes: sums for each channel of a block of cells; for each sample,
// their merge in float64 into a few terms per channel; and the result, from those terms.
#include "kernels/norm/norm_kernel.h"
#include "kernels/registry.h"

namespace lamella {
namespace {

// Some cells of one sample, as rows of the whole matrix.
struct Block {
  Index number, sample;
  Range rows;
};

class Grouped : public NormKernel {
 protected:
  enum Term { kCentre, kGain, kShift, kPull, kDrag, kTerms };

  explicit Grouped(const Settings& settings)
      : NormKernel(settings, product({settings.count("batch"), settings.count("cells")}),
                   settings.count("channels")),
        batch_(settings.count("batch")),
        groups_(settings.count("groups")),
        cells_(Split::even(settings.count("cells"),
                           std::clamp<Index>(kTaskFloats / width_, 16, 256))) {
    require(width_ % groups_ == 0, "the groups do not divide the channels");
  }

  // Calls `measure(block, scratch)`, `merge(sample, unit, channels)` and `write(block, scratch)`.
  // Given enough samples, a task takes one through all three while it is in the cache. The
  // arithmetic is the same either way.
  template <class Measure, class Merge, class Write>
  void in_three_passes(const Run& run, const Measure& measure, const Merge& merge,
                       const Write& write) const {
    const Index parts = cells_.parts();
    if (run.workers == 1 || batch_ % run.workers == 0 || batch_ >= 8 * run.workers) {
      const Split tasks = Split::even(batch_, kTaskFloats / (cells_.total * width_));
      return run.for_each(tasks.parts(), [&](Index task, std::byte* scratch) {
        const Range samples = tasks[task], blocks{samples.first * parts, samples.count * parts};
        for_blocks(blocks, scratch, measure);
        for_units({samples.first * groups_, samples.count * groups_}, merge);
        for_blocks(blocks, scratch, write);
      });
    }
    const Split blocks = Split::even(batch_ * parts, kTaskFloats / (cells_.largest() * width_));
    const Split units = Split::even(units_, kTaskFloats / (4 * width_ / groups_ * parts));
    run.for_each(blocks.parts(),
                 [&](Index task, auto own) { for_blocks(blocks[task], own, measure); });
    run.for_each(units.parts(), [&](Index task, auto) { for_units(units[task], merge); });
    run.for_each(blocks.parts(),
                 [&](Index task, auto own) { for_blocks(blocks[task], own, write); });
  }

  template <class Body>
  void for_units(Range units, const Body& body) const {
    const Index width = width_ / groups_;
    for (Index unit = units.first; unit < units.end(); ++unit) {
      body(unit / groups_, unit, Range{unit % groups_ * width, width});
    }
  }

  // The sums of the `Count` vectors of `terms(offset)` over the real cells, for one vector of
  // channels. Four chains of additions hide their latency.
  template <std::size_t Count, class Terms>
  LAMELLA_INLINE std::array<Vec, Count> sum(const Run& run, const Block& block, Index channel,
                                            const Terms& terms) const {
    const Index pitch = width_;
    std::array<Vec, Count> chains[4] = {}, total;
    const auto add = [&](int chain, Index at) LAMELLA_LAMBDA {
      const std::array<Vec, Count> own = terms(at);
      LAMELLA_UNROLL
      for (std::size_t i = 0; i < Count; ++i) chains[chain][i] += own[i];
    };
    for_real(run, block.rows, nullptr, [&](Range rows) LAMELLA_LAMBDA {
      Index left = rows.count, at = rows.first * pitch + channel;
      for (; left >= 4; left -= 4) {
        LAMELLA_UNROLL
        for (int chain = 0; chain < 4; ++chain, at += pitch) add(chain, at);
      }
      for (; left > 0; --left, at += pitch) add(0, at);
    });
    LAMELLA_UNROLL
    for (std::size_t i = 0; i < Count; ++i) {
      total[i] = (chains[0][i] + chains[1][i]) + (chains[2][i] + chains[3][i]);
    }
    return total;
  }

  // Writes some rows, of which the first goes to `to`. `of(channel, lanes)` loads the terms of one
  // vector of channels, which serve several rows, and returns the value as a function of the
  // offset.
  template <class Of>
  LAMELLA_INLINE void write_rows(Range rows, float* to, const Of& of) const {
    const Index pitch = width_, end = rows.end() * pitch;
    Index first = rows.first * pitch;
    const auto in_groups = [&](auto fixed) LAMELLA_LAMBDA {
      constexpr Index height = decltype(fixed)::value;
      for (; first + height * pitch <= end; first += height * pitch, to += height * pitch) {
        for_vectors(pitch, [=](Index channel, auto lanes) LAMELLA_LAMBDA {
          const auto value = of(channel, lanes);
          LAMELLA_UNROLL
          for (Index row = 0; row < height; ++row) {
            store(to + row * pitch + channel, value(first + row * pitch + channel), lanes);
          }
        });
      }
    };
    in_groups(Fixed<4>{});
    in_groups(Fixed<1>{});
  }

  // Both directions normalise by these two, and so get the same bits. The shift may be null.
  void set_affine(const Run& run, Index sample, Range own, double mean, double inverse,
                  const float* scale, const float* shift) const {
    const float centre = mean;
    for (Index c = own.first; c < own.end(); ++c) {
      const double gain = inverse * scale[c];
      terms(run, sample, kCentre)[c] = centre;
      terms(run, sample, kGain)[c] = gain;
      terms(run, sample, kShift)[c] = (shift ? shift[c] : 0) + (centre - mean) * gain;
    }
  }

  void normalize(const Run& run, const float* x, Index sample, Range rows, float* to) const {
    const float* own = terms(run, sample, kCentre);
    write_rows(rows, to, [=, pitch = width_](Index c, auto n) LAMELLA_LAMBDA {
      const auto term = [=](Term row) LAMELLA_LAMBDA { return load(own + row * pitch + c, n); };
      const Vec centre = term(kCentre), gain = term(kGain), shift = term(kShift);
      return [=](Index at) LAMELLA_LAMBDA { return fma(load(x + at, n) - centre, gain, shift); };
    });
  }

  Range blocks_of(Index sample) const { return {sample * cells_.parts(), cells_.parts()}; }
  // Both have rows of one float per channel.
  float* sums(const Run& run, Index block, Index row) const {
    return sums_.in(run.shared) + (block * 3 + row) * width_;
  }
  float* terms(const Run& run, Index sample, Index row) const {
    return terms_.in(run.shared) + (sample * kTerms + row) * width_;
  }

  const Index batch_, groups_, units_ = batch_ * groups_;
  const Split cells_;

 private:
  template <class Body>
  void for_blocks(Range numbers, std::byte* scratch, const Body& body) const {
    for (Index number = numbers.first; number < numbers.end(); ++number) {
      const Index sample = number / cells_.parts();
      const Range cells = cells_[number % cells_.parts()];
      body(Block{number, sample, {sample * cells_.total + cells.first, cells.count}}, scratch);
    }
  }

  const Area<float> sums_ = shared.add(product({batch_, cells_.parts(), 3, width_}));
  const Area<float> terms_ = shared.add(product({batch_, kTerms, width_}));
};

class GroupNorm : public Grouped {
 public:
  explicit GroupNorm(const Settings& settings) : Grouped(settings), eps_(settings.real("eps")) {}

  void run(const Run& run) const override {
    in_three_passes(
        run, [&](const Block& block, std::byte*) { measure(run, block); },
        [&](Index sample, Index unit, Range own) { merge(run, sample, unit, own); },
        [&](const Block& block, std::byte* scratch) {
          write_result(run, scratch, block.rows, run.at(y_), [&](Range rows, float* to) {
            normalize(run, run.at(x_), block.sample, rows, to);
          });
        });
  }

 private:
  // Each channel is measured about its own rounded mean, so float32 loses nothing to a large one.
  void measure(const Run& run, const Block& block) const {
    const float* x = run.at(x_);
    Index count = 0;
    for_real(run, block.rows, nullptr, [&](Range rows) { count += rows.count; });
    counts_.in(run.shared)[block.number] = count;
    for_vectors(width_, [&](Index channel, auto lanes) {
      const auto plain = [=](Index at)
                             LAMELLA_LAMBDA { return std::array<Vec, 1>{load(x + at, lanes)}; };
      const Vec centre = sum<1>(run, block, channel, plain)[0] / std::max<float>(count, 1);
      const auto about = sum<2>(run, block, channel, [=](Index at) LAMELLA_LAMBDA {
        const Vec centred = load(x + at, lanes) - centre;
        return std::array<Vec, 2>{centred, centred * centred};
      });
      store(sums(run, block.number, 0) + channel, centre, lanes);
      store(sums(run, block.number, 1) + channel, about[0], lanes);
      store(sums(run, block.number, 2) + channel, about[1], lanes);
    });
  }

  void merge(const Run& run, Index sample, Index unit, Range own) const {
    const Range blocks = blocks_of(sample);
    const auto for_sums = [&](const auto& add) {
      for (Index block = blocks.first; block < blocks.end(); ++block) {
        const double cells = counts_.in(run.shared)[block];
        const float* part = sums(run, block, 0);
        for (Index c = own.first; c < own.end(); ++c) {
          add(cells, part[c], part[width_ + c], part[2 * width_ + c]);
        }
      }
    };
    double count = 0, total = 0, squares = 0;
    for_sums([&](double cells, double centre, double sum, double) {
      count += cells;
      total += cells * centre + sum;
    });
    count = std::max(count, 1.0);
    const double mean = total / count;
    for_sums([&](double cells, double centre, double sum, double own_squares) {
      squares += own_squares + (centre - mean) * (2 * sum + cells * (centre - mean));
    });
    const double inverse = 1 / std::sqrt(std::max(squares / count, 0.0) + eps_);
    double* statistics = run.at<double>(statistics_) + unit;
    statistics[0] = count, statistics[units_] = mean, statistics[2 * units_] = inverse;
    set_affine(run, sample, own, mean, inverse, run.at(scale_), run.at(shift_));
  }

  const double eps_;
  const int x_ = input(size_), scale_ = input(width_), shift_ = input(width_);
  const int y_ = output(size_), statistics_ = output<double>(3 * units_);
  const Area<Index> counts_ = shared.add<Index>(batch_ * cells_.parts());
};

// An activation gives the incoming gradient, which waits for the last pass in the memory of the
// result. That may then not be x. With "add" an addend joins the result, and with "sums" the cells
// of that are added up, to (batch, channels).
class GroupNormGradient : public Grouped {
 public:
  explicit GroupNormGradient(const Settings& settings)
      : Grouped(settings), add_(settings.flag("add")), with_sums_(settings.flag("sums")) {
    require(!masked() || !(add_ || with_sums_), "the padding would be left out");
  }

  void run(const Run& run) const override {
    const double* statistics = run.at<double>(statistics_);
    const Split units = Split::even(units_, kTaskFloats / (4 * width_ / groups_));
    run.for_each(units.parts(), [&](Index task, std::byte*) {
      for_units(units[task], [&](Index sample, Index unit, Range own) {
        set_affine(run, sample, own, statistics[units_ + unit], statistics[2 * units_ + unit],
                   run.at(scale_), run.at(shift_));
      });
    });
    const float* grad = run.at(activated() ? dx_ : grad_);
    in_three_passes(
        run,
        [&](const Block& block, std::byte* scratch) {
          if (activated()) pass_activation(run, block, scratch);
          measure(run, grad, block);
        },
        [&](Index sample, Index unit, Range own) { merge(run, sample, unit, own); },
        [&](const Block& block, std::byte*) { write(run, grad, block); });
    double* totals = totals_.in(run.shared);
    for (Index sample = 1; sample < batch_; ++sample) {
      for (Index i = 0; i < 2 * width_; ++i) totals[i] += totals[sample * 2 * width_ + i];
    }
    std::copy_n(totals, width_, run.at(dscale_));
    std::copy_n(totals + width_, width_, run.at(dshift_));
    for (Index sample = 0; with_sums_ && sample < batch_; ++sample) {
      const Range blocks = blocks_of(sample);
      std::fill_n(totals, width_, 0.0);
      for (Index block = blocks.first; block < blocks.end(); ++block) {
        const float* part = sums(run, block, 2);
        for (Index c = 0; c < width_; ++c) totals[c] += part[c];
      }
      std::copy_n(totals, width_, run.at(total_) + sample * width_);
    }
  }

 private:
  void pass_activation(const Run& run, const Block& block, std::byte* scratch) const {
    const auto again = [&](Range rows, float* to) {
      normalize(run, run.at(x_), block.sample, rows, to);
    };
    for_real(run, block.rows, nullptr, [&](Range rows) {
      activate(run, scratch, rows, true, run.at(dx_), again, [](Range) {});
    });
  }

  void measure(const Run& run, const float* grad, const Block& block) const {
    const float* x = run.at(x_);
    for_vectors(width_, [&](Index channel, auto lanes) {
      const Vec centre = load(terms(run, block.sample, kCentre) + channel, lanes);
      const auto both = sum<2>(run, block, channel, [=](Index at) LAMELLA_LAMBDA {
        const Vec own = load(grad + at, lanes);
        return std::array<Vec, 2>{own, own * (load(x + at, lanes) - centre)};
      });
      store(sums(run, block.number, 0) + channel, both[0], lanes);
      store(sums(run, block.number, 1) + channel, both[1], lanes);
    });
  }

  void merge(const Run& run, Index sample, Index unit, Range own) const {
    const double* statistics = run.at<double>(statistics_) + unit;
    const double count = statistics[0], mean = statistics[units_], inverse = statistics[2 * units_];
    const double rounding = static_cast<float>(mean) - mean;
    const float* scale = run.at(scale_);
    const Range blocks = blocks_of(sample);
    double* dscale = totals_.in(run.shared) + sample * 2 * width_;
    double* dshift = dscale + width_;
    double scaled = 0, along = 0;
    for (Index c = own.first; c < own.end(); ++c) {
      double plain = 0, centred = 0;
      for (Index block = blocks.first; block < blocks.end(); ++block) {
        plain += sums(run, block, 0)[c];
        centred += sums(run, block, 1)[c];
      }
      dshift[c] = plain;
      dscale[c] = (centred + rounding * plain) * inverse;
      scaled += scale[c] * dshift[c];
      along += scale[c] * dscale[c];
    }
    const double pull = -inverse * inverse * along / count;
    std::fill_n(terms(run, sample, kPull) + own.first, own.count, pull);
    std::fill_n(terms(run, sample, kDrag) + own.first, own.count,
                pull * rounding - inverse * scaled / count);
  }

  void write(const Run& run, const float* grad, const Block& block) const {
    const float *own = terms(run, block.sample, kCentre), *x = run.at(x_);
    const float* addend = run.at(addend_);
    float* dx = run.at(dx_);
    const auto write_all = [&](auto add) {
      const auto of = [=, pitch = width_](Index c, auto n) LAMELLA_LAMBDA {
        const auto term = [=](Term row) LAMELLA_LAMBDA { return load(own + row * pitch + c, n); };
        const Vec centre = term(kCentre), gain = term(kGain);
        const Vec pull = term(kPull), drag = term(kDrag);
        return [=](Index at) LAMELLA_LAMBDA {
          const Vec value =
              fma(load(grad + at, n), gain, fma(load(x + at, n) - centre, pull, drag));
          return add ? value + load(addend + at, n) : value;
        };
      };
      for_real(run, block.rows, dx,
               [&](Range rows) { write_rows(rows, dx + rows.first * width_, of); });
    };
    specialise(write_all, add_);
    for_vectors(with_sums_ ? width_ : 0, [&](Index channel, auto lanes) {
      const auto written = [=](Index at)
                               LAMELLA_LAMBDA { return std::array<Vec, 1>{load(dx + at, lanes)}; };
      store(sums(run, block.number, 2) + channel, sum<1>(run, block, channel, written)[0], lanes);
    });
  }

  const bool add_, with_sums_;
  const int grad_ = input(size_, !activated()), x_ = input(size_);
  const int statistics_ = input<double>(3 * units_);
  const int scale_ = input(width_), shift_ = input(width_, activated());
  const int addend_ = input(size_, add_);
  const int dx_ = output(size_), dscale_ = output(width_), dshift_ = output(width_);
  const int total_ = output(batch_ * width_, with_sums_);
  const Area<double> totals_ = shared.add<double>(product({batch_, 2, width_}));
};

const Registration registrations[] = {
    {"group_norm", construct<GroupNorm>},
    {"group_norm_gradient", construct<GroupNormGradient>},
};

}  // namespace
}  // namespace lamella
