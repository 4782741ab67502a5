#include "kernels/conv/tiling.h"

#include "kernels/conv/cost.h"
#include "kernels/conv/pieces.h"
#include "kernels/conv/rounding.h"
#include "kernels/conv/weights.h"

namespace lamella {
namespace {

constexpr Index kMaxCells = 8192;

// Sizes that cut `total` evenly, each in whole granules, from small to large.
List<Index> even_sizes(Index total, Index granule, Index smallest, Index largest) {
  List<Index> sizes;
  for (Index limit = std::max(smallest, granule);;
       limit = std::max(limit * 3 / 2, limit + granule)) {
    const Index size = Split::even(total, std::min(limit, largest), granule).size;
    if (sizes.empty() || size > sizes.back()) sizes.push_back(size);
    if (size >= total || limit >= largest) return sizes;
  }
}

// A box takes several samples only if it has all of each.
List<Extents> candidate_boxes(const Conv& conv, const Extents& tile) {
  std::array<List<Index>, 3> sizes;
  for (int axis = 0; axis < 3; ++axis) {
    sizes[axis] = even_sizes(conv.axes[axis].targets, tile[axis + 1], 1, axis == 2 ? 1024 : 128);
  }
  List<Extents> boxes;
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
List<Split> candidate_splits(Index channels, Index granule, Index largest) {
  List<Split> splits;
  for (Index limit = largest; splits.empty() || limit >= std::max<Index>(granule, 16); limit /= 2) {
    const Split split = Split::even(channels, limit, granule);
    if (splits.empty() || split.size < splits.back().size) splits.push_back(split);
  }
  return splits;
}

List<Split> candidate_sources(const Conv& conv, const Scheme& scheme) {
  List<Split> splits =
      candidate_splits(conv.source_channels, kLanes, scheme.points() == 1 ? 256 : kLongestChain);
  if (conv.lanewise) splits.resize(1);
  return splits;
}

List<Split> candidate_targets(const Conv& conv) {
  return candidate_splits(conv.target_channels, panels_of(conv.target_channels).size, 512);
}

// The sizes of a bundle, from two groups up. Each group must fill its vectors, or it would write
// over the next.
List<Index> candidate_bundles(const Conv& conv) {
  constexpr Index kWidest = 128;
  const Index most = kWidest / std::max(conv.source_channels, conv.target_channels);
  if (conv.groups == 1 || most < 2 || conv.pairs || conv.target_channels % kLanes != 0) return {};
  return even_sizes(conv.groups, 1, 2, most);
}

// For this many floats of an algorithm's own form of the weights. Static storage is sized before
// the instruction set is known, by the same rule, in formats/cpp/kernels.py.
bool has_room(const Conv& conv, Index floats) {
  const Index widest =
      conv.groups * round_up(conv.target_channels, 16) * conv.taps() * conv.depth();
  return !conv.embedded || floats <= std::min<Index>(24 * widest, 3 << 20);
}

// In the library, what decides the order of additions must not follow the number of threads.
Index assumed_workers(const Conv& conv) { return conv.embedded ? 1 : kAnyWorkers; }

class Search {
 public:
  Search(const Conv& conv, Direction direction, Index workers)
      : conv_(conv), direction_(direction), workers_(workers) {}

  // Returns its cost.
  double offer(const Tiling& tiling) {
    const double cycles = estimate_cycles(conv_, direction_, tiling, workers_);
    if (cycles < best.cycles && exact_enough(conv_, direction_, tiling))
      best = tiling, best.cycles = cycles;
    return cycles;
  }

  // The same boxes and channels, with each way to deal with the weights.
  void offer_variants(Tiling tiling, bool may_pack) {
    if (direction_ == Direction::kForward) {
      offer(tiling);
      const auto& axes = conv_.axes;
      tiling.prepared = tiling.scheme.points() > 1 && axes[0].same_taps && axes[1].same_taps &&
                        axes[2].same_taps &&
                        (!conv_.embedded || has_room(conv_, prepared_floats(conv_, tiling)));
      tiling.packs_itself = may_pack;
      if (tiling.prepared || may_pack) offer(tiling);
      return;
    }
    const Index boxes = conv_.box_count(tiling.box);
    double previous = INFINITY;
    for (tiling.slots = 1; tiling.slots <= std::min<Index>(boxes, 256); tiling.slots *= 2) {
      const double cycles = offer(tiling);
      if (cycles > 1.05 * previous &&
          (cycles > best.cycles || exact_enough(conv_, direction_, tiling)))
        return;
      previous = cycles;
    }
  }

  Tiling best;

 private:
  const Conv& conv_;
  const Direction direction_;
  const Index workers_;
};

// A slot is one chain of float32 additions, so a near tie goes to more and shorter ones.
Tiling with_short_chains(const Conv& conv, Direction direction, Tiling best) {
  if (direction == Direction::kForward || best.cycles == INFINITY) return best;
  for (Tiling more = best; (more.slots *= 2) <= std::min<Index>(conv.box_count(more.box), 256);) {
    if (estimate_cycles(conv, direction, more, kAnyWorkers) < 1.004 * best.cycles &&
        exact_enough(conv, direction, more))
      best = more;
  }
  return best;
}

Tiling search(const Conv& conv, Direction direction, const Scheme& scheme, bool may_pack) {
  const List<Extents> boxes = candidate_boxes(conv, scheme.tile());
  Search search(conv, direction, assumed_workers(conv));
  for (const Split& targets : candidate_targets(conv)) {
    for (const Split& sources : candidate_sources(conv, scheme)) {
      for (const Extents& box : boxes)
        search.offer_variants({scheme, box, sources, targets}, may_pack);
    }
  }
  return with_short_chains(conv, direction, search.best);
}

// The multiplications that a scheme spends on one axis of one phase.
double multiplications(const Lattice& axis, const AxisScheme& scheme) {
  return 1.0 * Pieces::along(axis, scheme) * scheme.points *
         ceil_div(axis.targets, scheme.outputs());
}

// No transform, and for each point count the filter length that saves most.
List<AxisScheme> candidate_schemes(const Lattice& axis) {
  List<AxisScheme> schemes(1);
  if (axis.taps <= axis.stride) return schemes;
  for (Index points = kFewestPoints; points <= kMostPoints; ++points) {
    AxisScheme best{points, 2};
    for (Index taps = 3; taps < points; ++taps) {
      if (multiplications(axis, {points, taps}) < multiplications(axis, best)) best.taps = taps;
    }
    // More points round more and take longer to transform, so they must save something.
    if (schemes.size() == 1 || multiplications(axis, best) < multiplications(axis, schemes.back()))
      schemes.push_back(best);
  }
  return schemes;
}

// From the one that looks best at a glance.
List<std::pair<double, Scheme>> ranked_schemes(const Conv& conv, Direction direction) {
  List<std::pair<double, Scheme>> ranked;
  const auto before = [](double cycles, const auto& other) { return cycles < other.first; };
  for (const AxisScheme& z : candidate_schemes(conv.axes[0])) {
    for (const AxisScheme& y : candidate_schemes(conv.axes[1])) {
      for (const AxisScheme& x : candidate_schemes(conv.axes[2])) {
        const Scheme scheme{{z, y, x}};
        if (scheme.points() == 1 || !may_be_exact_enough(scheme, direction)) continue;
        const double cycles = rough_cycles(conv, scheme);
        ranked.emplace(std::upper_bound(ranked.begin(), ranked.end(), cycles, before), cycles,
                       scheme);
      }
    }
  }
  return ranked;
}

// With `packed`, tasks must read weights that have been packed for them.
Tiling tile_direct(const Conv& conv, Direction direction, bool packed) {
  return search(conv, direction, Scheme{},
                !(packed || conv.lanewise || conv.pairs || conv.constant_weights));
}

// The direct method with several groups run as one; nothing, if they are not narrow.
std::optional<Tiling> tile_merged(const Conv& conv, Direction direction) {
  constexpr Index kWidest = 64;
  std::optional<Tiling> best;
  for (Index count = 2; count * std::max(conv.source_channels, conv.target_channels) <= kWidest;
       ++count) {
    if (conv.groups % count != 0 || !has_room(conv, PackedWeights(conv.merged(count)).count()))
      continue;
    Tiling tiling = tile_direct(conv.merged(count), direction, true);
    tiling.merged = count;
    if (!best || tiling.cycles < best->cycles) best = tiling;
  }
  return best;
}

// Nothing, if no axis has taps that a transform could save on, or no tiling is exact enough.
std::optional<Tiling> tile_winograd(const Conv& conv, Direction direction) {
  if (conv.lanewise) return std::nullopt;
  // Searching takes time, so only the schemes that look best at a glance are searched.
  constexpr int kSearched = 6;
  std::optional<Tiling> best;
  int searched = 0;
  for (const auto& [cycles, scheme] : ranked_schemes(conv, direction)) {
    const Tiling tiling = search(conv, direction, scheme, false);
    if (tiling.cycles == INFINITY) continue;
    if (!best || tiling.cycles < best->cycles) best = tiling;
    if (++searched == kSearched) break;
  }
  return best;
}

// The direct method with several narrow groups in each task, if that is cheaper than `tiling`.
Tiling in_bundles(const Conv& conv, Direction direction, const Tiling& tiling) {
  // Short runs are slow only where they come from memory.
  if (tiling.scheme.points() > 1 || conv.cached()) return tiling;
  Search search(conv, direction, assumed_workers(conv));
  const Index sources = conv.source_channels, targets = conv.target_channels;
  Tiling whole{Scheme{}, {}, {sources, sources}, {targets, targets}};
  whole.merged = tiling.merged;
  for (Index bundle : candidate_bundles(conv)) {
    for (const Extents& box : candidate_boxes(conv, whole.scheme.tile())) {
      whole.bundle = bundle, whole.box = box;
      search.offer_variants(whole, false);
    }
  }
  return search.best.cycles < 0.95 * tiling.cycles ? with_short_chains(conv, direction, search.best)
                                                   : tiling;
}

// Chooses the blocks of channels again, for this many threads. Each element of the result belongs
// to one block, so that changes no sum.
Tiling share_out(const Conv& conv, Direction direction, Tiling tiling, Index workers) {
  const List<Split> sources = direction == Direction::kForward
                                  ? List<Split>{tiling.sources}
                                  : candidate_sources(conv, tiling.scheme);
  Search search(conv, direction, workers);
  search.offer(tiling);
  if (tiling.bundle > 1) {
    for (Index bundle : candidate_bundles(conv)) tiling.bundle = bundle, search.offer(tiling);
    return search.best;
  }
  for (const Split& targets : candidate_targets(conv)) {
    for (const Split& chunks : sources) {
      tiling.sources = chunks, tiling.targets = targets;
      search.offer(tiling);
    }
  }
  return search.best;
}

}  // namespace

Choice choose_tiling(const Conv& conv, Direction direction, const Settings& settings) {
  Tiling tiling = tile_direct(conv, direction, false);
  const bool forced = settings.flag("winograd");
  const auto consider = [&](const std::optional<Tiling>& other) {
    // In a near tie the plainer method wins, as the more exact.
    if (other && (forced || other->cycles < 0.95 * tiling.cycles)) tiling = *other;
  };
  if (!forced) consider(tile_merged(conv, direction));
  if (!settings.flag("direct")) consider(tile_winograd(conv, direction));
  Conv exact = conv;
  exact.pairs = false;
  Choice choice;
  if (!tiling.plain() || (conv.pairs && direction == Direction::kWeightGradient)) {
    choice.fallback = tile_direct(exact, direction, true);
  }
  const Conv tiled = tiling.merged > 1 ? conv.merged(tiling.merged) : tiling.plain() ? conv : exact;
  tiling = in_bundles(tiled, direction, tiling);
  choice.tiling = share_out(tiled, direction, tiling, settings.count("workers"));
  return choice;
}

Tiling refitted(const Conv& conv, Tiling tiling) {
  if (!conv.any_size) return tiling;
  const Extents tile = tiling.scheme.tile();
  bool whole = true;
  for (int axis = 3; axis >= 0; --axis) {
    const Index targets = axis ? conv.axes[axis - 1].targets : conv.targets[0];
    Index limit = tiling.box[axis];
    // A box that is a little larger is better than two small ones.
    if (2 * targets <= 3 * limit) limit = round_up(targets, tile[axis]);
    // As in the search, it takes several samples only if it has all of each.
    if (axis == 0 && !whole) limit = 1;
    tiling.box[axis] = Split::even(targets, limit, tile[axis]).size;
    whole &= tiling.box[axis] >= targets;
  }
  return tiling;
}

Index filter_stride(const Conv& conv, const Tiling& tiling) {
  return point_stride(Pieces(conv, tiling.scheme).count() * tiling.sources.largest(),
                      panels_of(conv.target_channels).size);
}

Index prepared_floats(const Conv& conv, const Tiling& tiling) {
  return product({conv.groups, tiling.sources.parts(), panels_of(conv.target_channels).parts(),
                  tiling.scheme.points(), filter_stride(conv, tiling)});
}

Text Tiling::describe(const Conv& conv) const {
  const Text direct = bundle > 1 ? "direct in bundles" : "direct";
  if (merged > 1) return direct + ", " + text_of(merged) + " groups as one";
  if (scheme.points() == 1)
    return conv.lanewise ? "depthwise" : conv.pairs ? "direct bfloat16" : direct;
  Text outputs, taps;
  for (const AxisScheme& axis : scheme.axes) {
    if (outputs.empty() && axis.points == 1) continue;
    outputs += (outputs.empty() ? "" : "x") + text_of(axis.outputs());
    taps += (taps.empty() ? "" : "x") + text_of(axis.taps);
  }
  return "winograd F(" + outputs + ", " + taps + ")";
}

}  // namespace lamella
