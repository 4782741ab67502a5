#include "kernels/conv/lookahead.h"

namespace lamella {

// More than this would push what is in use out of the second-level cache.
constexpr Index kMostLines = 4096;

void Lookahead::add(const Image& image, const Region& region, const float* data) {
  const auto [planes, rows, columns] = image.inside(region);
  Runs runs{nullptr,
            image.channels.count * Index{sizeof(float)},
            {region.samples.count, planes.count, rows.count, columns.count},
            image.strides(region)};
  if (!data || !volume(runs.counts)) return;
  runs.first = data + image.offset(region, 0, planes.first, rows.first, columns.first);
  add(runs);
}

void Lookahead::add(const float* first, Index floats, Index count, Index step) {
  add({first, floats * Index{sizeof(float)}, {1, 1, 1, count}, {0, 0, 0, step}});
}

void Lookahead::add(Runs runs) {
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

bool Lookahead::next_run() {
  if (current_ == added_) return false;
  const Runs& runs = regions_[current_];
  const Index offset = line_offset(runs.steps, position_[0], position_[1], position_[2]);
  at_ = reinterpret_cast<const char*>(runs.first + offset + position_[3] * runs.steps[3]);
  left_ = ceil_div(runs.bytes, kCacheLine);
  for (int axis = 3; axis >= 0; --axis) {
    if (++position_[axis] < runs.counts[axis]) return true;
    position_[axis] = 0;
  }
  ++current_;
  return true;
}

}  // namespace lamella
