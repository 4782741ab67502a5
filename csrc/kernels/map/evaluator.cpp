#include "kernels/map/evaluator.h"

#include <functional>
#include <new>

#include "kernels/tasks.h"
#include "kernels/transpose.h"

namespace lamella {
namespace {

constexpr Index kRegisterBytes = kStrip * sizeof(std::int64_t);
constexpr Index kVecBytes = sizeof(Vec);

std::byte* address(const View& view) {
  return static_cast<std::byte*>(const_cast<void*>(view.data));
}

bool is_dense(const View& view, const Cuboid& box) {
  return (view.column_stride == 1 || box[2] == 1) && (view.row_stride == box[2] || box[1] == 1) &&
         (view.plane_stride == box[1] * box[2] || box[0] == 1);
}

bool is_uniform(const View& view, const Cuboid& box) {
  return view.column_stride == 0 && (view.row_stride == 0 || box[1] == 1) &&
         (view.plane_stride == 0 || box[0] == 1);
}

// Items are moved as bytes, of which only the number matters.
template <class Body>
LAMELLA_INLINE void with_size(int item_bytes, const Body& body) {
  if (item_bytes == 4) return body(std::uint32_t{});
  if (item_bytes == 1) return body(std::uint8_t{});
  body(std::uint64_t{});
}

// Writes whole vectors, so it may run over by one.
template <class T>
LAMELLA_INLINE void repeat(std::byte* target, const void* item, Index count) {
  typedef T Items __attribute__((vector_size(kVecBytes)));
  T value;
  std::memcpy(&value, item, sizeof value);
  const Items items = value + Items{};
  for (Index at = 0; at < count * Index{sizeof(T)}; at += kVecBytes) {
    std::memcpy(target + at, &items, kVecBytes);
  }
}

template <class T>
LAMELLA_INLINE void copy_line(std::byte* to, Index to_step, const std::byte* from, Index from_step,
                              Index count) {
  constexpr Index size = sizeof(T);
  if (to_step == 1 && from_step == 1 && size == sizeof(float)) {
    for_overlapping_vectors(count, [=](Index at, auto lanes) LAMELLA_LAMBDA {
      store(reinterpret_cast<float*>(to) + at,
            load(reinterpret_cast<const float*>(from) + at, lanes), lanes);
    });
  } else if (to_step == 1 && from_step == 1 && count >= kLanes) {
    std::memcpy(to, from, count * size);
  } else {
    for (Index at = 0; at < count; ++at) {
      std::memcpy(to + at * to_step * size, from + at * from_step * size, size);
    }
  }
}

void gather_transposed(float* tile, const float* from, Index pitch, Index rows, Index columns) {
  for_vectors(rows, [=](Index row, auto height) {
    // What runs over from the last columns lands on the first ones, so those are written later.
    const auto block = [=](Index column, auto width) LAMELLA_LAMBDA {
      transpose_block(
          width, height,
          [=](Index i) LAMELLA_LAMBDA { return load(from + (column + i) * pitch + row, height); },
          [=](Index j, Vec line)
              LAMELLA_LAMBDA { store(tile + (row + j) * columns + column, line); });
    };
    const Index whole = columns / kLanes * kLanes;
    if (whole < columns) block(whole, columns - whole);
    for (Index column = 0; column < whole; column += kLanes) block(column, Full{});
  });
}

// Into a dense tile, which has room for one more vector.
template <class T>
void gather(std::byte* tile, const View view, const Cuboid& box) {
  constexpr Index size = sizeof(T);
  const Index rows = box[1], columns = box[2], pitch = view.row_stride * size;
  for (Index plane = 0; plane < box[0]; ++plane, tile += rows * columns * size) {
    const std::byte* from = address(view) + plane * view.plane_stride * size;
    const auto each_row = [=](const auto& body) LAMELLA_LAMBDA {
      for (Index row = 0; row < rows; ++row) body(tile + row * columns * size, from + row * pitch);
    };
    if (view.column_stride == 0) {
      each_row([=](std::byte* to, const std::byte* item) { repeat<T>(to, item, columns); });
    } else if (size == sizeof(float) && view.transposed() && rows > 1) {
      gather_transposed(reinterpret_cast<float*>(tile), reinterpret_cast<const float*>(from),
                        view.column_stride, rows, columns);
    } else if (size == sizeof(float) && view.column_stride == 1 && !pitch && columns >= kLanes) {
      for_overlapping_vectors(columns, [=](Index at, auto lanes) LAMELLA_LAMBDA {
        const Vec value = load(reinterpret_cast<const float*>(from) + at, lanes);
        float* to = reinterpret_cast<float*>(tile) + at;
        for (Index row = 0; row < rows; ++row) store(to + row * columns, value, lanes);
      });
    } else if (size == sizeof(float) && view.column_stride == 1 && columns < kLanes) {
      each_row([=](std::byte* to, const std::byte* line) {
        store(reinterpret_cast<float*>(to), load(reinterpret_cast<const float*>(line), columns));
      });
    } else {
      each_row([=](std::byte* to, const std::byte* line) {
        copy_line<T>(to, 1, line, view.column_stride, columns);
      });
    }
  }
}

template <class T>
void scatter(const std::byte* tile, const View view, const Cuboid box) {
  for (Index plane = 0; plane < box[0]; ++plane) {
    for (Index row = 0; row < box[1]; ++row, tile += box[2] * sizeof(T)) {
      const View line = view.shifted(plane * view.plane_stride + row * view.row_stride, sizeof(T));
      copy_line<T>(address(line), view.column_stride, tile, 1, box[2]);
    }
  }
}

}  // namespace

Cuboid tile_shape(const Cuboid& box, Index limit, bool transposed) {
  const Index least_rows = transposed ? std::min(box[1], 2 * kLineFloats) : 1;
  Cuboid tile;
  tile[2] = box[2] * least_rows <= limit
                ? box[2]
                : Split::even(box[2], limit / least_rows, std::min<Index>(kStrip, 64)).largest();
  Index inner = tile[2];
  for (int axis = 1; axis >= 0; --axis) {
    // Where it can, a tile is whole strips.
    const Index granule = kStrip / std::min(inner & -inner, kStrip);
    const bool whole = tile[axis + 1] == box[axis + 1] && tile[2] == box[2];
    const Index room = whole || (transposed && axis == 1) ? limit / inner : 1;
    tile[axis] = box[axis] <= room
                     ? box[axis]
                     : Split::even(box[axis], room, granule <= room ? granule : 1).size;
    inner *= tile[axis];
  }
  return tile;
}

struct Evaluator::Operand {
  enum class Access { kDirect, kUniform, kStaged };

  std::byte *last_strip, *tile;
  int item_bytes;
  bool read, written;
  Access access = Access::kDirect;
  // The part of it in the current tile, and where the steps find that.
  View view{}, source{};
  // The repeats that the tile holds.
  View kept{};
  Cuboid kept_box{};
  // The end of a line, while `last_strip` stands in for it.
  std::byte* rest = nullptr;

  void stage(const Cuboid& box) {
    const bool repeats = view.column_stride == 0 || (view.row_stride == 0 && box[1] > 1) ||
                         (view.plane_stride == 0 && box[0] > 1);
    if (repeats && box == kept_box && std::memcmp(&view, &kept, sizeof view) == 0) return;
    with_size(item_bytes, [&](auto item) { gather<decltype(item)>(tile, view, box); });
    kept = view;
    kept_box = repeats ? box : Cuboid{};
  }
};

Index Evaluator::tile_bytes(const Expression& expression, int operand, Index largest) {
  const Index count = expression.uniform_[operand] ? kStrip : std::clamp(largest, kStrip, kTile);
  return round_up(count * expression.item_bytes(operand), kCacheLine) + kCacheLine;
}

Index Evaluator::scratch_bytes(const Expression& expression, Index largest) {
  const Index count = expression.operands(), slots = expression.slots_;
  Index bytes = slots * kRegisterBytes + count * sizeof(Operand);
  for (int k = 0; k < count; ++k) bytes += tile_bytes(expression, k, largest);
  return round_up(bytes + slots * sizeof(Slot), kCacheLine);
}

Evaluator::Evaluator(const Expression& expression, std::byte* scratch, Index largest)
    : expression_(expression), count_(expression.operands()) {
  std::byte* end = scratch + scratch_bytes(expression, largest);
  slots_ = reinterpret_cast<Slot*>(end) - expression.slots_;
  operands_ = reinterpret_cast<Operand*>(slots_) - count_;
  for (int slot = count_; slot < expression.slots_; ++slot, scratch += kRegisterBytes) {
    slots_[slot] = {scratch, 0};
  }
  for (int k = 0; k < count_; ++k) {
    const int bytes = expression.item_bytes(k);
    std::byte* tile = scratch + kRegisterBytes;
    new (operands_ + k)
        Operand{scratch, tile, bytes, expression.read_[k], k >= expression.inputs()};
    scratch = tile + tile_bytes(expression, k, largest);
  }
  const Slot* slot = slots_ + count_;
  for (const Expression::Constant& constant : expression.constants_) {
    with_size(constant.bytes, [&](auto item) {
      item = constant.bits;
      repeat<decltype(item)>(slot++->data, &item, kStrip);
    });
  }
}

void Evaluator::operator()(const View* views, const Cuboid& box) {
  if (elements(box) == 0) return;
  const auto run_from = [&](Index plane, Index row, Index column, const Cuboid& part) {
    for (int k = 0; k < count_; ++k) {
      const View& view = views[k];
      const Index offset =
          plane * view.plane_stride + row * view.row_stride + column * view.column_stride;
      operands_[k].view = view.shifted(offset, operands_[k].item_bytes);
    }
    run_tile(part);
  };
  if (!choose_access(views, box) || elements(box) <= kTile) return run_from(0, 0, 0, box);
  const bool transposed = std::any_of(views, views + count_, std::mem_fn(&View::transposed));
  const Cuboid tile = tile_shape(box, kTile, transposed);
  for (Index plane = 0; plane < box[0]; plane += tile[0]) {
    for (Index row = 0; row < box[1]; row += tile[1]) {
      for (Index column = 0; column < box[2]; column += tile[2]) {
        const Cuboid part{std::min(tile[0], box[0] - plane), std::min(tile[1], box[1] - row),
                          std::min(tile[2], box[2] - column)};
        choose_access(views, part);
        run_from(plane, row, column, part);
      }
    }
  }
}

// Returns whether an operand is staged.
bool Evaluator::choose_access(const View* views, const Cuboid& box) {
  using Access = Operand::Access;
  // A tile is one line, unless taking it by rows saves copying a part of a wider array.
  by_rows_ = false;
  if (box[2] % kStrip == 0 || box[2] >= 8 * kStrip) {
    for (int k = 0; k < count_ && !by_rows_; ++k) {
      by_rows_ = views[k].column_stride == 1 && views[k].row_stride && !is_dense(views[k], box);
    }
  }
  bool staged = false;
  for (int k = 0; k < count_; ++k) {
    const bool direct = by_rows_ ? views[k].column_stride == 1 : is_dense(views[k], box);
    const bool uniform =
        expression_.uniform_[k] || (!operands_[k].written && is_uniform(views[k], box));
    operands_[k].access = uniform ? Access::kUniform : direct ? Access::kDirect : Access::kStaged;
    staged |= operands_[k].access == Access::kStaged;
  }
  return staged;
}

void Evaluator::run_tile(const Cuboid& box) {
  using Access = Operand::Access;
  for (int k = 0; k < count_; ++k) {
    Operand& operand = operands_[k];
    slots_[k].mask = operand.access == Access::kUniform ? 0 : -1;
    if (operand.access == Access::kDirect) {
      operand.source = operand.view;
    } else if (operand.access == Access::kUniform) {
      operand.view = {operand.view.data, 0, 0, 0};
      operand.stage({1, 1, kStrip});
      operand.source = {operand.tile, 0, 0, 0};
    } else {
      if (operand.read) operand.stage(box);
      operand.source = dense_view(operand.tile, box);
    }
  }
  const Cuboid lines = by_rows_ ? box : Cuboid{1, 1, elements(box)};
  for (Index plane = 0; plane < lines[0]; ++plane) {
    for (Index row = 0; row < lines[1]; ++row) {
      for (int k = 0; k < count_; ++k) {
        const View& source = operands_[k].source;
        const Index offset = plane * source.plane_stride + row * source.row_stride;
        slots_[k].data = address(source) + offset * operands_[k].item_bytes;
      }
      run_line(lines[2]);
    }
  }
  for (int k = expression_.inputs(); k < count_; ++k) {
    const Operand& operand = operands_[k];
    if (operand.access != Access::kStaged) continue;
    with_size(operand.item_bytes,
              [&](auto item) { scatter<decltype(item)>(operand.tile, operand.view, box); });
  }
}

void Evaluator::run_line(Index count) {
  const Step* first = expression_.steps_.data();
  const Vec no{};
  // A build that does not turn the steps' calls into jumps needs a stack frame for each.
  const Index stretch = kStrip * expression_.strips_per_call_, whole = count / kStrip * kStrip;
  for (Index at = 0; at < whole; at += stretch) {
    first->run(first, slots_, at, std::min(at + stretch, whole), no, no, no, no, no, no, no, no);
  }
  if (whole == count) return;
  // What is left is less than a strip, so it is copied and filled up with zeros.
  for (int k = 0; k < count_; ++k) {
    Operand& operand = operands_[k];
    if (operand.access == Operand::Access::kUniform) continue;
    operand.rest = std::exchange(slots_[k].data, operand.last_strip) + whole * operand.item_bytes;
    if (!operand.read) continue;
    std::memset(operand.last_strip, 0, kStrip * operand.item_bytes);
    std::memcpy(operand.last_strip, operand.rest, (count - whole) * operand.item_bytes);
  }
  first->run(first, slots_, 0, kStrip, no, no, no, no, no, no, no, no);
  for (int k = expression_.inputs(); k < count_; ++k) {
    const Operand& operand = operands_[k];
    std::memcpy(operand.rest, operand.last_strip, (count - whole) * operand.item_bytes);
  }
}

}  // namespace lamella
