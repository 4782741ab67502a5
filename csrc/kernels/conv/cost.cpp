#include "kernels/conv/cost.h"

#include "kernels/conv/gemm.h"

namespace lamella {
namespace {

// A core that multiplies two vectors and stores one a cycle, with the second-level cache that is
// usual for its instruction set.
constexpr double kCacheBytes = kLanes == 16 ? 1 << 20 : 1 << 19;
constexpr double kSharedCacheBytes = 8 << 20;
constexpr double kVectorBytes = kLanes * sizeof(float);
constexpr double kSharedCacheBytesPerCycle = 16, kMemoryBytesPerCycle = 6;
constexpr double kTaskCycles = 600, kLineCycles = 30, kBarrierCycles = 3000;
constexpr double kPackCycles = 4.0 / kLanes;  // for each weight
constexpr double kLongestLine = 256;
constexpr double kMaxScratchBytes = 8 << 20;

double cells(const Extents& extents) {
  return 1.0 * extents[0] * extents[1] * extents[2] * extents[3];
}
double vectors(Index channels) { return static_cast<double>(ceil_div(channels, kLanes)); }

double copy_cycles(const Extents& extents, Index channels) {
  return cells(extents) * (1 + 1.2 * vectors(channels) + kLineCycles / extents[3]);
}

// An image is read or written at this rate, and more slowly in pieces too short to prefetch.
double image_cycles(const Extents& extents, Index channels, bool whole_lines) {
  const double bytes = 4.0 * channels * (whole_lines ? extents[3] : 1);
  return cells(extents) * 4 * channels / kSharedCacheBytesPerCycle * (1 + 256 / bytes);
}

double product_cycles(double rows, Index columns, double depth, double segments = 1) {
  const Index width = std::min(panels_of(columns).size / kLanes, ceil_div(columns, kLanes));
  const double tiles = std::ceil(rows / rows_for(width)), height = rows / tiles;
  // A step is bound by its multiplications, by its loads, or by the latency of an addition.
  const double step =
      std::max({height * width / 2, (height + width) / 2, std::min(4.0, height * width)});
  const double tile = segments * (depth * step + 2) + height * width + 14;
  return vectors(columns) / width * (tiles * tile + 30);
}

// `grid` is the side that is not transformed. Only the last axis's pass wastes lanes on thin
// inputs.
double transform_cycles(const Scheme& scheme, Extents grid, const Extents& tiles, Index channels) {
  constexpr double kPassCycles = 40, kLoopCycles = 4;
  double cycles = 0;
  for (int axis = 0; axis < 3; ++axis) {
    const Index points = scheme.axes[axis].points, before = grid[axis + 1];
    if (points == 1 && axis < 2) continue;
    grid[axis + 1] = tiles[axis + 1] * points;
    const double width =
        axis < 2 && channels < kLanes ? 1.0 * channels / kLanes : vectors(channels);
    cycles += cells(grid) * width * (0.4 + 0.1 * points + 0.4 * before / grid[axis + 1]);
  }
  const double passes = 2.0 * grid[0] * grid[1] * tiles[2];
  return cycles + passes * kPassCycles + cells(grid) / scheme.axes[2].points * kLoopCycles;
}

// Of a block of filters, to or from the points.
double filter_cycles(const Scheme& scheme, Index sources, Index targets) {
  const double runs = 1.0 * sources * padded(targets) / kFilterRun;
  return runs * (copy_cycles(scheme.taps(), kFilterRun) +
                 transform_cycles(scheme, scheme.taps(), {1, 1, 1, 1}, kFilterRun));
}

// The cost of passing `traffic` bytes through scratch memory of size `footprint`.
double spill_cycles(double footprint, double traffic) {
  if (footprint > kMaxScratchBytes) return 1e6 * footprint;
  const double share = std::clamp((footprint / kCacheBytes - 0.4) / 1.2, 0.0, 1.0);
  return traffic * (0.1 + share) / kSharedCacheBytesPerCycle;
}

// The cost to one task of reading its `bytes` of weights, out of `total`.
double weight_cycles(double bytes, double total) {
  if (total < kCacheBytes / 4) return 0;
  return 0.5 * bytes /
         (total < kSharedCacheBytes ? kSharedCacheBytesPerCycle : kMemoryBytesPerCycle);
}

// The work, plus the time that threads wait for the last task.
double with_waiting(double work, Index tasks, Index workers) {
  if (workers == kAnyWorkers) {
    return 0.97 * with_waiting(work, tasks, 2) + 0.03 * with_waiting(work, tasks, 16);
  }
  if (workers == 1 || tasks == 1) return workers * work;
  return kBarrierCycles + work / tasks * (round_up(tasks, workers) + 0.1 * workers);
}

class Model {
 public:
  Model(const Conv& conv, const Tiling& tiling, Index workers)
      : conv_(conv),
        tiling_(tiling),
        workers_(workers),
        boxes_(conv.box_count(tiling.box)),
        sources_(tiling.sources.largest()),
        targets_(tiling.targets.largest()),
        chunks_(conv.lanewise ? 1 : tiling.sources.parts()),
        blocks_(conv.groups * tiling.targets.parts()),
        // Boxes at the far ends are short, so the average one is this share of a whole one.
        fill_(cells(conv.targets) / (boxes_ * cells(tiling.box))) {}

  double direct_forward() const {
    const Extents patch = conv_.sources_for(tiling_.box);
    const double taps = conv_.axes[0].mean_taps * conv_.axes[1].mean_taps * conv_.axes[2].mean_taps;
    const Index staged = conv_.lanewise ? targets_ : sources_,
                depth = conv_.lanewise ? 1 : sources_;
    const double patch_bytes = cells(patch) * staged * 4, weights = taps * depth * targets_ * 4;
    const double result_bytes = cells(tiling_.box) * vectors(targets_) * kVectorBytes;
    const double chunk =
        stage_cycles(patch, staged) +
        product_cycles(fill_ * cells(tiling_.box), targets_, steps(depth), taps) +
        weight_cycles(weights, 4.0 * conv_.weight_count()) +
        spill_cycles(patch_bytes + result_bytes + std::min(weights, kCacheBytes / 4),
                     2 * (patch_bytes + result_bytes));
    if (!tiling_.packs_itself) return packing_cycles() + forward_total(chunks_ * chunk);
    const double own = conv_.taps() * sources_ * targets_ * 4.0;
    const double packing =
        own / 4 * kPackCycles + weight_cycles(own, 4.0 * conv_.weight_count()) +
        (conv_.transposed ? spill_cycles(patch_bytes + result_bytes + own, 2 * own) : 0);
    return forward_total(chunks_ * (chunk + packing));
  }

  double winograd_forward() const {
    const Scheme& scheme = tiling_.scheme;
    const Extents tiles = scheme.tiles_for(tiling_.box), patch = scheme.inputs_of(tiles);
    const double points = scheme.points(), parts = chunks_ * Pieces(conv_, scheme).count();
    const Index panel = panels_of(conv_.target_channels).size;
    const double panels = 1.0 * padded(targets_) / panel;
    const double inputs = points * cells(tiles) * vectors(sources_) * kVectorBytes;
    const double outputs = points * cells(tiles) * vectors(targets_) * kVectorBytes;
    const double weights = points * sources_ * vectors(targets_) * kVectorBytes;
    const double all_weights = weights * parts * blocks_;
    const double patch_bytes =
        std::max(cells(patch) * vectors(sources_), cells(tiling_.box) * vectors(targets_)) *
        kVectorBytes;
    const double footprint =
        patch_bytes + inputs + (parts > 1 ? outputs : points * cells(tiles) * panel * 4) +
        4.0 * transform_work(scheme, patch, padded(sources_)) +
        (tiling_.prepared ? std::min(weights, kCacheBytes / 4) : points * sources_ * panel * 4);
    const double filters = filter_cycles(scheme, sources_, targets_);
    double part = stage_cycles(patch, sources_) +
                  tile_fill() * transform_cycles(scheme, patch, tiles, sources_) +
                  points * product_cycles(tile_fill() * cells(tiles), targets_, sources_) +
                  spill_cycles(footprint, 2 * (patch_bytes + inputs + outputs) +
                                              (tiling_.prepared ? 0 : weights));
    double preparing = 0;
    if (tiling_.prepared) {
      if (all_weights > kSharedCacheBytes) return INFINITY;
      part += weight_cycles(weights, all_weights);
      if (!conv_.constant_weights)
        preparing =
            filters * parts * blocks_ + all_weights / kSharedCacheBytesPerCycle + kBarrierCycles;
    } else {
      part += filters + weight_cycles(cells(scheme.taps()) * sources_ * targets_ * 4,
                                      4.0 * conv_.weight_count());
    }
    const double out =
        tile_fill() * panels * transform_cycles(scheme, scheme.outputs_of(tiles), tiles, panel);
    return packing_cycles() + preparing + forward_total(parts * part + out);
  }

  // The cost of one box, and of finishing a task, for the weight gradient.
  std::pair<double, double> direct_gradient() const {
    const Extents patch = conv_.sources_for(tiling_.box), &box = tiling_.box;
    const Index staged = conv_.lanewise ? targets_ : sources_;
    const double rows = conv_.taps() * (conv_.lanewise ? 1 : sources_);
    const double bytes = 4 * (cells(patch) * staged + (cells(box) + rows) * padded(targets_));
    const double depth = box[3], lines = fill_ * cells(box) / depth;
    // A line of one panel, and of the sources beside it, should stay in the first-level cache.
    const double strain = depth > kLongestLine ? 1.15 : 1;
    return {stage_cycles(patch, staged) + target_cycles() +
                strain * product_cycles(rows, targets_, steps(depth), lines) +
                spill_cycles(bytes, 2 * bytes),
            0};
  }

  std::pair<double, double> winograd_gradient() const {
    const Scheme& scheme = tiling_.scheme;
    const Extents tiles = scheme.tiles_for(tiling_.box), patch = scheme.inputs_of(tiles);
    const double points = scheme.points(),
                 sums = points * sources_ * vectors(targets_) * kVectorBytes;
    const double bytes =
        sums + kVectorBytes * (cells(patch) * vectors(std::max(sources_, targets_)) +
                               points * cells(tiles) * (vectors(sources_) + vectors(targets_)));
    const double transforms =
        transform_cycles(scheme, patch, tiles, sources_) +
        transform_cycles(scheme, scheme.outputs_of(tiles), tiles, padded(targets_));
    return {stage_cycles(patch, sources_) + target_cycles() + tile_fill() * transforms +
                points * product_cycles(sources_, targets_, tile_fill() * cells(tiles)) +
                spill_cycles(bytes, 2 * bytes - sums),
            filter_cycles(scheme, sources_, targets_) + spill_cycles(bytes, sums)};
  }

  // More slots make more tasks, and more to add up at the end.
  double gradient_total(std::pair<double, double> costs, Index pieces) const {
    const Index slots = tiling_.slots, tasks = slots * pieces * chunks_ * blocks_;
    const double bytes =
        4.0 * slots * conv_.groups * conv_.depth() * conv_.taps() * padded(conv_.target_channels);
    if (slots > 1 && bytes > 2 * kSharedCacheBytes) return INFINITY;
    const double task = ceil_div(boxes_, slots) * (costs.first + kTaskCycles) + costs.second;
    return with_waiting(task * tasks, tasks, workers_) + 3 * bytes / kSharedCacheBytesPerCycle;
  }

 private:
  // All weights are read and written once before the tasks start.
  double packing_cycles() const {
    const double count = conv_.constant_weights ? 0 : conv_.weight_count();
    return count * kPackCycles + weight_cycles(3 * 4 * count, 4 * count);
  }

  double steps(double depth) const { return conv_.pairs ? std::ceil(depth / 2) : depth; }

  double stage_cycles(const Extents& patch, Index channels) const {
    const bool whole_lines = channels == conv_.groups * conv_.source_channels;
    return fill_ * (copy_cycles(patch, channels) + image_cycles(patch, channels, whole_lines));
  }

  double target_cycles() const {
    const bool whole_lines = blocks_ == 1 && conv_.axes[2].phases == 1;
    return fill_ *
           (copy_cycles(tiling_.box, targets_) + image_cycles(tiling_.box, targets_, whole_lines));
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
    return with_waiting(tasks * (computing + target_cycles() + kTaskCycles), tasks, workers_);
  }

  const Conv& conv_;
  const Tiling& tiling_;
  const Index workers_, boxes_, sources_, targets_, chunks_, blocks_;
  const double fill_;
};

}  // namespace

double estimate_cycles(const Conv& conv, Direction direction, const Tiling& tiling, Index workers) {
  const Model model(conv, tiling, workers);
  const bool direct = tiling.scheme.points() == 1;
  if (direction == Direction::kForward)
    return direct ? model.direct_forward() : model.winograd_forward();
  if (direct) return model.gradient_total(model.direct_gradient(), 1);
  return model.gradient_total(model.winograd_gradient(), Pieces(conv, tiling.scheme).count());
}

}  // namespace lamella
