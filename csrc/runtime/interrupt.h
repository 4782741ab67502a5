// Giving up a long run of kernels.
#pragma once

#include <functional>

namespace lamella {

// While it lives, this thread's `check_interrupt` calls `look`, which throws to give up.
class InterruptWatch {
 public:
  explicit InterruptWatch(std::function<void()> look);
  InterruptWatch(const InterruptWatch&) = delete;
  ~InterruptWatch();

 private:
  friend void check_interrupt();
  std::function<void()> look_;
  const InterruptWatch* outer_;
};

void check_interrupt();

}  // namespace lamella
