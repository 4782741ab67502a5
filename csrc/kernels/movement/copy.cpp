// A strided copy: it changes layouts, transposes, joins and cuts arrays.
#include "kernels/registry.h"
#include "kernels/tasks.h"
#include "kernels/transpose.h"

namespace lamella {
namespace {

// Takes any strides. It is fastest where the target is dense along the last axis, and the source
// along that or the one before it.
template <class Item>
class Copy : public Kernel {
 public:
  explicit Copy(const Settings& settings)
      : shape_(settings.counts("shape", 1)),
        source_(settings, "source", shape_),
        target_(settings, "target", shape_),
        row_axis_(shape_.size() - 2),
        transposing_(source_.strides.back() != 1 && source_.strides[row_axis_] == 1 &&
                     target_.strides.back() == 1) {
    columns_ = Split::even(shape_.back(), transposing_ ? 256 : 2 * kTaskFloats, kLineFloats);
    rows_ = Split::even(shape_[row_axis_], 2 * kTaskFloats / columns_.largest(),
                        transposing_ ? kLineFloats : 1);
    blocks_ = product({rows_.parts(), columns_.parts()});
    for (std::size_t axis = 0; axis < row_axis_; ++axis) blocks_ = product({blocks_, shape_[axis]});
  }

  void run(const Run& run) const override {
    const Split tasks = Split::even(blocks_, kTaskFloats / (rows_.largest() * columns_.largest()));
    run.for_each(tasks.parts(), [&](Index task, std::byte*) {
      for (Index block = tasks[task].first; block < tasks[task].end(); ++block) {
        copy_block(block, run.at<Item>(from_) + source_.offset, run.at<Item>(to_) + target_.offset);
      }
    });
  }

 private:
  struct Side {
    Side(const Settings& settings, Name name, const List<Index>& shape)
        : count(settings.count(name + "_count")),
          offset(settings.count(name + "_offset", 0)),
          strides(settings.counts(name + "_strides", -(Index{1} << 46))) {
      require(shape.size() >= 2 && shape.size() <= 66 && strides.size() == shape.size(),
              "wrong number of axes");
      Index first = offset, last = offset;
      for (std::size_t axis = 0; axis < shape.size(); ++axis) {
        const Index reach = product({shape[axis] - 1, std::abs(strides[axis])});
        strides[axis] < 0 ? first -= reach : last += reach;
      }
      require(first >= 0 && last < count, "the copy leaves its buffer");
    }

    Index count, offset;
    List<Index> strides;
  };

  void copy_block(Index block, const Item* from, Item* to) const {
    const Range columns = columns_[pop_digit(block, columns_.parts())];
    const Range rows = rows_[pop_digit(block, rows_.parts())];
    for (std::size_t axis = row_axis_; axis-- > 0;) {
      const Index position = pop_digit(block, shape_[axis]);
      from += position * source_.strides[axis];
      to += position * target_.strides[axis];
    }
    const Index from_row = source_.strides[row_axis_], from_column = source_.strides.back();
    const Index to_row = target_.strides[row_axis_], to_column = target_.strides.back();
    from += rows.first * from_row + columns.first * from_column;
    to += rows.first * to_row + columns.first * to_column;

    if constexpr (std::is_same_v<Item, float>) {
      if (transposing_) return transpose(from, from_column, to, to_row, rows, columns);
    }
    for (Index row = 0; row < rows.count; ++row, from += from_row, to += to_row) {
      if (to_column == 1 && from_column == 1) {
        copy_run(from, to, columns.count);
      } else if (to_column == 1 && from_column == 0) {
        std::fill_n(to, columns.count, *from);
      } else {
        for (Index at = 0; at < columns.count; ++at) to[at * to_column] = from[at * from_column];
      }
    }
  }

  static LAMELLA_INLINE void copy_run(const Item* from, Item* to, Index count) {
    if constexpr (std::is_same_v<Item, float>) {
      for_vectors(count, [=](Index at, auto lanes)
                             LAMELLA_LAMBDA { store(to + at, load(from + at, lanes), lanes); });
    } else {
      std::copy_n(from, count, to);
    }
  }

  static void transpose(const float* from, Index from_column, float* to, Index to_row, Range rows,
                        Range columns) {
    // A few channels that come last. Part of a vector is slow to store, so whole ones run over into
    // the next rows, which are written after them.
    if (columns.count == to_row && to_row < kLanes) {
      for (; rows.count >= 2 * kLanes;
           rows.count -= kLanes, from += kLanes, to += kLanes * to_row) {
        transpose_block(
            to_row, kLanes, [=](Index i) LAMELLA_LAMBDA { return load(from + i * from_column); },
            [=](Index j, Vec line) LAMELLA_LAMBDA { store(to + j * to_row, line); });
      }
    }
    for_vectors(rows.count, [=](Index row, auto height) {
      for_vectors(columns.count, [=](Index column, auto width) LAMELLA_LAMBDA {
        transpose_block(
            width, height,
            [=](Index i)
                LAMELLA_LAMBDA { return load(from + (column + i) * from_column + row, height); },
            [=](Index j, Vec line)
                LAMELLA_LAMBDA { store(to + (row + j) * to_row + column, line, width); });
      });
    });
  }

  const List<Index> shape_;
  const Side source_, target_;
  const std::size_t row_axis_;
  const bool transposing_;
  const int from_ = input<Item>(source_.count), to_ = output<Item>(target_.count);
  Split rows_, columns_;
  Index blocks_;
};

Shared<Kernel> make_copy(const Settings& settings) {
  const Index bytes = settings.count("item_bytes");
  if (bytes == 1) return construct<Copy<std::uint8_t>>(settings);
  if (bytes == 2) return construct<Copy<std::uint16_t>>(settings);
  if (bytes == 4) return construct<Copy<float>>(settings);
  require(bytes == 8, "an item has 1, 2, 4 or 8 bytes");
  return construct<Copy<std::uint64_t>>(settings);
}

// Zeroes a buffer, of which a copy then fills a part.
class Clear : public Kernel {
 public:
  explicit Clear(const Settings& settings) {
    const Index count = settings.count("count"), item_bytes = settings.count("item_bytes");
    require(item_bytes <= 16, "the items are too large");
    operands.push_back({count, static_cast<int>(item_bytes), true, true});
    parts_ = Split::even(product({count, item_bytes}), 16 * kTaskFloats, kCacheLine);
  }

  void run(const Run& run) const override {
    run.for_each(parts_.parts(), [&](Index task, std::byte*) {
      std::memset(run.at<char>(0) + parts_[task].first, 0, parts_[task].count);
    });
  }

 private:
  Split parts_;
};

const Registration copy{"copy", make_copy}, clear{"clear", construct<Clear>};

}  // namespace
}  // namespace lamella
