// A pointwise expression that a kernel runs on each block of its result, while that is in the
// cache.
#pragma once

#include "runtime/kernel.h"

namespace lamella {

class Expression;
class Lookahead;

// Its operands follow the kernel's own, and the kernel's result is one of them again. The setting
// "stage_strides" has each operand's step along each axis of the result.
class LastStage {
 public:
  static constexpr std::size_t kMostOperands = 32, kMostAxes = 72;
  using Position = std::array<Index, kMostAxes>;

  // Some positions along an axis of the result.
  struct Along {
    int axis;
    Index count, step = 1;
  };

  // It adds its operands and its scratch memory to those of the kernel. The settings of its
  // expression begin with `prefix`.
  LastStage(const Settings& settings, Kernel& kernel, const List<Index>& shape,
            Name prefix = "stage_");

  const List<Index>& shape() const { return shape_; }

  // For the planes, rows and columns of a block. Its columns should be neighbours in the result.
  void operator()(const Run& run, std::byte* scratch, const Position& first,
                  const std::array<Along, 3>& block) const;

  // Whether its results depend on the position along this axis only through the kernel's result.
  bool is_alike_along(int axis) const;
  // Then this gives some dense rows along that axis the results of the row before them.
  void repeat_results(const Run& run, const Position& first, Along rows, Index columns) const;

  // Asks for the memory of that block in the operand with this number.
  void fetch(const Run& run, int operand, const Position& first, const std::array<Along, 3>& block,
             Lookahead& ahead) const;

 private:
  const Shared<const Expression> expression_;
  const List<Index> shape_, strides_;
  const std::size_t axes_, first_operand_;
  const Area<std::byte> area_;
};

}  // namespace lamella
