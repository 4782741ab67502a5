#include "kernels/conv/depthwise.h"

#include "kernels/conv/forward.h"
#include "kernels/registry.h"

namespace lamella {
namespace {

using TapRun = Depthwise::TapRun;

// A few targets of one line, with all of their channels.
struct LineStrip {
  const float* sources;
  Index first_source, pitch, stride;
  TapRun *runs, *runs_end;
  float* weights;
  Index tap_step, weight_floats;  // to the next tap of a run, and to the next vector of channels
  const float* bias;
  bool relu;
  float* targets;
  Index target_step, width;
  Index count;
};

// Calls `meet(cell, target, tap)` wherever a tap of a run meets a cell, which is loaded once.
// `Stride` is 0 where it is known only at run time, and then a run is one tap. Only at an `Edge`
// may cells or targets be missing.
template <int Targets, int Taps, int Stride, bool Edge, class Meet>
LAMELLA_INLINE void slide(const LineStrip& s, const TapRun& run, Index channel, const Meet& meet) {
  constexpr int kStep = Stride ? Stride : 1;
  const Index pitch = Stride ? s.pitch : s.pitch * s.stride;
  const float* cell = s.sources + (s.first_source + run.cell + channel);
  const std::uint32_t present = run.present;
  LAMELLA_UNROLL
  for (int j = 0; j < (Targets - 1) * kStep + Taps; ++j, cell += pitch) {
    asm("" : "+r"(cell));  // One pointer that steps, in place of an offset for each cell.
    if (Edge && __builtin_expect(!(present >> j & 1), false)) continue;
    const Vec value = load(cell);
    LAMELLA_UNROLL
    for (int k = 0; k < Taps; ++k) {
      if (j >= k && (j - k) % kStep == 0 && (j - k) / kStep < Targets)
        meet(value, (j - k) / kStep, k);
    }
  }
}

// Writes the targets.
struct Convolve {
  static constexpr bool kPartStrips = true;

  template <int Targets, int Taps, int Stride, bool Edge>
  static void run(const LineStrip& given) {
    const LineStrip s = given;
    const float* weights = s.weights;
    for (Index c = 0; c < s.width; c += kLanes, weights += s.weight_floats) {
      Vec sums[Targets];
      LAMELLA_UNROLL
      for (Vec& sum : sums) sum = load(s.bias + c);
      for (const TapRun* run = s.runs; run != s.runs_end; ++run) {
        Vec taps[Taps];
        LAMELLA_UNROLL
        for (int k = 0; k < Taps; ++k) taps[k] = load(weights + run->weight + k * s.tap_step);
        slide<Targets, Taps, Stride, Edge>(s, *run, c, [&](Vec cell, int i, int k) LAMELLA_LAMBDA {
          sums[i] = fma(cell, taps[k], sums[i]);
        });
      }
      float* target = s.targets + c;
      LAMELLA_UNROLL
      for (int i = 0; i < Targets; ++i, target += s.target_step) {
        if (!Edge || i < s.count) store(target, s.relu ? relu(sums[i]) : sums[i]);
      }
    }
  }
};

// The targets are a gradient, and this adds to the weights' gradient. A zero in the place of a
// missing target would make NaN of an infinite cell, so all must be there.
struct Correlate {
  static constexpr bool kPartStrips = false;

  template <int Targets, int Taps, int Stride, bool Edge>
  static void run(const LineStrip& given) {
    const LineStrip s = given;
    float* weights = s.weights;
    for (Index c = 0; c < s.width; c += kLanes, weights += s.weight_floats) {
      Vec grads[Targets];
      LAMELLA_UNROLL
      for (int i = 0; i < Targets; ++i) grads[i] = load(s.targets + c + i * s.target_step);
      for (const TapRun* run = s.runs; run != s.runs_end; ++run) {
        float* own = weights + run->weight;
        Vec sums[Taps] = {};
        slide<Targets, Taps, Stride, Edge>(s, *run, c, [&](Vec cell, int i, int k) LAMELLA_LAMBDA {
          sums[k] = fma(cell, grads[i], sums[k]);
        });
        LAMELLA_UNROLL
        for (int k = 0; k < Taps; ++k, own += s.tap_step) store(own, load(own) + sums[k]);
      }
    }
  }
};

constexpr Index kLongest = 8;

// One of those two, for runs of this many taps.
struct Sliders {
  Index taps;
  bool part_strips;
  void (*inner)(const LineStrip&);
  // For strips of 8, 4, 2 and 1 targets.
  std::array<void (*)(const LineStrip&), 4> edges;

  template <class Kind, int Taps, int Stride>
  static Sliders of() {
    return {Taps,
            Kind::kPartStrips,
            Kind::template run<kLongest, Taps, Stride, false>,
            {Kind::template run<kLongest, Taps, Stride, true>,
             Kind::template run<4, Taps, Stride, true>, Kind::template run<2, Taps, Stride, true>,
             Kind::template run<1, Taps, Stride, true>}};
  }

  template <class Kind, int Stride>
  static Sliders longest_for(Index taps) {
    if (taps % 7 == 0) return of<Kind, 7, Stride>();
    if (taps % 5 == 0) return of<Kind, 5, Stride>();
    if (taps % 3 == 0) return of<Kind, 3, Stride>();
    return taps % 2 == 0 ? of<Kind, 2, Stride>() : of<Kind, 1, 0>();
  }

  template <class Kind>
  static Sliders choose(Index taps, Index stride) {
    if (stride > 2) return of<Kind, 1, 0>();
    return stride == 1 ? longest_for<Kind, 1>(taps) : longest_for<Kind, 2>(taps);
  }

  // Which of `edges` takes the next targets, if so many are left.
  int edge_for(Index left) const {
    return part_strips ? (left <= 4) + (left <= 2) + (left <= 1)
                       : (left < 8) + (left < 4) + (left < 2);
  }
};

// The sources of a box, and which of them exist. The others are padding that was not staged.
struct Sources {
  const float* data;
  Index origin;
  Extents strides;
  std::array<Range, 3> present;
};

// From the image itself, unless it must be normalised or ends in part of a vector.
Sources read_sources(const Image& image, const Region& region, float* patch,
                     Prefetcher& prefetcher) {
  const Index width = padded(image.channels.count);
  if (!image.norm && width == image.channels.count) {
    return {image.data, image.offset(region, 0, 0, 0, 0), image.strides(region),
            image.inside(region)};
  }
  const Extents extents = region.extents(), strides = dense_strides(extents, width);
  stage(image, region, patch, strides, &prefetcher);
  return {patch, 0, strides, {Range{0, extents[1]}, Range{0, extents[2]}, Range{0, extents[3]}}};
}

void slide_line(const Conv& conv, const Box& box, const Sources& sources, Index n, Index z, Index y,
                const Grid& result, const Sliders& sliders, Prefetcher& prefetcher,
                LineStrip& strip) {
  const auto& spans = box.spans;
  const auto present_taps = [&](int axis, Index target) {
    const Index start = target * conv.axes[axis].stride;
    const Index first = std::max<Index>(sources.present[axis].first - start, 0);
    return Range{first,
                 std::min(sources.present[axis].end() - start, spans[axis].taps.count) - first};
  };
  const Range planes = present_taps(0, z), rows = present_taps(1, y);
  const Index taps = spans[2].taps.count, count = result.extents[3], stride = strip.stride;
  const Range columns = sources.present[2];
  // A bit for each cell that a run reads from this column on, unless it is padding.
  const auto present_cells = [&](Index column) {
    const Index step = sliders.taps == 1 ? stride : 1;
    const Index cells = (strip.count - 1) * (stride / step) + sliders.taps;
    const auto before = [&](Index end) {
      const Index ahead = std::max<Index>(end - column, 0);
      return (1u << std::min(step == 1 ? ahead : ceil_div(ahead, step), cells)) - 1;
    };
    return before(columns.end()) & ~before(columns.first);
  };
  const auto list_runs = [&](Index x) {
    TapRun* run = strip.runs;
    for (Index w = 0; w < taps; w += sliders.taps) {
      const std::uint32_t present = present_cells(x * stride + w);
      for (Index d = planes.first; d < planes.end(); ++d) {
        for (Index h = rows.first; h < rows.end(); ++h) {
          *run++ = {line_offset(sources.strides, 0, d, h) + w * sources.strides[3],
                    conv.tap_number(spans[0].taps[d], spans[1].taps[h], spans[2].taps[w]) * kLanes,
                    present};
        }
      }
    }
    strip.runs_end = run;
  };
  const Extents steps = conv.target_strides(sources.strides);
  const Index work = volume(box.taps()) * strip.width / kLanes;
  for (Index x = 0; x < count; x += strip.count) {
    const int edge = sliders.edge_for(count - x);
    strip.count = std::min(kLongest >> edge, count - x);
    const bool inner = strip.count == kLongest && x * stride >= columns.first &&
                       (x + kLongest - 1) * stride + taps <= columns.end();
    if (!inner || x == 0) list_runs(x);
    prefetcher.advance(strip.count * work);
    strip.first_source = sources.origin + line_offset(steps, n, z, y) + x * steps[3];
    strip.targets = result.line(n, z, y) + x * result.strides[3];
    (inner ? sliders.inner : sliders.edges[edge])(strip);
  }
}

// The strip comes with its weights, and with room for its runs.
template <class Kind>
void slide_box(const Conv& conv, const Box& box, const Sources& sources, const Grid& targets,
               Index channels, Prefetcher& prefetcher, LineStrip& strip) {
  strip.sources = sources.data;
  strip.pitch = sources.strides[3];
  strip.stride = conv.axes[2].stride;
  strip.tap_step = box.spans[2].taps.step * kLanes;
  strip.weight_floats = conv.taps() * kLanes;
  strip.target_step = targets.strides[3];
  strip.width = padded(channels);
  const Sliders sliders = Sliders::choose<Kind>(box.spans[2].taps.count, strip.stride);
  for_lines(targets.extents, [&](Index n, Index z, Index y) {
    slide_line(conv, box, sources, n, z, y, targets, sliders, prefetcher, strip);
  });
}

class DepthwiseForward : public Forward {
 public:
  DepthwiseForward(const Conv& conv, const Tiling& tiling, const Scratch& taken, bool with_sums)
      : Forward(conv, tiling, taken, with_sums) {}

 private:
  Finish remaining(const Finish& finish) const override { return finish.after_bias(); }

  double copying_work(const Task& task) const override {
    const bool staged = task.buffers.source_norm || task.channels.count % kLanes != 0;
    return Forward::copying_work(task, staged ? task.channels.count : 0);
  }

  Grid compute(const Task& task) const override {
    const Index width = padded(task.channels.count);
    Grid result = target_image(task.buffers, 0, task.channels).view(task.box.targets());
    if (width != task.channels.count) {
      result = {result_.in(task.scratch), result.extents, dense_strides(result.extents, width)};
    }
    const Finish& finish = task.buffers.finish;
    depthwise_.compute(source_image(task.buffers, 0, task.channels), task.box,
                       {task.buffers.weights, finish.bias, finish.relu && !finish.addend}, result,
                       task.prefetcher, task.scratch);
    return result;
  }

  const Depthwise depthwise_{per_worker, conv_, tiling_.box, tiling_.targets.largest()};
  const Area<float> result_ =
      per_worker.add(volume(tiling_.box) * padded(tiling_.targets.largest()));
};

// Each box has sums of its own, which keeps the chains of additions short.
class DepthwiseWeightGradient : public WeightGradient {
 public:
  DepthwiseWeightGradient(const Conv& conv, const Tiling& tiling, const Scratch& taken)
      : WeightGradient(conv, tiling, taken) {}

 private:
  void compute(const Task& task) const override {
    const Index taps = conv_.taps(), width = padded(task.targets.count);
    LineStrip strip{};
    strip.runs = runs_.in(task.scratch);
    strip.weights = sums_.in(task.scratch);
    for (Index tap = 0; tap < taps; ++tap) std::fill_n(task.sums.row(tap, 0), width, 0.f);
    for (Index number = task.boxes.first; number < task.boxes.end(); ++number) {
      task.check_interrupt();
      const Box box = conv_.box(tiling_.box, number);
      if (!volume(box.targets().extents())) continue;
      Prefetcher prefetcher = plan_prefetch(task, number, box);
      const Sources sources = read_sources(source_image(task.buffers, 0, task.sources),
                                           box.sources(), patch_.in(task.scratch), prefetcher);
      std::fill_n(strip.weights, taps * width, 0.f);
      slide_box<Correlate>(conv_, box, sources, read_grads(task, box.targets()), width, prefetcher,
                           strip);
      for (Index tap = 0; tap < taps; ++tap) {
        float* row = task.sums.row(tap, 0);
        for (Index c = 0; c < width; c += kLanes)
          store(row + c, load(row + c) + load(strip.weights + c * taps + tap * kLanes));
      }
    }
  }

  // From the image itself, unless it ends in part of a vector.
  Grid read_grads(const Task& task, const Region& region) const {
    const Image image = target_image(task.buffers, 0, task.targets);
    if (task.targets.count % kLanes == 0) return image.view(region);
    const Grid staged{grads_.in(task.scratch), region.extents(),
                      dense_strides(region.extents(), padded(task.targets.count))};
    stage(image, region, staged.data, staged.strides);
    return staged;
  }

  const Index width_ = padded(tiling_.targets.largest());
  const Area<float> patch_ =
      per_worker.add(product({volume(conv_.sources_for(tiling_.box)), width_}));
  const Area<float> grads_ = per_worker.add(product({volume(tiling_.box), width_}));
  const Area<float> sums_ = per_worker.add(product({conv_.taps(), width_}));
  const Area<TapRun> runs_ = per_worker.add<TapRun>(conv_.taps());
};

const Registration registration{"depthwise_conv", construct_forward<depthwise_forward>};

}  // namespace

Depthwise::Depthwise(Scratch& per_worker, const Conv& conv, const Extents& box, Index channels)
    : conv_(conv),
      patch_(per_worker.add(product({volume(conv.sources_for(box)), padded(channels)}))),
      bias_(per_worker.add(padded(channels))),
      runs_(per_worker.add<TapRun>(conv.taps())) {}

void Depthwise::compute(const Image& source, const Box& box, const Filter& filter,
                        const Grid& result, Prefetcher& prefetcher, std::byte* scratch) const {
  const Range channels = source.channels;
  const Sources sources = read_sources(source, box.sources(), patch_.in(scratch), prefetcher);
  float* bias = bias_.in(scratch);
  for_vectors(channels.count, [&](Index c, auto lanes) {
    store(bias + c, filter.bias ? load(filter.bias + channels.first + c, lanes) : Vec{});
  });
  LineStrip strip{};
  strip.runs = runs_.in(scratch);
  strip.weights = const_cast<float*>(filter.weights) + channels.first * conv_.taps();
  strip.bias = bias;
  strip.relu = filter.relu;
  slide_box<Convolve>(conv_, box, sources, result, channels.count, prefetcher, strip);
}

Shared<Algorithm> depthwise_weight_gradient(const Conv& conv, const Tiling& tiling,
                                            const Scratch& taken) {
  return share<DepthwiseWeightGradient>(conv, tiling, taken);
}

Shared<Algorithm> depthwise_forward(const Conv& conv, const Tiling& tiling, const Scratch& taken,
                                    bool with_sums) {
  return share<DepthwiseForward>(conv, tiling, taken, with_sums);
}

}  // namespace lamella
