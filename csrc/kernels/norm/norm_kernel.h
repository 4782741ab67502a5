// What the kernels of all norms share: a (rows, columns) matrix, its mask, and an activation.
#pragma once

#include <optional>

#include "kernels/map/evaluator.h"
#include "kernels/tasks.h"

namespace lamella {

// The first operand is the mask, if "span" is set: a flag for each so many rows. Rows that it
// leaves out are padding. They count for nothing, and their normalised value and gradient are zero.
//
// The activation, if "activated" is set, is an expression. It takes the normalised value, the flag
// of its row, and the next operands, which have the strides that `Other` describes. Going forward
// it gives the result, and going backward the gradient of the normalised value. There it may have a
// second output, whose columns are added up into the operand after those.
class NormKernel : public Kernel {
 protected:
  NormKernel(const Settings& settings, Index rows, Index columns);

  bool masked() const { return span_ != 0; }
  bool activated() const { return bool(activation_); }

  // A second output is summed in so many parts, each by one task, between these two calls.
  void reserve_side_sums(Index parts);
  void start_side_sums(const Run& run) const;
  void finish_side_sums(const Run& run) const;

  // Calls `body(rows, whether they are real)` for each run of real rows and of padding.
  template <class Body>
  LAMELLA_INLINE void for_runs(const Run& run, Range rows, const Body& body) const {
    const std::uint8_t* flags = run.at<std::uint8_t>(mask_);
    for (Index first = rows.first, end; first < rows.end(); first = end) {
      bool real = true;
      end = rows.end();
      if (flags) {
        Index flag = first / span_;
        real = flags[flag];
        while (++flag * span_ < end && (flags[flag] != 0) == real) continue;
        end = std::min(end, flag * span_);
      }
      body(Range{first, end - first}, real);
    }
  }

  // Calls `body(rows)` for each run of real rows, and zeroes the padding of `target`.
  template <class Body>
  LAMELLA_INLINE void for_real(const Run& run, Range rows, float* target, const Body& body) const {
    for_runs(run, rows, [&](Range own, bool real) LAMELLA_LAMBDA {
      if (real) return body(own);
      if (target) std::fill_n(target + own.first * width_, own.count * width_, 0.f);
    });
  }

  // `normalize(rows, to)` writes the normalised value of some real rows, of which the first goes to
  // `to`. This writes the activation of that to those rows of the matrix `target`, a few at a time
  // so that the normalised value never leaves the cache, and calls `then(rows)` for each few.
  template <class Normalize, class Then>
  LAMELLA_INLINE void activate(const Run& run, std::byte* scratch, Range rows, bool real,
                               float* target, Index part, const Normalize& normalize,
                               const Then& then) const {
    float* tile = tile_.in(scratch);
    Evaluator evaluator(*activation_, registers_.in(scratch));
    for (Index first = rows.first; first < rows.end();) {
      const Range few = tile_from(first, rows.end());
      normalize(few, tile);
      evaluate(run, evaluator, scratch, few, real, target, part);
      then(few);
      first = few.end();
    }
  }

  // The forward pass: writes any rows of the result, with the activation if there is one.
  template <class Normalize>
  LAMELLA_INLINE void write_result(const Run& run, std::byte* scratch, Range rows, float* result,
                                   const Normalize& normalize) const {
    for_runs(run, rows, [&](Range own, bool real) {
      const auto fill = [&](Range few, float* to) {
        real ? normalize(few, to) : void(std::fill_n(to, few.count * width_, 0.f));
      };
      if (!activated()) return fill(own, result + own.first * width_);
      activate(run, scratch, own, real, result, 0, fill, [](Range) {});
    });
  }

  const Index width_, size_;

 private:
  static constexpr Index kMostOthers = 8;

  // Rows come in runs of `length`, which start `run_stride` items apart.
  struct Other {
    Index length, run_stride, row_stride, column_stride;
  };

  // The rows of a tile, which lie within one run of each operand.
  Range tile_from(Index first, Index end) const;
  void evaluate(const Run& run, Evaluator& evaluator, std::byte* scratch, Range rows, bool real,
                float* target, Index part) const;

  const Index span_, tile_rows_;
  const int mask_;
  Shared<const Expression> activation_;
  List<Other> others_;
  int side_sums_ = 0;
  Index side_parts_ = 0;
  Area<double> side_totals_;
  Area<float> tile_, side_tile_;
  Area<std::byte> registers_;
};

}  // namespace lamella
