// The direct method: products that read a staged patch through tables of offsets.
#include "kernels/conv/algorithm.h"

namespace lamella {
namespace {

// One product reads about this much of its panel, which then stays in the first-level cache.
constexpr Index kPanelFloats = 4096;

// Multiplies the product's segments a few at a time.
void multiply_in_blocks(Product product, Index columns) {
  const Split blocks =
      Split::even(product.segment_count, kPanelFloats / (product.depth * padded(columns)));
  for (Index block = 0; block < blocks.parts(); ++block) {
    product.segment_count = blocks[block].count;
    multiply(product, columns);
    product.segments += product.segment_count;
    product.accumulate = true;
  }
}

// The steps in a patch from one target to the next.
Extents target_strides(const Conv& conv, Extents patch_strides) {
  for (int axis = 0; axis < 3; ++axis) patch_strides[axis + 1] *= conv.axes[axis].stride;
  return patch_strides;
}

// Rows are targets, segments are taps, and the depth is source channels.
class DirectForward : public Forward {
 public:
  DirectForward(const Conv& conv, const Tiling& tiling, bool with_moments)
      : Forward(conv, tiling, with_moments) {}

 private:
  Grid compute(const Task& task) const override {
    const Box& box = task.box;
    const Extents extents = box.targets().extents();
    const Grid result{result_.in(task.scratch), extents,
                      dense_strides(extents, padded(task.channels.count))};
    float* patch = patch_.in(task.scratch);
    Product product;
    product.rows = list_targets(extents, rows_.in(task.scratch));
    product.row_count = volume(extents);
    product.segments = segments_.in(task.scratch);
    product.segment_count = volume(box.taps());
    product.c_step = result.strides[3];
    product.lanewise = conv_.lanewise;

    for (Index chunk = 0; chunk < (conv_.lanewise ? 1 : tiling_.sources.parts()); ++chunk) {
      const Range sources = conv_.lanewise ? task.channels : tiling_.sources[chunk];
      stage(source_image(task.buffers, task.group, sources), box.sources(), patch, patch_strides_);
      const Range depth = conv_.lanewise ? Range{0, 1} : sources;
      product.depth = depth.count;
      product.accumulate = chunk > 0;
      layout_.for_panels(task.channels, [&](Range panel) {
        const Index column = panel.first - task.channels.first;
        if (product.b_step != padded(panel.count)) {
          product.b_step = padded(panel.count);
          list_taps(box, product.b_step, segments_.in(task.scratch));
        }
        product.a = patch + (conv_.lanewise ? column : 0);
        product.b = task.buffers.weights + layout_.offset(task.group, panel, 0, depth.first);
        product.c = result.data + column;
        multiply_in_blocks(product, panel.count);
      });
    }
    return result;
  }

  const Index* list_targets(const Extents& extents, Index* rows) const {
    const Extents strides = target_strides(conv_, patch_strides_);
    Index* row = rows;
    for_lines(extents, [&](Index n, Index z, Index y) {
      const Index first = line_offset(strides, n, z, y), count = extents[3];
      for (Index x = 0; x < count; ++x) *row++ = first + x * strides[3];
    });
    return rows;
  }

  void list_taps(const Box& box, Index panel_width, Segment* segment) const {
    const auto& spans = box.spans;
    for_lines(box.taps(), [&](Index, Index z, Index y) {
      for (Index x = 0; x < spans[2].taps.count; ++x) {
        const Index tap = conv_.tap_number(spans[0].taps[z], spans[1].taps[y], spans[2].taps[x]);
        *segment++ = {line_offset(patch_strides_, 0, z, y) + x * patch_strides_[3],
                      tap * layout_.depth * panel_width};
      }
    });
  }

  const Extents patch_extents_ = conv_.sources_for(tiling_.box);
  const Index pitch_ =
      conv_.lanewise ? padded(tiling_.targets.largest()) : tiling_.sources.largest();
  const Area<float> patch_ = per_worker.add(product({volume(patch_extents_), pitch_}));
  const Extents patch_strides_ = dense_strides(patch_extents_, pitch_);
  const Area<float> result_ = per_worker.add(volume(tiling_.box) * padded(tiling_.targets.size));
  const Area<Index> rows_ = per_worker.add<Index>(volume(tiling_.box));
  const Area<Segment> segments_ = per_worker.add<Segment>(conv_.taps());
};

// Rows are pairs of a source channel and a tap, segments are lines of targets, and the depth runs
// along a line.
class DirectWeightGradient : public WeightGradient {
 public:
  DirectWeightGradient(const Conv& conv, const Tiling& tiling) : WeightGradient(conv, tiling, 1) {}

 private:
  void compute(const Task& task) const override {
    float *patch = patch_.in(task.scratch), *deltas = deltas_.in(task.scratch);
    const Range depth = conv_.lanewise ? Range{0, 1} : task.sources;
    float* sums = parts_.row(task.shared, task.slot, task.group, depth.first, 0);
    const Extents strides = target_strides(conv_, patch_strides_);
    Product product;
    product.rows = list_rows(depth.count, rows_.in(task.scratch));
    product.row_count = depth.count * conv_.taps();
    product.a_step = strides[3];
    product.b_step = delta_strides_[3];
    product.segments = segments_.in(task.scratch);
    product.c_step = parts_.pitch();
    product.lanewise = conv_.lanewise;

    for (Index number = task.boxes.first; number < task.boxes.end(); ++number) {
      const Box box = conv_.box(tiling_.box, number);
      const Extents extents = box.targets().extents();
      if (!volume(extents)) continue;
      stage(source_image(task.buffers, task.group, task.sources), box.sources(), patch,
            patch_strides_);
      stage(target_image(task.buffers, task.group, task.targets), box.targets(), deltas,
            delta_strides_);
      Segment* segment = segments_.in(task.scratch);
      for_lines(extents, [&](Index n, Index z, Index y) {
        *segment++ = {line_offset(strides, n, z, y), line_offset(delta_strides_, n, z, y)};
      });
      product.segment_count = segment - product.segments;
      product.depth = extents[3];
      layout_.for_panels(task.targets, [&](Range panel) {
        const Index column = panel.first - task.targets.first;
        product.a = patch + (conv_.lanewise ? column : 0);
        product.b = deltas + column;
        product.c = sums + panel.first;
        multiply_in_blocks(product, panel.count);
      });
      product.accumulate = true;
    }
    if (product.accumulate) return;
    for (Index row = 0; row < product.row_count; ++row) {
      std::fill_n(sums + row * parts_.pitch() + task.targets.first, padded(task.targets.count),
                  0.f);
    }
  }

  const Index* list_rows(Index channels, Index* rows) const {
    Index* row = rows;
    for (Index channel = 0; channel < channels; ++channel) {
      for_lines(conv_.kernel, [&](Index, Index z, Index y) {
        for (Index x = 0; x < conv_.kernel[3]; ++x) {
          *row++ = line_offset(patch_strides_, 0, z, y) + x * pitch_ + channel;
        }
      });
    }
    return rows;
  }

  const Index staged_ = conv_.lanewise ? tiling_.targets.largest() : tiling_.sources.largest();
  const Index pitch_ =
      staged_ < kLanes && !conv_.lanewise ? staged_ : column_friendly_pitch(staged_);
  const Extents patch_extents_ = conv_.sources_for(tiling_.box);
  const Area<float> patch_ = per_worker.add(product({volume(patch_extents_), pitch_}));
  const Extents patch_strides_ = dense_strides(patch_extents_, pitch_);
  const Extents delta_strides_ =
      dense_strides(tiling_.box, column_friendly_pitch(tiling_.targets.largest()));
  const Area<float> deltas_ = per_worker.add(volume(tiling_.box) * delta_strides_[3]);
  const Area<Index> rows_ =
      per_worker.add<Index>(product({conv_.lanewise ? 1 : staged_, conv_.taps()}));
  const Area<Segment> segments_ = per_worker.add<Segment>(volume(tiling_.box) / tiling_.box[3]);
};

}  // namespace

std::unique_ptr<Algorithm> direct_forward(const Conv& conv, const Tiling& tiling,
                                          bool with_moments) {
  return std::make_unique<DirectForward>(conv, tiling, with_moments);
}

std::unique_ptr<Algorithm> direct_weight_gradient(const Conv& conv, const Tiling& tiling) {
  return std::make_unique<DirectWeightGradient>(conv, tiling);
}

}  // namespace lamella
