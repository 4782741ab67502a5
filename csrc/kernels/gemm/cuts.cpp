#include "kernels/gemm/cuts.h"

namespace lamella {
namespace {

constexpr Index kDotsDepth = 2048;
// A depth is split until there are about this many tasks, but into parts no shorter than this.
constexpr Index kEnoughTasks = 32, kLeastDepth = 512;
// A thread keeps no more than this of b packed, in elements and in steps.
constexpr Index kKeptElements = 1 << 18, kKeptSteps = 32;
constexpr Index kLeastColumns = 64, kMostRows = 768;
constexpr Index kPanelColumns = (kRegisters == 32 ? 4 : 2) * kLanes;
// With this many rows to serve, packing b costs a few per cent.
constexpr Index kWorthPacking = 192;

Index block_depth(const Cuts::Sizes& sizes) {
  if (sizes.dots) return kDotsDepth;
  // Few rows read b where it lies, and so its lines should be few enough to stream.
  if (sizes.rows < kFewRows && sizes.dense_b) {
    return std::clamp<Index>(kPanelFloats / sizes.columns, 16, kBlockDepth);
  }
  return kBlockDepth;
}

}  // namespace

Cuts::Cuts(const Sizes& sizes, Index workers) : sharers(sizes.sharers) {
  cut_depth(sizes);
  // With few rows, the order of additions follows the cut.
  cut_result(sizes, sizes.rows < kFewRows ? 8 : workers);
}

void Cuts::cut_depth(const Sizes& sizes) {
  const Index blocks =
      sizes.matrices * ceil_div(sizes.rows, 2 * kGroupRows) * ceil_div(sizes.columns, 128);
  const Index least = blocks < kEnoughTasks / 4 ? kLeastDepth : 4 * kLeastDepth;
  const Index depth = sizes.depth, all = product({depth, sizes.segments});
  Index count = 1;
  while (count * blocks < kEnoughTasks && 2 * count * least <= all) count *= 2;
  // Equal parts keep the threads equally busy.
  const Index longest = block_depth(sizes);
  const Index steps = round_up(ceil_div(depth, longest), sizes.segments == 1 ? count : 1);
  depths = {depth, std::min(longest, round_up(ceil_div(depth, steps), 4))};
  const Index total = depths.parts() * sizes.segments;
  parts = Split::even(total, ceil_div(total, count));
}

void Cuts::cut_result(const Sizes& sizes, Index workers) {
  const Index depth = depths.largest() * parts.largest(), others = sizes.matrices * parts.parts();
  const Index wanted = ceil_div(workers == 1 ? 1 : 4 * workers, others);
  const Index keepable = kKeptElements / depth;
  keeps_b = sizes.rows * sharers > 2 * kGroupRows && parts.largest() <= kKeptSteps &&
            keepable >= std::min(sizes.columns, kLeastColumns);

  Index widest = kBlockColumns;
  if (keeps_b) {
    // Threads pack the same columns only where each has many rows.
    const Index across = std::max(ceil_div(workers * kWorthPacking, sizes.rows * others),
                                  ceil_div(wanted, ceil_div(sizes.rows, kGroupRows)));
    widest = std::min(keepable, ceil_div(sizes.columns, workers == 1 ? 1 : across));
  } else if (sizes.rows >= kFewRows) {
    // Each piece packs its own, and square ones pack least.
    const double area = double(sizes.rows) * sizes.columns / wanted;
    widest = std::max(std::sqrt(area), area / sizes.rows);
  }
  widest = std::clamp(widest, kLeastColumns, kBlockColumns);
  columns = Split::even(sizes.columns, widest, std::max(kPanelColumns, sizes.column_granule));

  const double row_work = double(padded(columns.largest())) * depth;
  const Index share = keeps_b ? 0 : ceil_div(sizes.rows, ceil_div(wanted, columns.parts()));
  // Each piece has a cost, so they are larger while a thread still has many.
  const double all = row_work * sizes.rows * columns.parts() * others;
  const double work = std::clamp(all / (16 * workers), kTaskWork, 16 * kTaskWork);
  const Index tallest = std::max<Index>(share, work / row_work);
  const Index granule = keeps_b && tallest >= 2 * kGroupRows ? kGroupRows : kGroupRows / 2;
  const Index limit = keeps_b ? tallest / kGroupRows * kGroupRows : tallest;
  rows = Split::even(sizes.rows, std::clamp(limit, kGroupRows, kMostRows), granule);

  if (keeps_b && others == 1) {
    bands = std::clamp<Index>(sizes.rows / kWorthPacking, 1, std::min(workers, rows.parts()));
  }

  const Index pieces = product({others, rows.parts(), columns.parts()});
  const Index fewest = kTaskWork / (row_work * rows.largest());
  tasks = Split::even(pieces, std::clamp(pieces / (32 * workers), fewest, 16 * fewest + 1));
}

Cuts::Piece Cuts::piece(Index number) const {
  Index outer = number, inner = pop_digit(outer, pieces_in_part());
  const Index across = sharers * columns.parts(), down = rows.parts();
  const Index band = ((inner / across + 1) * bands - 1) / down;
  const Index first = down * band / bands, end = down * (band + 1) / bands;
  inner -= first * across;
  const bool packs_b = !keeps_b || inner % ((end - first) * sharers) == 0;
  const Range own_rows = rows[first + pop_digit(inner, end - first)];
  const Index sharer = pop_digit(inner, sharers), part = pop_digit(outer, parts.parts());
  return {outer * sharers + sharer, own_rows, columns[inner], part, number, packs_b};
}

}  // namespace lamella
