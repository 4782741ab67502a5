#include "kernels/gemm/prefetcher.h"

#include "kernels/claim.h"

namespace lamella {

void Prefetcher::add(const float* first, Index floats, Index count, Index step) {
  add({first, floats * Index{sizeof(float)}, {1, 1, 1, count}, {0, 0, 0, step}});
}

void Prefetcher::add(Runs runs) {
  for (int axis = 3; axis >= 0; --axis) {
    const Index step = runs.steps[axis] * sizeof(float);
    if (runs.counts[axis] > 1 && step >= runs.bytes + kCacheLine) break;
    runs.bytes += (runs.counts[axis] - 1) * step;  // There is no whole line between them.
    runs.counts[axis] = 1;
  }
  const Index lines = volume(runs.counts) * ceil_div(runs.bytes, kCacheLine);
  if (lines_ + lines > kMostLines || added_ == regions_.size()) return;
  lines_ += lines;
  regions_[added_++] = runs;
}

LAMELLA_INLINE bool Prefetcher::next_run() {
  if (current_ == added_) return false;
  const Runs& runs = regions_[current_];
  left_ = ceil_div(runs.bytes, kCacheLine), written_ = runs.written;
  if (position_[3] == 0) {
    run_ = runs.first + line_offset(runs.steps, position_[0], position_[1], position_[2]);
  } else {
    run_ += runs.steps[3];
  }
  at_ = reinterpret_cast<const char*>(run_);
  for (int axis = 3; axis >= 0; --axis) {
    if (++position_[axis] < runs.counts[axis]) return true;
    position_[axis] = 0;
  }
  ++current_;
  return true;
}

void Prefetcher::fetch() {
  const auto ask = [&](const char* line)
                       LAMELLA_LAMBDA { written_ ? claim(line) : __builtin_prefetch(line, 0, 2); };
  for (; until_burst_ < 0; until_burst_ += burst_work_) {
    if (left_ >= kBurst) {
      LAMELLA_UNROLL
      for (Index i = 0; i < kBurst; ++i) ask(at_ + i * kCacheLine);
      at_ += kBurst * kCacheLine, left_ -= kBurst;
      continue;
    }
    for (Index i = 0; i < kBurst; ++i, at_ += kCacheLine, --left_) {
      if (left_ == 0 && !next_run()) return void(until_burst_ = kNever);
      ask(at_);
    }
  }
}

}  // namespace lamella
