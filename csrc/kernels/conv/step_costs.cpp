#include "kernels/conv/step_costs.h"

#include "kernels/conv/cost.h"
#include "kernels/conv/filters.h"

namespace lamella {
namespace {

// The second-level cache is the one that is usual for the instruction set.
constexpr double kFirstCacheBytes = 1 << 15, kCacheBytes = kLanes == 16 ? 1 << 20 : 1 << 19;

// From 0 at `low` to 1 at `high`.
double ramp(double value, double low, double high) {
  return std::clamp((value - low) / (high - low), 0.0, 1.0);
}

// Of one panel that is `width` vectors wide.
double panel_cycles(const ProductShape& shape, double width) {
  constexpr double kCall = 14, kTile = 14, kSegment = 0.56, kStore = 0.52, kReload = 0.22;
  // A panel's first read misses the first-level cache. Later ones do too, and strain each step,
  // once it takes more than `kFits` of that cache.
  constexpr double kFirstRead = 0.23, kStrain = 0.28, kFits = 0.46, kLoadShare = 0.0054;
  const double tiles = std::ceil(shape.rows / rows_for(width)), height = shape.rows / tiles;
  const double terms = std::min(kPanelFloats / (width * kLanes), shape.longest_chain);
  const double blocks = std::ceil(shape.segments / std::max(std::floor(terms / shape.depth), 1.0));
  const double steps = shape.segments * shape.depth, sums = height * width;
  // A step is bound by its multiplications, by its loads, or by the latency of an addition.
  double step = std::max({sums / 2, (height + width) / 2, std::min(4.0, sums)}) +
                kLoadShare * (height + width);
  const double reread = steps / blocks * (width * kVectorBytes + shape.strided * kCacheLine);
  step *= 1 + kStrain * ramp(reread / kFirstCacheBytes, kFits, kFits + 1);
  const double tile = steps * step + shape.segments * kSegment + blocks * (kTile + kStore * sums) +
                      (blocks - 1 + shape.accumulates) * kReload * sums;
  return tiles * tile + blocks * kCall + kFirstRead * steps * width;
}

}  // namespace

double copy_cycles(const Extents& extents, Index channels) {
  constexpr double kCell = 0.17, kVector = 0.68, kLine = 71, kPlane = 81;
  return cells(extents) *
         (kCell + kVector * vectors(channels) + (kLine + kPlane / extents[2]) / extents[3]);
}

double image_cycles(const Extents& extents, Index channels, bool whole_lines, double task_bytes) {
  constexpr double kPerByte = 0.07, kRunBytes = 48, kUnfetched = 0.17;
  const double bytes = 4.0 * channels * (whole_lines ? extents[3] : 1);
  const double late = ramp(task_bytes / (kMostLines * kCacheLine), 0.75, 2);
  return cells(extents) * 4 * channels * kPerByte * (1 + kRunBytes / bytes + kUnfetched * late);
}

double product_cycles(const ProductShape& shape) {
  const Index width = panels_of(shape.columns).size / kLanes, all = ceil_div(shape.columns, kLanes);
  return all / width * panel_cycles(shape, width) +
         (all % width ? panel_cycles(shape, all % width) : 0);
}

// Only the last axis's pass wastes lanes.
double transform_cycles(const Scheme& scheme, Extents grid, const Extents& tiles, Index channels) {
  constexpr double kOutput = 0.28, kPoint = 0.15, kSpill = 0.23, kInput = 0.43, kPass = 45,
                   kLoop = 2.2;
  const bool by_cell = !scheme.axes[2].plain();
  double cycles = 0;
  for (int axis = 0; axis < 3; ++axis) {
    const Index points = scheme.axes[axis].points, before = grid[axis + 1];
    if (points == 1 && (axis != 1 || by_cell)) continue;
    grid[axis + 1] = tiles[axis + 1] * points;
    const bool dense = axis < 2 && (channels < kLanes || !by_cell);
    const double width = dense ? 1.0 * channels / kLanes : vectors(channels);
    // Long transforms run out of registers.
    const double each =
        kOutput + kPoint * points + kSpill * std::max<Index>(points - kRegisters / 2, 0);
    cycles += cells(grid) * width * (each + kInput * before / grid[axis + 1]);
  }
  cycles += (1 + by_cell) * kPass * grid[0] * grid[1] * tiles[2];
  return cycles + (by_cell ? cells(grid) / scheme.axes[2].points * kLoop : 0);
}

double filter_cycles(const Scheme& scheme, Index sources, Index targets) {
  constexpr double kRun = 51, kTapVector = 2.8, kShare = 0.77;
  const double runs = std::ceil(1.0 * sources * padded(targets) / kFilterRun);
  return runs * (kRun + kTapVector * cells(scheme.taps()) * vectors(kFilterRun) +
                 kShare * transform_cycles(scheme, scheme.taps(), {1, 1, 1, 1}, kFilterRun));
}

double spill_cycles(double footprint, double traffic) {
  // Each level of the cache adds to a byte's cost, as the footprint outgrows the level before it.
  constexpr double kSecondPerByte = 0.0035, kSharedPerByte = 0.025, kRoom = 0.068, kSpan = 2.5,
                   kFarPerByte = 0.024;
  const double share = footprint / kCacheBytes;
  return traffic * (kSecondPerByte * ramp(footprint / kFirstCacheBytes, 0.5, 2) +
                    kSharedPerByte * ramp(share, kRoom, kRoom + kSpan) +
                    kFarPerByte * footprint / kMaxScratchBytes);
}

double weight_cycles(double bytes, double total) {
  constexpr double kCachedPerByte = 0.015, kMemoryPerByte = 0.063;
  return bytes * (kCachedPerByte * ramp(total / kCacheBytes, 0.25, 1) +
                  kMemoryPerByte * ramp(total / kSharedCacheBytes, 0.5, 1.5));
}

double with_waiting(double work, Index tasks, Index workers) {
  constexpr double kUneven = 0.05;
  if (workers == kAnyWorkers) {
    return 0.97 * with_waiting(work, tasks, 2) + 0.03 * with_waiting(work, tasks, 16);
  }
  if (workers == 1 || tasks == 1) return workers * work;
  return kBarrierCycles + work / tasks * (round_up(tasks, workers) + kUneven * workers);
}

}  // namespace lamella
