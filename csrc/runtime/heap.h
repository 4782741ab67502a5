// Memory that is used again without going back to the system.
//
// malloc unmaps large blocks when they are freed, so each step of training would fault in all of
// its pages anew. This heap keeps them, for any block of any size, and gives back only those that
// have lain unused for some seconds. Any thread may take and free memory.
#pragma once

#include <utility>

#include "runtime/kernel.h"

namespace lamella {

// Owns uninitialised bytes that start on a cache line.
class Memory {
 public:
  Memory() = default;
  // Throws std::bad_alloc if the system refuses.
  explicit Memory(Index bytes);
  Memory(Memory&& other) noexcept { *this = std::move(other); }
  Memory& operator=(Memory&& other) noexcept {
    std::swap(data_, other.data_);
    std::swap(bytes_, other.bytes_);
    return *this;
  }
  ~Memory() { reset(); }

  void reset();
  explicit operator bool() const { return data_ != nullptr; }
  std::byte* data() const { return data_; }
  Index bytes() const { return bytes_; }

 private:
  std::byte* data_ = nullptr;
  Index bytes_ = 0;
};

struct HeapUse {
  // The bytes that have an owner, and the most that had since the last look.
  Index taken, peak;
  // All that it has asked the system for.
  Index extent;
};

HeapUse heap_use();

}  // namespace lamella
