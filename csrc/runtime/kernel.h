// What the runner and the kernel libraries agree on.
//
// A kernel is made once from its settings, and declares the size of every buffer that it touches.
// The runner checks real memory against that, so no argument can take a kernel out of bounds.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <initializer_list>

#include "runtime/settings.h"

namespace lamella {

constexpr Index kCacheLine = 64;

constexpr Index ceil_div(Index a, Index b) { return (a + b - 1) / b; }
constexpr Index round_up(Index a, Index b) { return ceil_div(a, b) * b; }

inline void require(bool condition, const char* message) {
  if (!condition) refuse_settings(message);
}

// A product of sizes, small enough that offsets computed from it cannot overflow.
inline Index product(std::initializer_list<Index> factors) {
  Index result = 1;
  for (Index factor : factors) {
    require(!__builtin_mul_overflow(result, factor, &result) && result < (Index{1} << 48),
            "the array is too large");
  }
  return result;
}

// Runs `body(context, task, worker)` for each task on at most `workers` threads.
using TaskBody = void (*)(const void* context, Index task, int worker);
using ParallelFor = void (*)(Index tasks, int workers, TaskBody body, const void* context);
// Throws if the run is to be given up. It is called between tasks, and a task that may last long
// calls it too.
using CheckInterrupt = void (*)();

// One run of a kernel: its buffers, its scratch memory and its threads.
struct Run {
  void* const* buffers;
  std::byte* shared;
  std::byte* per_worker;
  Index worker_bytes;
  int workers;
  ParallelFor parallel_for;
  CheckInterrupt check_interrupt;

  // The buffer of an operand; null for an absent one.
  template <class T = float>
  T* at(int operand) const {
    return static_cast<T*>(buffers[operand]);
  }

  // Calls `body(task, scratch)` for each task. What a task computes must depend on its number
  // alone, and never on the thread: that is why results are the same bits on any thread count.
  template <class Body>
  void for_each(Index tasks, const Body& body) const {
    const auto task_body = [&](Index task, int worker) {
      body(task, per_worker + worker * worker_bytes);
    };
    parallel_for(
        tasks, workers,
        [](const void* context, Index task, int worker) {
          (*static_cast<const decltype(task_body)*>(context))(task, worker);
        },
        &task_body);
  }
};

// A typed, aligned part of a scratch area.
template <class T>
struct Area {
  Index offset = 0;
  T* in(std::byte* scratch) const { return reinterpret_cast<T*>(scratch + offset); }
};

class Scratch {
 public:
  // There is room for one more vector after `count` elements, so whole vectors may run over.
  template <class T = float>
  Area<T> add(Index count) {
    const Area<T> area{bytes_};
    bytes_ += round_up(product({count, sizeof(T)}), kCacheLine) + 2 * kCacheLine;
    return area;
  }

  void cover(const Scratch& other) { bytes_ = std::max(bytes_, other.bytes_); }
  Index bytes() const { return bytes_; }

 private:
  Index bytes_ = 0;
};

struct Operand {
  Index count;
  int item_bytes;
  bool written;
  bool present;
};

class Kernel : public Polymorphic {
 public:
  virtual void run(const Run& run) const = 0;

  List<Operand> operands;
  Scratch shared;
  Scratch per_worker;
  // The algorithm that was chosen, where there is a choice.
  Text algorithm;
  // If an operand is in a form of this kernel's own, the kernel that makes it.
  Shared<const Kernel> packer;

 protected:
  Kernel() { operands.reserve(24); }

  // Operands are numbered in the order in which they are declared.
  template <class T = float>
  int input(Index count, bool present = true) {
    return add_operand(count, sizeof(T), false, present);
  }

  template <class T = float>
  int output(Index count, bool present = true) {
    return add_operand(count, sizeof(T), true, present);
  }

 private:
  __attribute__((noinline)) int add_operand(Index count, int bytes, bool written, bool present) {
    // In its place, since a copy would have to wait for the stores of its fields.
    operands.emplace_back() = {count, bytes, written, present};
    return static_cast<int>(operands.size()) - 1;
  }
};

using Factory = Shared<Kernel> (*)(const Settings&);

// The one symbol that a kernel library exports, as `lamella_find_kernel`. Null if there is none.
using FindKernel = Factory (*)(const char* name);

}  // namespace lamella
