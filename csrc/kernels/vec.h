// The vector type that every kernel is written over. Only this file and bfloat16.h know which
// instruction set they are compiled for.
#pragma once

#include <cstdint>
#include <cstring>
#include <type_traits>
#include <utility>

// The library's build names the instruction set. A written file takes the compiler's.
#if defined(LAMELLA_AVX512) || defined(LAMELLA_AVX2) || defined(LAMELLA_NEON) || \
    defined(LAMELLA_PORTABLE) || defined(LAMELLA_AVX512_EMULATED)
#elif defined(__x86_64__) && defined(__AVX512F__) && defined(__AVX512VL__) && \
    defined(__AVX512BW__) && defined(__AVX512DQ__) && defined(__FMA__)
#define LAMELLA_AVX512
#elif defined(__x86_64__) && defined(__AVX2__) && defined(__FMA__)
#define LAMELLA_AVX2
#elif defined(__aarch64__) && defined(__ARM_NEON)
#define LAMELLA_NEON
#endif

#if defined(LAMELLA_AVX512) || defined(LAMELLA_AVX2)
#include <immintrin.h>
#elif defined(LAMELLA_NEON)
#include <arm_neon.h>
#endif

#include "runtime/kernel.h"

#define LAMELLA_INLINE inline __attribute__((always_inline))
#define LAMELLA_LAMBDA __attribute__((always_inline))
#define LAMELLA_UNROLL _Pragma("GCC unroll 32")
#define LAMELLA_UNROLL_FEW _Pragma("GCC unroll 8")  // for a count that may not be a constant

namespace lamella {

#if defined(LAMELLA_AVX512) || defined(LAMELLA_AVX512_EMULATED)
constexpr Index kLanes = 16;
constexpr int kRegisters = 32;
#elif defined(LAMELLA_AVX2)
constexpr Index kLanes = 8;
constexpr int kRegisters = 16;
#elif defined(LAMELLA_NEON)
constexpr Index kLanes = 4;
constexpr int kRegisters = 32;
#else
constexpr Index kLanes = 4;
constexpr int kRegisters = 16;
#endif

typedef float Vec __attribute__((vector_size(kLanes * 4)));
typedef std::int32_t IntVec __attribute__((vector_size(kLanes * 4)));
typedef std::uint32_t WordVec __attribute__((vector_size(kLanes * 4)));
typedef std::uint8_t ByteVec __attribute__((vector_size(kLanes)));

// A count that is known at compile time, and the lane count of a whole vector.
template <Index Count>
using Fixed = std::integral_constant<Index, Count>;
using Full = Fixed<kLanes>;
using Lanes = std::make_index_sequence<kLanes>;

LAMELLA_INLINE Vec splat(float value) { return value - Vec{}; }
LAMELLA_INLINE IntVec splat_int(Index value) { return static_cast<std::int32_t>(value) + IntVec{}; }

template <std::size_t... lane>
constexpr IntVec lane_numbers(std::index_sequence<lane...>) {
  return IntVec{lane...};
}

// a * b + c
LAMELLA_INLINE Vec fma(Vec a, Vec b, Vec c) {
#if defined(LAMELLA_AVX512)
  return _mm512_fmadd_ps(a, b, c);
#elif defined(LAMELLA_AVX2)
  return _mm256_fmadd_ps(a, b, c);
#elif defined(LAMELLA_NEON)
  return vfmaq_f32(c, a, b);
#else
  return a * b + c;
#endif
}

LAMELLA_INLINE Vec fma(float a, Vec b, Vec c) { return fma(splat(a), b, c); }

// For a loaded value with several uses. Tuned for Zen, GCC would load it again for each.
LAMELLA_INLINE Vec in_register(Vec x) {
#if defined(LAMELLA_AVX2)
  asm("" : "+x"(x));
#endif
  return x;
}

// max(x, 0), which keeps NaN.
LAMELLA_INLINE Vec relu(Vec x) {
#if defined(LAMELLA_AVX2)
  return _mm256_max_ps(Vec{}, x);
#else
  return x < 0 ? Vec{} : x;
#endif
}

// Keeps NaN.
LAMELLA_INLINE Vec clamp(Vec x, float low, float high) {
#if defined(LAMELLA_AVX512)
  return _mm512_maskz_min_ps(0xFFFF, splat(high), _mm512_maskz_max_ps(0xFFFF, splat(low), x));
#elif defined(LAMELLA_AVX2)
  return _mm256_min_ps(splat(high), _mm256_max_ps(splat(low), x));
#else
  return x < low ? splat(low) : x > high ? splat(high) : x;
#endif
}

// The gradient of `relu`, from either its input or its output.
LAMELLA_INLINE Vec gate(Vec grad, Vec activation) { return activation <= 0 ? Vec{} : grad; }

LAMELLA_INLINE Vec sqrt(Vec x) {
#if defined(LAMELLA_AVX512)
  return _mm512_maskz_sqrt_ps(0xFFFF, x);
#elif defined(LAMELLA_AVX2)
  return _mm256_sqrt_ps(x);
#elif defined(LAMELLA_NEON)
  return vsqrtq_f32(x);
#else
  for (int lane = 0; lane < kLanes; ++lane) x[lane] = __builtin_sqrtf(x[lane]);
  return x;
#endif
}

// Whether any lane is other than +0 and -0.
LAMELLA_INLINE bool any_nonzero(Vec x) {
  const IntVec magnitude = splat_int(0x7FFFFFFF);
#if defined(LAMELLA_AVX512)
  return _mm512_test_epi32_mask((__m512i)x, (__m512i)magnitude) != 0;
#elif defined(LAMELLA_AVX2)
  return !_mm256_testz_si256((__m256i)x, (__m256i)magnitude);
#else
  const IntVec bits = (IntVec)x & magnitude;
  std::int32_t all = 0;
  for (int lane = 0; lane < kLanes; ++lane) all |= bits[lane];
  return all != 0;
#endif
}

LAMELLA_INLINE Vec bit_or(Vec a, Vec b) { return (Vec)((IntVec)a | (IntVec)b); }

// Loads and stores take any alignment. Given fewer lanes than a vector has, they touch no memory
// beyond them, and the other lanes load as zero.
typedef float UnalignedVec __attribute__((vector_size(kLanes * 4), aligned(4)));

LAMELLA_INLINE Vec load(const float* source, Full = {}) {
  return *reinterpret_cast<const UnalignedVec*>(source);
}

LAMELLA_INLINE void store(float* target, Vec value, Full = {}) {
  *reinterpret_cast<UnalignedVec*>(target) = value;
}

// Copies fewer than 2 * Step items, in pieces of fixed size.
template <Index Step, class T>
LAMELLA_INLINE void copy_few(void* target, const void* source, Index count) {
  const Index done = (count & ~(2 * Step - 1)) * sizeof(T);
  if (count & Step) {
    std::memcpy(static_cast<char*>(target) + done, static_cast<const char*>(source) + done,
                Step * sizeof(T));
  }
  if constexpr (Step > 1) copy_few<Step / 2, T>(target, source, count);
}

// AddressSanitizer cannot see masked loads and stores, so its builds do without.
LAMELLA_INLINE Vec load(const float* source, Index lanes) {
#if defined(LAMELLA_AVX512) && !defined(__SANITIZE_ADDRESS__)
  return _mm512_maskz_loadu_ps(static_cast<__mmask16>((1u << lanes) - 1), source);
#elif defined(LAMELLA_AVX2) && !defined(__SANITIZE_ADDRESS__)
  return _mm256_maskload_ps(source, (__m256i)(lane_numbers(Lanes{}) < splat_int(lanes)));
#else
  Vec value{};
  copy_few<kLanes, float>(&value, source, lanes);
  return value;
#endif
}

LAMELLA_INLINE void store(float* target, Vec value, Index lanes) {
#if defined(LAMELLA_AVX512) && !defined(__SANITIZE_ADDRESS__)
  _mm512_mask_storeu_ps(target, static_cast<__mmask16>((1u << lanes) - 1), value);
#elif defined(LAMELLA_AVX2)
  // The masked store is very slow on AMD.
  if (lanes == kLanes) return store(target, value);
  __m128 rest = _mm256_castps256_ps128(value);
  if (lanes & 4) _mm_storeu_ps(target, rest), target += 4, rest = _mm256_extractf128_ps(value, 1);
  if (lanes & 2) std::memcpy(target, &rest, 8), target += 2, rest = _mm_movehl_ps(rest, rest);
  if (lanes & 1) *target = rest[0];
#else
  copy_few<kLanes, float>(target, &value, lanes);
#endif
}

template <class Count>
LAMELLA_INLINE IntVec load_ints(const std::int32_t* source, Count lanes) {
  IntVec value{};
  copy_few<kLanes, std::int32_t>(&value, source, lanes);
  return value;
}

template <class Count>
LAMELLA_INLINE void store_ints(std::int32_t* target, IntVec value, Count lanes) {
  copy_few<kLanes, std::int32_t>(target, &value, lanes);
}

template <class Count>
LAMELLA_INLINE IntVec load_ints(const std::uint8_t* source, Count lanes) {
#if defined(LAMELLA_AVX512)
  const __mmask16 mask = static_cast<__mmask16>((1u << lanes) - 1);
  return (IntVec)_mm512_maskz_cvtepu8_epi32(mask, _mm_maskz_loadu_epi8(mask, source));
#elif defined(LAMELLA_AVX2)
  std::uint64_t bytes = 0;
  if constexpr (std::is_same_v<Count, Full>) {
    std::memcpy(&bytes, source, sizeof bytes);
  } else {
    for (Index lane = 0; lane < lanes; ++lane) bytes |= std::uint64_t{source[lane]} << (8 * lane);
  }
  return (IntVec)_mm256_cvtepu8_epi32(_mm_cvtsi64_si128(bytes));
#else
  ByteVec bytes{};
  copy_few<kLanes, std::uint8_t>(&bytes, source, lanes);
  return __builtin_convertvector(bytes, IntVec);
#endif
}

template <class Count>
LAMELLA_INLINE void store_ints(std::uint8_t* target, IntVec value, Count lanes) {
#if defined(LAMELLA_AVX2)
  const __m128i halves = _mm_packus_epi32(_mm256_castsi256_si128((__m256i)value),
                                          _mm256_extracti128_si256((__m256i)value, 1));
  const std::uint64_t bytes = _mm_cvtsi128_si64(_mm_packus_epi16(halves, halves));
#else
  const ByteVec bytes = __builtin_convertvector(value, ByteVec);
#endif
  copy_few<kLanes, std::uint8_t>(target, &bytes, lanes);
}

// Calls `body(offset, lanes)` for each vector of `count` floats; `lanes` is `Full` but for the
// last.
template <class Body>
LAMELLA_INLINE void for_vectors(Index count, const Body& body) {
  Index offset = 0;
  for (; offset + kLanes <= count; offset += kLanes) body(offset, Full{});
  if (offset < count) body(offset, count - offset);
}

// As `for_vectors`, but the last vector steps back to be whole where it can, since a store of part
// of one is slow. So `body` must be one that can do some lanes twice.
template <class Body>
LAMELLA_INLINE void for_overlapping_vectors(Index count, const Body& body) {
  if (count < kLanes) return body(Index{0}, count & (kLanes - 1));
  for (Index offset = 0; offset < count; offset += kLanes)
    body(std::min(offset, count - kLanes), Full{});
}

// Zeroes the other lanes.
LAMELLA_INLINE Vec first_lanes(Vec x, Index lanes) {
  return lanes == kLanes ? x : lane_numbers(Lanes{}) < splat_int(lanes) ? x : Vec{};
}

// One row of a 2x2 transpose of blocks that are `Block` lanes wide.
template <std::size_t Block, bool Second, std::size_t... lane>
LAMELLA_INLINE Vec swap_blocks(Vec a, Vec b, std::index_sequence<lane...>) {
  constexpr std::size_t shift = Second ? Block : 0;
#if defined(__clang__)
  return __builtin_shufflevector(a, b, ((lane & Block ? kLanes + lane - Block : lane) + shift)...);
#else
  return __builtin_shuffle(a, b, IntVec{(lane & Block ? kLanes + lane - Block : lane) + shift...});
#endif
}

template <std::size_t Block = 1>
LAMELLA_INLINE void transpose(Vec (&rows)[kLanes]) {
  LAMELLA_UNROLL
  for (std::size_t row = 0; row < kLanes; ++row) {
    if (row & Block) continue;
    const Vec a = rows[row], b = rows[row | Block];
    rows[row] = swap_blocks<Block, false>(a, b, Lanes{});
    rows[row | Block] = swap_blocks<Block, true>(a, b, Lanes{});
  }
  if constexpr (2 * Block < kLanes) transpose<2 * Block>(rows);
}

}  // namespace lamella
