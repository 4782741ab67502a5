#include "kernels/conv/direct.h"

#include "kernels/bfloat16.h"
#include "kernels/conv/forward.h"
#include "kernels/registry.h"

namespace lamella {
namespace {

Terms terms_of(const Conv& conv) { return conv.pairs ? Terms::kPairs : Terms::kPlain; }

// Rows are targets, segments are taps, and the depth is source channels. In bfloat16, the first
// half of a chunk's channels is paired with the second.
class DirectForward : public Forward {
 public:
  DirectForward(const Conv& conv, const Tiling& tiling, const Scratch& taken, bool with_sums)
      : Forward(conv, tiling, taken, with_sums) {}

  Index prepared_count() const override { return conv_.pairs ? layout_.count() : 0; }

  void prepare(const Run& run, float* packed) const override {
    if (!conv_.pairs) return;
    const Index blocks = conv_.groups * layout_.panels.parts() * tiling_.sources.parts();
    run.for_each(blocks, [&](Index group, std::byte*) {
      const Range sources = tiling_.sources[pop_digit(group, tiling_.sources.parts())];
      const Range panel = layout_.panels[pop_digit(group, layout_.panels.parts())];
      const Index width = padded(panel.count), half = ceil_div(sources.count, 2) * width;
      for (Index tap = 0; tap < layout_.taps; ++tap) {
        pair_up(layout_.block(packed, group).at(panel, tap, sources.first),
                layout_.block(prepared(packed), group).at(panel, tap, sources.first), half, half,
                sources.count * width);
      }
    });
  }

 private:
  Finish remaining(const Finish& finish) const override { return finish.after_bias(); }

  double copying_work(const Task& task) const override {
    const bool staged = task.buffers.source_norm || conv_.taps() > 1;
    return Forward::copying_work(task, staged ? members(task) * conv_.source_channels : 0);
  }

  Index members(const Task& task) const {
    return ceil_div(task.channels.count, conv_.target_channels);
  }

  Grid compute(const Task& task) const override {
    const Grid result = place_result(task);
    const Finish& finish = task.buffers.finish;
    Segment* segments = segments_.in(task.scratch);
    Product product;
    product.prefetcher = &task.prefetcher;
    product.reorder = true;
    product.row_count = volume(result.extents);
    product.segments = segments;
    product.c_step = result.strides[3];
    product.terms = terms_of(conv_);
    product.relu = finish.relu && !finish.addend;

    const Range bundle{task.group, members(task)};
    const Range targets{task.channels.first, task.channels.count / bundle.count};
    const Index chunks = tiling_.sources.parts();
    for (Index chunk = 0; chunk < chunks; ++chunk) {
      const Range sources = tiling_.sources[chunk];
      const Grid patch = read_sources(task, across(bundle, sources));
      if (chunk == 0)
        product.rows =
            list_cells(result.extents, conv_.target_strides(patch.strides), rows_.in(task.scratch));
      // The taps along a line make one segment, where both their cells and their weights touch.
      const Stretch across = task.box.spans[2].taps;
      const bool joined = chunks == 1 && !conv_.pairs && across.step == 1 &&
                          patch.strides[3] == sources.count && sources.count < 2 * kLanes;
      const Index run = joined ? across.count : 1;
      product.depth = conv_.pairs ? ceil_div(sources.count, 2) : run * sources.count;
      product.segment_count = volume(task.box.taps()) / run;
      product.accumulate = chunk > 0;
      product.b_step = 0;
      for (Index member = 0; member < bundle.count; ++member) {
        const Index group = bundle.first + member;
        product.a = patch.data + member * sources.count;
        for_panels(panels_, targets, [&](Range panel) {
          const PackedBlock weights = weights_for(task, group, panel, sources);
          if (product.b_step != padded(panel.count)) {
            product.b_step = padded(panel.count);
            list_taps(task.box, patch.strides, run, weights.sources.count * product.b_step,
                      segments);
          }
          Prefetcher next_weights;
          product.next_weights = prefetch_next_panel(task, panel, chunk, next_weights);
          product.b = weights.at(panel, 0, sources.first);
          product.c = result.data + member * targets.count + panel.first - targets.first;
          const PanelBias bias(finish.bias,
                               {group * conv_.target_channels + panel.first, panel.count});
          product.bias =
              chunk == chunks - 1 && (finish.bias || product.relu) ? bias.vectors : nullptr;
          multiply_in_blocks(product, panel.count);
        });
      }
    }
    return result;
  }

  // A task that packs for itself takes as much at a time as lies together in the public layout.
  PackedBlock weights_for(const Task& task, Index group, Range panel, Range sources) const {
    float* weights = task.buffers.weights;
    if (!tiling_.packs_itself)
      return layout_.block(conv_.pairs ? prepared(weights) : weights, group);
    const PackedBlock block{packed_.in(task.scratch), layout_.taps,
                            conv_.transposed ? task.channels : panel, sources};
    if (panel.first == block.targets.first)
      pack_block(conv_, weights, group, block.targets, sources, block);
    return block;
  }

  // In the target itself, if whole vectors fit there.
  Grid place_result(const Task& task) const {
    const Grid target =
        target_image(task.buffers, task.group, task.channels).view(task.box.targets());
    if (task.channels.count % kLanes == 0 && target.evenly_spaced()) return target;
    return {result_.in(task.scratch), target.extents,
            dense_strides(target.extents, padded(task.channels.count))};
  }

  // From the source itself, if each cell is read once and as it is.
  Grid read_sources(const Task& task, Range channels) const {
    const Image image = source_image(task.buffers, task.group, channels);
    const Region region = task.box.sources();
    if (!conv_.pairs && volume(task.box.taps()) == 1 && image.holds(region))
      return image.view(region);
    const Grid patch{patch_.in(task.scratch), region.extents(), patch_strides_};
    stage(image, region, patch.data, patch.strides, &task.prefetcher);
    if (conv_.pairs) {
      const Index half = ceil_div(channels.count, 2);
      for_lines(patch.extents, [&](Index n, Index z, Index y) {
        float* cell = patch.line(n, z, y);
        for (Index x = 0; x < patch.extents[3]; ++x, cell += pitch_)
          pair_up(cell, cell, half, half, channels.count);
      });
    }
    return patch;
  }

  void list_taps(const Box& box, const Extents& patch_strides, Index run, Index tap_floats,
                 Segment* segment) const {
    const auto& spans = box.spans;
    for_lines(box.taps(), [&](Index, Index z, Index y) {
      for (Index x = 0; x < spans[2].taps.count; x += run) {
        const Index tap = conv_.tap_number(spans[0].taps[z], spans[1].taps[y], spans[2].taps[x]);
        *segment++ = {line_offset(patch_strides, 0, z, y) + x * patch_strides[3], tap * tap_floats};
      }
    });
  }

  const Extents patch_extents_ = conv_.sources_for(tiling_.box);
  const Index pitch_ = tiling_.bundle == 1
                           ? tiling_.sources.largest()
                           : column_friendly_pitch(tiling_.bundle * conv_.source_channels);
  const Area<float> patch_ = per_worker.add(product({volume(patch_extents_), pitch_}));
  const Extents patch_strides_ = dense_strides(patch_extents_, pitch_);
  const Area<float> result_ =
      per_worker.add(volume(tiling_.box) * padded(tiling_.bundle * tiling_.targets.size));
  const Area<Index> rows_ = per_worker.add<Index>(volume(tiling_.box));
  const Area<Segment> segments_ = per_worker.add<Segment>(conv_.taps());
  const Area<float> packed_ =
      per_worker.add(tiling_.packs_itself
                         ? product({conv_.taps(), pitch_,
                                    conv_.transposed ? padded(tiling_.targets.size) : panels_.size})
                         : 0);
};

// Rows are pairs of a tap and a source channel, segments are lines of targets, and the depth runs
// along a line.
class DirectWeightGradient : public WeightGradient {
 public:
  DirectWeightGradient(const Conv& conv, const Tiling& tiling, const Scratch& taken)
      : WeightGradient(conv, tiling, taken) {}

 private:
  void compute(const Task& task) const override {
    float* patch = patch_.in(task.scratch);
    const Range depth = task.sums.sources;
    const Extents strides = conv_.target_strides(patch_strides_);
    Product product;
    product.rows = list_rows(depth.count, rows_.in(task.scratch));
    product.row_count = depth.count * conv_.taps();
    product.a = patch;
    product.a_step = strides[3];
    product.segments = segments_.in(task.scratch);
    product.c_step = task.sums.pitch;
    product.terms = terms_of(conv_);
    const Range targets = task.sums.targets;
    product.repeats = task.targets.count / targets.count;
    product.a_repeat = depth.count, product.b_repeat = targets.count;
    product.c_repeat = product.row_count * product.c_step;

    for (Index number = task.boxes.first; number < task.boxes.end(); ++number) {
      task.check_interrupt();
      const Box box = conv_.box(tiling_.box, number);
      const Extents extents = box.targets().extents();
      if (!volume(extents)) continue;
      Prefetcher prefetcher = plan_prefetch(task, number, box);
      product.prefetcher = &prefetcher;
      stage(source_image(task.buffers, task.group, task.sources), box.sources(), patch,
            patch_strides_);
      const Grid grads = read_grads(task, box.targets());
      product.b_step = grads.strides[3];
      product.segment_count =
          list_lines(extents, strides, grads.strides, segments_.in(task.scratch));
      product.depth = conv_.pairs ? pair_lines(box, patch, grads.data) : extents[3];
      for_panels(panels_, targets, [&](Range panel) {
        const Index column = panel.first - targets.first;
        product.b = grads.data + column;
        product.c = task.sums.data + column;
        multiply_in_blocks(product, panel.count);
      });
      product.accumulate = true;
    }
    if (product.accumulate) return;
    for (Index row = 0; row < product.repeats * product.row_count; ++row) {
      std::fill_n(task.sums.row(0, row), padded(targets.count), 0.f);
    }
  }

  // From the image itself, unless a walk down its cells would keep to a small part of the cache, or
  // would often load vectors that straddle cache lines.
  Grid read_grads(const Task& task, const Region& region) const {
    const Image image = target_image(task.buffers, task.group, task.targets);
    const Grid own = image.view(region);
    const auto [n, z, y, x] = own.extents;
    const Index last = image.offset(region, n - 1, z - 1, y - 1, x - 1);
    const Index pitch = own.strides[3], rereads = conv_.taps() * task.sums.sources.count;
    const bool fast = pitch % (8 * kLineFloats) != 0 && (pitch % kLanes == 0 || rereads <= 64);
    // Products read whole vectors. What lies past a cell's channels only reaches unused sums.
    if (fast && !conv_.pairs && last + padded(task.targets.count) <= conv_.target_count())
      return own;
    const Grid staged{grads_.in(task.scratch), own.extents, grad_strides_};
    stage(image, region, staged.data, staged.strides);
    return staged;
  }

  // Pairs the first half of each line of targets with the second. Returns the length of a half.
  Index pair_lines(const Box& box, float* patch, float* grads) const {
    const Extents sources = box.sources().extents(), targets = box.targets().extents();
    const Index half = ceil_div(targets[3], 2), grad_pitch = grad_strides_[3];
    for_lines(sources, [&](Index n, Index z, Index y) {
      float* line = patch + line_offset(patch_strides_, n, z, y);
      pair_up(line, line, conv_.axes[2].sources_for(half) * pitch_,
              half * conv_.axes[2].stride * pitch_, sources[3] * pitch_);
    });
    for_lines(targets, [&](Index n, Index z, Index y) {
      float* line = grads + line_offset(grad_strides_, n, z, y);
      pair_up(line, line, half * grad_pitch, half * grad_pitch, targets[3] * grad_pitch);
    });
    return half;
  }

  const Index* list_rows(Index channels, Index* rows) const {
    Index* row = rows;
    for_lines(conv_.kernel, [&](Index, Index z, Index y) {
      for (Index x = 0; x < conv_.kernel[3]; ++x) {
        const Index first = line_offset(patch_strides_, 0, z, y) + x * pitch_;
        for (Index channel = 0; channel < channels; ++channel) *row++ = first + channel;
      }
    });
    return rows;
  }

  const Index staged_ = tiling_.bundle * tiling_.sources.largest();
  const Index pitch_ = staged_ < kLanes ? staged_ : column_friendly_pitch(staged_);
  const Extents patch_extents_ = conv_.sources_for(tiling_.box);
  const Area<float> patch_ = per_worker.add(product({volume(patch_extents_), pitch_}));
  const Extents patch_strides_ = dense_strides(patch_extents_, pitch_);
  const Extents grad_strides_ =
      dense_strides(tiling_.box, column_friendly_pitch(tiling_.bundle* tiling_.targets.largest()));
  const Area<float> grads_ = per_worker.add(volume(tiling_.box) * grad_strides_[3]);
  const Area<Index> rows_ = per_worker.add<Index>(product({staged_, conv_.taps()}));
  const Area<Segment> segments_ = per_worker.add<Segment>(volume(tiling_.box) / tiling_.box[3]);
};

const Registration registration{"direct_conv", construct_forward<direct_forward>};

}  // namespace

Shared<Algorithm> direct_forward(const Conv& conv, const Tiling& tiling, const Scratch& taken,
                                 bool with_sums) {
  require(tiling.scheme.points() == 1 && !conv.lanewise, "the direct method cannot run this");
  return share<DirectForward>(conv, tiling, taken, with_sums);
}

Shared<Algorithm> direct_weight_gradient(const Conv& conv, const Tiling& tiling,
                                         const Scratch& taken) {
  return share<DirectWeightGradient>(conv, tiling, taken);
}

}  // namespace lamella
