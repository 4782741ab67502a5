// What a kernel is made from: named lists of numbers, which are checked as they are read.
#pragma once

#include <array>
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
  Settings(const Setting* first, std::size_t count) : first_(first), end_(first + count) {
    for (std::size_t i = count; i > 0; --i) {
      starts_[bucket(first[i - 1].name)] = static_cast<std::uint8_t>(i < 255 ? i : 255);
    }
  }

  __attribute__((noinline)) List<Index> counts(Name name, Index minimum) const {
    const Setting& found = list(name);
    List<Index> result(found.size);
    for (std::size_t i = 0; i < found.size; ++i) result[i] = whole(name, found.values[i], minimum);
    return result;
  }

  // Of a list that has just this many.
  template <std::size_t Size>
  __attribute__((noinline)) std::array<Index, Size> counts(Name name, Index minimum) const {
    const Setting& found = list(name);
    if (found.size != Size) refuse(name);
    std::array<Index, Size> result;
    for (std::size_t i = 0; i < Size; ++i) result[i] = whole(name, found.values[i], minimum);
    return result;
  }

  Index count(Name name, Index minimum = 1) const { return counts<1>(name, minimum)[0]; }

  double real(Name name) const {
    const Setting& found = list(name);
    if (found.size != 1) refuse(name);
    return found.values[0];
  }

  std::size_t size(Name name) const { return list(name).size; }
  bool has(Name name) const { return find(name) != nullptr; }
  __attribute__((noinline)) bool flag(Name name) const { return has(name) && count(name, 0) != 0; }

 private:
  static std::uint8_t bucket(Name name) { return static_cast<std::uint8_t>(name.hash()); }

  const Setting* find(Name name) const {
    const std::size_t start = starts_[bucket(name)];
    for (const Setting* each = start ? first_ + start - 1 : end_; each != end_; ++each) {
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
  // Where the search for a name in each bucket starts, counted from 1. It is 0 if there is none.
  std::uint8_t starts_[256] = {};
};

}  // namespace lamella
