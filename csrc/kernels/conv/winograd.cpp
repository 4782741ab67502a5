// Winograd's method: transform a box of tiles, multiply at each point, and transform back.
#include "kernels/conv/algorithm.h"

namespace lamella {
namespace {

constexpr Extents kOneTile{1, 1, 1, 1};

// The floats between the matrices of two points: an odd number of cache lines.
Index point_stride(Index rows, Index width) { return odd_lines(product({rows, width}) + kLanes); }

// Thin cells are staged and transformed without padding, since a product reads only real channels.
Index cell_width(Index channels) { return channels < kLanes ? channels : padded(channels); }

// Calls `body(cell, tap)` for each cell of a grid of filter taps; `tap` is -1 past the piece's own.
template <class Body>
void for_taps(const Conv& conv, const Pieces::Piece& piece, const Grid& filter, const Body& body) {
  const auto& taps = piece.taps;
  for_lines(filter.extents, [&](Index, Index z, Index y) {
    for (Index x = 0; x < filter.extents[3]; ++x) {
      const bool real = z < taps[0].count && y < taps[1].count && x < taps[2].count;
      body(filter.line(0, z, y) + x * filter.strides[3],
           real ? conv.tap_number(taps[0][z], taps[1][y], taps[2][x]) : -1);
    }
  });
}

class WinogradForward : public Forward {
 public:
  WinogradForward(const Conv& conv, const Tiling& tiling, const Scratch& taken, bool with_sums)
      : Forward(conv, tiling, taken, with_sums) {}

  Index prepared_count() const override {
    return tiling_.prepared ? product({filter_blocks_, scheme_.points(), filter_stride_}) : 0;
  }

  void prepare(const Run& run, float* packed) const override {
    const Box any_box = conv_.box(tiling_.box, 0);
    run.for_each(tiling_.prepared ? filter_blocks_ : 0, [&](Index group, std::byte* scratch) {
      const Index panel = pop_digit(group, panels_.parts()), chunk = pop_digit(group, chunks_);
      const Index piece = pop_digit(group, pieces_.count());
      transform_filters(packed, group, pieces_.of(any_box, piece), tiling_.sources[chunk],
                        panels_[panel], prepared_filters(packed, group, piece, chunk, panel),
                        scratch);
    });
  }

 private:
  Grid compute(const Task& task) const override {
    const Extents extents = task.box.targets().extents(), tiles = scheme_.tiles_for(extents);
    const Extents outputs = scheme_.outputs_of(tiles), inputs = scheme_.inputs_of(tiles);
    // The result takes the place of the patch, which is dead once the last part is transformed.
    float *patch = patch_.in(task.scratch), *work = work_.in(task.scratch);
    const Grid result{patch, extents, dense_strides(outputs, padded(task.channels.count))};
    Index last_piece = pieces_.count() - 1;
    while (!volume(pieces_.of(task.box, last_piece).tap_extents())) --last_piece;
    bool may_hold_zeros = reads_only_padding(conv_, task.box);

    Product product;
    product.ahead = &task.ahead;
    product.reorder = true;
    product.a = inputs_.in(task.scratch);
    product.row_count = volume(tiles);
    product.repeats = scheme_.points();
    product.a_repeat = input_stride_, product.b_repeat = filter_stride_,
    product.c_repeat = sum_stride_;
    for (Index number = 0; number <= last_piece; ++number) {
      const Pieces::Piece piece = pieces_.of(task.box, number);
      if (!volume(piece.tap_extents())) continue;
      for (Index chunk = 0; chunk < chunks_; ++chunk) {
        const Range sources = tiling_.sources[chunk];
        const Index width = cell_width(sources.count);
        const Grid staged{patch, inputs, dense_strides(inputs, width)};
        may_hold_zeros |= stage(source_image(task.buffers, task.group, sources), piece.sources,
                                patch, staged.strides, chunk == 0 && !may_hold_zeros);
        transform_in(scheme_, Role::kInputs, staged, tiles, width,
                     {inputs_.in(task.scratch), input_stride_, width}, work);
        product.rows = list_rows(product.row_count, width, rows_.in(task.scratch));
        product.depth = sources.count;

        for_panels(panels_, task.channels, [&](Range panel) {
          const Index column = panel.first - task.channels.first, panel_width = padded(panel.count);
          float* filters = filters_.in(task.scratch);
          if (tiling_.prepared) {
            filters = prepared_filters(task.buffers.weights, task.group, number, chunk,
                                       panel.first / panels_.size);
          } else {
            transform_filters(task.buffers.weights, task.group, piece, sources, panel, filters,
                              task.scratch);
          }
          Lookahead weights;
          product.next_weights =
              tiling_.prepared ? nullptr : look_past(task, panel, chunk, weights);
          product.b = filters;
          product.b_step = product.c_step = panel_width;
          product.c = sums_.in(task.scratch) +
                      (one_part_ ? 0 : column / panels_.size * product.repeats * sum_stride_);
          multiply(product, panel.count);
          if (number == last_piece && chunk == chunks_ - 1) {
            transform_out(scheme_, Role::kOutputs, {product.c, sum_stride_, panel_width}, tiles,
                          panel_width, {result.data + column, outputs, result.strides}, work);
          }
        });
        product.accumulate = true;
      }
    }
    // The transforms turn exact zeros into noise, which a ReLU would then let through.
    if (may_hold_zeros) {
      restore_zeros(conv_, task.box,
                    source_image(task.buffers, task.group, {0, conv_.source_channels}), result,
                    task.channels.count, flags_.in(task.scratch));
    }
    return result;
  }

  float* prepared_filters(float* packed, Index group, Index piece, Index chunk, Index panel) const {
    const Index block =
        ((group * pieces_.count() + piece) * chunks_ + chunk) * panels_.parts() + panel;
    return prepared(packed) + block * scheme_.points() * filter_stride_;
  }

  // From packed weights to (points, source channels, panel width).
  void transform_filters(float* weights, Index group, const Pieces::Piece& piece, Range sources,
                         Range panel, float* filters, std::byte* scratch) const {
    const Split runs{sources.count * padded(panel.count), kFilterRun};
    for (Index i = 0; i < runs.parts(); ++i) {
      const Range run = runs[i];
      const Grid taps{taps_.in(scratch), scheme_.taps(), dense_strides(scheme_.taps(), run.count)};
      for_taps(conv_, piece, taps, [&](float* cell, Index tap) {
        if (tap < 0) return (void)std::fill_n(cell, run.count, 0.f);
        const float* from = layout_.block(weights, group).at(panel, tap, sources.first) + run.first;
        for (Index at = 0; at < run.count; at += kLanes) store(cell + at, load(from + at));
      });
      transform_in(scheme_, Role::kFilter, taps, kOneTile, run.count,
                   {filters + run.first, filter_stride_, 0}, work_.in(scratch));
    }
  }

  const Scheme scheme_ = tiling_.scheme;
  const Pieces pieces_{conv_, scheme_};
  const Index chunks_ = tiling_.sources.parts();
  const bool one_part_ = chunks_ * pieces_.count() == 1;
  const Extents tiles_ = scheme_.tiles_for(tiling_.box);
  const Index source_width_ = padded(tiling_.sources.largest());
  const Index input_stride_ = point_stride(volume(tiles_), source_width_);
  const Index sum_stride_ = point_stride(volume(tiles_), panels_.size);
  const Index filter_stride_ = point_stride(tiling_.sources.largest(), panels_.size);
  const Index filter_blocks_ = product({conv_.groups, pieces_.count(), chunks_, panels_.parts()});

  const Area<float> patch_ =
      per_worker.add(std::max(volume(scheme_.inputs_of(tiles_)) * source_width_,
                              volume(scheme_.outputs_of(tiles_)) * padded(tiling_.targets.size)));
  const Area<float> work_ = per_worker.add(std::max(
      transform_work(scheme_, scheme_.inputs_of(tiles_), std::max(source_width_, panels_.size)),
      transform_work(scheme_, scheme_.taps(), kFilterRun)));
  const Area<float> inputs_ = per_worker.add(scheme_.points() * input_stride_);
  const Area<float> sums_ =
      per_worker.add((one_part_ ? 1 : ceil_div(tiling_.targets.size, panels_.size)) *
                     scheme_.points() * sum_stride_);
  const Area<float> filters_ =
      per_worker.add(tiling_.prepared ? 0 : scheme_.points() * filter_stride_);
  const Area<float> taps_ = per_worker.add(volume(scheme_.taps()) * kFilterRun);
  const Area<Index> rows_ = per_worker.add<Index>(volume(tiles_));
  const Area<std::uint8_t> flags_ =
      per_worker.add<std::uint8_t>(volume(conv_.sources_for(tiling_.box)));
};

// At each point, rows are source channels and the depth is tiles.
class WinogradWeightGradient : public WeightGradient {
 public:
  WinogradWeightGradient(const Conv& conv, const Tiling& tiling, const Scratch& taken)
      : WeightGradient(conv, tiling, taken, Pieces(conv, tiling.scheme).count()) {}

 private:
  void compute(const Task& task) const override {
    const Index source_pitch = task.sources.count < kLanes
                                   ? task.sources.count
                                   : column_friendly_pitch(task.sources.count),
                target_width = padded(task.targets.count);
    const Transformed inputs{inputs_.in(task.scratch), input_stride_, source_pitch};
    const Transformed deltas{deltas_.in(task.scratch), delta_stride_,
                             column_friendly_pitch(target_width)};
    float* sums = sums_.in(task.scratch);
    Product product;
    product.rows = list_rows(task.sources.count, 1, rows_.in(task.scratch));
    product.row_count = task.sources.count;
    product.a_step = source_pitch;
    product.b_step = deltas.tile_stride;
    product.c_step = target_width;

    for (Index number = task.boxes.first; number < task.boxes.end(); ++number) {
      task.check_interrupt();
      const Box box = conv_.box(tiling_.box, number);
      const Extents tiles = scheme_.tiles_for(box.targets().extents());
      if (!volume(tiles)) continue;
      Lookahead ahead = look_ahead(task, number, box);
      product.ahead = &ahead;
      // Boxes are whole tiles, so what a last tile adds lies outside the image and is staged as
      // zero.
      Region targets = box.targets();
      for (int axis = 0; axis < 3; ++axis)
        targets.axes[axis].count = scheme_.outputs_of(tiles)[axis + 1];
      transform(source_image(task.buffers, task.group, task.sources),
                pieces_.of(box, task.piece).sources, Role::kInputs, tiles, inputs, task.scratch);
      transform(target_image(task.buffers, task.group, task.targets), targets, Role::kOutputs,
                tiles, deltas, task.scratch);
      product.depth = volume(tiles);
      for (Index point = 0; point < scheme_.points(); ++point) {
        product.a = inputs.data + point * input_stride_;
        for_panels(panels_, {0, task.targets.count}, [&](Range panel) {
          product.b = deltas.data + point * delta_stride_ + panel.first;
          product.c = sums + point * sum_stride_ + panel.first;
          multiply(product, panel.count);
        });
      }
      product.accumulate = true;
    }
    if (!product.accumulate) std::fill_n(sums, scheme_.points() * sum_stride_, 0.f);
    write_part(task, sums);
  }

  void transform(const Image& image, const Region& region, Role role, const Extents& tiles,
                 const Transformed& target, std::byte* scratch) const {
    const Index channels = image.channels.count;
    const Index width = role == Role::kInputs ? cell_width(channels) : padded(channels);
    const Grid staged{patch_.in(scratch), region.extents(), dense_strides(region.extents(), width)};
    stage(image, region, staged.data, staged.strides);
    transform_in(scheme_, role, staged, tiles, width, target, work_.in(scratch));
  }

  void write_part(const Task& task, float* sums) const {
    const Pieces::Piece piece = pieces_.of(conv_.box(tiling_.box, 0), task.piece);
    const Index width = padded(task.targets.count);
    const Split runs{task.sources.count, std::max<Index>(kFilterRun / width, 1)};
    for (Index i = 0; i < runs.parts(); ++i) {
      const Range run = runs[i];
      const Grid taps{taps_.in(task.scratch), scheme_.taps(),
                      dense_strides(scheme_.taps(), run.count * width)};
      transform_out(scheme_, Role::kFilter, {sums + run.first * width, sum_stride_, 0}, kOneTile,
                    run.count * width, taps, work_.in(task.scratch));
      for_taps(conv_, piece, taps, [&](const float* cell, Index tap) {
        for (Index row = 0; tap >= 0 && row < run.count; ++row, cell += width) {
          float* to = task.sums.row(tap, run.first + row);
          for (Index at = 0; at < width; at += kLanes) store(to + at, load(cell + at));
        }
      });
    }
  }

  const Scheme scheme_ = tiling_.scheme;
  const Pieces pieces_{conv_, scheme_};
  const Extents tiles_ = scheme_.tiles_for(tiling_.box);
  const Index source_width_ = padded(tiling_.sources.largest());
  const Index target_width_ = padded(tiling_.targets.largest());
  const Index widest_ = std::max(source_width_, target_width_);
  const Index longest_run_ = std::max(kFilterRun, target_width_);
  const Index input_stride_ = point_stride(volume(tiles_), column_friendly_pitch(source_width_));
  const Index delta_stride_ = point_stride(volume(tiles_), column_friendly_pitch(target_width_));
  const Index sum_stride_ = point_stride(tiling_.sources.largest(), target_width_);

  const Area<float> patch_ = per_worker.add(volume(scheme_.inputs_of(tiles_)) * widest_);
  const Area<float> work_ =
      per_worker.add(std::max(transform_work(scheme_, scheme_.inputs_of(tiles_), widest_),
                              transform_work(scheme_, scheme_.taps(), longest_run_)));
  const Area<float> inputs_ = per_worker.add(scheme_.points() * input_stride_);
  const Area<float> deltas_ = per_worker.add(scheme_.points() * delta_stride_);
  const Area<float> sums_ = per_worker.add(scheme_.points() * sum_stride_);
  const Area<float> taps_ = per_worker.add(volume(scheme_.taps()) * longest_run_);
  const Area<Index> rows_ = per_worker.add<Index>(tiling_.sources.largest());
};

}  // namespace

std::unique_ptr<Algorithm> winograd_forward(const Conv& conv, const Tiling& tiling,
                                            const Scratch& taken, bool with_sums) {
  return std::make_unique<WinogradForward>(conv, tiling, taken, with_sums);
}

std::unique_ptr<Algorithm> winograd_weight_gradient(const Conv& conv, const Tiling& tiling,
                                                    const Scratch& taken) {
  return std::make_unique<WinogradWeightGradient>(conv, tiling, taken);
}

}  // namespace lamella
