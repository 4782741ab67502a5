#pragma once

#include "runtime/kernel.h"

namespace lamella {

constexpr int kMaxWorkers = 1024;

// A `ParallelFor` on threads that are started when first needed, again in a forked child.
// The caller is worker 0. If another thread has the pool, the caller does all tasks itself.
// What the caller's `check_interrupt` throws is passed on, once all workers have let go.
void parallel_for(Index tasks, int workers, TaskBody body, const void* context);

}  // namespace lamella
