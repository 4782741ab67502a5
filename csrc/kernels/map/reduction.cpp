#include "kernels/map/reduction.h"

#include <numeric>

#include "kernels/elementary.h"
#include "kernels/map/scalars.h"

namespace lamella {
namespace {

template <class T, Code code>
class ReductionOf final : public Reduction {
  static constexpr bool kFloats = std::is_same_v<T, float>;
  using Total = std::conditional_t<kFloats, double, T>;
  using Limits = std::numeric_limits<T>;
  static constexpr T kHighest = kFloats ? Limits::infinity() : Limits::max();
  static constexpr T kLowest = kFloats ? -Limits::infinity() : Limits::min();
  static constexpr T kNeutral = code == Code::kAdd       ? 0
                                : code == Code::kMinimum ? kHighest
                                                         : kLowest;

 public:
  void clear_tile(void* tile, Index count) const override {
    std::fill_n(static_cast<T*>(tile), count, kNeutral);
  }

  void clear_totals(void* totals, Index count) const override {
    std::fill_n(static_cast<Total*>(totals), count, kNeutral);
  }

  void fold(const View& tile, const Cuboid& box, void* totals, const Cuboid& kept) const override {
    const bool rows_kept = kept[1] == box[1], columns_kept = kept[2] == box[2];
    const Index rows = box[1], columns = box[2], pitch = tile.row_stride;
    for (Index plane = 0; plane < box[0]; ++plane) {
      const T* from = static_cast<const T*>(tile.data) + plane * tile.plane_stride;
      Total* to = static_cast<Total*>(totals) + (kept[0] > 1 ? plane * kept[1] * kept[2] : 0);
      if constexpr (kFloats) {
        if (!columns_kept) {
          fold_across(from, rows, columns, pitch, to, rows_kept);
          continue;
        }
        if (!rows_kept) {
          fold_down(from, rows, columns, pitch, to);
          continue;
        }
      }
      for (Index row = 0; row < rows; ++row, from += pitch, to += rows_kept ? kept[2] : 0) {
        if (columns_kept) {
          take(to, from, columns);
        } else {
          *to = std::accumulate(from, from + columns, *to, both<Total>);
        }
      }
    }
  }

  void merge(void* totals, const void* others, Index count) const override {
    take(static_cast<Total*>(totals), static_cast<const Total*>(others), count);
  }

  void write(const void* totals, const Cuboid& kept, const View& target,
             int item_bytes) const override {
    const Total* from = static_cast<const Total*>(totals);
    if (kFloats || item_bytes == sizeof(T)) return write_as<T>(from, kept, target);
    if (item_bytes == 1) return write_as<std::uint8_t>(from, kept, target);
    write_as<std::int32_t>(from, kept, target);
  }

 private:
  template <class Number>
  static LAMELLA_INLINE Number both(Number a, Number b) {
    if constexpr (code == Code::kAdd) {
      if constexpr (kFloats) return a + b;
      if constexpr (!kFloats) return scalars::add(a, b);
    } else if constexpr (std::is_same_v<Number, Vec>) {
      return code == Code::kMinimum ? elementary::minimum(a, b) : elementary::maximum(a, b);
    } else {
      return code == Code::kMinimum ? scalars::minimum(a, b) : scalars::maximum(a, b);
    }
  }

  template <class Number>
  static LAMELLA_INLINE void take(Total* __restrict totals, const Number* values, Index count) {
    for (Index at = 0; at < count; ++at) totals[at] = both<Total>(totals[at], values[at]);
  }

  static LAMELLA_INLINE void take_lanes(Total* totals, Vec values, Index count) {
    float lanes[kLanes];
    store(lanes, values);
    count >= kLanes ? take(totals, lanes, kLanes) : take(totals, lanes, count);
  }

  // Of `count` vectors that are `step` floats apart. Short runs are joined in pairs, so that the
  // error of a sum stays near that of one run.
  static LAMELLA_INLINE Vec of_vectors(const float* from, Index count, Index step) {
    if (count > 32) return of_halves(from, count, step);
    Vec even = splat(kNeutral), odd = even;
    for (; count >= 2; count -= 2, from += 2 * step) {
      even = both(even, load(from));
      odd = both(odd, load(from + step));
    }
    return both(count ? both(even, load(from)) : even, odd);
  }

  // The compiler would unroll this recursion, and take a minute over it.
  __attribute__((noinline)) static Vec of_halves(const float* from, Index count, Index step) {
    const Index half = count / 2;
    return both(of_vectors(from, half, step), of_vectors(from + half * step, count - half, step));
  }

  static void fold_down(const float* from, Index rows, Index columns, Index pitch, Total* totals) {
    for (Index column = 0; column < columns; column += kLanes) {
      take_lanes(totals + column, of_vectors(from + column, rows, pitch), columns - column);
    }
  }

  // Each row comes down to a vector, and a transpose joins the lanes of several rows at once.
  static void fold_across(const float* from, Index rows, Index columns, Index pitch, Total* totals,
                          bool rows_kept) {
    const Index whole = columns / kLanes;
    const IntVec in_rest = lane_numbers(Lanes{}) < splat_int(columns % kLanes);
    for (Index first = 0; first < rows; first += kLanes) {
      const Index count = std::min(kLanes, rows - first);
      Vec lines[kLanes];
      LAMELLA_UNROLL
      for (Index row = 0; row < kLanes; ++row) {
        lines[row] = splat(kNeutral);
        if (row >= count) continue;
        const float* line = from + (first + row) * pitch;
        lines[row] = in_rest ? load(line + whole * kLanes) : lines[row];
        if (whole) lines[row] = both(lines[row], of_vectors(line, whole, kLanes));
      }
      transpose(lines);
      LAMELLA_UNROLL
      for (Index at = kLanes - 1; at > 0; --at) lines[at / 2] = both(lines[at / 2], lines[at]);
      if (rows_kept) {
        take_lanes(totals + first, lines[0], count);
      } else {
        for (Index row = 0; row < count; ++row) *totals = both<Total>(*totals, lines[0][row]);
      }
    }
  }

  template <class Item>
  static void write_as(const Total* totals, Cuboid kept, View target) {
    if (kept[2] == 1) {  // The longer loop goes innermost.
      kept = {kept[0], 1, kept[1]};
      target.column_stride = target.row_stride;
    }
    for (Index plane = 0; plane < kept[0]; ++plane) {
      for (Index row = 0; row < kept[1]; ++row, totals += kept[2]) {
        Item* line = static_cast<Item*>(const_cast<void*>(target.data)) +
                     plane * target.plane_stride + row * target.row_stride;
        if (target.column_stride == 1) {
          std::copy_n(totals, kept[2], line);
        } else {
          for (Index at = 0; at < kept[2]; ++at) line[at * target.column_stride] = totals[at];
        }
      }
    }
  }
};

template <Code code>
const Reduction& reduction_of(Type type) {
  static constexpr ReductionOf<float, code> floats;
  static constexpr ReductionOf<std::int64_t, code> integers;
  require(type == Type::kFloat32 || type == Type::kInt64, "this type cannot be reduced");
  if (type == Type::kFloat32) return floats;
  return integers;
}

}  // namespace

const Reduction& Reduction::of(Code code, Type type) {
  if (code == Code::kMinimum) return reduction_of<Code::kMinimum>(type);
  if (code == Code::kMaximum) return reduction_of<Code::kMaximum>(type);
  require(code == Code::kAdd, "unknown reduction");
  return reduction_of<Code::kAdd>(type);
}

}  // namespace lamella
