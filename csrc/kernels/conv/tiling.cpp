#include "kernels/conv/tiling.h"

#include "kernels/conv/weights.h"

namespace lamella {
namespace {

// A core that multiplies two vectors and stores one a cycle, with the second-level cache that is
// usual for its instruction set.
constexpr double kCacheBytes = kLanes == 16 ? 1 << 20 : 1 << 19;
constexpr double kSharedCacheBytes = 8 << 20;
constexpr double kVectorBytes = kLanes * sizeof(float);
constexpr double kSharedCacheBytesPerCycle = 16, kMemoryBytesPerCycle = 6;
constexpr double kTaskCycles = 600, kLineCycles = 30, kBarrierCycles = 3000;
constexpr double kMaxScratchBytes = 8 << 20;
constexpr Index kMaxCells = 8192;

// How much each point count multiplies the rounding error, and how much all axes together may.
constexpr double error_growth(Index points) {
  return points == 1 ? 1 : points == 4 ? 1.5 : points == 6 ? 2.7 : 5.5;
}
constexpr double kMaxErrorGrowth = 20;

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
  return cells(extents) * 4 * channels / kSharedCacheBytesPerCycle * (1 + 128 / bytes);
}

double product_cycles(double rows, Index columns, double depth, double segments = 1) {
  const Index width = std::min(panels_of(columns).size / kLanes, ceil_div(columns, kLanes));
  const double tiles = std::ceil(rows / rows_for(width)), height = rows / tiles;
  // A step is bound by its multiplications, by its loads, or by the latency of an addition.
  const double step = std::max({height * width / 2, (height + width) / 2, 4.0});
  return tiles * vectors(columns) / width * (segments * (depth * step + 2) + height * width + 8);
}

// For one vector of channels; `grid` is the side that is not transformed.
double transform_cycles(const Scheme& scheme, Extents grid, const Extents& tiles) {
  double cycles = 0;
  for (int axis = 0; axis < 3; ++axis) {
    const Index points = scheme.axes[axis].points, before = grid[axis + 1];
    if (points == 1 && axis < 2) continue;
    grid[axis + 1] = tiles[axis + 1] * points;
    cycles += cells(grid) * (0.4 + 0.1 * points + 0.4 * before / grid[axis + 1]);
  }
  return cycles;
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

// Work, plus the time that threads wait for the last task: on a few cores, and on many.
double with_waiting(double work, Index tasks) {
  const double task = work / tasks;
  return 0.97 * task * (round_up(tasks, 2) + 0.25) + 0.03 * task * round_up(tasks, 16);
}

class Model {
 public:
  Model(const Conv& conv, const Tiling& tiling)
      : conv_(conv),
        tiling_(tiling),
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
        product_cycles(fill_ * cells(tiling_.box), targets_, depth, taps) +
        weight_cycles(weights, 4.0 * conv_.weight_count()) +
        spill_cycles(patch_bytes + result_bytes + std::min(weights, kCacheBytes / 4),
                     2 * (patch_bytes + result_bytes));
    return forward_total(chunks_ * chunk);
  }

  double winograd_forward() const {
    const Scheme& scheme = tiling_.scheme;
    const Extents tiles = scheme.tiles_for(tiling_.box), patch = scheme.inputs_of(tiles);
    const double points = scheme.points(), parts = chunks_ * Pieces(conv_, scheme).count();
    const Index panel = panels_of(conv_.target_channels).size;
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
    const double filters =
        sources_ * vectors(targets_) *
        (1.5 * cells(scheme.taps()) + transform_cycles(scheme, scheme.taps(), {1, 1, 1, 1}));
    double part = stage_cycles(patch, sources_) +
                  tile_fill() * vectors(sources_) * transform_cycles(scheme, patch, tiles) +
                  points * product_cycles(tile_fill() * cells(tiles), targets_, sources_) +
                  spill_cycles(footprint, 2 * (patch_bytes + inputs + outputs) +
                                              (tiling_.prepared ? 0 : weights));
    double preparing = 0;
    if (tiling_.prepared) {
      if (all_weights > kSharedCacheBytes) return INFINITY;
      part += weight_cycles(weights, all_weights);
      preparing =
          filters * parts * blocks_ + all_weights / kSharedCacheBytesPerCycle + kBarrierCycles;
    } else {
      part += filters + weight_cycles(cells(scheme.taps()) * sources_ * targets_ * 4,
                                      4.0 * conv_.weight_count());
    }
    const double out =
        tile_fill() * vectors(targets_) * transform_cycles(scheme, scheme.outputs_of(tiles), tiles);
    return preparing + forward_total(parts * part + out);
  }

  // The cost of one box, and of finishing a task, for the weight gradient.
  std::pair<double, double> direct_gradient() const {
    const Extents patch = conv_.sources_for(tiling_.box), &box = tiling_.box;
    const Index staged = conv_.lanewise ? targets_ : sources_;
    const double rows = conv_.taps() * (conv_.lanewise ? 1 : sources_);
    const double bytes = 4 * (cells(patch) * staged + (cells(box) + rows) * padded(targets_));
    const double depth = box[3], lines = fill_ * cells(box) / depth;
    return {stage_cycles(patch, staged) + target_cycles() +
                product_cycles(rows, targets_, depth, lines) + spill_cycles(bytes, 2 * bytes),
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
        vectors(sources_) * transform_cycles(scheme, patch, tiles) +
        vectors(targets_) * transform_cycles(scheme, scheme.outputs_of(tiles), tiles);
    return {stage_cycles(patch, sources_) + target_cycles() + tile_fill() * transforms +
                points * product_cycles(sources_, targets_, tile_fill() * cells(tiles)) +
                spill_cycles(bytes, 2 * bytes - sums),
            sources_ * vectors(targets_) *
                    (1.5 * cells(scheme.taps()) +
                     transform_cycles(scheme, scheme.taps(), {1, 1, 1, 1})) +
                spill_cycles(bytes, sums)};
  }

  // Tries slot counts; more of them make more tasks, and more to add up at the end.
  void choose_slots(std::pair<double, double> costs, Index pieces, Tiling& tiling) const {
    const Index parts = pieces * chunks_ * blocks_;
    const double bytes =
        4.0 * conv_.groups * conv_.depth() * conv_.taps() * padded(conv_.target_channels);
    tiling.cycles = INFINITY;
    for (Index slots = 1; slots <= std::min<Index>(boxes_, 256); slots *= 2) {
      if (slots > 1 && slots * bytes > 2 * kSharedCacheBytes) break;
      const double task = ceil_div(boxes_, slots) * (costs.first + kTaskCycles) + costs.second;
      const double cycles = with_waiting(task * slots * parts, slots * parts) +
                            3 * slots * bytes / kSharedCacheBytesPerCycle;
      // A slot is one chain of float32 additions, so a tie goes to shorter chains.
      if (cycles < 1.002 * tiling.cycles) tiling.cycles = cycles, tiling.slots = slots;
    }
  }

 private:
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
    return with_waiting(tasks * (computing + target_cycles() + kTaskCycles), tasks);
  }

  const Conv& conv_;
  const Tiling& tiling_;
  const Index boxes_, sources_, targets_, chunks_, blocks_;
  const double fill_;
};

// Sizes that cut `total` evenly, each in whole granules, from small to large.
std::vector<Index> even_sizes(Index total, Index granule, Index smallest, Index largest) {
  std::vector<Index> sizes;
  for (Index limit = std::max(smallest, granule);;
       limit = std::max(limit * 3 / 2, limit + granule)) {
    const Index size = Split::even(total, std::min(limit, largest), granule).size;
    if (sizes.empty() || size > sizes.back()) sizes.push_back(size);
    if (size >= total || limit >= largest) return sizes;
  }
}

// A box takes several samples only if it has all of each.
std::vector<Extents> candidate_boxes(const Conv& conv, const Extents& tile) {
  std::array<std::vector<Index>, 3> sizes;
  for (int axis = 0; axis < 3; ++axis) {
    sizes[axis] = even_sizes(conv.axes[axis].targets, tile[axis + 1], 1, axis == 2 ? 1024 : 128);
  }
  std::vector<Extents> boxes;
  for (Index z : sizes[0]) {
    for (Index y : sizes[1]) {
      for (Index x : sizes[2]) {
        if (z * y * x <= kMaxCells) boxes.push_back({1, z, y, x});
      }
    }
  }
  Extents whole = boxes.back();
  if (conv.box_count(whole) ==
      conv.box_count({1, kMaxCells << 32, kMaxCells << 32, kMaxCells << 32})) {
    for (Index n :
         even_sizes(conv.targets[0], 1, 2, std::max<Index>(kMaxCells / volume(whole), 1))) {
      whole[0] = n;
      boxes.push_back(whole);
    }
  }
  return boxes;
}

// Whole channels, and their halves down to a cache line or so.
std::vector<Split> candidate_splits(Index channels, Index granule, Index largest) {
  std::vector<Split> splits;
  for (Index limit = largest; splits.empty() || limit >= std::max<Index>(granule, 16); limit /= 2) {
    const Split split = Split::even(channels, limit, granule);
    if (splits.empty() || split.size < splits.back().size) splits.push_back(split);
  }
  return splits;
}

void estimate(const Conv& conv, Direction direction, Tiling& tiling) {
  const Model model(conv, tiling);
  const bool direct = tiling.scheme.points() == 1;
  if (direction == Direction::kWeightGradient) {
    model.choose_slots(direct ? model.direct_gradient() : model.winograd_gradient(),
                       direct ? 1 : Pieces(conv, tiling.scheme).count(), tiling);
  } else if (direct) {
    tiling.cycles = model.direct_forward();
  } else {
    tiling.prepared = conv.axes[0].same_taps && conv.axes[1].same_taps && conv.axes[2].same_taps;
    const double prepared = tiling.prepared ? model.winograd_forward() : INFINITY;
    tiling.prepared = false;
    tiling.cycles = model.winograd_forward();
    if (prepared < tiling.cycles) tiling.prepared = true, tiling.cycles = prepared;
  }
}

Tiling search(const Conv& conv, Direction direction, const Scheme& scheme) {
  const std::vector<Extents> boxes = candidate_boxes(conv, scheme.tile());
  // Winograd's error grows with the length of a chain of additions, which is a chunk's channels.
  const Index deepest = scheme.points() == 1 ? 256 : 128;
  std::vector<Split> sources = candidate_splits(conv.source_channels, kLanes, deepest);
  if (conv.lanewise) sources.resize(1);
  Tiling best, tiling;
  tiling.scheme = scheme;
  for (const Split& targets :
       candidate_splits(conv.target_channels, panels_of(conv.target_channels).size, 512)) {
    for (const Split& chunks : sources) {
      for (const Extents& box : boxes) {
        tiling.box = box, tiling.sources = chunks, tiling.targets = targets;
        estimate(conv, direction, tiling);
        if (tiling.cycles < best.cycles) best = tiling;
      }
    }
  }
  return best;
}

// The multiplications that a scheme spends on one axis of one phase.
double multiplications(const Lattice& axis, const AxisScheme& scheme) {
  return 1.0 * Pieces::along(axis, scheme.taps) * scheme.points *
         ceil_div(axis.targets, scheme.outputs());
}

// No transform, and for each point count the filter length that saves most.
std::vector<AxisScheme> candidate_schemes(const Lattice& axis) {
  std::vector<AxisScheme> schemes(1);
  if (axis.taps <= axis.stride) return schemes;
  for (Index points : kPointCounts) {
    AxisScheme best{points, 2};
    for (Index taps = 3; taps < points; ++taps) {
      if (multiplications(axis, {points, taps}) < multiplications(axis, best)) best.taps = taps;
    }
    schemes.push_back(best);
  }
  return schemes;
}

}  // namespace

Tiling tile_direct(const Conv& conv, Direction direction) {
  return search(conv, direction, Scheme{});
}

std::optional<Tiling> tile_winograd(const Conv& conv, Direction direction) {
  if (conv.lanewise) return std::nullopt;
  // Searching takes time, so only the schemes that look best at a glance are searched.
  constexpr std::size_t kSearched = 4;
  std::multimap<double, Scheme> ranked;
  for (const AxisScheme& z : candidate_schemes(conv.axes[0])) {
    for (const AxisScheme& y : candidate_schemes(conv.axes[1])) {
      for (const AxisScheme& x : candidate_schemes(conv.axes[2])) {
        const Scheme scheme{{z, y, x}};
        const double growth =
            error_growth(z.points) * error_growth(y.points) * error_growth(x.points);
        if (scheme.points() == 1 || growth > kMaxErrorGrowth) continue;
        const double products = multiplications(conv.axes[0], z) *
                                multiplications(conv.axes[1], y) * multiplications(conv.axes[2], x);
        const double filters = 6.0 * scheme.points() * Pieces(conv, scheme).count();
        ranked.emplace(conv.targets[0] * products + filters, scheme);
      }
    }
  }
  std::optional<Tiling> best;
  auto entry = ranked.begin();
  for (std::size_t i = 0; i < std::min(kSearched, ranked.size()); ++i, ++entry) {
    const Tiling tiling = search(conv, direction, entry->second);
    if (!best || tiling.cycles < best->cycles) best = tiling;
  }
  return best;
}

std::string Tiling::describe(const Conv& conv) const {
  if (scheme.points() == 1) return conv.lanewise ? "depthwise" : "direct";
  std::string outputs, taps;
  for (const AxisScheme& axis : scheme.axes) {
    if (outputs.empty() && axis.points == 1) continue;
    outputs += (outputs.empty() ? "" : "x") + std::to_string(axis.outputs());
    taps += (taps.empty() ? "" : "x") + std::to_string(axis.taps);
  }
  return "winograd F(" + outputs + ", " + taps + ")";
}

}  // namespace lamella
