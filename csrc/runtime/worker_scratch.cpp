#include "runtime/worker_scratch.h"

#include <utility>

namespace lamella {
namespace {

// Workers share no page, so each page lies on the memory node of the one that first writes it.
constexpr Index kPage = 4096;

}  // namespace

WorkerScratch::Room& WorkerScratch::kept() {
  thread_local Room room;
  return room;
}

// It is taken away, since a signal handler may run kernels in the middle of one.
WorkerScratch::WorkerScratch(int workers, Index bytes) : room_(std::exchange(kept(), {})) {
  if (workers <= room_.workers && bytes <= room_.stride) return;
  room_.workers = std::max(room_.workers, workers);
  room_.stride = std::max(room_.stride, round_up(bytes, kPage));
  room_.data.reset();
  room_.data.reset(
      static_cast<std::byte*>(std::aligned_alloc(kPage, room_.workers * room_.stride)));
  if (!room_.data) throw std::bad_alloc();
}

WorkerScratch::~WorkerScratch() { kept() = std::move(room_); }

}  // namespace lamella
