#include "kernels/map/steps.h"

#include "kernels/elementary.h"
#include "kernels/map/scalars.h"

namespace lamella {
namespace {

using Slots = std::byte* const*;
using Strip = std::make_index_sequence<kStrip / kLanes>;
template <std::size_t>
using Held = Vec;

template <class T = float>
LAMELLA_INLINE T* at(Slots slots, int slot) {
  return reinterpret_cast<T*>(slots[slot]);
}

template <class Result, class... Arguments>
constexpr std::size_t arity_of(Result (*)(Arguments...)) {
  return sizeof...(Arguments);
}

// Functions of vectors. A mask travels as a vector of floats.

template <auto function, class = std::make_index_sequence<arity_of(function)>, class = Strip>
struct OnVectors;

template <auto function, std::size_t... argument, std::size_t... part>
struct OnVectors<function, std::index_sequence<argument...>, std::index_sequence<part...>> {
  template <std::size_t Position, bool Stores>
  static void run(const Step* step, Slots slots, Held<part>... strip) {
    const std::array sources{at(slots, step->arguments[argument])...};
    const auto compute = [sources](Vec held, Index offset) LAMELLA_LAMBDA {
      return function((argument + 1 == Position ? held : load(sources[argument] + offset))...);
    };
    ((strip = compute(strip, part * kLanes)), ...);
    if constexpr (Stores) {
      float* target = at(slots, step->target);
      (store(target + part * kLanes, strip), ...);
    }
    return step[1].run(step + 1, slots, strip...);
  }

  static constexpr Variants all() {
    return {{{run<0, false>, run<0, true>}, {run<argument + 1, false>, run<argument + 1, true>}...},
            false};
  }

  static constexpr Variants one() { return {{{}, {run<1, false>}}, false}; }
};

// Beside a long function, a step of its own to load or to store costs little.
template <auto function>
constexpr Variants kShort = OnVectors<function>::all();
template <auto function>
constexpr Variants kLong = OnVectors<function>::one();

LAMELLA_INLINE Vec same(Vec x) { return x; }
LAMELLA_INLINE Vec negative(Vec x) { return -x; }
LAMELLA_INLINE Vec root(Vec x) { return sqrt(x); }
LAMELLA_INLINE Vec add(Vec a, Vec b) { return a + b; }
LAMELLA_INLINE Vec subtract(Vec a, Vec b) { return a - b; }
LAMELLA_INLINE Vec subtract_from(Vec a, Vec b) { return b - a; }
LAMELLA_INLINE Vec multiply(Vec a, Vec b) { return a * b; }
LAMELLA_INLINE Vec divide(Vec a, Vec b) { return a / b; }
LAMELLA_INLINE Vec at_least(Vec limit, Vec x) { return limit > x ? limit : x; }
LAMELLA_INLINE Vec at_most(Vec limit, Vec x) { return limit < x ? limit : x; }
LAMELLA_INLINE Vec less(Vec a, Vec b) { return (Vec)(a < b); }
LAMELLA_INLINE Vec less_equal(Vec a, Vec b) { return (Vec)(a <= b); }
LAMELLA_INLINE Vec equal(Vec a, Vec b) { return (Vec)(a == b); }
LAMELLA_INLINE Vec not_equal(Vec a, Vec b) { return (Vec)(a != b); }
LAMELLA_INLINE Vec bit_not(Vec x) { return (Vec) ~(IntVec)x; }
LAMELLA_INLINE Vec bit_and(Vec a, Vec b) { return (Vec)((IntVec)a & (IntVec)b); }
LAMELLA_INLINE Vec where(Vec mask, Vec a, Vec b) { return (IntVec)mask < 0 ? a : b; }
LAMELLA_INLINE Vec nonzero(Vec x) { return (Vec)(x != 0); }
LAMELLA_INLINE Vec one_or_zero(Vec mask) { return bit_and(mask, splat(1)); }

template <auto inner, auto outer>
LAMELLA_INLINE Vec composed(Vec a, Vec b, Vec c) {
  return outer(inner(a, b), c);
}

template <auto comparison>
LAMELLA_INLINE Vec selected(Vec a, Vec b, Vec c, Vec d) {
  return where(comparison(a, b), c, d);
}

template <class = Strip>
struct Special;

template <std::size_t... part>
struct Special<std::index_sequence<part...>> {
  static void stop(const Step*, Slots, Held<part>...) {}

  // The sums fill the registers, so x is read from memory.
  static void horner(const Step* step, Slots slots, Held<part>... strip) {
    const float* x = at(slots, step->arguments[0]);
    ((strip = splat(step->coefficients[0])), ...);
    for (int power = 1; power < step->coefficient_count; ++power) {
      const Vec coefficient = splat(step->coefficients[power]);
      ((strip = fma(strip, load(x + part * kLanes), coefficient)), ...);
    }
    return step[1].run(step + 1, slots, strip...);
  }

  static void load_flags(const Step* step, Slots slots, Held<part>... strip) {
    const std::uint8_t* flags = at<std::uint8_t>(slots, step->arguments[0]);
    ((strip = (Vec)(load_ints(flags + part * kLanes, Full{}) > 0)), ...);
    return step[1].run(step + 1, slots, strip...);
  }
};

constexpr Variants kPolynomial{{{Special<>::horner}}, false};
constexpr Variants kLoadFlags{{{Special<>::load_flags}}, false};

// Functions of single numbers, from memory to memory: all that involves other types.

template <auto function, class = decltype(function),
          class = std::make_index_sequence<arity_of(function)>, class = Strip>
struct OnNumbers;

template <auto function, class Result, class... Arguments, std::size_t... argument,
          std::size_t... part>
struct OnNumbers<function, Result (*)(Arguments...), std::index_sequence<argument...>,
                 std::index_sequence<part...>> {
  // A register holds one type after another, so it is copied as bytes.
  template <class T>
  static LAMELLA_INLINE T read(const std::byte* strip, Index i) {
    T value;
    std::memcpy(&value, strip + i * sizeof(T), sizeof(T));
    return value;
  }

  static __attribute__((noinline)) void compute(const Step* step, Slots slots) {
    Result results[kStrip];
    for (Index i = 0; i < kStrip; ++i) {
      results[i] = function(read<Arguments>(slots[step->arguments[argument]], i)...);
    }
    std::memcpy(slots[step->target], results, sizeof results);
  }

  static void run(const Step* step, Slots slots, Held<part>...) {
    compute(step, slots);
    return step[1].run(step + 1, slots, Held<part>{}...);
  }
};

template <auto function>
constexpr Variants kScalar{{{nullptr, OnNumbers<function>::run}}, true};

const Variants* on_floats(Code code) {
  // clang-format off
  switch (code) {
    case Code::kPolynomial: return &kPolynomial;
    case Code::kNegative: return &kShort<negative>;
    case Code::kAbs: return &kShort<magnitude>;
    case Code::kSqrt: return &kLong<root>;
    case Code::kExp: return &kLong<elementary::exp>;
    case Code::kExpm1: return &kLong<elementary::expm1>;
    case Code::kLog: return &kLong<elementary::log>;
    case Code::kLog1p: return &kLong<elementary::log1p>;
    case Code::kSin: return &kLong<elementary::sin>;
    case Code::kCos: return &kLong<elementary::cos>;
    case Code::kTanh: return &kLong<hyperbolic_tangent>;
    case Code::kLogistic: return &kLong<sigmoid>;
    case Code::kFloor: return &kLong<elementary::floor>;
    case Code::kAdd: return &kShort<add>;
    case Code::kSubtract: return &kShort<subtract>;
    case Code::kMultiply: return &kShort<multiply>;
    case Code::kDivide: return &kShort<divide>;
    case Code::kPower: return &kLong<elementary::power>;
    case Code::kMinimum: return &kShort<elementary::minimum>;
    case Code::kMaximum: return &kShort<elementary::maximum>;
    case Code::kCopysign: return &kShort<elementary::copysign>;
    case Code::kAtan2: return &kLong<elementary::atan2>;
    case Code::kFloorDivide: return &kScalar<scalars::floor_divide<float>>;
    case Code::kRemainder: return &kScalar<scalars::remainder<float>>;
    case Code::kLess: return &kShort<less>;
    case Code::kLessEqual: return &kShort<less_equal>;
    case Code::kEqual: return &kShort<equal>;
    case Code::kNotEqual: return &kShort<not_equal>;
    case Code::kWhere: return &kShort<where>;
    default: return nullptr;
  }
}

const Variants* on_masks(Code code) {
  switch (code) {
    case Code::kNot: return &kShort<bit_not>;
    case Code::kAnd: return &kShort<bit_and>;
    case Code::kOr: return &kShort<bit_or>;
    case Code::kWhere: return &kShort<where>;
    default: return nullptr;
  }
}

template <class T>
const Variants* on_integers(Code code) {
  switch (code) {
    case Code::kNegative: return &kScalar<scalars::negative<T>>;
    case Code::kAbs: return &kScalar<scalars::abs<T>>;
    case Code::kAdd: return &kScalar<scalars::add<T>>;
    case Code::kSubtract: return &kScalar<scalars::subtract<T>>;
    case Code::kMultiply: return &kScalar<scalars::multiply<T>>;
    case Code::kMinimum: return &kScalar<scalars::minimum<T>>;
    case Code::kMaximum: return &kScalar<scalars::maximum<T>>;
    case Code::kFloorDivide: return &kScalar<scalars::floor_divide<T>>;
    case Code::kRemainder: return &kScalar<scalars::remainder<T>>;
    case Code::kLess: return &kScalar<scalars::less<T>>;
    case Code::kLessEqual: return &kScalar<scalars::less_equal<T>>;
    case Code::kEqual: return &kScalar<scalars::equal<T>>;
    case Code::kNotEqual: return &kScalar<scalars::not_equal<T>>;
    case Code::kWhere: return &kScalar<scalars::where<T>>;
    default: return nullptr;
  }
}

// Calls `body` with a value of the C++ type.
template <class Body>
const Variants* with_type(Type type, const Body& body) {
  switch (type) {
    case Type::kBool: return body(scalars::Flag{});
    case Type::kUint8: return body(std::uint8_t{});
    case Type::kInt32: return body(std::int32_t{});
    case Type::kInt64: return body(std::int64_t{});
    case Type::kFloat32: return body(float{});
    case Type::kFloat64: return body(double{});
    default: return body(scalars::Mask{});
  }
}

template <auto inner>
const Variants* followed_by(Code outer, bool swapped) {
  switch (outer) {
    case Code::kAdd: return &kShort<composed<inner, add>>;
    case Code::kMultiply: return &kShort<composed<inner, multiply>>;
    case Code::kSubtract:
      return swapped ? &kShort<composed<inner, subtract_from>> : &kShort<composed<inner, subtract>>;
    default: return nullptr;
  }
}

}  // namespace

const Variants* operation(Code code, Type type) {
  switch (type) {
    case Type::kFloat32: return on_floats(code);
    case Type::kMask: return on_masks(code);
    case Type::kInt32: return on_integers<std::int32_t>(code);
    case Type::kInt64: return on_integers<std::int64_t>(code);
    default: return nullptr;
  }
}

const Variants* composition(Code inner, Code outer, bool swapped) {
  switch (inner) {
    case Code::kAdd: return followed_by<add>(outer, swapped);
    case Code::kSubtract: return followed_by<subtract>(outer, swapped);
    case Code::kMultiply: return followed_by<multiply>(outer, swapped);
    default: return nullptr;
  }
}

const Variants* selection(Code comparison) {
  switch (comparison) {
    case Code::kLess: return &kShort<selected<less>>;
    case Code::kLessEqual: return &kShort<selected<less_equal>>;
    default: return nullptr;
  }
}

const Variants* bound(Code extreme) {
  switch (extreme) {
    case Code::kMinimum: return &kShort<at_most>;
    case Code::kMaximum: return &kShort<at_least>;
    default: return nullptr;
  }
  // clang-format on
}

const Variants* conversion(Type from, Type to) {
  if (from == to && size_of(from) == sizeof(float)) return &kShort<same>;
  if (from == Type::kBool && to == Type::kMask) return &kLoadFlags;
  if (from == Type::kMask && to == Type::kFloat32) return &kShort<one_or_zero>;
  if (from == Type::kFloat32 && to == Type::kMask) return &kShort<nonzero>;
  return with_type(from, [to](auto source) {
    return with_type(to, [](auto target) {
      return &kScalar<scalars::convert<decltype(source), decltype(target)>>;
    });
  });
}

Step last_step() { return {Special<>::stop, {}, 0, 0, nullptr}; }

}  // namespace lamella
