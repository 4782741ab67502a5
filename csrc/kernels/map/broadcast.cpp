// Element-wise kernels whose operands broadcast: selection by a mask, and gates on channels.
// The result is dense, and may be an operand that is not broadcast.
#include <functional>

#include "kernels/registry.h"
#include "kernels/tasks.h"

namespace lamella {
namespace {

// Walks the result in rows. Along a row each operand is either dense or one repeated value.
template <std::size_t Operands>
class Broadcasting : public Kernel {
 protected:
  using Offsets = std::array<Index, Operands>;

  explicit Broadcasting(const Settings& settings) : shape_(settings.counts("shape", 1)) {
    require(shape_.size() >= 2, "wrong number of axes");
    for (std::size_t k = 0; k < Operands; ++k) {
      strides_[k] = settings.counts("strides" + std::to_string(k), 0);
      require(strides_[k].size() == shape_.size() && strides_[k].back() <= 1, "wrong strides");
      for (std::size_t axis = 0; axis < shape_.size(); ++axis) {
        counts_[k] += product({shape_[axis] - 1, strides_[k][axis]});
      }
      ++counts_[k];
    }
    for (Index extent : shape_) total_ = product({total_, extent});
    columns_ = Split::even(shape_.back(), 2 * kTaskFloats, kLineFloats);
    rows_ = Split::even(total_ / shape_.back(), 2 * kTaskFloats / columns_.largest());
  }

  bool repeats(std::size_t operand) const { return strides_[operand].back() == 0; }

  // Calls `body(offset in the result, offsets in the operands, count)` for each piece of a row.
  template <class Body>
  void for_rows(const Run& run, const Body& body) const {
    const std::size_t inner = shape_.size() - 2;
    run.for_each(rows_.parts() * columns_.parts(), [&](Index task, std::byte*) {
      const Range columns = columns_[pop_digit(task, columns_.parts())], rows = rows_[task];
      const Index pitch = columns_.total;
      Offsets steps;
      for (std::size_t k = 0; k < Operands; ++k) steps[k] = strides_[k][inner];
      for (Index row = rows.first; row < rows.end();) {
        Offsets at = offsets(row, columns.first);
        const Index end = std::min(rows.end(), row + shape_[inner] - row % shape_[inner]);
        for (; row < end; ++row) {
          body(row * pitch + columns.first, at, columns.count);
          for (std::size_t k = 0; k < Operands; ++k) at[k] += steps[k];
        }
      }
    });
  }

  Offsets counts_{};
  Index total_ = 1;

 private:
  Offsets offsets(Index row, Index column) const {
    Offsets result;
    for (std::size_t k = 0; k < Operands; ++k) result[k] = column * strides_[k].back();
    for (std::size_t axis = shape_.size() - 1; axis-- > 0;) {
      const Index position = pop_digit(row, shape_[axis]);
      for (std::size_t k = 0; k < Operands; ++k) result[k] += position * strides_[k][axis];
    }
    return result;
  }

  const std::vector<Index> shape_;
  std::array<std::vector<Index>, Operands> strides_;
  Split rows_, columns_;
};

template <class Count>
LAMELLA_INLINE Vec read(bool repeats, const float* row, Index at, Count lanes) {
  return repeats ? splat(*row) : load(row + at, lanes);
}

class Where : public Broadcasting<3> {
 public:
  explicit Where(const Settings& settings) : Broadcasting(settings) {}

  void run(const Run& run) const override {
    const std::uint8_t* condition = run.at<std::uint8_t>(condition_);
    const float *a = run.at(a_), *b = run.at(b_);
    float* y = run.at(y_);
    const auto loop = [&](auto one_condition, auto one_a, auto one_b) {
      for_rows(run, [=](Index to, const Offsets& from, Index count) LAMELLA_LAMBDA {
        const std::uint8_t* flags = condition + from[0];
        const float *first = a + from[1], *second = b + from[2];
        for_vectors(count, [=](Index at, auto lanes) LAMELLA_LAMBDA {
          const IntVec holds = one_condition ? splat_int(*flags) : load_ints(flags + at, lanes);
          const Vec yes = read(one_a, first, at, lanes), no = read(one_b, second, at, lanes);
          store(y + to + at, holds != 0 ? yes : no, lanes);
        });
      });
    };
    specialise(loop, repeats(0), repeats(1), repeats(2));
  }

 private:
  const int condition_ = input<std::uint8_t>(counts_[0]);
  const int a_ = input(counts_[1]), b_ = input(counts_[2]), y_ = output(total_);
};

template <class Function>
class Arithmetic : public Broadcasting<2> {
 public:
  explicit Arithmetic(const Settings& settings) : Broadcasting(settings) {}

  void run(const Run& run) const override {
    const float *a = run.at(a_), *b = run.at(b_);
    float* y = run.at(y_);
    const auto loop = [&](auto one_a, auto one_b) {
      for_rows(run, [=](Index to, const Offsets& from, Index count) LAMELLA_LAMBDA {
        const float *first = a + from[0], *second = b + from[1];
        for_vectors(count, [=](Index at, auto lanes) LAMELLA_LAMBDA {
          const Vec left = read(one_a, first, at, lanes), right = read(one_b, second, at, lanes);
          store(y + to + at, Function{}(left, right), lanes);
        });
      });
    };
    specialise(loop, repeats(0), repeats(1));
  }

 private:
  const int a_ = input(counts_[0]), b_ = input(counts_[1]), y_ = output(total_);
};

const Registration registrations[] = {
    {"broadcast_where", construct<Where>},
    {"broadcast_add", construct<Arithmetic<std::plus<>>>},
    {"broadcast_subtract", construct<Arithmetic<std::minus<>>>},
    {"broadcast_multiply", construct<Arithmetic<std::multiplies<>>>},
    {"broadcast_divide", construct<Arithmetic<std::divides<>>>},
};

}  // namespace
}  // namespace lamella
