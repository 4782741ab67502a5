// Memory for kernels, out of one stretch of bytes.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

namespace lamella::embedded {

class Pool {
 public:
  static constexpr std::size_t kAlignment = 64;

  // `start` must be aligned to `kAlignment`.
  Pool(std::byte* start, std::size_t bytes) : start_(start), bytes_(bytes) {}

  std::size_t used() const { return used_; }

  // For as long as the pool lasts. Null if there is no room.
  std::byte* take(std::size_t bytes, std::size_t alignment = kAlignment) {
    const std::size_t first = (used_ + alignment - 1) & ~(alignment - 1);
    if (first > bytes_ || bytes > bytes_ - first) return nullptr;
    used_ = first + bytes;
    return start_ + first;
  }

  // Memory that is given back serves again, so a long search needs no more than it holds at once.
  void* borrow(std::size_t bytes) {
    const int rank = rank_of(bytes);
    if (rank >= kRanks) return nullptr;
    if (void* piece = spare_[rank]) {
      std::memcpy(&spare_[rank], piece, sizeof piece);
      return piece;
    }
    return take(kAlignment << rank);
  }

  void give_back(void* piece, std::size_t bytes) {
    void*& spare = spare_[rank_of(bytes)];
    std::memcpy(piece, &spare, sizeof spare);
    spare = piece;
  }

 private:
  static constexpr int kRanks = 24;

  // A piece of rank r has `kAlignment << r` bytes.
  static int rank_of(std::size_t bytes) {
    return bytes <= kAlignment ? 0 : 64 - __builtin_clzll((bytes - 1) / kAlignment);
  }

  std::byte* start_;
  std::size_t bytes_, used_ = 0;
  // For each rank, a list that is linked through the pieces' first bytes.
  void* spare_[kRanks] = {};
};

}  // namespace lamella::embedded
