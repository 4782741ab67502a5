// A pointwise function of several arrays, compiled from its settings into steps.
//
// The settings come from `expression_settings` in backends/cpu/expressions.py, and are checked
// here: no list of them can take a step out of bounds. To run an expression, see evaluator.h.
#pragma once

#include <optional>

#include "kernels/map/steps.h"

namespace lamella {

class Expression {
 public:
  // An output that has a code in `updates` (add, minimum or maximum) is combined with what its
  // memory holds, and the others replace that.
  using Updates = List<std::optional<Code>>;

  // The names of its settings begin with `prefix`. It is compiled `once`.
  static Shared<const Expression> of(const Settings& settings, Name prefix,
                                     const Updates& updates = {});
  Expression(const Settings& settings, Name prefix, const Updates& updates);
  // Steps point into it.
  Expression(const Expression&) = delete;

  // Its operands are the inputs, and then the outputs.
  int inputs() const { return inputs_; }
  int outputs() const { return operands() - inputs_; }
  int operands() const { return static_cast<int>(types_.size()); }
  Type type(int operand) const { return types_[operand]; }
  int item_bytes(int operand) const { return size_of(types_[operand]); }

 private:
  friend class Evaluator;
  class Compiler;

  struct Constant {
    std::uint64_t bits;
    int bytes;
  };

  int inputs_;
  List<Type> types_;
  List<bool> read_;
  // The inputs that are known to be one number.
  List<bool> uniform_;
  // The slots are the operands, the constants and the registers, in this order.
  List<Constant> constants_;
  int slots_;
  List<float> coefficients_;
  List<Step> steps_;
  Index strips_per_call_;
};

}  // namespace lamella
