// An expression over arrays with any strides, of whose outputs some may be reduced.
//
// The settings are the expression's, and:
// - `shape`, the axes in the order of the loops, and `reduced`, a flag for each.
// - `strides`, those of one operand after another along all axes.
// - For each output, in `closings` the code of its reduction over the flagged axes, or 0, and in
//   `item_bytes` its size. That differs from the expression's only for reduced integers.
//
// An output that is not reduced may be the very same elements as an input.
#include "kernels/map/reduction.h"
#include "kernels/registry.h"
#include "kernels/tasks.h"

namespace lamella {
namespace {

constexpr Index kMostOperands = 64;
constexpr Index kTaskElements = 2 * kTaskFloats;
// Tiles that reduce to the same results are first combined element by element, this many at most.
constexpr Index kTilesPerFold = 16;
// A reduction with few results is cut into parts, until there are about this many tasks.
constexpr Index kEnoughTasks = 64;
constexpr Index kElementsPerTotal = 24;
// Scratch memory up to this size is on the stack, which saves an eager call from allocating it.
constexpr Index kStackBytes = 49152;

struct Axis {
  Split tiles;
  bool reduced;
  List<Index> strides;
};

// A tile: its shape, and the offset of its first element in each operand.
struct Position {
  Cuboid box;
  Index offsets[kMostOperands];
};

struct Closing {
  int operand;
  const Reduction* reduction;
  Area<std::byte> tile, totals, parts;
};

class Map : public Kernel {
 public:
  explicit Map(const Settings& settings) {
    read_axes(settings);
    const List<Index> codes = settings.counts("closings", 0);
    cut(std::any_of(codes.begin(), codes.end(), [](Index code) { return code != 0; }));
    Expression::Updates updates;
    for (Index code : codes) {
      require(code <= static_cast<Index>(Code::kWhere), "unknown reduction");
      updates.push_back(code && reduced_.total > 1 ? std::optional(Code(code)) : std::nullopt);
    }
    expression_ = Expression::of(settings, "", updates);
    declare_operands(settings, codes);
    evaluator_ = own_.add<std::byte>(Evaluator::scratch_bytes(*expression_, elements(tile_)));
    if (own_.bytes() > kStackBytes) per_worker = own_;
  }

  void run(const Run& run) const override {
    run.for_each(kept_.parts() * reduced_.parts(), [&](Index task, std::byte* scratch) {
      alignas(kCacheLine) std::byte stack[kStackBytes];
      const Index part = pop_digit(task, reduced_.parts());
      run_task(run, kept_[task], part, own_.bytes() > kStackBytes ? scratch : stack);
    });
    if (reduced_.parts() > 1) {
      run.for_each(kept_.total, [&](Index tile, std::byte*) { join_parts(run, tile); });
    }
  }

 private:
  void read_axes(const Settings& settings) {
    const List<Index> shape = settings.counts("shape", 1);
    const List<Index> reduced = settings.counts("reduced", 0);
    const List<Index> strides = settings.counts("strides", 0);
    const std::size_t rank = shape.size(), count = count_ = settings.size("types");
    require(count <= kMostOperands && rank <= 64, "too many operands or axes");
    require(reduced.size() == rank && strides.size() == rank * count, "wrong number of axes");
    axes_.reserve(std::max<std::size_t>(rank, 3));
    axes_.resize(rank < 3 ? 3 - rank : 0, {{1, 1}, false, List<Index>(count)});
    Index total = 1;
    for (std::size_t axis = 0; axis < rank; ++axis) {
      total = product({total, shape[axis]});
      axes_.push_back({{shape[axis], 1}, reduced[axis] != 0, List<Index>(count)});
      for (std::size_t k = 0; k < count; ++k) axes_.back().strides[k] = strides[k * rank + axis];
    }
    inner_ = &axes_[axes_.size() - 3];
  }

  // Into tiles along the last three axes, and then into tasks.
  void cut(bool reduces) {
    bool transposed = false;
    for (std::size_t k = 0; k < count_; ++k) transposed |= view(k, nullptr).transposed();
    const Cuboid box{inner_[0].tiles.total, inner_[1].tiles.total, inner_[2].tiles.total};
    tile_ = tile_shape(box, reduces ? kTile : kTaskElements, transposed);
    for (int axis = 0; axis < 3; ++axis) inner_[axis].tiles.size = tile_[axis];
    Index kept = 1, reduced = 1;
    for (const Axis& axis : axes_) (axis.reduced ? reduced : kept) *= axis.tiles.parts();
    const Index task_tiles = ceil_div(kTaskElements, elements(tile_));
    const Index part_tiles = ceil_div(reduced, ceil_div(kEnoughTasks, kept));
    // A part leaves its totals in memory, which must be little beside what it reads.
    const Index least_tiles =
        ceil_div(kElementsPerTotal * elements(kept_part(tile_)), elements(tile_));
    reduced_ = Split::even(reduced, std::max({part_tiles, task_tiles, least_tiles}));
    kept_ = Split::even(kept, task_tiles / reduced);
  }

  void declare_operands(const Settings& settings, const List<Index>& codes) {
    const List<Index> sizes = settings.counts("item_bytes", 1);
    const std::size_t count = expression_->operands(), inputs = expression_->inputs();
    require(codes.size() == count - inputs && sizes.size() == codes.size(),
            "wrong number of outputs");
    for (std::size_t k = 0; k < count; ++k) {
      const bool written = k >= inputs, closed = written && codes[k - inputs];
      Index span = 1;
      for (const Axis& axis : axes_) {
        const Index reach = product({axis.tiles.total - 1, axis.strides[k]});
        span += reach;
      }
      const int own = expression_->item_bytes(k);
      const Index bytes = written ? sizes[k - inputs] : own;
      require(bytes == own || (closed && bytes < own && own == 8 && (bytes == 1 || bytes == 4)),
              "an output has the wrong size");
      operands.push_back({span, static_cast<int>(bytes), written, true});
      if (!closed) continue;
      const Index parts = reduced_.parts() > 1 ? kept_.total * reduced_.parts() : 0;
      closings_.push_back(
          {static_cast<int>(k), &Reduction::of(Code(codes[k - inputs]), expression_->type(k)),
           own_.add<std::byte>(elements(tile_) * own), own_.add<std::byte>(totals_bytes()),
           parts ? shared.add<std::byte>(parts * totals_bytes()) : Area<std::byte>{}});
    }
  }

  View view(std::size_t operand, const void* data) const {
    return {data, inner_[1].strides[operand], inner_[2].strides[operand],
            inner_[0].strides[operand]};
  }

  View view(const Run& run, int operand, const Position& at) const {
    return view(operand, run.buffers[operand])
        .shifted(at.offsets[operand], operands[operand].item_bytes);
  }

  Cuboid kept_part(Cuboid box) const {
    for (int axis = 0; axis < 3; ++axis) box[axis] = inner_[axis].reduced ? 1 : box[axis];
    return box;
  }

  Index totals_bytes() const {
    return round_up(elements(kept_part(tile_)) * Reduction::kTotalBytes, kCacheLine);
  }

  // The tile with these numbers along the kept axes and the reduced ones.
  void locate(Index kept, Index reduced, Position& at) const {
    at.box = tile_;
    std::fill_n(at.offsets, count_, 0);
    for (auto axis = axes_.rbegin(); axis != axes_.rend() && (kept || reduced); ++axis) {
      if (axis->tiles.size >= axis->tiles.total) continue;
      const Range range =
          axis->tiles[pop_digit(axis->reduced ? reduced : kept, axis->tiles.parts())];
      if (&*axis >= inner_) at.box[&*axis - inner_] = range.count;
      for (std::size_t k = 0; k < count_; ++k) at.offsets[k] += range.first * axis->strides[k];
    }
  }

  void run_task(const Run& run, Range tiles, Index part, std::byte* scratch) const {
    Evaluator evaluate(*expression_, evaluator_.in(scratch), elements(tile_));
    const Range range = reduced_[part];
    Position at;
    View views[kMostOperands];
    const auto run_tile = [&](Index kept, Index reduced) {
      locate(kept, reduced, at);
      for (int k = 0; k < expression_->operands(); ++k) views[k] = view(run, k, at);
      for (const Closing& each : closings_)
        views[each.operand] = dense_view(each.tile.in(scratch), tile_);
      evaluate(views, at.box);
    };
    for (Index tile = tiles.first; tile < tiles.end(); ++tile) {
      const auto totals = [&](const Closing& each) {
        return reduced_.parts() > 1 ? part_totals(run, each, tile, part) : each.totals.in(scratch);
      };
      for (Index first = range.first; first < range.end(); first += kTilesPerFold) {
        for (const Closing& each : closings_) {
          if (reduced_.total > 1)
            each.reduction->clear_tile(each.tile.in(scratch), elements(tile_));
        }
        const Index end = std::min(first + kTilesPerFold, range.end());
        for (Index next = first; next < end; ++next) run_tile(tile, next);
        if (end < range.end()) run.check_interrupt();
        // The last tile may be short along the reduced axes, where those before it were not.
        const Cuboid kept = kept_part(at.box);
        Cuboid box = at.box;
        for (int axis = 0; axis < 3; ++axis)
          box[axis] = inner_[axis].reduced ? tile_[axis] : box[axis];
        for (const Closing& each : closings_) {
          if (first == range.first) each.reduction->clear_totals(totals(each), elements(kept));
          each.reduction->fold(views[each.operand], box, totals(each), kept);
        }
      }
      if (reduced_.parts() > 1) continue;
      for (const Closing& each : closings_) write(run, each, totals(each), at);
    }
  }

  std::byte* part_totals(const Run& run, const Closing& closing, Index tile, Index part) const {
    return closing.parts.in(run.shared) + (tile * reduced_.parts() + part) * totals_bytes();
  }

  void join_parts(const Run& run, Index tile) const {
    Position at;
    locate(tile, 0, at);
    for (const Closing& each : closings_) {
      std::byte* totals = part_totals(run, each, tile, 0);
      for (Index part = 1; part < reduced_.parts(); ++part) {
        each.reduction->merge(totals, part_totals(run, each, tile, part),
                              elements(kept_part(at.box)));
      }
      write(run, each, totals, at);
    }
  }

  void write(const Run& run, const Closing& closing, const void* totals, const Position& at) const {
    closing.reduction->write(totals, kept_part(at.box), view(run, closing.operand, at),
                             operands[closing.operand].item_bytes);
  }

  List<Axis> axes_;
  Axis* inner_;
  std::size_t count_;
  Cuboid tile_;
  // The tiles along the kept axes and along the reduced ones, each cut into the shares of tasks.
  Split kept_, reduced_;
  Shared<const Expression> expression_;
  List<Closing> closings_;
  Scratch own_;
  Area<std::byte> evaluator_;
};

const Registration registration("map", construct<Map>);

}  // namespace
}  // namespace lamella
