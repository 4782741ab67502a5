// The steps of an expression: a machine whose accumulator is a *strip* of eight vectors.
//
// A step is a function that ends by jumping to the next, with the strip as its arguments. So the
// strip stays in registers, and a value goes to memory only if a later step wants it too.
#pragma once

#include "kernels/vec.h"

namespace lamella {

constexpr Index kStrip = 8 * kLanes;

// The numbers of both lists are those in backends/cpu/expressions.py.
// A mask is a truth value while it is computed on: 32 equal bits.
enum class Type { kBool, kUint8, kInt32, kInt64, kFloat32, kFloat64, kMask };
// clang-format off
enum class Code {
  kLoad, kConstant, kCast, kPolynomial,
  kNegative, kAbs, kSqrt, kExp, kExpm1, kLog, kLog1p, kSin, kCos, kTanh, kLogistic, kFloor, kNot,
  kAdd, kSubtract, kMultiply, kDivide, kPower, kMinimum, kMaximum, kCopysign, kAtan2,
  kFloorDivide, kRemainder, kAnd, kOr, kLess, kLessEqual, kEqual, kNotEqual,
  kWhere,
};
// clang-format on

constexpr int size_of(Type type) {
  if (type == Type::kBool || type == Type::kUint8) return 1;
  return type == Type::kInt64 || type == Type::kFloat64 ? 8 : 4;
}

constexpr int kMostArguments = 4;

struct Step {
  // A slot holds the address of a strip in memory.
  using Function = void (*)(const Step*, std::byte* const* slots, Vec, Vec, Vec, Vec, Vec, Vec, Vec,
                            Vec);

  Function run;
  std::uint16_t arguments[kMostArguments];
  std::uint16_t target;
  std::uint16_t coefficient_count;
  const float* coefficients;
};

// The functions that carry out one operation. Those that it lacks are null.
struct Variants {
  // By where the accumulator goes (nowhere, to argument 0, ...), and by whether the result is
  // stored at the target. Unless `through_memory`, the result is the next accumulator.
  Step::Function functions[1 + kMostArguments][2];
  bool through_memory;
};

// Each gives null where there is no such operation. A type is that of the last argument.
const Variants* operation(Code code, Type type);
const Variants* conversion(Type from, Type to);
// Of floats. These round just as their parts do, so that fusing changes no bit.
// `outer(inner(a, b), c)`, or if `swapped`, `outer(c, inner(a, b))`.
const Variants* composition(Code inner, Code outer, bool swapped);
// `comparison(a, b) ? c : d`
const Variants* selection(Code comparison);
// The minimum or maximum of a and b, where a is not NaN.
const Variants* bound(Code extreme);

Step last_step();

}  // namespace lamella
