// A strided copy: it changes layouts, transposes, joins and cuts arrays.
#include "kernels/registry.h"
#include "kernels/tasks.h"
#include "kernels/transpose.h"

namespace lamella {
namespace {

// The target is dense along the last axis. The source is too, or else along the one before it.
class Copy : public Kernel {
 public:
  explicit Copy(const Settings& settings)
      : shape_(settings.counts("shape", 1)),
        source_(settings, "source", shape_),
        target_(settings, "target", shape_),
        row_axis_(shape_.size() - 2),
        transposing_(source_.strides.back() != 1) {
    require(target_.strides.back() == 1 && (!transposing_ || source_.strides[row_axis_] == 1),
            "the copy has no dense axis");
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
        copy_block(block, run.at(from_) + source_.offset, run.at(to_) + target_.offset);
      }
    });
  }

 private:
  struct Side {
    Side(const Settings& settings, const std::string& name, const std::vector<Index>& shape)
        : count(settings.count(name + "_count")),
          offset(settings.count(name + "_offset", 0)),
          strides(settings.counts(name + "_strides", 0)) {
      require(shape.size() >= 2 && shape.size() <= 66 && strides.size() == shape.size(),
              "wrong number of axes");
      Index last = offset;
      for (std::size_t axis = 0; axis < shape.size(); ++axis) {
        last += product({shape[axis] - 1, strides[axis]});
      }
      require(last < count, "the copy leaves its buffer");
    }

    Index count, offset;
    std::vector<Index> strides;
  };

  void copy_block(Index block, const float* from, float* to) const {
    const Range columns = columns_[pop_digit(block, columns_.parts())];
    const Range rows = rows_[pop_digit(block, rows_.parts())];
    for (std::size_t axis = row_axis_; axis-- > 0;) {
      const Index position = pop_digit(block, shape_[axis]);
      from += position * source_.strides[axis];
      to += position * target_.strides[axis];
    }
    const Index from_row = source_.strides[row_axis_], from_column = source_.strides.back();
    const Index to_row = target_.strides[row_axis_];
    from += rows.first * from_row + columns.first * from_column;
    to += rows.first * to_row + columns.first;

    if (!transposing_) {
      for (Index row = 0; row < rows.count; ++row, from += from_row, to += to_row) {
        for_vectors(columns.count, [=](Index at, auto lanes) LAMELLA_LAMBDA {
          store(to + at, load(from + at, lanes), lanes);
        });
      }
      return;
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

  const std::vector<Index> shape_;
  const Side source_, target_;
  const std::size_t row_axis_;
  const bool transposing_;
  const int from_ = input(source_.count), to_ = output(target_.count);
  Split rows_, columns_;
  Index blocks_;
};

const Registration registration{"copy", construct<Copy>};

}  // namespace
}  // namespace lamella
