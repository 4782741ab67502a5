// What kernels take from the program that they are part of: memory, text and errors.
//
// This is the library's version. A written C++ file has embedded/host.h in its place, which has
// the same names and needs no heap.
#pragma once

#include <cstdint>
#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

namespace lamella {

template <class T>
using Allocator = std::allocator<T>;

template <class T>
using Shared = std::shared_ptr<T>;

template <class T, class... Arguments>
Shared<T> share(Arguments&&... arguments) {
  return std::make_shared<T>(std::forward<Arguments>(arguments)...);
}

// The base of a class with virtual functions.
struct Polymorphic {
  virtual ~Polymorphic() = default;
};

// A part of a kernel that is slow to make, and that serves for any sizes. A written file makes a
// kernel anew for each call's sizes, and calls `make` only for the first of them with this key.
template <class T, class Make>
Shared<const T> once(std::uint64_t /* key */, const Make& make) {
  return make();
}

// Words for people.
using Text = std::string;

template <class Integer>
Text text_of(Integer number) {
  return std::to_string(number);
}

// For settings that no kernel can be made from.
[[noreturn]] inline void refuse_settings(const Text& why) { throw std::invalid_argument(why); }

// For a value that a running kernel cannot take. See `refusal` in backends/cpu/binding.py.
[[noreturn]] inline void refuse_value(const Text& why) { throw std::out_of_range(why); }

}  // namespace lamella
