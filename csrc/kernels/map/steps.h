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
  kBell,
  kAdd, kSubtract, kMultiply, kDivide, kPower, kMinimum, kMaximum, kCopysign, kAtan2, kNormal,
  kFloorDivide, kRemainder, kAnd, kOr, kLess, kLessEqual, kEqual, kNotEqual,
  kGated, kGeluSlope, kWhere,
};
// clang-format on

constexpr int size_of(Type type) {
  if (type == Type::kBool || type == Type::kUint8) return 1;
  return type == Type::kInt64 || type == Type::kFloat64 ? 8 : 4;
}

constexpr int kMostArguments = 4;

// Where a value lies in memory. The strip at element `at` of a line is at element `at & mask`, so
// with a mask of 0 all strips are in one place.
struct Slot {
  std::byte* data;
  Index mask;
};

struct Step {
  using Function = void (*)(const Step*, const Slot*, Index at, Index end, Vec, Vec, Vec, Vec, Vec,
                            Vec, Vec, Vec);

  Function run;
  std::uint16_t arguments[kMostArguments];
  // The slot in which the result is stored too, if any.
  std::int16_t target;
  // Of a polynomial's coefficients or, in the last step, of the steps before it.
  std::uint16_t count;
  const float* coefficients;
};

// Where an argument comes from. Of a uniform one, which is in memory too, one vector is enough.
enum Source { kMemory, kAccumulator, kUniform, kSources };

// The functions that carry out one operation, by the sources of its arguments, as the digits of a
// number with the first one lowest.
struct Variants {
  // Gives null for a variant that it lacks. It has one with all arguments in memory, or else one
  // with the first in the accumulator and the others in memory.
  Step::Function (*find)(int sources);
  // Otherwise the result is the next accumulator.
  bool through_memory = false;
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

// Whole expressions that are common and costly enough for a loop of their own, in the order of
// backends/cpu/idioms.py. The arguments of such a step are x, the gradient or else x again, and the
// one or two results. It gives the same bits as the steps that it stands for.
enum class Loop { kGelu, kGeluAndSlope, kGeluGradient };
Step::Function whole_loop(Loop loop);

// Goes back over this many steps for the next strip, until the end of the line.
Step last_step(Index steps);

}  // namespace lamella
