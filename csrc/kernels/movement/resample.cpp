// Maps each axis of a dense array by a sparse matrix: padding, cropping, interpolation, and their
// gradients. Every result is gathered by one task, so the order of additions is fixed.
#include "kernels/registry.h"
#include "kernels/tasks.h"

namespace lamella {
namespace {

struct Tap {
  Index source;
  float weight;
};

// Result i of an axis is the weighted sum of its taps. An axis without a table stays as it is.
class Axis {
 public:
  Axis(const Settings& settings, Index number)
      : size(settings.count(Name("size") + number)), length(size) {
    if (!settings.has(Name("starts") + number)) return;
    starts_ = settings.counts(Name("starts") + number, 0);
    const List<Index> sources = settings.counts(Name("sources") + number, 0);
    const List<Index> weights = settings.counts(Name("weight_bits") + number, 0);
    require(starts_.size() >= 2 && std::is_sorted(starts_.begin(), starts_.end()) &&
                starts_.back() == Index(sources.size()) && sources.size() == weights.size(),
            "the taps do not fit each other");
    length = starts_.size() - 1;
    for (std::size_t i = 0; i < sources.size(); ++i) {
      require(sources[i] < size, "a tap leaves its axis");
      const std::uint32_t bits = weights[i];
      taps_.push_back({sources[i], 0});
      std::memcpy(&taps_.back().weight, &bits, sizeof bits);
    }
    for (Index i = 0; i < length; ++i) most_taps = std::max(most_taps, count(i));
  }

  Index count(Index i) const { return starts_.empty() ? 1 : starts_[i + 1] - starts_[i]; }
  Tap tap(Index i, Index k) const { return starts_.empty() ? Tap{i, 1} : taps_[starts_[i] + k]; }

  // Whether result i is the one before it, moved on by a cell.
  bool continues(Index i) const {
    if (count(i) != count(i - 1)) return false;
    for (Index k = 0; k < count(i); ++k) {
      const Tap before = tap(i - 1, k), own = tap(i, k);
      if (own.source != before.source + 1 || own.weight != before.weight) return false;
    }
    return true;
  }

  Index size, length, most_taps = 1;

 private:
  List<Index> starts_;
  List<Tap> taps_;
};

// A line runs along the last axis that is listed, whose cells are `cell` floats each.
class Resample : public Kernel {
 public:
  explicit Resample(const Settings& settings) : fill_(settings.real("fill")) {
    const Index rank = settings.count("rank"), cell = settings.count("cell");
    Index source_lines = 1, lines = 1, most_taps = 1;
    for (Index axis = 0; axis + 1 < rank; ++axis) {
      const Axis& outer = outer_.emplace_back(settings, axis);
      source_lines = product({source_lines, outer.size});
      lines = product({lines, outer.length});
      most_taps = product({most_taps, outer.most_taps});
    }
    const Axis last(settings, rank - 1);
    source_pitch_ = product({last.size, cell});
    pitch_ = product({last.length, cell});
    find_stretches(last, cell);
    lines_ = Split::even(lines, 2 * kTaskFloats / pitch_);
    const Index stretches = stretches_.size();
    pieces_ = Split::even(stretches, ceil_div(stretches, ceil_div(pitch_, 2 * kTaskFloats)));
    blends_ = most_taps > 1 && pieces_.parts() == 1 && source_pitch_ <= 4 * kTaskFloats;
    blend_ = per_worker.add(blends_ ? source_pitch_ : 0);
    line_taps_ = per_worker.add<Tap>(most_taps);
    x_ = input(product({source_lines, source_pitch_}));
    y_ = output(product({lines, pitch_}));
  }

  void run(const Run& run) const override {
    run.for_each(lines_.parts() * pieces_.parts(), [&](Index task, std::byte* scratch) {
      const Range piece = pieces_[pop_digit(task, pieces_.parts())], lines = lines_[task];
      Tap* taps = line_taps_.in(scratch);
      for (Index line = lines.first; line < lines.end(); ++line) {
        const Index count = find_source_lines(line, taps);
        float* y = run.at(y_) + line * pitch_;
        if (blends_ && count > 0) {
          blend_lines(taps, count, run.at(x_), blend_.in(scratch));
          write_from_blend(blend_.in(scratch), y);
        } else {
          write(piece, taps, count, run.at(x_), y);
        }
      }
    });
  }

 private:
  // Neighbouring results whose taps move along with them. They are computed as one long cell.
  struct Stretch {
    Range floats, taps;
  };

  void find_stretches(const Axis& axis, Index cell) {
    for (Index i = 0; i < axis.length; ++i) {
      if (i > 0 && axis.continues(i) && stretches_.back().floats.count < kTaskFloats) {
        stretches_.back().floats.count += cell;
        continue;
      }
      stretches_.push_back({{i * cell, cell}, {Index(taps_.size()), axis.count(i)}});
      for (Index k = 0; k < axis.count(i); ++k) {
        taps_.push_back({axis.tap(i, k).source * cell, axis.tap(i, k).weight});
      }
    }
  }

  // Writes the offset and the weight of each line that this one is a sum of, and counts them.
  Index find_source_lines(Index line, Tap* taps) const {
    Index count = 1, stride = source_pitch_;
    taps[0] = {0, 1};
    for (auto axis = outer_.rbegin(); axis != outer_.rend(); stride *= (axis++)->size) {
      const Index i = pop_digit(line, axis->length);
      for (Index k = axis->count(i); k-- > 0;) {  // Backwards, as the first copy is the original.
        const Tap tap = axis->tap(i, k);
        for (Index j = 0; j < count; ++j) {
          taps[k * count + j] = {taps[j].source + tap.source * stride, taps[j].weight * tap.weight};
        }
      }
      count *= axis->count(i);
    }
    return count;
  }

  // Adding up the source lines first takes the sum of the axes' taps, not their product.
  void blend_lines(const Tap* lines, Index count, const float* x, float* blend) const {
    const auto add = [&](const Tap& one, const Tap& other, auto both, auto first) {
      const float *a = x + one.source, *b = x + other.source;
      const Vec a_weight = splat(one.weight), b_weight = splat(other.weight);
      for_vectors(source_pitch_, [=](Index at, auto n) LAMELLA_LAMBDA {
        const Vec own = load(a + at, n);
        const Vec sum = first ? a_weight * own : fma(a_weight, own, load(blend + at));
        store(blend + at, both ? fma(b_weight, load(b + at, n), sum) : sum);
      });
    };
    for (Index k = 0; k < count; k += 2) {
      const bool both = k + 1 < count;
      specialise([&](auto... flags) { add(lines[k], lines[k + both], flags...); }, both, k == 0);
    }
  }

  void write_from_blend(const float* blend, float* y) const {
    const Vec fill = splat(fill_);
    const Tap* all = taps_.data();
    for (const Stretch stretch : stretches_) {
      const Tap *first = all + stretch.taps.first, *end = first + stretch.taps.count;
      for_vectors(stretch.floats.count, [=](Index at, auto n) LAMELLA_LAMBDA {
        Vec sum = first == end ? fill : first->weight * load(blend + first->source + at);
        for (const Tap* tap = first + 1; tap < end; ++tap)
          sum = fma(tap->weight, load(blend + tap->source + at), sum);
        store(y + stretch.floats.first + at, sum, n);
      });
    }
  }

  void write(Range piece, const Tap* lines, Index line_count, const float* x, float* y) const {
    const Vec fill = splat(fill_);
    for (Index s = piece.first; s < piece.end(); ++s) {
      const Stretch stretch = stretches_[s];
      const Tap* taps = taps_.data() + stretch.taps.first;
      const auto each = [&](const auto& value) LAMELLA_LAMBDA {
        for_vectors(stretch.floats.count, [&](Index at, auto lanes) LAMELLA_LAMBDA {
          store(y + stretch.floats.first + at, value(at, lanes), lanes);
        });
      };
      // Copies and interpolations have few taps, which then stay in registers.
      const auto few = [&](auto count) LAMELLA_LAMBDA {
        constexpr int kCount = decltype(count)::value;
        const float* from[kCount];
        float weights[kCount];
        const Tap *line = lines, *tap = taps;
        LAMELLA_UNROLL
        for (int k = 0; k < kCount; ++k) {
          from[k] = x + line->source + tap->source;
          weights[k] = line->weight * tap->weight;
          if (++tap == taps + stretch.taps.count) tap = taps, ++line;
        }
        each([&](Index at, auto lanes) LAMELLA_LAMBDA {
          Vec sum = weights[0] * load(from[0] + at, lanes);
          LAMELLA_UNROLL
          for (int k = 1; k < kCount; ++k) sum = fma(weights[k], load(from[k] + at, lanes), sum);
          return sum;
        });
      };
      const Index count = line_count * stretch.taps.count;
      if (count == 0) {
        each([=](Index, auto) LAMELLA_LAMBDA { return fill; });
      } else if (count == 1) {
        few(std::integral_constant<int, 1>{});
      } else if (count == 2) {
        few(std::integral_constant<int, 2>{});
      } else if (count == 4) {
        few(std::integral_constant<int, 4>{});
      } else if (count == 8) {
        few(std::integral_constant<int, 8>{});
      } else {
        each([=](Index at, auto lanes) LAMELLA_LAMBDA {
          Vec total{};
          for (const Tap* line = lines; line < lines + line_count; ++line) {
            Vec sum{};
            for (const Tap* tap = taps; tap < taps + stretch.taps.count; ++tap) {
              sum = fma(tap->weight, load(x + line->source + tap->source + at, lanes), sum);
            }
            total = fma(line->weight, sum, total);
          }
          return total;
        });
      }
    }
  }

  const float fill_;
  List<Axis> outer_;
  List<Stretch> stretches_;
  List<Tap> taps_;
  Index source_pitch_, pitch_;
  Split lines_, pieces_;
  bool blends_;
  Area<float> blend_;
  Area<Tap> line_taps_;
  int x_, y_;
};

const Registration registration{"resample", construct<Resample>};

}  // namespace
}  // namespace lamella
