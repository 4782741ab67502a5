// The depthwise forward pass. Each channel reads only its own lane, so there is no product to speak
// of: a window slides along a line, and a loaded cell serves every tap that meets it.
#include "kernels/conv/algorithm.h"

namespace lamella {
namespace {

// Neighbouring taps along a line: where the first reads for target 0, and where its weights are.
struct TapRun {
  Index cell, weight;
};

// A few targets of one line, with all of their channels.
struct Strip {
  const float* sources;
  Index pitch, stride;
  const TapRun *runs, *runs_end;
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
      const float* cell = s.sources + run->cell + c;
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

class DepthwiseForward : public Forward {
 public:
  DepthwiseForward(const Conv& conv, const Tiling& tiling, const Scratch& taken, bool with_sums)
      : Forward(conv, tiling, taken, with_sums) {}

 private:
  Finish remaining(const Finish& finish) const override { return finish.after_bias(); }

  Grid compute(const Task& task) const override {
    const Box& box = task.box;
    const Index width = padded(task.channels.count);
    float* patch = patch_.in(task.scratch);
    const Extents strides = dense_strides(box.sources().extents(), width);
    stage(source_image(task.buffers, 0, task.channels), box.sources(), patch, strides);
    Grid result = target_image(task.buffers, 0, task.channels).view(box.targets());
    if (width != task.channels.count) {
      result = {result_.in(task.scratch), result.extents, dense_strides(result.extents, width)};
    }

    const Finish& finish = task.buffers.finish;
    float* bias = bias_.in(task.scratch);
    for_vectors(task.channels.count, [&](Index c, auto lanes) {
      store(bias + c, finish.bias ? load(finish.bias + task.channels.first + c, lanes) : Vec{});
    });
    const Index stride = conv_.axes[2].stride, taps = volume(box.taps());
    const Sliders sliders = Sliders::choose(box.spans[2].taps.count, stride);
    const TapRun* runs = list_runs(box, strides, sliders.taps, runs_.in(task.scratch));
    Strip strip{nullptr,
                width,
                stride,
                runs,
                runs + taps / sliders.taps,
                task.buffers.weights + task.channels.first * layout_.taps,
                box.spans[2].taps.step * kLanes,
                layout_.taps * kLanes,
                bias,
                finish.relu && !finish.addend,
                nullptr,
                result.strides[3],
                width};
    const Extents steps = conv_.target_strides(strides);
    for_lines(result.extents, [&](Index n, Index z, Index y) {
      Index x = 0, length = 8;
      for (const auto slide_strip : sliders.by_length) {
        for (; x + length <= result.extents[3]; x += length) {
          task.ahead.fetch(task.ahead.lines_for(length * taps * width / kLanes));
          strip.sources = patch + line_offset(steps, n, z, y) + x * steps[3];
          strip.targets = result.line(n, z, y) + x * result.strides[3];
          slide_strip(strip);
        }
        length /= 2;
      }
    });
    return result;
  }

  const TapRun* list_runs(const Box& box, const Extents& strides, Index length,
                          TapRun* runs) const {
    const auto& spans = box.spans;
    TapRun* run = runs;
    for_lines(box.taps(), [&](Index, Index z, Index y) {
      for (Index x = 0; x < spans[2].taps.count; x += length) {
        *run++ = {line_offset(strides, 0, z, y) + x * strides[3],
                  conv_.tap_number(spans[0].taps[z], spans[1].taps[y], spans[2].taps[x]) * kLanes};
      }
    });
    return runs;
  }

  const Index width_ = padded(tiling_.targets.largest());
  const Area<float> patch_ =
      per_worker.add(product({volume(conv_.sources_for(tiling_.box)), width_}));
  const Area<float> result_ = per_worker.add(volume(tiling_.box) * width_);
  const Area<float> bias_ = per_worker.add(width_);
  const Area<TapRun> runs_ = per_worker.add<TapRun>(conv_.taps());
};

}  // namespace

std::unique_ptr<Algorithm> depthwise_forward(const Conv& conv, const Tiling& tiling,
                                             const Scratch& taken, bool with_sums) {
  return std::make_unique<DepthwiseForward>(conv, tiling, taken, with_sums);
}

}  // namespace lamella
