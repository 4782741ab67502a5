// What gather and scatter share: working out, from arrays of indices, where each item belongs.
#pragma once

#include <numeric>

#include "kernels/tasks.h"

namespace lamella {

// A kernel on *items*, which lie in row-major order in a box of extents `shape`. An item's *place*
// is its position in the box times `strides`, plus the value of each array of indices at that
// position times the stride of the axis that the array picks on.
//
// The operands are one input, the arrays of indices, and one output. The indices are not trusted.
// A bad one ends the run with a refusal that reads "index ROLE EXTENT SAMPLE VALUE".
class IndexedKernel : public Kernel {
 protected:
  explicit IndexedKernel(const Settings& settings)
      : shape_(settings.counts("shape", 1)),
        strides_(settings.counts("strides", 0)),
        role_(settings.count("role", 0)) {
    require(shape_.size() >= 2 && shape_.size() <= kMaxAxes && strides_.size() == shape_.size(),
            "wrong number of axes");
    for (Index extent : shape_) items_ = product({items_, extent});
    last_place_ = last_offset(strides_);
    operands.emplace_back();  // See `declare`.
    for (Index number = 0; number < settings.count("indices"); ++number) {
      const Indices& added = indices_.emplace_back(settings, Name("index") + number);
      require(added.steps.size() == shape_.size() && last_offset(added.steps) < added.count,
              "the indices do not cover the items");
      last_place_ += product({added.extent - 1, added.stride});
      operands.push_back({added.count, added.type.bytes, false, true});
    }
    require(indices_.size() <= kMaxAxes, "too many arrays of indices");
  }

  void declare(Index input_count, Index output_count, int item_bytes) {
    operands[0] = {input_count, item_bytes, false, true};
    operands.push_back({output_count, item_bytes, true, true});
  }

  int result() const { return static_cast<int>(operands.size()) - 1; }

  // Writes the places of these items, which are at most `last_place_` if it returns true.
  bool locate(const Run& run, Range items, Index* places) const {
    const std::size_t last = shape_.size() - 1;
    const Index length = shape_[last];
    for (Index done = 0; done < items.count;) {
      Index position[kMaxAxes], rest = items.first + done;
      for (std::size_t axis = last + 1; axis-- > 0;) position[axis] = pop_digit(rest, shape_[axis]);
      // As many whole lines as follow each other evenly, or else a part of one.
      const Index left = items.count - done, columns = std::min(left, length - position[last]);
      const Index rows =
          columns < length ? 1 : std::min(left / length, shape_[last - 1] - position[last - 1]);
      const auto block = [&](const List<Index>& steps) {
        const Index first = std::inner_product(steps.begin(), steps.end(), position, Index{0});
        return Block{rows, columns, first, steps[last - 1], steps[last]};
      };
      Index* next = places + done;
      block(strides_).for_each([&](Index offset) LAMELLA_LAMBDA { *next++ = offset; });
      for (std::size_t number = 0; number < indices_.size(); ++number) {
        const Indices& each = indices_[number];
        const void* values = run.buffers[1 + number];
        if (!each.type.add(values, block(each.steps), picking(each), places + done)) return false;
      }
      done += rows * columns;
    }
    return true;
  }

  // Throws for the first bad index, so that the error does not depend on the threads.
  [[noreturn]] void refuse(const Run& run) const {
    for (std::size_t number = 0; number < indices_.size(); ++number) {
      const Indices& each = indices_[number];
      const void* values = run.buffers[1 + number];
      for (Index at = 0; at < each.count; ++at) {
        Index unused = 0;
        if (each.type.add(values, {1, 1, at, 0, 0}, picking(each), &unused)) continue;
        refuse_value("index " + text_of(role_) + " " + text_of(each.extent) + " " +
                     text_of(at / each.per_sample) + " " + each.type.text(values, at));
      }
    }
    refuse_value("the indices changed while they were being read");
  }

  Index items_ = 1, last_place_;

 private:
  static constexpr std::size_t kMaxAxes = 64;

  // Offsets, in rows and columns.
  struct Block {
    Index rows, columns, first, row_step, column_step;

    template <class Body>
    LAMELLA_INLINE void for_each(const Body& body) const {
      for (Index row = 0; row < rows; ++row) {
        Index offset = first + row * row_step;
        for (Index column = 0; column < columns; ++column, offset += column_step) body(offset);
      }
    }
  };

  // An axis that is picked on. `wrap` is added to a negative index.
  struct Picking {
    Index extent, wrap, stride;
  };

  // Adds what a block of indices picks to `places`, and returns whether all were in range.
  template <class T>
  static bool add(const void* values, Block given, Picking picked, Index* places) {
    // Local copies, which a write to `places` cannot touch.
    const Block block = given;
    const Index wrap = picked.wrap, stride = picked.stride;
    using Unsigned = std::uint64_t;
    Unsigned largest = 0;
    block.for_each([&](Index offset) LAMELLA_LAMBDA {
      const T value = static_cast<const T*>(values)[offset];
      Unsigned position = -1;
      if constexpr (std::is_integral_v<T>) {
        position = value;
      } else if (std::abs(value) < 0x1p62f && static_cast<T>(static_cast<Index>(value)) == value) {
        position = static_cast<Index>(value);
      } else {
        largest = position;
      }
      if constexpr (std::is_signed_v<T>) position += value < 0 ? wrap : 0;
      largest = std::max(largest, position);
      *places = static_cast<Index>(*places + position * stride), ++places;
    });
    return largest < static_cast<Unsigned>(picked.extent);
  }

  // Of a float, its bits and its size, which Python prints as NumPy would in any locale.
  template <class T>
  static Text text(const void* values, Index at) {
    const T value = static_cast<const T*>(values)[at];
    if constexpr (std::is_floating_point_v<T>) {
      std::conditional_t<sizeof(T) == 4, std::uint32_t, std::uint64_t> bits;
      std::memcpy(&bits, &value, sizeof bits);
      return text_of(bits) + " " + text_of(sizeof bits);
    } else {
      return text_of(value);
    }
  }

  struct Type {
    int bytes;
    bool (*add)(const void*, Block, Picking, Index*);
    Text (*text)(const void*, Index);
  };

  template <class... T>
  static Type type_among(Index number) {
    const Type types[] = {{sizeof(T), add<T>, text<T>}...};
    require(number < Index{sizeof...(T)}, "no such type of index");
    return types[number];
  }

  struct Indices {
    Indices(const Settings& settings, Name name)
        : type(type_among<std::int8_t, std::int16_t, std::int32_t, std::int64_t, std::uint8_t,
                          std::uint16_t, std::uint32_t, std::uint64_t, float, double>(
              settings.count(name + "_type", 0))),
          count(settings.count(name + "_count")),
          per_sample(settings.count(name + "_per_sample")),
          extent(settings.count(name + "_extent")),
          stride(settings.count(name + "_stride", 0)),
          steps(settings.counts(name + "_steps", 0)) {}

    Type type;
    Index count, per_sample, extent, stride;
    List<Index> steps;  // along each axis of the box
  };

  // Only in role 0 do negative numbers count from the end.
  Picking picking(const Indices& each) const {
    return {each.extent, role_ == 0 ? each.extent : 0, each.stride};
  }

  Index last_offset(const List<Index>& steps) const {
    Index last = 0;
    for (std::size_t axis = 0; axis < shape_.size(); ++axis) {
      last += product({shape_[axis] - 1, steps[axis]});
    }
    return last;
  }

  const List<Index> shape_, strides_;
  const Index role_;
  List<Indices> indices_;
};

// Rows that indices pick are not where the processor would guess. It follows a long one by itself.
LAMELLA_INLINE void prefetch_row(const void* row, Index bytes) {
  for (Index at = 0; at < std::min(bytes, 8 * kCacheLine); at += kCacheLine) {
    __builtin_prefetch(static_cast<const char*>(row) + at);
  }
}

// How many rows ahead that is done.
constexpr Index kRowsAhead = 8;

}  // namespace lamella
