#pragma once

#include "kernels/vec.h"

namespace lamella {

struct RandomWords {
  WordVec first, second;
};

// Threefry-2x32 with 13 rounds, as in lamella.core.random, on counters of two words.
LAMELLA_INLINE RandomWords threefry(std::uint32_t key0, std::uint32_t key1, WordVec low,
                                    WordVec high) {
  constexpr int kRotations[] = {13, 15, 26, 6, 17, 29, 16, 24};
  const std::uint32_t words[] = {key0, key1, key0 ^ key1 ^ 0x1BD11BDAu};
  WordVec first = low + key0, second = high + key1;
  LAMELLA_UNROLL
  for (int round = 0; round < 13; ++round) {
    const int rotation = kRotations[round % 8];
    first += second;
    second = ((second << rotation) | (second >> (32 - rotation))) ^ first;
    if (round % 4 == 3) {
      const std::uint32_t injection = round / 4 + 1;
      first += words[injection % 3];
      second += words[(injection + 1) % 3] + injection;
    }
  }
  return {first, second};
}

// Keys and thresholds reach a kernel as doubles.
inline std::uint32_t word(double value) {
  return value >= 0 && value < 0x1p32 ? static_cast<std::uint32_t>(value) : 0;
}

}  // namespace lamella
