// What a kernel is made from: named lists of numbers, which are checked as they are read.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "runtime/host.h"

namespace lamella {

using Index = std::int64_t;

template <class T>
using List = std::vector<T, Allocator<T>>;

// A name, as its FNV-1a hash, which is quick to compare and to extend: `Name("axis") + 2 + "_size"`
class Name {
 public:
  constexpr Name(const char* text) { *this = *this + text; }

  constexpr Name operator+(const char* text) const {
    Name longer = *this;
    for (longer.ending_ = text; *text; ++text) longer.append(*text);
    return longer;
  }

  // With the digits of a number that is not negative.
  constexpr Name operator+(Index number) const {
    Name longer = number < 10 ? *this : *this + number / 10;
    longer.append(static_cast<char>('0' + number % 10));
    return longer;
  }

  constexpr bool operator==(Name other) const { return hash_ == other.hash_; }
  constexpr std::uint64_t hash() const { return hash_; }
  // The last words of it, for messages.
  constexpr const char* ending() const { return ending_; }

 private:
  constexpr void append(char letter) {
    hash_ = (hash_ ^ static_cast<unsigned char>(letter)) * 0x100000001B3;
  }

  std::uint64_t hash_ = 0xCBF29CE484222325;
  const char* ending_ = "";
};

struct Setting {
  Name name;
  const double* values;
  std::size_t size;
};

// A view of settings, which a kernel must not keep.
class Settings {
 public:
  Settings(const Setting* first, std::size_t count) : first_(first), end_(first + count) {}

  __attribute__((noinline)) List<Index> counts(Name name, Index minimum) const {
    const Setting& found = list(name);
    List<Index> result(found.size);
    for (std::size_t i = 0; i < found.size; ++i) result[i] = whole(name, found.values[i], minimum);
    return result;
  }

  __attribute__((noinline)) Index count(Name name, Index minimum = 1) const {
    return whole(name, real(name), minimum);
  }

  double real(Name name) const {
    const Setting& found = list(name);
    if (found.size != 1) refuse(name);
    return found.values[0];
  }

  std::size_t size(Name name) const { return list(name).size; }
  bool has(Name name) const { return find(name) != nullptr; }
  bool flag(Name name) const { return has(name) && count(name, 0) != 0; }

 private:
  __attribute__((noinline)) const Setting* find(Name name) const {
    for (const Setting* each = first_; each != end_; ++each) {
      if (each->name == name) return each;
    }
    return nullptr;
  }

  const Setting& list(Name name) const {
    const Setting* found = find(name);
    if (!found) refuse(name);
    return *found;
  }

  static Index whole(Name name, double value, Index minimum) {
    if (!(value >= minimum && value < 0x1p46 && value == static_cast<Index>(value))) refuse(name);
    return static_cast<Index>(value);
  }

  [[noreturn]] static void refuse(Name name) {
    refuse_settings(Text("the setting '") + name.ending() + "' is missing or out of range");
  }

  const Setting *first_, *end_;
};

}  // namespace lamella
