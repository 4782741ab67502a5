#include "runtime/interrupt.h"

#include <utility>

namespace lamella {
namespace {

thread_local const InterruptWatch* innermost = nullptr;

}  // namespace

InterruptWatch::InterruptWatch(std::function<void()> look)
    : look_(std::move(look)), outer_(std::exchange(innermost, this)) {}

InterruptWatch::~InterruptWatch() { innermost = outer_; }

void check_interrupt() {
  if (const InterruptWatch* watch = innermost) watch->look_();
}

}  // namespace lamella
