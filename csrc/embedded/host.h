// runtime/host.h as a written file has it: no heap, no words and no exceptions.
//
// Objects lie in a `Pool` and are never destroyed, since they own nothing outside it. For the same
// reason an error may jump straight back to the driver.
#pragma once

#include <setjmp.h>

#include <new>
#include <utility>

#include "embedded/pool.h"

namespace lamella {
namespace embedded {

enum Status { kOk, kBadLength, kNullPointer, kBadValue, kFault };

// What `once` has made for a launch, as a linked list.
struct Part {
  std::uint64_t key;
  const void* made;
  const Part* next;
};

// The work that a thread is in the middle of.
struct Context {
  Pool* pool = nullptr;
  // Those of the launch whose kernel is being made. Only the load adds to them, in `lasting`.
  const Part* parts = nullptr;
  Pool* lasting = nullptr;
  int status = kOk;
  sigjmp_buf exit;
};

// Null between calls.
thread_local Context* context = nullptr;

[[noreturn]] inline void fail(Status status) {
  context->status = status;
  siglongjmp(context->exit, 1);
}

inline void* granted(void* memory) {
  if (!memory) fail(kFault);
  return memory;
}

template <class T>
T* take(std::size_t count = 1) {
  return static_cast<T*>(granted(context->pool->take(count * sizeof(T), alignof(T))));
}

}  // namespace embedded

template <class T>
struct Allocator {
  using value_type = T;

  Allocator() = default;
  template <class Other>
  Allocator(const Allocator<Other>&) {}

  T* allocate(std::size_t count) {
    return static_cast<T*>(embedded::granted(embedded::context->pool->borrow(count * sizeof(T))));
  }
  void deallocate(T* items, std::size_t count) {
    embedded::context->pool->give_back(items, count * sizeof(T));
  }

  bool operator==(const Allocator&) const { return true; }
  bool operator!=(const Allocator&) const { return false; }
};

template <class T>
class Shared {
 public:
  Shared(T* object = nullptr) : object_(object) {}
  template <class Other>
  Shared(Shared<Other> other) : object_(other.get()) {}

  T* get() const { return object_; }
  T* operator->() const { return object_; }
  T& operator*() const { return *object_; }
  explicit operator bool() const { return object_ != nullptr; }

 private:
  T* object_;
};

template <class T, class... Arguments>
Shared<T> share(Arguments&&... arguments) {
  return new (embedded::take<T>()) T(std::forward<Arguments>(arguments)...);
}

struct Polymorphic {};

template <class T, class Make>
Shared<const T> once(std::uint64_t key, const Make& make) {
  embedded::Context& now = *embedded::context;
  for (const embedded::Part* part = now.parts; part; part = part->next) {
    if (part->key == key) return static_cast<const T*>(part->made);
  }
  if (!now.lasting) return make();
  embedded::Pool* const passing = std::exchange(now.pool, now.lasting);
  const Shared<const T> made = make();
  now.parts = new (embedded::take<embedded::Part>()) embedded::Part{key, made.get(), now.parts};
  now.pool = passing;
  return made;
}

struct Text {
  Text(const char* = "") {}
  bool empty() const { return true; }
  void operator+=(Text) {}
  friend Text operator+(Text, Text) { return {}; }
};

template <class Integer>
Text text_of(Integer) {
  return {};
}

[[noreturn]] inline void refuse_settings(Text) { embedded::fail(embedded::kFault); }
[[noreturn]] inline void refuse_value(Text) { embedded::fail(embedded::kBadValue); }

}  // namespace lamella
