// Group normalisation of (batch, cells, channels). Statistics are (3, batch, groups): count, mean
// and inverse deviation. A mask has one flag for each `span` cells. The result may be the first
// input.
//
// Both directions take three passes: sums for each channel of a block of cells; for each sample,
// their merge in float64 into a few terms per channel; and the result, from those terms.
#include "kernels/registry.h"
#include "kernels/tasks.h"

namespace lamella {
namespace {

constexpr Index kBlockCells = 256;

// Some cells of one sample.
struct Block {
  Index sample, offset, cells, pitch;
  bool masked;
  bool real[kBlockCells];

  // The sum of `term(offset, lanes)` over the real cells, for one vector of channels.
  template <class Count, class Term>
  LAMELLA_INLINE Vec sum(Index channel, Count lanes, const Term& term) const {
    Vec chains[4] = {};
    Index cell = 0, at = offset + channel;
    for (; !masked && cell + 4 <= cells; cell += 4) {
      LAMELLA_UNROLL
      for (int chain = 0; chain < 4; ++chain, at += pitch) chains[chain] += term(at, lanes);
    }
    for (; cell < cells; ++cell, at += pitch) {
      if (!masked || real[cell]) chains[0] += term(at, lanes);
    }
    return (chains[0] + chains[1]) + (chains[2] + chains[3]);
  }

  // Writes `value(offset, channel, lanes)` to the real cells, and zero to the others.
  template <class Value>
  LAMELLA_INLINE void write(float* target, const Value& value) const {
    const Index channels = pitch;
    for (Index cell = 0, first = offset; cell < cells; ++cell, first += channels) {
      if (masked && !real[cell]) {
        std::fill_n(target + first, channels, 0.f);
        continue;
      }
      for_vectors(channels, [&](Index channel, auto lanes) LAMELLA_LAMBDA {
        store(target + first + channel, value(first + channel, channel, lanes), lanes);
      });
    }
  }
};

class Grouped : public Kernel {
 protected:
  explicit Grouped(const Settings& settings)
      : batch_(settings.count("batch")),
        channels_(settings.count("channels")),
        groups_(settings.count("groups")),
        span_(settings.count("span", 0)),
        cells_(Split::even(settings.count("cells"),
                           std::clamp<Index>(kTaskFloats / channels_, 16, kBlockCells))) {
    require(channels_ % groups_ == 0 && (!span_ || cells_.total % span_ == 0),
            "the groups or the mask do not divide the array");
  }

  int mask_input() {
    return input<std::uint8_t>(span_ ? batch_ * cells_.total / span_ : 1, span_ != 0);
  }

  // Calls `body(block, its number)`.
  template <class Body>
  void for_blocks(const Run& run, int mask, const Body& body) const {
    const Split tasks =
        Split::even(batch_ * cells_.parts(), kTaskFloats / (cells_.largest() * channels_));
    run.for_each(tasks.parts(), [&](Index task, std::byte*) {
      for (Index number = tasks[task].first; number < tasks[task].end(); ++number) {
        const Range cells = cells_[number % cells_.parts()];
        Block block;
        block.sample = number / cells_.parts();
        const Index first = block.sample * cells_.total + cells.first;
        block.offset = first * channels_, block.cells = cells.count, block.pitch = channels_;
        block.masked = span_ != 0;
        for (Index cell = 0; block.masked && cell < cells.count; ++cell) {
          block.real[cell] = run.at<std::uint8_t>(mask)[(first + cell) / span_];
        }
        body(block, number);
      }
    });
  }

  // Calls `body(sample, unit, channels)` for each group of each sample.
  template <class Body>
  void for_units(const Run& run, const Body& body) const {
    const Index width = channels_ / groups_;
    const Split tasks = Split::even(units_, kTaskFloats / (4 * width * cells_.parts()));
    run.for_each(tasks.parts(), [&](Index task, std::byte*) {
      for (Index unit = tasks[task].first; unit < tasks[task].end(); ++unit) {
        body(unit / groups_, unit, Range{unit % groups_ * width, width});
      }
    });
  }

  Range blocks_of(Index sample) const { return {sample * cells_.parts(), cells_.parts()}; }
  // Both have rows of one float per channel.
  float* sums(const Run& run, Index block, Index row) const {
    return sums_.in(run.shared) + (block * 3 + row) * channels_;
  }
  float* terms(const Run& run, Index sample, Index row) const {
    return terms_.in(run.shared) + (sample * 4 + row) * channels_;
  }

  enum Term { kCentre, kGain, kOffset, kPull };

  const Index batch_, channels_, groups_, span_;
  const Split cells_;
  const Index size_ = product({batch_, cells_.total, channels_}), units_ = batch_ * groups_;

 private:
  const Area<float> sums_ = shared.add(product({batch_, cells_.parts(), 3, channels_}));
  const Area<float> terms_ = shared.add(product({batch_, 4, channels_}));
};

class GroupNorm : public Grouped {
 public:
  explicit GroupNorm(const Settings& settings) : Grouped(settings), eps_(settings.real("eps")) {}

  void run(const Run& run) const override {
    const float* x = run.at(x_);
    for_blocks(run, mask_, [&](const Block& block, Index number) { measure(run, block, number); });
    for_units(run, [&](Index sample, Index unit, Range own) { merge(run, sample, unit, own); });
    for_blocks(run, mask_, [&](const Block& block, Index) {
      const float *centre = terms(run, block.sample, kCentre),
                  *gain = terms(run, block.sample, kGain),
                  *offset = terms(run, block.sample, kOffset);
      block.write(run.at(y_), [=](Index at, Index c, auto lanes) LAMELLA_LAMBDA {
        return fma(load(x + at, lanes) - load(centre + c, lanes), load(gain + c, lanes),
                   load(offset + c, lanes));
      });
    });
  }

 private:
  // Each channel is measured about its own rounded mean, so float32 loses nothing to a large one.
  void measure(const Run& run, const Block& block, Index number) const {
    const float* x = run.at(x_);
    const Index count =
        block.masked ? std::count(block.real, block.real + block.cells, true) : block.cells;
    counts_.in(run.shared)[number] = count;
    for_vectors(channels_, [&](Index channel, auto lanes) {
      const auto value = [=](Index at, auto n) LAMELLA_LAMBDA { return load(x + at, n); };
      const Vec centre = block.sum(channel, lanes, value) / std::max<float>(count, 1);
      const auto centred = [=](Index at, auto n) LAMELLA_LAMBDA { return value(at, n) - centre; };
      const auto squared = [=](Index at, auto n)
                               LAMELLA_LAMBDA { return centred(at, n) * centred(at, n); };
      store(sums(run, number, 0) + channel, centre, lanes);
      store(sums(run, number, 1) + channel, block.sum(channel, lanes, centred), lanes);
      store(sums(run, number, 2) + channel, block.sum(channel, lanes, squared), lanes);
    });
  }

  void merge(const Run& run, Index sample, Index unit, Range own) const {
    const auto for_sums = [&](const auto& add) {
      for (Index block = blocks_of(sample).first; block < blocks_of(sample).end(); ++block) {
        const double cells = counts_.in(run.shared)[block];
        const float* part = sums(run, block, 0);
        for (Index c = own.first; c < own.end(); ++c) {
          add(cells, part[c], part[channels_ + c], part[2 * channels_ + c]);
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
    const float centre = mean;
    for (Index c = own.first; c < own.end(); ++c) {
      const double gain = inverse * run.at(scale_)[c];
      terms(run, sample, kCentre)[c] = centre;
      terms(run, sample, kGain)[c] = gain;
      terms(run, sample, kOffset)[c] = run.at(shift_)[c] + (centre - mean) * gain;
    }
  }

  const double eps_;
  const int x_ = input(size_), scale_ = input(channels_), shift_ = input(channels_);
  const int mask_ = mask_input(), y_ = output(size_), statistics_ = output<double>(3 * units_);
  const Area<Index> counts_ = shared.add<Index>(batch_ * cells_.parts());
};

class GroupNormGradient : public Grouped {
 public:
  explicit GroupNormGradient(const Settings& settings) : Grouped(settings) {}

  void run(const Run& run) const override {
    const float *grad = run.at(grad_), *x = run.at(x_);
    for_units(run, [&](Index sample, Index unit, Range own) {
      const float centre = run.at<double>(statistics_)[units_ + unit];
      std::fill_n(terms(run, sample, kCentre) + own.first, own.count, centre);
    });
    for_blocks(run, mask_, [&](const Block& block, Index number) { measure(run, block, number); });
    for_units(run, [&](Index sample, Index unit, Range own) { merge(run, sample, unit, own); });
    for_blocks(run, mask_, [&](const Block& block, Index) {
      const float *centre = terms(run, block.sample, kCentre),
                  *gain = terms(run, block.sample, kGain),
                  *offset = terms(run, block.sample, kOffset),
                  *pull = terms(run, block.sample, kPull);
      block.write(run.at(dx_), [=](Index at, Index c, auto lanes) LAMELLA_LAMBDA {
        const Vec centred = load(x + at, lanes) - load(centre + c, lanes);
        return fma(load(grad + at, lanes), load(gain + c, lanes),
                   fma(centred, load(pull + c, lanes), load(offset + c, lanes)));
      });
    });
    double* totals = totals_.in(run.shared);
    for (Index sample = 1; sample < batch_; ++sample) {
      for (Index i = 0; i < 2 * channels_; ++i) totals[i] += totals[sample * 2 * channels_ + i];
    }
    std::copy_n(totals, channels_, run.at(dscale_));
    std::copy_n(totals + channels_, channels_, run.at(dshift_));
  }

 private:
  void measure(const Run& run, const Block& block, Index number) const {
    const float *grad = run.at(grad_), *x = run.at(x_);
    for_vectors(channels_, [&](Index channel, auto lanes) {
      const Vec centre = load(terms(run, block.sample, kCentre) + channel, lanes);
      const auto own = [=](Index at, auto n) LAMELLA_LAMBDA { return load(grad + at, n); };
      const auto along = [=](Index at, auto n)
                             LAMELLA_LAMBDA { return own(at, n) * (load(x + at, n) - centre); };
      store(sums(run, number, 0) + channel, block.sum(channel, lanes, own), lanes);
      store(sums(run, number, 1) + channel, block.sum(channel, lanes, along), lanes);
    });
  }

  void merge(const Run& run, Index sample, Index unit, Range own) const {
    const double* statistics = run.at<double>(statistics_) + unit;
    const double count = statistics[0], mean = statistics[units_], inverse = statistics[2 * units_];
    const double rounding = static_cast<float>(mean) - mean;
    const float* scale = run.at(scale_);
    double* dscale = totals_.in(run.shared) + sample * 2 * channels_;
    double* dshift = dscale + channels_;
    double scaled = 0, along = 0;
    for (Index c = own.first; c < own.end(); ++c) {
      double plain = 0, centred = 0;
      for (Index block = blocks_of(sample).first; block < blocks_of(sample).end(); ++block) {
        plain += sums(run, block, 0)[c];
        centred += sums(run, block, 1)[c];
      }
      dshift[c] = plain;
      dscale[c] = (centred + rounding * plain) * inverse;
      scaled += scale[c] * dshift[c];
      along += scale[c] * dscale[c];
    }
    const double pull = -inverse * inverse * along / count;
    const double offset = pull * rounding - inverse * scaled / count;
    for (Index c = own.first; c < own.end(); ++c) {
      terms(run, sample, kGain)[c] = inverse * scale[c];
      terms(run, sample, kPull)[c] = pull;
      terms(run, sample, kOffset)[c] = offset;
    }
  }

  const int grad_ = input(size_), x_ = input(size_), statistics_ = input<double>(3 * units_);
  const int scale_ = input(channels_), mask_ = mask_input();
  const int dx_ = output(size_), dscale_ = output(channels_), dshift_ = output(channels_);
  const Area<double> totals_ = shared.add<double>(product({batch_, 2, channels_}));
};

const Registration registrations[] = {
    {"group_norm", construct<GroupNorm>},
    {"group_norm_gradient", construct<GroupNormGradient>},
};

}  // namespace
}  // namespace lamella
