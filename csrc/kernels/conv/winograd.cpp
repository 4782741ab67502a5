#include "kernels/conv/winograd.h"

#include "kernels/conv/filters.h"
#include "kernels/conv/rounding.h"
#include "kernels/conv/zeros.h"

namespace lamella {
namespace {

// At each point, rows are tiles, segments are pieces, and the depth is source channels.
class WinogradForward : public Forward {
 public:
  WinogradForward(const Conv& conv, const Tiling& tiling, const Scratch& taken, bool with_sums)
      : Forward(conv, tiling, taken, with_sums) {}

  Index prepared_count() const override {
    return tiling_.prepared ? prepared_floats(conv_, tiling_) : 0;
  }

  Scratch preparing() const override { return preparing_; }

  void prepare(const Run& run, float* packed) const override {
    const Box any_box = conv_.box(tiling_.box, 0);
    run.for_each(tiling_.prepared ? filter_blocks_ : 0, [&](Index group, std::byte* scratch) {
      const Index panel = pop_digit(group, panels_.parts()), chunk = pop_digit(group, chunks_);
      filters_.transform_in(layout_.block(packed, group), any_box, tiling_.sources[chunk],
                            panels_[panel], prepared_filters(packed, group, chunk, panel),
                            filter_stride_, scratch);
    });
  }

 private:
  // One task's tiles. Its result takes the place of its patch, plane by plane.
  struct Tiles {
    Extents targets, patch;
    Slab slab;
    Grid result;
  };

  Grid compute(const Task& task) const override {
    const Extents extents = task.box.targets().extents(), target_tiles = scheme_.tiles_for(extents);
    const Slab slab = slab_for(target_tiles);
    const Tiles tiles{target_tiles, pieces_.patch_tiles(target_tiles), slab,
                      slab.grid(slabs_.in(task.scratch), scheme_.outputs_of(target_tiles),
                                padded(task.channels.count))};
    for (Index chunk = 0; chunk < chunks_; ++chunk) {
      for (Index part = 0; part < slices_.parts(); ++part) {
        transform_sources(task, tiles, tiling_.sources[chunk], slices_[part]);
        multiply_panels(task, tiles, chunk, slices_[part]);
      }
    }
    slab.transform_out(Role::kOutputs, tiles.result);
    const Grid result{tiles.result.data, extents, tiles.result.strides};
    restore_zeros(conv_, task.box,
                  source_image(task.buffers, task.group, {0, conv_.source_channels}), result,
                  task.channels.count, flags_.in(task.scratch));
    return result;
  }

  // To (points, patches, tiles, channels).
  void transform_sources(const Task& task, const Tiles& tiles, Range channels, Range slices) const {
    const Index width = scheme_.cell_width(channels.count);
    for (Index patch = 0; patch < pieces_.patches(); ++patch) {
      float* own = slabs_.in(task.scratch) + patch % slab_count_ * tiles.slab.floats();
      const Grid staged = tiles.slab.grid(own, scheme_.inputs_of(tiles.patch), width);
      if (slices.first == 0) {
        stage(source_image(task.buffers, task.group, channels), pieces_.sources(task.box, patch),
              staged.data, staged.strides);
        tiles.slab.transform_in(Role::kInputs, staged);
      }
      float* target = inputs_.in(task.scratch) + patch * volume(tiles.patch) * width;
      for (Index i = 0; i < slices.count; ++i, target += scheme_.plane_points() * input_stride_) {
        transform_planes_in(scheme_, Role::kInputs, tiles.slab.slice(staged, slices.first + i),
                            tiles.patch, {target, input_stride_, width}, work_.in(task.scratch));
      }
    }
  }

  void multiply_panels(const Task& task, const Tiles& tiles, Index chunk, Range slices) const {
    const Index channels = tiling_.sources[chunk].count;
    const Index first_point = slices.first * scheme_.plane_points();
    const Extents strides = dense_strides(tiles.patch, scheme_.cell_width(channels));
    Product product;
    product.prefetcher = &task.prefetcher;
    product.reorder = true;
    product.a = inputs_.in(task.scratch);
    product.rows =
        list_cells(tiles.targets, pieces_.target_strides(strides), rows_.in(task.scratch));
    product.row_count = volume(tiles.targets);
    product.accumulate = chunk > 0;
    product.repeats = slices.count * scheme_.plane_points();
    product.a_repeat = input_stride_, product.b_repeat = filter_stride_,
    product.c_repeat = sum_stride_;
    for_panels(panels_, task.channels, [&](Range panel) {
      const Index column = panel.first - task.channels.first, width = padded(panel.count);
      if (product.b_step != width) {
        product.b_step = product.c_step = width;
        list_pieces(task, channels, strides, tiles.patch[0] * strides[0], product);
      }
      Prefetcher weights;
      product.next_weights =
          tiling_.prepared ? nullptr : prefetch_next_panel(task, panel, chunk, weights);
      product.b = filters_for(task, chunk, panel) + first_point * filter_stride_;
      product.c = sums_.in(task.scratch);
      if (chunks_ > 1)
        product.c += (column / panels_.size * scheme_.points() + first_point) * sum_stride_;
      multiply_in_blocks(product, panel.count, kLongestChain);
      for (Index i = 0; chunk == chunks_ - 1 && i < slices.count; ++i) {
        Grid planes = tiles.slab.slice(tiles.result, slices.first + i);
        planes.data += column;
        const Transformed sums{product.c + i * scheme_.plane_points() * sum_stride_, sum_stride_,
                               width};
        transform_planes_out(scheme_, Role::kOutputs, sums, tiles.targets, width, planes,
                             work_.in(task.scratch));
      }
    });
  }

  // The pieces along a line make one segment, where their cells touch.
  void list_pieces(const Task& task, Index channels, const Extents& strides, Index patch_floats,
                   Product& product) const {
    const bool joined = pieces_.run() > 1 && pieces_.run() * channels <= kLongestChain;
    Segment* segments = segments_.in(task.scratch);
    product.segments = segments;
    product.segment_count = 0;
    product.depth = channels * (joined ? task.box.spans[2].taps.count : 1);
    for (Index piece = 0; piece < pieces_.count(); piece += joined ? pieces_.run() : 1) {
      if (!has_taps(pieces_.taps(task.box, piece))) continue;
      segments[product.segment_count++] = {pieces_.offset(piece, strides, patch_floats),
                                           piece * channels * product.b_step};
    }
  }

  const float* filters_for(const Task& task, Index chunk, Range panel) const {
    float *weights = task.buffers.weights, *own = own_filters_.in(task.scratch);
    if (tiling_.prepared)
      return prepared_filters(weights, task.group, chunk, panel.first / panels_.size);
    filters_.transform_in(layout_.block(weights, task.group), task.box, tiling_.sources[chunk],
                          panel, own, filter_stride_, task.scratch);
    return own;
  }

  float* prepared_filters(float* packed, Index group, Index chunk, Index panel) const {
    const Index block = (group * chunks_ + chunk) * panels_.parts() + panel;
    return prepared(packed) + block * scheme_.points() * filter_stride_;
  }

  Slab slab_for(const Extents& tiles) const {
    const Extents patch = pieces_.patch_tiles(tiles);
    const Extents inputs = scheme_.inputs_of(patch), outputs = scheme_.outputs_of(tiles);
    return {scheme_, patch,
            std::max(inputs[2] * inputs[3] * source_width_,
                     outputs[2] * outputs[3] * padded(tiling_.targets.largest()))};
  }

  const Scheme scheme_ = tiling_.scheme;
  const Index chunks_ = tiling_.sources.parts();
  // The points of the depth. One at a time, far less has to stay in the cache. But a task that
  // transforms its own filters gets all points at once.
  const Split slices_{scheme_.axes[0].points, tiling_.prepared ? 1 : scheme_.axes[0].points};
  const Index points_at_once_ = slices_.size * scheme_.plane_points();
  const Index slab_count_ = slices_.parts() > 1 ? pieces_.patches() : 1;

  const Extents tiles_ = scheme_.tiles_for(tiling_.box), patch_tiles_ = pieces_.patch_tiles(tiles_);
  const Index source_width_ = scheme_.cell_width(tiling_.sources.largest());
  const Index input_stride_ = point_stride(pieces_.patches() * volume(patch_tiles_), source_width_);
  const Index sum_stride_ = point_stride(volume(tiles_), panels_.size);
  const Index filter_stride_ = filter_stride(conv_, tiling_);
  const Index filter_blocks_ = product({conv_.groups, chunks_, panels_.parts()});

  const Filters filters_{per_worker, conv_, scheme_, panels_.size};
  const Scratch preparing_ = per_worker;
  const Area<float> slabs_ = per_worker.add(product({slab_count_, slab_for(tiles_).floats()}));
  const Area<float> work_ = per_worker.add(
      transform_work(scheme_, std::max(scheme_.inputs_of(patch_tiles_)[3] * source_width_,
                                       scheme_.outputs_of(tiles_)[3] * panels_.size)));
  const Area<float> inputs_ = per_worker.add(points_at_once_ * input_stride_);
  // Over several chunks, all sums have to be kept.
  const Area<float> sums_ =
      per_worker.add(sum_stride_ * (chunks_ == 1 ? points_at_once_
                                                 : ceil_div(tiling_.targets.size, panels_.size) *
                                                       scheme_.points()));
  const Area<float> own_filters_ =
      per_worker.add(tiling_.prepared ? 0 : scheme_.points() * filter_stride_);
  const Area<Index> rows_ = per_worker.add<Index>(volume(tiles_));
  const Area<Segment> segments_ = per_worker.add<Segment>(pieces_.count());
  const Area<std::uint8_t> flags_ =
      per_worker.add<std::uint8_t>(volume(conv_.sources_for(tiling_.box)));
};

}  // namespace

Shared<Algorithm> winograd_forward(const Conv& conv, const Tiling& tiling, const Scratch& taken,
                                   bool with_sums) {
  return share<WinogradForward>(conv, tiling, taken, with_sums);
}

}  // namespace lamella
