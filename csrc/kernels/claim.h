// Prefetching for a write. A plain prefetch leaves other cores their copies of a line, and the
// store must then wait until they have given them up.
#pragma once

#include "kernels/tasks.h"

namespace lamella {

LAMELLA_INLINE void claim(const void* address) {
#if defined(__x86_64__)
  // The compiler would need a flag for it. Processors that lack it take it for a no-op.
  asm volatile("prefetchw (%0)" : : "r"(address));
#else
  __builtin_prefetch(address, 1);
#endif
}

}  // namespace lamella
