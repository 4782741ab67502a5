#include "runtime/thread_pool.h"

#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>

#include <chrono>
#include <condition_variable>
#include <exception>
#include <fstream>
#include <mutex>
#include <sstream>
#include <system_error>
#include <thread>
#include <utility>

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

// One job at a time, whose tasks its owner shares with whichever workers turn up.
class Board {
 public:
  // Calls `announce` once the job is open. Returns what interrupted it, if anything did.
  template <class Announce>
  std::exception_ptr run(Index tasks, int workers, TaskBody body, const void* context,
                         const Announce& announce) {
    workers_ = workers;
    body_ = body;
    context_ = context;
    float_mode_ = float_mode();
    for (int worker = 0; worker < workers_; ++worker) {
      shares_[worker].next.store(tasks * worker / workers_, std::memory_order_relaxed);
      shares_[worker].end = tasks * (worker + 1) / workers_;
    }
    ++phase_;
    announce();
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
    return interruption;
  }

  // For a worker to hold, so that it stops when the owner is interrupted.
  InterruptWatch watch() const {
    return InterruptWatch([this] {
      if (abandoned_) throw Abandoned();
    });
  }

  std::uint64_t phase() const { return phase_; }

  // Takes part in the job of this phase, if it is still open. Returns whether it was wanted.
  bool join(std::uint64_t phase, int worker) {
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
    return wanted;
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

  std::atomic<bool> abandoned_{false};
  // Odd while a job is open. The job's fields change only while it is even and nobody has joined.
  alignas(kCacheLine) std::atomic<std::uint64_t> phase_{0};
  int workers_ = 1;
  TaskBody body_ = nullptr;
  const void* context_ = nullptr;
  std::uint64_t float_mode_ = 0;
  alignas(kCacheLine) std::atomic<int> joined_{0};
  Share shares_[kMaxWorkers];
};

class Pool {
 public:
  bool try_run(Index tasks, int workers, TaskBody body, const void* context) {
    if (taken_.exchange(true, std::memory_order_acquire)) return false;
    workers = start_threads(workers);
    const std::exception_ptr interruption = board_.run(tasks, workers, body, context, [&] {
      for (int worker = 1; worker < workers; ++worker) {
        if (asleep_[worker]) wake(worker);
      }
    });
    taken_.store(false, std::memory_order_release);
    if (interruption) std::rethrow_exception(interruption);
    return true;
  }

 private:
  void serve(int worker) {
    const InterruptWatch watch = board_.watch();
    std::uint64_t served = 0;
    auto last_work = std::chrono::steady_clock::now();
    for (int spins = 0;;) {
      const std::uint64_t phase = board_.phase();
      if (phase % 2 == 1 && phase != served) {
        served = phase;
        if (board_.join(phase, worker)) last_work = std::chrono::steady_clock::now(), spins = 0;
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
    const bool idle = board_.phase() == phase;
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
    while (started_ < workers && start_thread([this, worker = started_] { serve(worker); })) {
      ++started_;
    }
    return std::min(started_, workers);
  }

  // Not a mutex, since a signal handler may ask for the pool on the thread that has it.
  std::atomic<bool> taken_{false};
  int started_ = 1;
  Board board_;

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

// libomp and libiomp5 export these too.
struct OpenMP {
  void (*parallel)(void (*body)(void*), void* data, unsigned threads, unsigned flags) = nullptr;
  int (*thread_number)() = nullptr;
  int (*max_threads)() = nullptr;
};

std::atomic<const OpenMP*> openmp = [] {
  pthread_atfork(nullptr, nullptr, [] { openmp = nullptr; });
  return nullptr;
}();

// Whether the process was forked and has started no program since, even before this was loaded.
bool is_forked() {
  constexpr unsigned long kForkedWithoutExec = 0x40;
  std::string line, skipped;
  std::getline(std::ifstream("/proc/self/stat"), line);
  std::istringstream fields(line.substr(line.rfind(')') + 1));
  for (int field = 0; field < 6; ++field) fields >> skipped;
  unsigned long flags = 0;
  fields >> flags;
  return flags & kForkedWithoutExec;
}

// One parallel region lasts for a whole run, so that no job waits at a barrier for all workers.
class Team {
 public:
  bool is_open() const { return run_ != nullptr; }

  bool run(const OpenMP& runtime, int threads, const std::function<void()>& run) {
    const std::uint64_t phase = board_.phase();
    runtime_ = &runtime;
    run_ = &run;
    finished_ = false;
    runtime.parallel([](void* team) { static_cast<Team*>(team)->enter(); }, this, threads, 0);
    run_ = nullptr;
    if (error_) std::rethrow_exception(std::exchange(error_, nullptr));
    return board_.phase() != phase;
  }

  // The team can be smaller than was asked for. Those who are there take the others' shares.
  bool try_run(Index tasks, int workers, TaskBody body, const void* context) {
    if (std::exchange(taken_, true)) return false;
    const std::exception_ptr interruption = board_.run(tasks, workers, body, context, [] {});
    taken_ = false;
    if (interruption) std::rethrow_exception(interruption);
    return true;
  }

 private:
  void enter() {
    if (const int worker = runtime_->thread_number()) return serve(worker);
    try {
      (*run_)();
    } catch (...) {
      error_ = std::current_exception();
    }
    finished_ = true;
  }

  void serve(int worker) {
    const InterruptWatch watch = board_.watch();
    const std::uint64_t own_mode = float_mode();
    std::uint64_t served = 0;
    for (int spins = 0; !finished_; relax(spins)) {
      const std::uint64_t phase = board_.phase();
      if (phase % 2 == 1 && phase != served && board_.join(served = phase, worker)) spins = 0;
    }
    set_float_mode(own_mode);
  }

  const OpenMP* runtime_ = nullptr;
  const std::function<void()>* run_ = nullptr;
  std::exception_ptr error_;
  bool taken_ = false;
  alignas(kCacheLine) std::atomic<bool> finished_{false};
  Board board_;
};

thread_local std::unique_ptr<Team> team;

}  // namespace

void parallel_for(Index tasks, int workers, TaskBody body, const void* context) {
  workers = static_cast<int>(std::min<Index>(workers, tasks));
  if (workers > 1 && (team && team->is_open() ? team->try_run(tasks, workers, body, context)
                                              : pool->try_run(tasks, workers, body, context))) {
    return;
  }
  for (Index task = 0; task < tasks; ++task) {
    body(context, task, 0);
    check_interrupt();
  }
}

bool find_openmp(const std::string& library) {
  if (openmp) return true;
  void* handle = is_forked() ? nullptr : dlopen(library.c_str(), RTLD_LAZY | RTLD_NOLOAD);
  if (!handle) return false;
  const OpenMP found{
      reinterpret_cast<decltype(OpenMP::parallel)>(dlsym(handle, "GOMP_parallel")),
      reinterpret_cast<decltype(OpenMP::thread_number)>(dlsym(handle, "omp_get_thread_num")),
      reinterpret_cast<decltype(OpenMP::max_threads)>(dlsym(handle, "omp_get_max_threads"))};
  if (found.parallel && found.thread_number && found.max_threads) openmp = new OpenMP(found);
  return openmp;
}

int openmp_threads() {
  const OpenMP* runtime = openmp;
  return runtime ? runtime->max_threads() : 0;
}

bool on_openmp_team(int threads, const std::function<void()>& run) {
  const OpenMP* runtime = openmp;
  if (!runtime || threads < 2 || (team && team->is_open())) {
    run();
    return true;
  }
  if (!team) team = std::make_unique<Team>();
  return team->run(*runtime, threads, run);
}

bool start_thread(std::function<void()> body) {
  sigset_t all, previous;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &previous);
  bool started = true;
  try {
    std::thread(std::move(body)).detach();
  } catch (const std::system_error&) {
    started = false;
  }
  pthread_sigmask(SIG_SETMASK, &previous, nullptr);
  return started;
}

}  // namespace lamella
