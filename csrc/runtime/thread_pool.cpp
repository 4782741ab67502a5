#include "runtime/thread_pool.h"

#include <pthread.h>
#include <signal.h>

#include <chrono>
#include <condition_variable>
#include <exception>
#include <mutex>
#include <system_error>
#include <thread>

#include "runtime/interrupt.h"

namespace lamella {
namespace {

// Waking a thread costs as much as a small kernel, so workers wait awake for this long. It also
// covers the Python between two steps.
constexpr std::chrono::microseconds kStayAwake{500};

// Spins briefly and then gives way, in case there are more threads than cores.
void relax(int& spins) {
  if (++spins > 256) return std::this_thread::yield();
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

// Rounding and the flushing of tiny values. Other libraries change them for the calling thread, and
// workers must follow, or a result would depend on which thread took a task.
std::uint64_t float_mode() {
  std::uint64_t mode = 0;
#if defined(__x86_64__)
  mode = __builtin_ia32_stmxcsr() & ~0x3F;  // The low bits only record exceptions.
#elif defined(__aarch64__)
  asm volatile("mrs %0, fpcr" : "=r"(mode));
#endif
  return mode;
}

void set_float_mode(std::uint64_t mode) {
  if (mode == float_mode()) return;
#if defined(__x86_64__)
  __builtin_ia32_ldmxcsr(mode);
#elif defined(__aarch64__)
  asm volatile("msr fpcr, %0" : : "r"(mode));
#endif
}

class Pool {
 public:
  bool try_run(Index tasks, int workers, TaskBody body, const void* context) {
    if (taken_.exchange(true, std::memory_order_acquire)) return false;
    workers_ = start_threads(workers);
    body_ = body;
    context_ = context;
    float_mode_ = float_mode();
    for (int worker = 0; worker < workers_; ++worker) {
      shares_[worker].next.store(tasks * worker / workers_, std::memory_order_relaxed);
      shares_[worker].end = tasks * (worker + 1) / workers_;
    }
    ++phase_;
    for (int worker = 1; worker < workers_; ++worker) {
      if (asleep_[worker]) wake(worker);
    }
    std::exception_ptr interruption;
    const auto until_interrupted = [&](const auto& action) {
      try {
        if (!interruption) action();
      } catch (...) {
        interruption = std::current_exception();
        abandoned_ = true;
      }
    };
    until_interrupted([&] { work(0); });
    // Every task is taken. Wait for those who joined, but not for those still waking up.
    ++phase_;
    for (int spins = 0; joined_ > 0; relax(spins)) until_interrupted(check_interrupt);
    if (interruption) abandoned_ = false;
    taken_.store(false, std::memory_order_release);
    if (interruption) std::rethrow_exception(interruption);
    return true;
  }

 private:
  // Neighbouring tasks share memory, so each worker starts on a stretch of its own.
  struct alignas(kCacheLine) Share {
    std::atomic<Index> next{0};
    Index end = 0;
  };

  void work(int worker) {
    for (int step = 0; step < workers_; ++step) {
      Share& share = shares_[(worker + step) % workers_];
      while (share.next.load(std::memory_order_relaxed) < share.end) {
        const Index task = share.next.fetch_add(1, std::memory_order_relaxed);
        if (task < share.end) body_(context_, task, worker);
        check_interrupt();
      }
    }
  }

  struct Abandoned {};

  void serve(int worker) {
    const InterruptWatch watch([this] {
      if (abandoned_) throw Abandoned();
    });
    std::uint64_t served = 0;
    auto last_work = std::chrono::steady_clock::now();
    for (int spins = 0;;) {
      const std::uint64_t phase = phase_;
      if (phase % 2 == 1 && phase != served) {
        served = phase;
        ++joined_;
        const bool wanted = phase_ == phase && worker < workers_;
        if (wanted) {
          set_float_mode(float_mode_);
          try {
            work(worker);
          } catch (const Abandoned&) {
          }
        }
        --joined_;
        if (wanted) last_work = std::chrono::steady_clock::now(), spins = 0;
      } else if (spins % 64 != 63 || std::chrono::steady_clock::now() - last_work < kStayAwake) {
        relax(spins);
      } else {
        if (sleep_past(phase, worker)) last_work = std::chrono::steady_clock::now();
        spins = 0;
      }
    }
  }

  // Each worker is woken apart, so one that jobs do not want stays asleep. Returns whether it
  // slept.
  bool sleep_past(std::uint64_t phase, int worker) {
    std::unique_lock<std::mutex> lock(sleep_);
    asleep_[worker] = true;
    const bool idle = phase_ == phase;
    if (idle) bells_[worker].wait(lock, [&] { return !asleep_[worker]; });
    asleep_[worker] = false;
    return idle;
  }

  void wake(int worker) {
    const std::lock_guard<std::mutex> lock(sleep_);
    asleep_[worker] = false;
    bells_[worker].notify_one();
  }

  // Returns how many workers there are for this job: fewer, if the system refuses more threads.
  int start_threads(int workers) {
    if (started_ >= workers) return workers;
    sigset_t all, previous;  // Signals are for Python's threads.
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous);
    try {
      for (; started_ < workers; ++started_) std::thread(&Pool::serve, this, started_).detach();
    } catch (const std::system_error&) {
    }
    pthread_sigmask(SIG_SETMASK, &previous, nullptr);
    return started_;
  }

  // Not a mutex, since a signal handler may ask for the pool on the thread that has it.
  std::atomic<bool> taken_{false};
  std::atomic<bool> abandoned_{false};
  int started_ = 1;

  // Odd while a job is open. The job's fields change only while it is even and nobody has joined.
  alignas(kCacheLine) std::atomic<std::uint64_t> phase_{0};
  int workers_ = 1;
  TaskBody body_ = nullptr;
  const void* context_ = nullptr;
  std::uint64_t float_mode_ = 0;
  alignas(kCacheLine) std::atomic<int> joined_{0};
  Share shares_[kMaxWorkers];

  std::atomic<bool> asleep_[kMaxWorkers] = {};
  std::mutex sleep_;
  std::condition_variable bells_[kMaxWorkers];
};

// Never deleted: its threads outlive static destructors. A forked child has none of the threads
// and may have inherited held locks, so it takes a new pool.
Pool* pool = [] {
  pthread_atfork(nullptr, nullptr, [] { pool = new Pool; });
  return new Pool;
}();

}  // namespace

void parallel_for(Index tasks, int workers, TaskBody body, const void* context) {
  workers = static_cast<int>(std::min<Index>(workers, tasks));
  if (workers > 1 && pool->try_run(tasks, workers, body, context)) return;
  for (Index task = 0; task < tasks; ++task) {
    body(context, task, 0);
    check_interrupt();
  }
}

}  // namespace lamella
