#include "runtime/heap.h"

#include <pthread.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include <chrono>
#include <map>
#include <mutex>
#include <set>
#include <thread>

#include "runtime/thread_pool.h"

namespace lamella {
namespace {

constexpr Index kHugePage = Index{1} << 21;
// Addresses cost nothing, and in one long range all free neighbours can merge.
constexpr Index kReservedBytes = Index{1} << 38;
// Smaller blocks lie apart, since one that lives long, such as a loss, would split a large gap.
constexpr Index kLargeBlock = Index{1} << 15;
constexpr std::chrono::seconds kUnusedFor{5};

std::byte* aligned_up(std::byte* address) {
  return address + -reinterpret_cast<std::uintptr_t>(address) % kHugePage;
}

// Gives each block the tightest gap that it fits.
class Gaps {
 public:
  explicit Gaps(bool huge_pages) : huge_pages_(huge_pages) {}

  std::byte* take(Index bytes) {
    if (by_size_.lower_bound({bytes, nullptr}) == by_size_.end()) grow(bytes);
    const auto [size, start] = *by_size_.lower_bound({bytes, nullptr});
    erase(by_start_.find(start));
    if (size > bytes) insert(start + bytes, size - bytes);
    used_to_ = std::max(used_to_, start + bytes);
    return start;
  }

  void give_back(std::byte* start, Index bytes) {
    used_to_ = std::max(used_to_, start + bytes);
    if (const auto after = by_start_.find(start + bytes); after != by_start_.end()) {
      bytes += after->second;
      erase(after);
    }
    if (const auto before = ending_at(start); before != by_start_.end()) {
      start = before->first;
      bytes += before->second;
      erase(before);
    }
    insert(start, bytes);
  }

  // Drops the pages of all gaps, or of those above all that was used since the last time.
  void release(bool all) {
    std::byte* const floor = std::exchange(used_to_, nullptr);
    for (const auto [start, bytes] : by_start_) {
      std::byte* const first = aligned_up(all ? start : std::max(start, floor));
      const Index whole = (start + bytes - first) / kHugePage * kHugePage;
      if (whole > 0) madvise(first, whole, MADV_DONTNEED);
    }
  }

  Index extent() const { return extent_; }

 private:
  using ByStart = std::map<std::byte*, Index>;

  void insert(std::byte* start, Index bytes) {
    by_start_.emplace(start, bytes);
    by_size_.emplace(bytes, start);
  }

  void erase(ByStart::iterator gap) {
    by_size_.erase({gap->second, gap->first});
    by_start_.erase(gap);
  }

  ByStart::iterator ending_at(std::byte* end) {
    auto gap = by_start_.lower_bound(end);
    if (gap == by_start_.begin()) return by_start_.end();
    --gap;
    return gap->first + gap->second == end ? gap : by_start_.end();
  }

  // Makes a gap of at least this size at the top.
  void grow(Index bytes) {
    const auto last = ending_at(top_);
    Index more = round_up(bytes - (last == by_start_.end() ? 0 : last->second), kHugePage);
    if (more > end_ - top_) reserve(more = round_up(bytes, kHugePage));
    if (mprotect(top_, more, PROT_READ | PROT_WRITE) != 0) throw std::bad_alloc();
    give_back(top_, more);
    top_ += more;
    extent_ += more;
  }

  void reserve(Index least) {
    rlimit addresses{};
    getrlimit(RLIMIT_AS, &addresses);
    const Index ample = addresses.rlim_cur == RLIM_INFINITY ? kReservedBytes : 32 * kHugePage;
    for (const Index bytes : {std::max(least, ample), least}) {
      void* start = mmap(nullptr, bytes + kHugePage, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
      if (start == MAP_FAILED) continue;
      top_ = aligned_up(static_cast<std::byte*>(start));
      end_ = top_ + bytes;
#ifdef MADV_HUGEPAGE
      if (huge_pages_) madvise(top_, bytes, MADV_HUGEPAGE);
#endif
      return;
    }
    throw std::bad_alloc();
  }

  [[maybe_unused]] const bool huge_pages_;
  ByStart by_start_;
  std::set<std::pair<Index, std::byte*>> by_size_;
  // The addresses between these are reserved, but not yet in use.
  std::byte *top_ = nullptr, *end_ = nullptr;
  std::byte* used_to_ = nullptr;
  Index extent_ = 0;
};

class Heap {
 public:
  std::byte* take(Index bytes) {
    const std::lock_guard<std::mutex> lock(mutex_);
    std::byte* start = gaps_for(bytes).take(whole_lines(bytes));
    peak_ = std::max(peak_, taken_ += bytes);
    if (bytes >= kLargeBlock && !std::exchange(swept_, true)) start_thread([this] { sweep(); });
    return start;
  }

  void give_back(std::byte* start, Index bytes) {
    const std::lock_guard<std::mutex> lock(mutex_);
    gaps_for(bytes).give_back(start, whole_lines(bytes));
    taken_ -= bytes;
  }

  HeapUse use() {
    const std::lock_guard<std::mutex> lock(mutex_);
    return {taken_, std::exchange(peak_, taken_), small_.extent() + large_.extent()};
  }

  // A child would keep its own copy of each free page that the parent goes on to use.
  void before_fork() {
    mutex_.lock();
    large_.release(true);
  }

  void after_fork(bool in_child) {
    if (in_child) swept_ = false;
    mutex_.unlock();
  }

 private:
  static Index whole_lines(Index bytes) { return round_up(std::max<Index>(bytes, 1), kCacheLine); }
  Gaps& gaps_for(Index bytes) { return bytes < kLargeBlock ? small_ : large_; }

  void sweep() {
    for (;;) {
      std::this_thread::sleep_for(kUnusedFor);
      const std::lock_guard<std::mutex> lock(mutex_);
      large_.release(false);
    }
  }

  std::mutex mutex_;
  Gaps small_{false}, large_{true};
  Index taken_ = 0, peak_ = 0;
  bool swept_ = false;
};

// Never deleted, since blocks and the sweeping thread outlive static destructors.
Heap* const heap = [] {
  pthread_atfork([] { heap->before_fork(); }, [] { heap->after_fork(false); },
                 [] { heap->after_fork(true); });
  return new Heap;
}();

}  // namespace

Memory::Memory(Index bytes) : data_(heap->take(bytes)), bytes_(bytes) {}

void Memory::reset() {
  if (data_) heap->give_back(std::exchange(data_, nullptr), std::exchange(bytes_, 0));
}

HeapUse heap_use() { return heap->use(); }

}  // namespace lamella
