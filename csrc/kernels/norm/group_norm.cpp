// Group normalisation of (batch, cells, channels). Statistics are (3, batch, groups): count, mean
// and inverse deviation. The result may be the first input, or an operand of the activation.
//
// Both directions take three passes: sums for each channel of a block of cells; for each sample,
// their merge in float64 into a few terms per channel; and the result, from those terms.
// Where a few channels do not fill their vectors, several cells are taken as one *line*.
//
// With "rectified" a `Bend` follows, in the place of an activation. Its slope may be an operand,
// which has one of "slopes" for all channels or for each.
#include <numeric>

#include "kernels/norm/bend.h"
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
  static constexpr Index kNarrow = 64, kSums = 4, kChainLength = 16;
  enum Term { kCentre, kGain, kShift, kPull, kDrag, kSlope, kTerms };

  explicit Grouped(const Settings& settings)
      : NormKernel(settings, product({settings.count("batch"), settings.count("cells")}),
                   settings.count("channels")),
        batch_(settings.count("batch")),
        groups_(settings.count("groups")),
        pitch_(width_ < kNarrow ? std::lcm(width_, kLanes) : width_),
        cells_(Split::even(settings.count("cells"),
                           std::clamp<Index>(kTaskFloats / pitch_, 16, 256) * pitch_ / width_,
                           pitch_ / width_)),
        rectified_(settings.flag("rectified")),
        bend_(settings),
        slopes_(settings.has("slopes") ? settings.count("slopes") : 0),
        slope_(input(slopes_, slopes_ > 0)) {
    require(slopes_ <= 1 || slopes_ == width_, "the slopes do not fit the channels");
    require(rectified_ ? !activated() : !slopes_, "there are two activations");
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

  // Writes the sums over a block's real cells to `Count` rows of its sums, from `first_row` on.
  // `of(column, lanes)` loads what belongs to one vector of a line, and returns the `Count` vectors
  // to add as a function of the offset. Chains of additions take turns, to hide their latency,
  // and are kept short, since their rounding grows with their length.
  template <std::size_t Count, class Of>
  LAMELLA_INLINE void sum(const Run& run, const Block& block, Index first_row, const Of& of) const {
    const Index pitch = pitch_, width = width_;
    float lines[Count][kNarrow * kLanes];
    for_vectors(pitch, [&](Index column, auto lanes) LAMELLA_LAMBDA {
      std::array<Vec, Count> chains[2] = {}, totals = {};
      const auto add = [&](int chain, const std::array<Vec, Count>& own, auto n) LAMELLA_LAMBDA {
        LAMELLA_UNROLL
        for (std::size_t i = 0; i < Count; ++i) chains[chain][i] += first_lanes(own[i], n);
      };
      const auto terms = of(column, lanes);
      for_real(run, block.rows, nullptr, [&](Range rows) LAMELLA_LAMBDA {
        const Index end = rows.end() * width, last = end - lanes;
        Index at = rows.first * width + column;
        while (at + pitch <= last) {
          const Index stop = std::min(last, at + (2 * kChainLength - 1) * pitch);
          for (; at + pitch <= stop; at += 2 * pitch)
            add(0, terms(at), Full{}), add(1, terms(at + pitch), Full{});
          LAMELLA_UNROLL
          for (std::size_t i = 0; i < Count; ++i) totals[i] += chains[0][i] + chains[1][i];
          chains[0] = chains[1] = {};
        }
        if (at <= last) add(0, terms(at), Full{}), at += pitch;
        if (at < end) add(0, of(column, end - at)(at), end - at);
      });
      LAMELLA_UNROLL
      for (std::size_t i = 0; i < Count; ++i) {
        const Vec total = totals[i] + chains[0][i];
        store((pitch == width ? sums(run, block.number, first_row + i) : lines[i]) + column, total,
              lanes);
      }
    });
    for (std::size_t i = 0; pitch > width && i < Count; ++i) {
      for (Index c = 0; c < width; ++c) {
        for (Index at = c + width; at < pitch; at += width) lines[i][c] += lines[i][at];
        sums(run, block.number, first_row + i)[c] = lines[i][c];
      }
    }
  }

  // Writes some rows, of which the first goes to `to`. `of` is as above, but gives one vector.
  template <class Of>
  LAMELLA_INLINE void write_rows(Range rows, float* to, const Of& of) const {
    const Index pitch = pitch_, end = rows.end() * width_;
    Index first = rows.first * width_;
    const auto write_lines = [&](auto fixed, Index floats) LAMELLA_LAMBDA {
      constexpr Index height = decltype(fixed)::value;
      for_vectors(floats, [=](Index column, auto lanes) LAMELLA_LAMBDA {
        const auto value = of(column, lanes);
        LAMELLA_UNROLL
        for (Index line = 0; line < height; ++line) {
          store(to + line * pitch + column, value(first + line * pitch + column), lanes);
        }
      });
      first += height * pitch, to += height * pitch;
    };
    while (first + 4 * pitch <= end) write_lines(Fixed<4>{}, pitch);
    while (first < end) write_lines(Fixed<1>{}, std::min(pitch, end - first));
  }

  void sum_plainly(const Run& run, const Block& block, Index row, const float* values) const {
    sum<1>(run, block, row, [=](Index, auto n) LAMELLA_LAMBDA {
      return [=](Index at) LAMELLA_LAMBDA { return std::array<Vec, 1>{load(values + at, n)}; };
    });
  }

  void set_term(const Run& run, Index sample, Term term, Index channel, float value) const {
    for (Index at = channel; at < pitch_; at += width_) terms(run, sample, term)[at] = value;
  }

  // Both directions normalise by these two, and so get the same bits. The shift may be null.
  void set_affine(const Run& run, Index sample, Range own, double mean, double inverse,
                  const float* scale, const float* shift) const {
    const float centre = mean;
    for (Index c = own.first; c < own.end(); ++c) {
      const double gain = inverse * scale[c];
      set_term(run, sample, kSlope, c, slopes_ ? run.at(slope_)[slopes_ > 1 ? c : 0] : bend_.slope);
      set_term(run, sample, kCentre, c, centre);
      set_term(run, sample, kGain, c, gain);
      set_term(run, sample, kShift, c, (shift ? shift[c] : 0) + (centre - mean) * gain);
    }
  }

  // The forward pass for one vector of a sample's line.
  template <class Rectify>
  struct Column {
    Vec centre, gain, shift;
    Rectify rectify;

    LAMELLA_INLINE Vec normalize(Vec centred) const { return fma(centred, gain, shift); }
  };

  // Calls `body(column)`, where `column(offset, lanes)` loads a `Column`.
  template <class Body>
  LAMELLA_INLINE void with_columns(const Run& run, Index sample, const Body& body) const {
    const auto with = [&, own = terms(run, sample, kCentre)](auto rectified) {
      body([own, pitch = pitch_, high = bend_.high](Index at, auto n) LAMELLA_LAMBDA {
        const auto term = [=](Term row) LAMELLA_LAMBDA { return load(own + row * pitch + at, n); };
        if constexpr (decltype(rectified)::value) {
          return Column<BentRectifier>{
              term(kCentre), term(kGain), term(kShift), {term(kSlope), high}};
        } else {
          return Column<NoRectifier>{term(kCentre), term(kGain), term(kShift), {}};
        }
      });
    };
    specialise(with, rectified_);
  }

  void normalize(const Run& run, const float* x, Index sample, Range rows, float* to) const {
    with_columns(run, sample, [&](auto column) {
      write_rows(rows, to, [=](Index c, auto n) LAMELLA_LAMBDA {
        return [=, own = column(c, n)](Index at) LAMELLA_LAMBDA {
          return own.rectify(own.normalize(load(x + at, n) - own.centre));
        };
      });
    });
  }

  Range blocks_of(Index sample) const { return {sample * cells_.parts(), cells_.parts()}; }
  // Sums have a float for each channel, and terms one for each float of a line.
  float* sums(const Run& run, Index block, Index row) const {
    return sums_.in(run.shared) + (block * kSums + row) * width_;
  }
  float* terms(const Run& run, Index sample, Index row) const {
    return terms_.in(run.shared) + (sample * kTerms + row) * pitch_;
  }

  const Index batch_, groups_, units_ = batch_ * groups_;
  // The floats of a line.
  const Index pitch_;
  const Split cells_;
  const bool rectified_;
  const Bend bend_;
  const Index slopes_;
  const int slope_;

 private:
  template <class Body>
  void for_blocks(Range numbers, std::byte* scratch, const Body& body) const {
    for (Index number = numbers.first; number < numbers.end(); ++number) {
      const Index sample = number / cells_.parts();
      const Range cells = cells_[number % cells_.parts()];
      body(Block{number, sample, {sample * cells_.total + cells.first, cells.count}}, scratch);
    }
  }

  const Area<float> sums_ = shared.add(product({batch_, cells_.parts(), kSums, width_}));
  const Area<float> terms_ = shared.add(product({batch_, kTerms, pitch_}));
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
    sum_plainly(run, block, 0, x);
    float *centres = sums(run, block.number, 0), line[kNarrow * kLanes];
    for_vectors(width_, [=](Index c, auto n) {
      store(centres + c, load(centres + c, n) / std::max<float>(count, 1), n);
    });
    if (pitch_ > width_) {
      for (Index at = 0; at < pitch_; ++at)
        line[at] = at < width_ ? centres[at] : line[at - width_];
      centres = line;
    }
    sum<2>(run, block, 1, [=](Index column, auto n) LAMELLA_LAMBDA {
      return [=, centre = load(centres + column, n)](Index at) LAMELLA_LAMBDA {
        const Vec centred = load(x + at, n) - centre;
        return std::array<Vec, 2>{centred, centred * centred};
      };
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
    reserve_side_sums(batch_ * cells_.parts());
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
    start_side_sums(run);
    const float* grad = run.at(activated() ? dx_ : grad_);
    in_three_passes(
        run,
        [&](const Block& block, std::byte* scratch) {
          if (activated()) pass_activation(run, block, scratch);
          measure(run, grad, block);
        },
        [&](Index sample, Index unit, Range own) { merge(run, sample, unit, own); },
        [&](const Block& block, std::byte*) { write(run, grad, block); });
    finish_side_sums(run);
    double* totals = totals_.in(run.shared);
    for (Index sample = 1; sample < batch_; ++sample) {
      for (Index i = 0; i < 2 * width_; ++i) totals[i] += totals[sample * 2 * width_ + i];
    }
    std::copy_n(totals, width_, run.at(dscale_));
    std::copy_n(totals + width_, width_, run.at(dshift_));
    if (slopes_) total(run, {0, batch_ * cells_.parts()}, 2, run.at(dslope_));
    for (Index sample = 0; with_sums_ && sample < batch_; ++sample)
      total(run, blocks_of(sample), 3, run.at(total_) + sample * width_);
  }

 private:
  void pass_activation(const Run& run, const Block& block, std::byte* scratch) const {
    const auto again = [&](Range rows, float* to) {
      normalize(run, run.at(x_), block.sample, rows, to);
    };
    for_real(run, block.rows, nullptr, [&](Range rows) {
      activate(run, scratch, rows, true, run.at(dx_), block.number, again, [](Range) {});
    });
  }

  void measure(const Run& run, const float* grad, const Block& block) const {
    const float* x = run.at(x_);
    const auto add_up = [&](auto column, auto count) {
      constexpr std::size_t kCount = decltype(count)::value;
      sum<kCount>(run, block, 0, [=](Index c, auto n) LAMELLA_LAMBDA {
        return [=, own = column(c, n)](Index at) LAMELLA_LAMBDA {
          const Vec given = load(grad + at, n), centred = load(x + at, n) - own.centre;
          const Vec z = own.normalize(centred), passed = own.rectify.pass(given, z);
          std::array<Vec, kCount> terms{passed, passed * centred};
          if constexpr (kCount > 2) terms[2] = z > 0 ? Vec{} : given * z;
          return terms;
        };
      });
    };
    with_columns(run, block.sample, [&](auto column) {
      slopes_ ? add_up(column, Fixed<3>{}) : add_up(column, Fixed<2>{});
    });
  }

  // Adds up one row of the sums of some blocks.
  void total(const Run& run, Range blocks, Index row, float* result) const {
    double* totals = totals_.in(run.shared);
    std::fill_n(totals, width_, 0.0);
    for (Index block = blocks.first; block < blocks.end(); ++block) {
      const float* part = sums(run, block, row);
      for (Index c = 0; c < width_; ++c) totals[c] += part[c];
    }
    std::copy_n(totals, width_, result);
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
    const double drag = pull * rounding - inverse * scaled / count;
    for (Index c = own.first; c < own.end(); ++c)
      set_term(run, sample, kPull, c, pull), set_term(run, sample, kDrag, c, drag);
  }

  void write(const Run& run, const float* grad, const Block& block) const {
    const float *pulls = terms(run, block.sample, kPull), *drags = terms(run, block.sample, kDrag);
    const float *x = run.at(x_), *addend = run.at(addend_);
    float* dx = run.at(dx_);
    const auto write_all = [&](auto column, auto add) {
      const auto of = [=](Index c, auto n) LAMELLA_LAMBDA {
        const Vec pull = load(pulls + c, n), drag = load(drags + c, n);
        return [=, own = column(c, n)](Index at) LAMELLA_LAMBDA {
          const Vec centred = load(x + at, n) - own.centre;
          const Vec passed = own.rectify.pass(load(grad + at, n), own.normalize(centred));
          const Vec value = fma(passed, own.gain, fma(centred, pull, drag));
          return add ? value + load(addend + at, n) : value;
        };
      };
      for_real(run, block.rows, dx,
               [&](Range rows) { write_rows(rows, dx + rows.first * width_, of); });
    };
    with_columns(run, block.sample,
                 [&](auto column) { specialise([&](auto add) { write_all(column, add); }, add_); });
    if (with_sums_) sum_plainly(run, block, 3, dx);
  }

  const bool add_, with_sums_;
  const int grad_ = input(size_, !activated()), x_ = input(size_);
  const int statistics_ = input<double>(3 * units_);
  const int scale_ = input(width_), shift_ = input(width_, activated() || rectified_);
  const int addend_ = input(size_, add_);
  const int dx_ = output(size_), dscale_ = output(width_), dshift_ = output(width_);
  const int total_ = output(batch_ * width_, with_sums_), dslope_ = output(width_, slopes_ > 0);
  const Area<double> totals_ = shared.add<double>(product({batch_, 2, width_}));
};

const Registration registrations[] = {
    {"group_norm", construct<GroupNorm>},
    {"group_norm_gradient", construct<GroupNormGradient>},
};

}  // namespace
}  // namespace lamella
