#include "kernels/conv/cost.h"

#include "kernels/conv/pieces.h"
#include "kernels/conv/rounding.h"
#include "kernels/conv/step_costs.h"
#include "kernels/gemm/gemm.h"

namespace lamella {
namespace {

// Fitted with those of step_costs.h. In cycles: for a task, for a vector of weights packed, and for
// a byte of partial gradients added up, of filters prepared, and of weights that change cores.
constexpr double kTask = 1300, kPackVector = 3.6, kPartByte = 0.26, kPreparedByte = 0.2;
constexpr double kHandOverByte = 0.87;
// The shares that count as cache traffic: of inputs read again for each panel, of scratch that
// crowds out the weights, and of a gradient's sums.
constexpr double kRereadShare = 1.5, kCrowding = 0.69, kSumShare = 0.31;

// Dearer than any tiling that fits. Where none does, the smallest wins.
double oversized(double scratch_bytes) { return 1e20 * scratch_bytes; }

// For the weight gradient: the cycles of one box and of finishing a task, and a task's scratch.
struct GradientCosts {
  double box, finish, scratch_bytes;
};

class Model {
 public:
  Model(const Conv& conv, const Tiling& tiling, Index workers)
      : conv_(conv),
        tiling_(tiling),
        workers_(workers),
        boxes_(conv.box_count(tiling.box)),
        sources_(tiling.sources.largest()),
        targets_(tiling.targets.largest()),
        staged_(conv.lanewise ? targets_ : tiling.bundle * sources_),
        drained_(tiling.bundle * targets_),
        chunks_(conv.lanewise ? 1 : tiling.sources.parts()),
        blocks_(ceil_div(conv.groups, tiling.bundle) * tiling.targets.parts()),
        // Boxes at the far ends are short, so the average one is this share of a whole one.
        fill_(cells(conv.targets) / (boxes_ * cells(tiling.box))) {}

  double direct_forward() const {
    const Extents patch = conv_.sources_for(tiling_.box);
    const double taps = conv_.axes[0].mean_taps * conv_.axes[1].mean_taps * conv_.axes[2].mean_taps;
    const Index depth = conv_.lanewise ? 1 : sources_;
    const double weights = taps * depth * drained_ * 4;
    const double bytes = 4 * (cells(patch) * staged_ + cells(tiling_.box) * padded(drained_));
    if (bytes > kMaxScratchBytes) return oversized(bytes);
    double chunk = stage_cycles(patch) +
                   members_ * product_cycles({fill_ * cells(tiling_.box), targets_, steps(depth),
                                              taps, false, chunks_ > 1}) +
                   weight_cycles(weights, 4.0 * conv_.weight_count()) +
                   spill_cycles(bytes + std::min(weights, 4.0 * kPanelFloats * 8), 2 * bytes);
    if (!tiling_.packs_itself) return packing_cycles() + forward_total(chunks_ * chunk);
    const double own = conv_.taps() * sources_ * targets_ * 4.0;
    if (bytes + own > kMaxScratchBytes) return oversized(bytes + own);
    chunk += own / kVectorBytes * kPackVector + weight_cycles(own, 4.0 * conv_.weight_count()) +
             (conv_.transposed ? spill_cycles(bytes + own, 2 * own) : 0);
    return forward_total(chunks_ * chunk);
  }

  double winograd_forward() const {
    const Scheme& scheme = tiling_.scheme;
    const Transforms box = transforms();
    const double points = scheme.points(), pieces = used_share() * box.pieces.count();
    const double run = box.pieces.run() > 1 ? conv_.axes[2].mean_taps : 1;
    const Index panel = panels_of(conv_.target_channels).size;
    const double panels = 1.0 * padded(targets_) / panel;
    const double weights = points * pieces * sources_ * vectors(targets_) * kVectorBytes;
    const double all_weights = weights * chunks_ * blocks_;
    if (tiling_.prepared && all_weights > kSharedCacheBytes) return INFINITY;

    // What one slice touches decides whether the next finds its own memory in the cache.
    const double slices = tiling_.prepared ? scheme.axes[0].points : 1;
    const double slab = std::max(box.source_slab, box.target_slab);
    const double sums = box.target_bytes / (chunks_ > 1 ? 1 : panels);
    const double filters = tiling_.prepared ? weights : weights / panels;
    const double slice = (slab + box.source_bytes + sums + filters) / slices;
    const double whole = slab + (box.source_bytes + sums) / slices + filters;
    if (whole > kMaxScratchBytes) return oversized(whole);
    double chunk = box.source_cycles +
                   points * product_cycles({box.tiles, targets_, run * sources_, pieces / run,
                                            false, chunks_ > 1, kLongestChain}) +
                   spill_cycles(slice, 2 * (box.source_bytes + box.target_bytes +
                                            !tiling_.prepared * weights)) +
                   spill_cycles(whole, 2 * (box.source_slab + box.target_slab / chunks_)) +
                   spill_cycles(box.source_bytes / slices + (sums + filters) / (slices * panels),
                                (panels - 1) * kRereadShare * box.source_bytes);

    const double transforming = pieces * filter_cycles(scheme, sources_, targets_);
    double preparing = 0;
    if (tiling_.prepared) {
      chunk += weight_cycles(weights, all_weights + kCrowding * whole);
      if (!conv_.constant_weights)
        preparing = transforming * chunks_ * blocks_ + all_weights * kPreparedByte + kBarrierCycles;
    } else {
      chunk += transforming + weight_cycles(pieces * cells(scheme.taps()) * sources_ * targets_ * 4,
                                            4.0 * conv_.weight_count());
    }
    return packing_cycles() + preparing +
           forward_total(chunks_ * chunk + panels * target_transform_cycles(panel));
  }

  GradientCosts direct_gradient() const {
    const Extents patch = conv_.sources_for(tiling_.box), &box = tiling_.box;
    const double rows = conv_.taps() * (conv_.lanewise ? 1 : sources_);
    const double bytes = 4 * (cells(patch) * staged_ + (cells(box) + rows) * padded(drained_));
    const double lines = fill_ * cells(box) / box[3];
    return {stage_cycles(patch) + target_cycles() +
                members_ * product_cycles({rows, targets_, steps(box[3]), lines, true, true}) +
                spill_cycles(bytes, 2 * bytes),
            0, bytes};
  }

  GradientCosts winograd_gradient() const {
    const Scheme& scheme = tiling_.scheme;
    const Transforms box = transforms();
    const double points = scheme.points(), pieces = box.pieces.count();
    const double slices = scheme.axes[0].points;
    const double sums = points * pieces * sources_ * vectors(targets_) * kVectorBytes;
    const double slabs = box.source_slab + box.target_slab;
    const double factors = box.source_bytes + box.target_bytes;
    const double whole = sums + slabs + factors / slices;
    const double lines = box.pieces.run() > 1 ? box.tiles / tiling_.box[3] : 1;
    return {box.source_cycles + target_cycles() + target_transform_cycles(padded(targets_)) +
                points * product_cycles({pieces * sources_, targets_, box.tiles / lines, lines,
                                         true, true, kLongestChain}) +
                spill_cycles((sums + slabs + factors) / slices, 2 * factors) +
                spill_cycles(whole, 2 * slabs + kSumShare * sums),
            pieces * filter_cycles(scheme, sources_, targets_) + spill_cycles(whole, sums), whole};
  }

  // More slots make more tasks, and more to add up at the end.
  double gradient_total(const GradientCosts& costs) const {
    const Index slots = tiling_.slots, tasks = slots * chunks_ * blocks_;
    const double bytes =
        4.0 * slots * conv_.groups * conv_.depth() * conv_.taps() * padded(conv_.target_channels);
    if (slots > 1 && bytes > 2 * kSharedCacheBytes) return INFINITY;
    if (costs.scratch_bytes > kMaxScratchBytes) return oversized(costs.scratch_bytes);
    const double task = ceil_div(boxes_, slots) * (costs.box + kTask) + costs.finish;
    return with_waiting(task * tasks, tasks, workers_) + bytes * kPartByte;
  }

 private:
  // What Winograd's method makes of one box and one chunk of source channels.
  struct Transforms {
    Pieces pieces;
    double tiles, source_cycles;
    double source_slab, target_slab, source_bytes, target_bytes;
  };

  Transforms transforms() const {
    const Scheme& scheme = tiling_.scheme;
    const Pieces pieces(conv_, scheme);
    const Extents tiles = scheme.tiles_for(tiling_.box), patch_tiles = pieces.patch_tiles(tiles);
    const Extents patch = scheme.inputs_of(patch_tiles);
    const Index width = scheme.cell_width(sources_);
    const double fill = tile_fill(), points = scheme.points(), planes = scheme.axes[0].points;
    return {
        pieces,
        fill * cells(tiles),
        pieces.patches() *
            (stage_cycles(patch) + fill * transform_cycles(scheme, patch, patch_tiles, sources_)),
        4 * planes * cells({patch[0], patch_tiles[1], patch[2], patch[3]}) * width *
            (planes > 1 ? pieces.patches() : 1),
        4 * planes * cells({tiles[0], tiles[1], tiling_.box[2], tiling_.box[3]}) * padded(targets_),
        4 * points * pieces.patches() * cells(patch_tiles) * width,
        4 * points * cells(tiles) * padded(targets_)};
  }

  // Of the pieces, in the mean phase of a transposed convolution.
  double used_share() const {
    double share = 1;
    for (int axis = 0; axis < 3; ++axis) {
      if (tiling_.scheme.axes[axis].plain())
        share *= conv_.axes[axis].mean_taps / conv_.axes[axis].taps;
    }
    return share;
  }

  double target_transform_cycles(Index channels) const {
    const Scheme& scheme = tiling_.scheme;
    const Extents tiles = scheme.tiles_for(tiling_.box);
    return tile_fill() * transform_cycles(scheme, scheme.outputs_of(tiles), tiles, channels);
  }

  // All weights are read and written once before the tasks start, and then pass between the cores.
  double packing_cycles() const {
    if (conv_.constant_weights) return 0;
    const double count = conv_.weight_count();
    return count / kLanes * kPackVector + weight_cycles(3 * 4 * count, 4 * count) + kBarrierCycles +
           kHandOverByte * std::min(4 * count, kSharedCacheBytes / 8);
  }

  double steps(double depth) const { return conv_.pairs ? std::ceil(depth / 2) : depth; }

  double stage_cycles(const Extents& patch) const {
    const bool whole_lines = staged_ == conv_.groups * conv_.source_channels;
    return fill_ *
           (copy_cycles(patch, staged_) + image_cycles(patch, staged_, whole_lines, task_bytes_));
  }

  double target_cycles() const {
    const bool whole_lines = blocks_ == 1 && conv_.axes[2].phases == 1;
    return fill_ * (copy_cycles(tiling_.box, drained_) +
                    image_cycles(tiling_.box, drained_, whole_lines, task_bytes_));
  }

  // As `fill_`, but a tile counts whole.
  double tile_fill() const {
    const auto& axes = conv_.axes;
    const Extents all{conv_.targets[0], axes[0].targets, axes[1].targets, axes[2].targets};
    const double phases = 1.0 * axes[0].phases * axes[1].phases * axes[2].phases;
    return phases * cells(tiling_.scheme.tiles_for(all)) /
           (boxes_ * cells(tiling_.scheme.tiles_for(tiling_.box)));
  }

  double forward_total(double computing) const {
    const Index tasks = boxes_ * blocks_;
    return with_waiting(tasks * (computing + target_cycles() + kTask), tasks, workers_);
  }

  const Conv& conv_;
  const Tiling& tiling_;
  const Index workers_, boxes_, sources_, targets_, staged_, drained_, chunks_, blocks_;
  // The groups in the average bundle.
  const double members_ = 1.0 * conv_.groups / ceil_div(conv_.groups, tiling_.bundle);
  const double fill_;
  const double task_bytes_ =
      4 * (cells(conv_.sources_for(tiling_.box)) * staged_ + cells(tiling_.box) * drained_);
};

}  // namespace

double estimate_cycles(const Conv& conv, Direction direction, const Tiling& tiling, Index workers) {
  const Model model(conv, tiling, workers);
  const bool direct = tiling.scheme.points() == 1;
  if (direction == Direction::kForward)
    return direct ? model.direct_forward() : model.winograd_forward();
  return model.gradient_total(direct ? model.direct_gradient() : model.winograd_gradient());
}

double rough_cycles(const Conv& conv, const Scheme& scheme) {
  const Pieces pieces(conv, scheme);
  const auto& axes = conv.axes;
  const Extents tiles =
      scheme.tiles_for({conv.targets[0], axes[0].targets, axes[1].targets, axes[2].targets});
  const Extents patch_tiles = pieces.patch_tiles(tiles);
  const Index sources = conv.source_channels, targets = conv.target_channels;
  const double phases = 1.0 * axes[0].phases * axes[1].phases * axes[2].phases;
  // Transformed values also pass through the second-level cache.
  const double passing =
      2 * scheme.points() *
      (pieces.patches() * cells(patch_tiles) * sources / kLanes + cells(tiles) * vectors(targets));
  return phases * (passing +
                   pieces.patches() * transform_cycles(scheme, scheme.inputs_of(patch_tiles),
                                                       patch_tiles, sources) +
                   transform_cycles(scheme, scheme.outputs_of(tiles), tiles, padded(targets)) +
                   scheme.points() *
                       product_cycles({cells(tiles), targets, 1.0 * pieces.count() * sources})) +
         2 * pieces.count() * filter_cycles(scheme, sources, targets);
}

}  // namespace lamella
