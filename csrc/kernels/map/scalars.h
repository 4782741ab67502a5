// Arithmetic on single numbers with NumPy's meaning: integers wrap around, and nothing traps.
#pragma once

#include <limits>

#include "kernels/vec.h"

namespace lamella {
namespace scalars {

// A truth value as arrays hold it, and as comparisons give it.
enum class Flag : std::uint8_t {};
enum class Mask : std::int32_t {};

template <class T>
using Unsigned = std::make_unsigned_t<T>;

// clang-format off
template <class T> T add(T a, T b) { return Unsigned<T>(a) + Unsigned<T>(b); }
template <class T> T subtract(T a, T b) { return Unsigned<T>(a) - Unsigned<T>(b); }
template <class T> T multiply(T a, T b) { return Unsigned<T>(a) * Unsigned<T>(b); }
template <class T> T negative(T x) { return subtract<T>(0, x); }
template <class T> T abs(T x) { return x < 0 ? negative(x) : x; }
template <class T> T minimum(T a, T b) { return a < b || a != a ? a : b; }
template <class T> T maximum(T a, T b) { return a > b || a != a ? a : b; }
template <class T> Mask less(T a, T b) { return Mask{-(a < b)}; }
template <class T> Mask less_equal(T a, T b) { return Mask{-(a <= b)}; }
template <class T> Mask equal(T a, T b) { return Mask{-(a == b)}; }
template <class T> Mask not_equal(T a, T b) { return Mask{-(a != b)}; }
template <class T> T where(Mask mask, T a, T b) { return mask != Mask{} ? a : b; }
// clang-format on

template <class T>
bool may_trap(T divisor) {
  return divisor == 0 || (std::is_signed_v<T> && divisor == T(-1));
}

// The remainder has the sign of the divisor. An integer divided by zero gives zero.
template <class T>
T remainder(T a, T b) {
  T rest;
  if constexpr (std::is_integral_v<T>) {
    rest = may_trap(b) ? 0 : a % b;
  } else {
    rest = std::fmod(a, b);
    if (rest == 0) return std::copysign(rest, b);
  }
  return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

template <class T>
T floor_divide(T a, T b) {
  if constexpr (std::is_integral_v<T>) {
    if (may_trap(b)) return multiply(a, b);
    return a / b - (a % b != 0 && (a < 0) != (b < 0));
  } else {
    if (b == 0) return a / b;
    // The floor of a rounded a / b could be one too many. This quotient is whole but for rounding.
    const T rest = std::fmod(a, b);
    const T quotient = (a - rest) / b - (rest != 0 && (rest < 0) != (b < 0));
    const T below = std::floor(quotient);
    return quotient == 0 ? std::copysign(quotient, a / b) : below + (quotient - below > T(0.5));
  }
}

// A float that no integer of the type is near, such as NaN, becomes the least one.
template <class From, class To>
To convert(From x) {
  if constexpr (std::is_enum_v<To>) {
    return static_cast<To>(std::is_same_v<To, Mask> ? -(x != From{}) : x != From{});
  } else if constexpr (std::is_enum_v<From>) {
    return x != From{};
  } else if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To>) {
    using Wide = std::common_type_t<To, std::int32_t>;
    constexpr From least = std::numeric_limits<Wide>::min();
    return static_cast<Wide>(x > least && x < -least ? x : least);
  } else {
    return static_cast<To>(x);
  }
}

}  // namespace scalars
}  // namespace lamella
