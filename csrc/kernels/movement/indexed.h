// What gather and scatter share: working out, from arrays of indices, where each item belongs.
#pragma once

#include "kernels/tasks.h"

namespace lamella {

// A kernel on *items*, which lie in row-major order in a box of extents `shape`. An item's *place*
// is its position in the box times `strides`, plus the value of each array of indices at that
// position times the stride of the axis that the array picks on.
//
// The operands are one input, the arrays of indices, and one output. The indices are not trusted.
// A bad one ends the run with a std::out_of_range that reads "index ROLE EXTENT SAMPLE VALUE".
class IndexedKernel : public Kernel {
 protected:
  explicit IndexedKernel(const Settings& settings)
      : shape_(settings.counts("shape", 1)),
        strides_(settings.counts("strides", 0)),
        role_(settings.count("role", 0)) {
    require(!shape_.empty() && shape_.size() <= kMaxAxes && strides_.size() == shape_.size(),
            "wrong number of axes");
    for (Index extent : shape_) items_ = product({items_, extent});
    last_place_ = last_offset(strides_);
    operands.emplace_back();  // See `declare`.
    for (Index number = 0; number < settings.count("indices"); ++number) {
      const Indices& added = indices_.emplace_back(settings, "index" + std::to_string(number));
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
    Index position[kMaxAxes], rest = items.first;
    for (std::size_t axis = last + 1; axis-- > 0;) position[axis] = pop_digit(rest, shape_[axis]);
    const auto offset = [&](const std::vector<Index>& steps) {
      Index sum = 0;
      for (std::size_t axis = 0; axis <= last; ++axis) sum += position[axis] * steps[axis];
      return sum;
    };
    for (Index left = items.count; left > 0;) {
      const Index count = std::min(left, shape_[last] - position[last]);
      const Index first = offset(strides_), step = strides_[last];
      for (Index item = 0; item < count; ++item) places[item] = first + item * step;
      for (std::size_t number = 0; number < indices_.size(); ++number) {
        const Indices& each = indices_[number];
        const Line line{offset(each.steps), each.steps[last], count};
        if (each.type.add(run.buffers[1 + number], line, picking(each), places) < count)
          return false;
      }
      places += count, left -= count;
      position[last] = 0;
      for (std::size_t axis = last; axis-- > 0 && ++position[axis] == shape_[axis];) {
        position[axis] = 0;
      }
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
        if (each.type.add(values, {at, 0, 1}, picking(each), &unused)) continue;
        throw std::out_of_range(
            "index " + std::to_string(role_) + " " + std::to_string(each.extent) + " " +
            std::to_string(at / each.per_sample) + " " + each.type.text(values, at));
      }
    }
    throw std::runtime_error("the indices changed while they were being read");
  }

  Index items_ = 1, last_place_;

 private:
  static constexpr std::size_t kMaxAxes = 64;

  struct Line {
    Index first, step, count;
  };

  // An axis that is picked on, by indices from `lowest` up to `extent`.
  struct Picking {
    Index lowest, extent, stride;
  };

  // Adds what a line of indices picks to `places`. Returns how many came before a bad one.
  template <class T>
  static Index add(const void* values, Line line, Picking axis, Index* places) {
    const T* next = static_cast<const T*>(values) + line.first;
    for (Index item = 0; item < line.count; ++item, next += line.step) {
      const T value = *next;
      if constexpr (std::is_floating_point_v<T>) {
        if (!(std::abs(value) < 0x1p62f) || static_cast<T>(static_cast<Index>(value)) != value)
          return item;
      }
      const Index index = static_cast<Index>(value);
      if (index < (std::is_signed_v<T> ? axis.lowest : 0) || index >= axis.extent) return item;
      places[item] += (index < 0 ? index + axis.extent : index) * axis.stride;
    }
    return line.count;
  }

  // Of a float, its bits and its size, which Python prints as NumPy would in any locale.
  template <class T>
  static std::string text(const void* values, Index at) {
    const T value = static_cast<const T*>(values)[at];
    if constexpr (std::is_floating_point_v<T>) {
      std::conditional_t<sizeof(T) == 4, std::uint32_t, std::uint64_t> bits;
      std::memcpy(&bits, &value, sizeof bits);
      return std::to_string(bits) + " " + std::to_string(sizeof bits);
    } else {
      return std::to_string(value);
    }
  }

  struct Type {
    int bytes;
    Index (*add)(const void*, Line, Picking, Index*);
    std::string (*text)(const void*, Index);
  };

  template <class... T>
  static Type type_among(Index number) {
    const Type types[] = {{sizeof(T), add<T>, text<T>}...};
    require(number < Index{sizeof...(T)}, "no such type of index");
    return types[number];
  }

  struct Indices {
    Indices(const Settings& settings, const std::string& name)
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
    std::vector<Index> steps;  // along each axis of the box
  };

  // Only in role 0 do negative numbers count from the end.
  Picking picking(const Indices& each) const {
    return {role_ == 0 ? -each.extent : 0, each.extent, each.stride};
  }

  Index last_offset(const std::vector<Index>& steps) const {
    Index last = 0;
    for (std::size_t axis = 0; axis < shape_.size(); ++axis) {
      last += product({shape_[axis] - 1, steps[axis]});
    }
    return last;
  }

  const std::vector<Index> shape_, strides_;
  const Index role_;
  std::vector<Indices> indices_;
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
