#pragma once

#include "kernels/vec.h"

namespace lamella {

struct RandomWords {
  WordVec first, second;
};

// Threefry-2x32 with 13 rounds, as in lamella.core.random. It turns counters, with the low word
// first, into random words. Each round waits for the one before, so several vectors take turns.
template <int Count>
LAMELLA_INLINE void threefry(std::uint32_t key0, std::uint32_t key1, RandomWords (&all)[Count]) {
  constexpr int kRotations[] = {13, 15, 26, 6, 17, 29, 16, 24};
  const std::uint32_t words[] = {key0, key1, key0 ^ key1 ^ 0x1BD11BDAu};
  LAMELLA_UNROLL
  for (RandomWords& x : all) x.first += key0, x.second += key1;
  LAMELLA_UNROLL
  for (int round = 0; round < 13; ++round) {
    const int rotation = kRotations[round % 8];
    const std::uint32_t injection = round / 4 + 1;
    LAMELLA_UNROLL
    for (RandomWords& x : all) {
      x.first += x.second;
      x.second = ((x.second << rotation) | (x.second >> (32 - rotation))) ^ x.first;
      if (round % 4 == 3)
        x.first += words[injection % 3], x.second += words[(injection + 1) % 3] + injection;
    }
  }
}

// Keys and thresholds reach a kernel as doubles.
inline std::uint32_t word(double value) {
  return value >= 0 && value < 0x1p32 ? static_cast<std::uint32_t>(value) : 0;
}

}  // namespace lamella
