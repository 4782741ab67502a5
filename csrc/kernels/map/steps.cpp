#include "kernels/map/steps.h"

#include "kernels/accumulate.h"
#include "kernels/elementary.h"
#include "kernels/map/normal.h"
#include "kernels/map/scalars.h"

namespace lamella {
namespace {

using Strip = std::make_index_sequence<kStrip / kLanes>;
template <std::size_t>
using Held = Vec;

// With a sanitizer's checks, all of them would take minutes to compile.
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
constexpr bool kAllVariants = false;
#elif defined(__clang__)
constexpr bool kAllVariants = !__has_feature(address_sanitizer) && !__has_feature(thread_sanitizer);
#else
constexpr bool kAllVariants = true;
#endif

template <class T = float>
LAMELLA_INLINE T* strip_in(const Slot& slot, Index at) {
  return reinterpret_cast<T*>(slot.data) + (at & slot.mask);
}

template <class Result, class... Arguments>
constexpr std::size_t arity_of(Result (*)(Arguments...)) {
  return sizeof...(Arguments);
}

constexpr int place_value(std::size_t digit) {
  return digit ? kSources * place_value(digit - 1) : 1;
}

template <class... Vecs>
LAMELLA_INLINE void finish(const Step* step, const Slot* slots, Index at, Index end,
                           Vecs... strip) {
  if (step->target >= 0) {
    float* target = strip_in(slots[step->target], at);
    ((store(target, strip), target += kLanes), ...);
  }
  return step[1].run(step + 1, slots, at, end, strip...);
}

// For an operation that has just one variant.
template <Step::Function run, int Sources>
Step::Function only(int sources) {
  return sources == Sources ? run : nullptr;
}

// Functions of vectors. A mask travels as a vector of floats.

template <int Sources, std::size_t argument>
constexpr int kSource = Sources / place_value(argument) % kSources;

template <int source>
LAMELLA_INLINE Vec read(const float* data, Index part, Vec held) {
  if constexpr (source == kAccumulator) return held;
  return *reinterpret_cast<const UnalignedVec*>(source == kMemory ? data + part * kLanes : data);
}

template <auto function, class = std::make_index_sequence<arity_of(function)>, class = Strip>
struct OnVectors;

template <auto function, std::size_t... argument, std::size_t... part>
struct OnVectors<function, std::index_sequence<argument...>, std::index_sequence<part...>> {
  template <int Sources>
  static void run(const Step* step, const Slot* slots, Index at, Index end, Held<part>... strip) {
    const float* data[] = {strip_in(slots[step->arguments[argument]],
                                    kSource<Sources, argument> == kMemory ? at : 0)...};
    Vec vectors[] = {strip...};
    LAMELLA_UNROLL
    for (std::size_t k = 0; k < sizeof...(part); ++k) {
      vectors[k] = function(read<kSource<Sources, argument>>(data[argument], k, vectors[k])...);
    }
    ((strip = vectors[part]), ...);
    return finish(step, slots, at, end, strip...);
  }

  // Those that would hardly ever run are left out, for they take time to compile.
  template <int Sources>
  static constexpr Step::Function variant() {
    constexpr int held = ((kSource<Sources, argument> == kAccumulator) + ...);
    if constexpr (kAllVariants ? held <= 1 || sizeof...(argument) == 2 : Sources == kMemory)
      return run<Sources>;
    return nullptr;
  }

  template <int... Sources>
  static Step::Function among(int sources, std::integer_sequence<int, Sources...>) {
    static constexpr Step::Function all[] = {variant<Sources>()...};
    return all[sources];
  }

  static Step::Function find(int sources) {
    return among(sources, std::make_integer_sequence<int, place_value(sizeof...(argument))>{});
  }
};

// Beside a long function, a step of its own to load costs little.
template <auto function>
constexpr Variants kShort{OnVectors<function>::find};
template <auto function>
constexpr Variants kLong{only<OnVectors<function>::template run<kAccumulator>, kAccumulator>};

LAMELLA_INLINE Vec same(Vec x) { return x; }
LAMELLA_INLINE Vec negative(Vec x) { return -x; }
LAMELLA_INLINE Vec root(Vec x) { return sqrt(x); }
LAMELLA_INLINE Vec add(Vec a, Vec b) { return a + b; }
LAMELLA_INLINE Vec subtract(Vec a, Vec b) { return a - b; }
LAMELLA_INLINE Vec subtract_from(Vec a, Vec b) { return b - a; }
LAMELLA_INLINE Vec times(Vec a, Vec b) { return a * b; }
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

// Rounded twice, so that a * a - b * b is 0 where a is b.
template <auto inner, auto outer>
LAMELLA_INLINE Vec composed(Vec a, Vec b, Vec c) {
  return outer(unfused(inner(a, b)), c);
}

template <auto comparison>
LAMELLA_INLINE Vec selected(Vec a, Vec b, Vec c, Vec d) {
  return where(comparison(a, b), c, d);
}

template <class = Strip>
struct Special;

template <std::size_t... part>
struct Special<std::index_sequence<part...>> {
  static void next_strip(const Step* step, const Slot* slots, Index at, Index end,
                         Held<part>... strip) {
    step -= step->count;
    if (at + kStrip < end) return step->run(step, slots, at + kStrip, end, strip...);
  }

  template <class Function>
  static void staged(const Step* step, const Slot* slots, Index at, Index end,
                     Held<part>... strip) {
    Function::apply(strip...);
    return finish(step, slots, at, end, strip...);
  }

  static void horner(const Step* step, const Slot* slots, Index at, Index end,
                     Held<part>... strip) {
    const float* x = strip_in(slots[step->arguments[0]], at);
    ((strip = splat(step->coefficients[0])), ...);
    for (int power = 1; power < step->count; ++power) {
      const Vec coefficient = splat(step->coefficients[power]);
      ((strip = fma(strip, load(x + part * kLanes), coefficient)), ...);
    }
    return finish(step, slots, at, end, strip...);
  }

  template <Loop loop>
  static void gelu_line(const Step* step, const Slot* slots, Index at, Index end, Held<part>...) {
    const std::uint16_t* numbers = step->arguments;
    const Slot input = slots[numbers[0]], gradient = slots[numbers[1]];
    float *first = strip_in(slots[numbers[2]], 0), *second = strip_in(slots[numbers[3]], 0);
    // Two short loops overlap their turns better than a long one.
    constexpr Index kStretch = 4 * kStrip;
    for (; at < end; at += kStretch) {
      Vec bells[kStretch / kLanes];
      const Index count = std::min(kStretch, end - at) / kLanes;
      for (Index k = 0; k < count; ++k) {
        bells[k] = elementary::bell(load(strip_in(input, at + k * kLanes)));
      }
      for (Index k = 0, i = at; k < count; ++k, i += kLanes) {
        const Vec x = load(strip_in(input, i)), gate = elementary::normal(x, bells[k]);
        const Vec slope = elementary::gelu_slope(x, bells[k], gate);
        if constexpr (loop == Loop::kGeluGradient) {
          store(first + i, load(strip_in(gradient, i)) * slope);
        } else {
          store(first + i, elementary::gated(x, gate));
          if constexpr (loop == Loop::kGeluAndSlope) store(second + i, slope);
        }
      }
    }
  }

  static void load_flags(const Step* step, const Slot* slots, Index at, Index end,
                         Held<part>... strip) {
    const std::uint8_t* flags = strip_in<std::uint8_t>(slots[step->arguments[0]], at);
    ((strip = (Vec)(load_ints(flags + part * kLanes, Full{}) > 0)), ...);
    return finish(step, slots, at, end, strip...);
  }
};

template <const auto& function>
constexpr Variants kStaged{only<Special<>::staged<std::decay_t<decltype(function)>>, kAccumulator>};
constexpr Variants kPolynomial{only<Special<>::horner, kMemory>};
constexpr Variants kLoadFlags{only<Special<>::load_flags, kMemory>};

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
  static LAMELLA_INLINE T read(const T* strip, Index i) {
    T value;
    std::memcpy(&value, strip + i, sizeof(T));
    return value;
  }

  static __attribute__((noinline)) void compute(const Step* step, const Slot* slots, Index at) {
    Result results[kStrip];
    for (Index i = 0; i < kStrip; ++i) {
      results[i] = function(read(strip_in<Arguments>(slots[step->arguments[argument]], at), i)...);
    }
    std::memcpy(strip_in<Result>(slots[step->target], at), results, sizeof results);
  }

  static void run(const Step* step, const Slot* slots, Index at, Index end, Held<part>...) {
    compute(step, slots, at);
    return step[1].run(step + 1, slots, at, end, Held<part>{}...);
  }
};

template <auto function>
constexpr Variants kScalar{only<OnNumbers<function>::run, kMemory>, true};

const Variants* on_floats(Code code) {
  // clang-format off
  switch (code) {
    case Code::kPolynomial: return &kPolynomial;
    case Code::kNegative: return &kShort<negative>;
    case Code::kAbs: return &kShort<magnitude>;
    case Code::kSqrt: return &kLong<root>;
    case Code::kExp: return &kStaged<elementary::exp>;
    case Code::kExpm1: return &kStaged<elementary::expm1>;
    case Code::kLog: return &kStaged<elementary::log>;
    case Code::kLog1p: return &kStaged<elementary::log1p>;
    case Code::kSin: return &kLong<elementary::sin>;
    case Code::kCos: return &kLong<elementary::cos>;
    case Code::kTanh: return &kStaged<elementary::tanh>;
    case Code::kLogistic: return &kStaged<elementary::logistic>;
    case Code::kFloor: return &kLong<elementary::floor>;
    case Code::kBell: return &kStaged<elementary::bell>;
    case Code::kNormal: return &kShort<elementary::normal>;
    case Code::kGated: return &kShort<elementary::gated>;
    case Code::kGeluSlope: return &kShort<elementary::gelu_slope>;
    case Code::kAdd: return &kShort<add>;
    case Code::kSubtract: return &kShort<subtract>;
    case Code::kMultiply: return &kShort<times>;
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
const Variants* comparison(Code code) {
  switch (code) {
    case Code::kLess: return &kScalar<scalars::less<T>>;
    case Code::kLessEqual: return &kScalar<scalars::less_equal<T>>;
    case Code::kEqual: return &kScalar<scalars::equal<T>>;
    case Code::kNotEqual: return &kScalar<scalars::not_equal<T>>;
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
    case Code::kWhere: return &kScalar<scalars::where<T>>;
    default: return comparison<T>(code);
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

}  // namespace

const Variants* operation(Code code, Type type) {
  switch (type) {
    case Type::kFloat32: return on_floats(code);
    case Type::kMask: return on_masks(code);
    case Type::kFloat64: return comparison<double>(code);
    case Type::kUint8: return on_integers<std::uint8_t>(code);
    case Type::kInt32: return on_integers<std::int32_t>(code);
    case Type::kInt64: return on_integers<std::int64_t>(code);
    default: return nullptr;
  }
}

const Variants* composition(Code inner, Code outer, bool swapped) {
  if (inner == Code::kMultiply && outer == Code::kSubtract) {
    return swapped ? &kShort<composed<times, subtract_from>> : &kShort<composed<times, subtract>>;
  }
  if (outer != Code::kAdd && outer != Code::kMultiply) return nullptr;
  const bool adds = outer == Code::kAdd;
  switch (inner) {
    case Code::kAdd: return adds ? &kShort<composed<add, add>> : &kShort<composed<add, times>>;
    case Code::kSubtract: return adds ? nullptr : &kShort<composed<subtract, times>>;
    case Code::kMultiply: return adds ? &kShort<composed<times, add>> : &kShort<composed<times, times>>;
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

Step::Function whole_loop(Loop loop) {
  if (loop == Loop::kGelu) return Special<>::gelu_line<Loop::kGelu>;
  if (loop == Loop::kGeluAndSlope) return Special<>::gelu_line<Loop::kGeluAndSlope>;
  return Special<>::gelu_line<Loop::kGeluGradient>;
}

Step last_step(Index steps) {
  return {Special<>::next_strip, {}, 0, static_cast<std::uint16_t>(steps), nullptr};
}

}  // namespace lamella
