#include "kernels/conv/depthwise.h"

#include "kernels/conv/algorithm.h"

namespace lamella {
namespace {

using TapRun = Depthwise::TapRun;

// A few targets of one line, with all of their channels.
struct Strip {
  const float* sources;
  Index first_source, pitch, stride;
  TapRun *runs, *runs_end;
  const float* weights;
  Index tap_step, weight_floats;  // to the next tap of a run, and to the next vector of channels
  const float* bias;
  bool relu;
  float* targets;
  Index target_step, width;
};

// `Stride` is 0 where it is known only at run time, and then a run is one tap.
template <int Targets, int Taps, int Stride>
void slide(const Strip& given) {
  const Strip s = given;
  constexpr int kStep = Stride ? Stride : 1;
  const Index pitch = Stride ? s.pitch : s.pitch * s.stride;
  const float* weights = s.weights;
  for (Index c = 0; c < s.width; c += kLanes, weights += s.weight_floats) {
    Vec sums[Targets];
    LAMELLA_UNROLL
    for (Vec& sum : sums) sum = load(s.bias + c);
    for (const TapRun* run = s.runs; run != s.runs_end; ++run) {
      Vec taps[Taps];
      LAMELLA_UNROLL
      for (int k = 0; k < Taps; ++k) taps[k] = load(weights + run->weight + k * s.tap_step);
      const float* cell = s.sources + (s.first_source + run->cell + c);
      LAMELLA_UNROLL
      for (int j = 0; j < (Targets - 1) * kStep + Taps; ++j, cell += pitch) {
        asm("" : "+r"(cell));  // One pointer that steps, in place of an offset for each cell.
        const Vec value = load(cell);
        LAMELLA_UNROLL
        for (int k = 0; k < Taps; ++k) {
          const int i = (j - k) / kStep;
          if (j >= k && (j - k) % kStep == 0 && i < Targets) sums[i] = fma(value, taps[k], sums[i]);
        }
      }
    }
    float* target = s.targets + c;
    LAMELLA_UNROLL
    for (const Vec& sum : sums) {
      store(target, s.relu ? relu(sum) : sum);
      target += s.target_step;
    }
  }
}

// For strips of 8, 4, 2 and 1 targets.
struct Sliders {
  Index taps;
  std::array<void (*)(const Strip&), 4> by_length;

  template <int Taps, int Stride>
  static Sliders of() {
    return {Taps,
            {slide<8, Taps, Stride>, slide<4, Taps, Stride>, slide<2, Taps, Stride>,
             slide<1, Taps, Stride>}};
  }

  template <int Stride>
  static Sliders longest_for(Index taps) {
    if (taps % 7 == 0) return of<7, Stride>();
    if (taps % 5 == 0) return of<5, Stride>();
    if (taps % 3 == 0) return of<3, Stride>();
    return taps % 2 == 0 ? of<2, Stride>() : of<1, 0>();
  }

  static Sliders choose(Index taps, Index stride) {
    return stride == 1 ? longest_for<1>(taps) : stride == 2 ? longest_for<2>(taps) : of<1, 0>();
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
                const Grid& result, Prefetcher& prefetcher, Strip& strip) {
  const auto& spans = box.spans;
  const auto present_taps = [&](int axis, Index target) {
    const Index start = target * conv.axes[axis].stride;
    const Index first = std::max<Index>(sources.present[axis].first - start, 0);
    return Range{first,
                 std::min(sources.present[axis].end() - start, spans[axis].taps.count) - first};
  };
  const Range planes = present_taps(0, z), rows = present_taps(1, y);
  const auto list_runs = [&](Range columns, Index length) {
    TapRun* run = strip.runs;
    for (Index d = planes.first; d < planes.end(); ++d) {
      for (Index h = rows.first; h < rows.end(); ++h) {
        for (Index w = columns.first; w < columns.end(); w += length) {
          *run++ = {line_offset(sources.strides, 0, d, h) + w * sources.strides[3],
                    conv.tap_number(spans[0].taps[d], spans[1].taps[h], spans[2].taps[w]) * kLanes};
        }
      }
    }
    strip.runs_end = run;
  };
  const Extents steps = conv.target_strides(sources.strides);
  const Index taps = spans[2].taps.count, count = result.extents[3];
  const Index work = volume(box.taps()) * strip.width / kLanes;
  Index x = 0;
  const auto advance = [&](void (*slide_strip)(const Strip&), Index length) {
    prefetcher.advance(length * work);
    strip.first_source = sources.origin + line_offset(steps, n, z, y) + x * steps[3];
    strip.targets = result.line(n, z, y) + x * result.strides[3];
    slide_strip(strip);
    x += length;
  };
  while (x < count) {
    const Range columns = present_taps(2, x);
    if (columns.count < taps) {  // At an end of the line, a target and a tap at a time.
      list_runs(columns, 1);
      advance(slide<1, 1, 0>, 1);
      continue;
    }
    const Sliders sliders = Sliders::choose(taps, strip.stride);
    const Index end = std::min(count, (sources.present[2].end() - taps) / strip.stride + 1);
    list_runs(columns, sliders.taps);
    for (Index i = 0, length = 8; length > 0; ++i, length /= 2) {
      while (x + length <= end) advance(sliders.by_length[i], length);
    }
  }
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
  Strip strip{};
  strip.sources = sources.data;
  strip.pitch = sources.strides[3];
  strip.stride = conv_.axes[2].stride;
  strip.runs = runs_.in(scratch);
  strip.weights = filter.weights + channels.first * conv_.taps();
  strip.tap_step = box.spans[2].taps.step * kLanes;
  strip.weight_floats = conv_.taps() * kLanes;
  strip.bias = bias;
  strip.relu = filter.relu;
  strip.target_step = result.strides[3];
  strip.width = padded(channels.count);
  for_lines(result.extents, [&](Index n, Index z, Index y) {
    slide_line(conv_, box, sources, n, z, y, result, prefetcher, strip);
  });
}

std::unique_ptr<Algorithm> depthwise_forward(const Conv& conv, const Tiling& tiling,
                                             const Scratch& taken, bool with_sums) {
  return std::make_unique<DepthwiseForward>(conv, tiling, taken, with_sums);
}

}  // namespace lamella
