// Scratch memory that stays with the workers from one kernel to the next. Memory that another core
// has used would have to come from that core's cache, line by line, before it could be written.
#pragma once

#include <cstdlib>

#include "runtime/kernel.h"

namespace lamella {

// While it lives, it holds the memory that the calling thread keeps for its workers.
class WorkerScratch {
 public:
  // For each worker. A kernel that needs more is given it by its caller, so that none is kept.
#if defined(__SANITIZE_ADDRESS__)
  static constexpr Index kMostBytes = 0;  // Room to spare would hide an overrun.
#else
  static constexpr Index kMostBytes = Index{4} << 20;
#endif

  WorkerScratch(int workers, Index bytes);
  ~WorkerScratch();

  std::byte* data() const { return room_.data.get(); }
  // From one worker's to the next.
  Index stride() const { return room_.stride; }

 private:
  struct Free {
    void operator()(std::byte* data) const { std::free(data); }
  };

  struct Room {
    std::unique_ptr<std::byte, Free> data;
    int workers = 0;
    Index stride = 0;
  };

  static Room& kept();

  Room room_;
};

}  // namespace lamella
