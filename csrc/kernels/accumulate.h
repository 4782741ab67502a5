#pragma once

#include "kernels/vec.h"

namespace lamella {

// sum += a * b, here and in the register of `sum`. Given `fma` in an unrolled loop, GCC serialises
// independent chains, moves the sums from register to register, and spills some.
LAMELLA_INLINE void accumulate(Vec& sum, Vec a, Vec b) {
#if defined(LAMELLA_AVX512) || defined(LAMELLA_AVX2)
  asm volatile("vfmadd231ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
#else
  sum = fma(a, b, sum);
#endif
}

// Keeps a product from being fused with the addition that follows, whatever the compiler's flags.
LAMELLA_INLINE Vec unfused(Vec product) {
#if defined(LAMELLA_AVX512) || defined(LAMELLA_AVX2)
  asm("" : "+v"(product));
#elif defined(LAMELLA_NEON)
  asm("" : "+w"(product));
#elif defined(__FP_FAST_FMAF) || defined(__FMA__)
  asm("" : "+m"(product));
#endif
  return product;
}

}  // namespace lamella
