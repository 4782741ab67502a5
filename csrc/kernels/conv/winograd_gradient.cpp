#include "kernels/conv/winograd_gradient.h"

#include "kernels/conv/filters.h"
#include "kernels/conv/rounding.h"

namespace lamella {
namespace {

// Neighbouring lines become one, as far as their cells are evenly spaced.
Extents join_lines(Extents extents, const Extents& strides) {
  for (int axis = 2; axis >= 0; --axis) {
    if (extents[axis] > 1 && strides[axis] != extents[3] * strides[3]) break;
    extents[3] *= std::exchange(extents[axis], 1);
  }
  return extents;
}

// One factor of the product, for one box.
struct Side {
  Side(const Scheme& scheme, Role role, const Extents& tiles, Index channels)
      : role(role),
        tiles(tiles),
        cells(role == Role::kInputs ? scheme.inputs_of(tiles) : scheme.outputs_of(tiles)),
        width(role == Role::kInputs ? scheme.cell_width(channels) : padded(channels)),
        slab(scheme, tiles, cells[2] * cells[3] * width),
        strides(dense_strides(tiles, width <= 2 * kLineFloats ? width : odd_lines(width))) {}

  Index transformed_floats() const { return tiles[0] * strides[0]; }

  Role role;
  Extents tiles, cells;
  Index width;
  Slab slab;
  Extents strides;  // of the transformed tiles
};

// At each point, rows are pairs of a piece and a source channel, segments are lines of tiles, and
// the depth runs along a line.
class WinogradWeightGradient : public WeightGradient {
 public:
  WinogradWeightGradient(const Conv& conv, const Tiling& tiling, const Scratch& taken)
      : WeightGradient(conv, tiling, taken) {}

 private:
  void compute(const Task& task) const override {
    bool started = false;
    for (Index number = task.boxes.first; number < task.boxes.end(); ++number) {
      task.check_interrupt();
      const Box box = conv_.box(tiling_.box, number);
      if (!volume(box.targets().extents())) continue;
      Prefetcher prefetcher = plan_prefetch(task, number, box);
      add_box(task, box, std::exchange(started, true), prefetcher);
    }
    float* sums = sums_.in(task.scratch);
    if (!started) std::fill_n(sums, scheme_.points() * sum_stride_, 0.f);
    filters_.transform_out(sums, sum_stride_, conv_.box(tiling_.box, 0), task.sums, task.scratch);
  }

  void add_box(const Task& task, const Box& box, bool accumulate, Prefetcher& prefetcher) const {
    const Extents tiles = scheme_.tiles_for(box.targets().extents());
    const Side inputs(scheme_, Role::kInputs, pieces_.patch_tiles(tiles), task.sources.count);
    const Side grads(scheme_, Role::kOutputs, tiles, task.targets.count);
    // Boxes are whole tiles, so what a last tile adds lies outside the image and is staged as zero.
    Region targets = box.targets();
    for (int axis = 0; axis < 3; ++axis) targets.axes[axis].count = grads.cells[axis + 1];

    Product product = describe_product(task, inputs, grads);
    product.accumulate = accumulate, product.prefetcher = &prefetcher;
    for (Index slice = 0; slice < scheme_.axes[0].points; ++slice) {
      // Slabs are kept for the next slice. With only one, they all share their memory.
      float* slab = slabs_.in(task.scratch);
      for (Index patch = 0; patch < pieces_.patches(); ++patch) {
        transform(source_image(task.buffers, task.group, task.sources), pieces_.sources(box, patch),
                  inputs, slice, slab,
                  {inputs_.in(task.scratch) + patch * inputs.transformed_floats(), input_stride_,
                   inputs.strides[3]},
                  task.scratch);
        if (deep_) slab += inputs.slab.floats();
      }
      transform(target_image(task.buffers, task.group, task.targets), targets, grads, slice, slab,
                {grads_.in(task.scratch), grad_stride_, grads.strides[3]}, task.scratch);
      multiply_slice(task, product, slice);
    }
  }

  void transform(const Image& image, const Region& region, const Side& side, Index slice,
                 float* slab, const Transformed& target, std::byte* scratch) const {
    Grid cells = side.slab.grid(slab, side.cells, side.width);
    const bool as_it_lies = !deep_ && image.holds(region) && side.width % kLanes == 0 &&
                            image.strides(region)[3] == side.width &&
                            image.channels.count == side.width;
    if (as_it_lies) {
      cells = image.view(region);
    } else if (slice == 0) {
      stage(image, region, cells.data, cells.strides);
      side.slab.transform_in(side.role, cells);
    }
    transform_planes_in(scheme_, side.role, side.slab.slice(cells, slice), side.tiles, target,
                        work_.in(scratch));
  }

  Product describe_product(const Task& task, const Side& inputs, const Side& grads) const {
    Index* row = rows_.in(task.scratch);
    for (Index piece = 0; piece < pieces_.count(); ++piece) {
      const Index first = pieces_.offset(piece, inputs.strides, inputs.transformed_floats());
      for (Index channel = 0; channel < task.sources.count; ++channel) *row++ = first + channel;
    }
    const Extents steps = pieces_.target_strides(inputs.strides);
    const Extents lines = join_lines(grads.tiles, steps);
    Product product;
    product.rows = rows_.in(task.scratch), product.row_count = row - product.rows;
    product.segments = segments_.in(task.scratch);
    product.segment_count = list_lines(lines, steps, grads.strides, segments_.in(task.scratch));
    product.depth = lines[3];
    product.a_step = steps[3], product.b_step = grads.strides[3], product.c_step = grads.width;
    product.a_repeat = input_stride_, product.b_repeat = grad_stride_,
    product.c_repeat = sum_stride_;
    return product;
  }

  // With several panels it goes a point at a time, so that its inputs stay in the cache.
  void multiply_slice(const Task& task, Product& product, Index slice) const {
    const Index points = scheme_.plane_points();
    product.repeats = task.targets.count <= panels_.size ? points : 1;
    for (Index point = 0; point < points; point += product.repeats) {
      product.a = inputs_.in(task.scratch) + point * input_stride_;
      for_panels(panels_, {0, task.targets.count}, [&](Range panel) {
        product.b = grads_.in(task.scratch) + point * grad_stride_ + panel.first;
        product.c = sums_.in(task.scratch) + (slice * points + point) * sum_stride_ + panel.first;
        multiply_in_blocks(product, panel.count, kLongestChain);
      });
    }
  }

  const Scheme scheme_ = tiling_.scheme;
  const bool deep_ = !scheme_.axes[0].plain();
  const Extents tiles_ = scheme_.tiles_for(tiling_.box);
  const Side most_inputs_{scheme_, Role::kInputs, pieces_.patch_tiles(tiles_),
                          tiling_.sources.largest()};
  const Side most_grads_{scheme_, Role::kOutputs, tiles_, tiling_.targets.largest()};
  const Index row_count_ = pieces_.count() * tiling_.sources.largest();
  const Index input_stride_ = point_stride(pieces_.patches(), most_inputs_.transformed_floats());
  const Index grad_stride_ = point_stride(1, most_grads_.transformed_floats());
  const Index sum_stride_ = point_stride(row_count_, most_grads_.width);

  const Filters filters_{per_worker, conv_, scheme_, tiling_.targets.largest()};
  const Area<float> slabs_ = per_worker.add(
      deep_ ? product({pieces_.patches(), most_inputs_.slab.floats()}) + most_grads_.slab.floats()
            : std::max(most_inputs_.slab.floats(), most_grads_.slab.floats()));
  const Area<float> work_ =
      per_worker.add(transform_work(scheme_, std::max(most_inputs_.cells[3] * most_inputs_.width,
                                                      most_grads_.cells[3] * most_grads_.width)));
  const Area<float> inputs_ = per_worker.add(scheme_.plane_points() * input_stride_);
  const Area<float> grads_ = per_worker.add(scheme_.plane_points() * grad_stride_);
  const Area<float> sums_ = per_worker.add(scheme_.points() * sum_stride_);
  const Area<Index> rows_ = per_worker.add<Index>(row_count_);
  const Area<Segment> segments_ = per_worker.add<Segment>(volume(tiles_) / tiles_[3]);
};

}  // namespace

Shared<Algorithm> winograd_weight_gradient(const Conv& conv, const Tiling& tiling,
                                           const Scratch& taken) {
  return share<WinogradWeightGradient>(conv, tiling, taken);
}

}  // namespace lamella
