// Products of bfloat16 values with float32 sums. Two values share each 32-bit lane.
#pragma once

#include "kernels/vec.h"

#if defined(LAMELLA_AVX512)
#include <cpuid.h>
#endif

namespace lamella {

#if defined(LAMELLA_AVX512) || defined(LAMELLA_AVX512_EMULATED)
constexpr bool kBuiltWithPairs = true;
#else
constexpr bool kBuiltWithPairs = false;
#endif

inline bool can_multiply_pairs() {
#if defined(LAMELLA_AVX512)
  unsigned features, unused[3];
  return __get_cpuid_count(7, 1, &features, unused, unused + 1, unused + 2) && (features >> 5 & 1);
#else
  return kBuiltWithPairs;
#endif
}

// c + a.low * b.low + a.high * b.high
LAMELLA_INLINE Vec multiply_pairs(Vec a, Vec b, Vec c) {
#if defined(LAMELLA_AVX512)
  // In assembly, since the rest of this library must also run where the instruction is missing.
  asm("vdpbf16ps %2, %1, %0" : "+v"(c) : "v"(a), "v"(b));
  return c;
#else
  const auto low = [](Vec x) LAMELLA_LAMBDA { return (Vec)((WordVec)x << 16); };
  const auto high = [](Vec x) LAMELLA_LAMBDA { return (Vec)((WordVec)x & 0xFFFF0000); };
  return fma(low(a), low(b), fma(high(a), high(b), c));
#endif
}

// The nearest bfloat16, ties to even, in the high half of each lane.
LAMELLA_INLINE WordVec rounded(Vec x) {
  const WordVec bits = (WordVec)x;
  return (x == x ? bits + 0x7FFF + (bits >> 16 & 1) : bits | 0x400000) & 0xFFFF0000;
}

// Pairs each of the first `count` floats with the one `offset` further on, or with zero if that is
// past `total`. The target may be the source.
inline void pair_up(const float* from, float* to, Index count, Index offset, Index total) {
  for_vectors(count, [=](Index at, auto lanes) LAMELLA_LAMBDA {
    const Index partners = std::clamp<Index>(total - offset - at, 0, lanes);
    const Vec partner =
        partners == kLanes ? load(from + offset + at) : load(from + offset + at, partners);
    store(to + at, (Vec)(rounded(load(from + at, lanes)) >> 16 | rounded(partner)), lanes);
  });
}

}  // namespace lamella
