// Runs a list of launches. A launch is plain data: a kernel, and a (block, offset) for each
// operand. Where each block lies is given apart from that, so one list serves any memory.
#pragma once

#include <map>
#include <optional>

#include "runtime/kernel.h"

namespace lamella {

// A kernel that was made for a number of threads.
struct ThreadedKernel {
  std::shared_ptr<const Kernel> kernel;
  int workers;

  // What `run` must be given.
  Index scratch_bytes() const;
  void run(void* const* operands, std::byte* scratch) const;
  // The kernel that packs its weights, if it wants them packed.
  std::optional<ThreadedKernel> packer() const;
};

using SettingValues = std::map<std::string, std::vector<double>>;

// One thread at a time may make kernels.
ThreadedKernel make_kernel(const std::string& isa, int workers, const std::string& name,
                           SettingValues settings);

struct Address {
  std::size_t block;
  Index offset;  // In bytes.
};

struct Launch {
  ThreadedKernel kernel;
  // In the kernel's order. One that the kernel does not use is empty.
  std::vector<std::optional<Address>> operands;
  std::optional<Address> scratch;
};

struct Block {
  void* data = nullptr;
  Index bytes = 0;
  bool writable = false;
};

// Launches that are bound to memory, which must outlive this.
class Runner {
 public:
  // Throws unless every operand lies within its block, so that no kernel can go out of bounds.
  Runner(const std::vector<Launch>& launches, const std::vector<Block>& blocks);

  // Scratch memory holds offsets, so two runs on the same memory must never overlap in time.
  void run() const;

 private:
  struct Bound {
    ThreadedKernel kernel;
    std::vector<void*> operands;
    std::byte* scratch = nullptr;
  };

  static Bound bind(const Launch& launch, const std::vector<Block>& blocks);

  std::vector<Bound> launches_;
};

}  // namespace lamella
