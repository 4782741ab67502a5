#pragma once

#include <functional>

#include "runtime/kernel.h"

namespace lamella {

constexpr int kMaxWorkers = 1024;

// A `ParallelFor` on threads that are started when first needed, again in a forked child.
// The caller is worker 0. If another thread has the pool, the caller does all tasks itself.
// What the caller's `check_interrupt` throws is passed on, once all workers have let go.
void parallel_for(Index tasks, int workers, TaskBody body, const void* context);

// Looks for an OpenMP runtime among what a library that is loaded already links to. False if there
// is none, or if this process is a forked child, in which such a runtime would hang.
bool find_openmp(const std::string& library);

// The size of the team that this thread would get, or 0 if no runtime was found.
int openmp_threads();

// Calls `run`, whose `parallel_for` goes to the caller's OpenMP team of this size, if a runtime was
// found. Its workers spin long after their last job, and would take the cores from the pool's.
// Returns whether the team had any work, without which it need not be woken again.
bool on_openmp_team(int threads, const std::function<void()>& run);

// A detached thread that takes no signals, which are for Python's threads. False if it is refused.
bool start_thread(std::function<void()> body);

}  // namespace lamella
