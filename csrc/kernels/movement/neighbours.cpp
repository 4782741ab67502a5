// For each real object of a sample, the positions of the k nearest other real ones, or -1.
//
// Points are (batch, objects, dimensions), features (batch, objects, width), the mask (batch,
// objects) and the result (batch, objects, k). Objects at one distance come in the order of their
// features, compared one by one. NaN comes last, among features and among distances.
#include <limits>

#include "kernels/registry.h"
#include "kernels/tasks.h"

namespace lamella {
namespace {

class Neighbours : public Kernel {
 public:
  explicit Neighbours(const Settings& settings)
      : batch_(settings.count("batch")),
        objects_(settings.count("objects")),
        dimensions_(settings.count("dimensions")),
        width_(settings.count("width")),
        k_(settings.count("k")),
        masked_(settings.flag("masked")) {
    require(objects_ < (Index{1} << 31), "there are too many objects");
  }

  void run(const Run& run) const override {
    run.for_each(batch_ * asking_.parts(), [&](Index task, std::byte* scratch) {
      const Range asking = asking_[pop_digit(task, asking_.parts())];
      const Index count = arrange(run, task, scratch);
      const Index* order = order_.in(scratch);
      Index* result = run.at<Index>(result_) + task * objects_ * k_;
      std::fill_n(result + asking.first * k_, asking.count * k_, -1);
      for (Index own = 0; own < count; ++own) {
        if (order[own] < asking.first || order[own] >= asking.end()) continue;
        measure(own, count, scratch);
        choose(count, scratch, result + order[own] * k_);
      }
    });
  }

 private:
  // Up to here, counting the nearer objects of each takes less time than a partial sort.
  static constexpr Index kMostCounted = 24 * kLanes;

  // Lists a sample's real objects in the order of their features, with their points as columns.
  Index arrange(const Run& run, Index sample, std::byte* scratch) const {
    const Index start = sample * objects_, width = width_;
    const std::uint8_t* mask = run.at<std::uint8_t>(mask_);
    const float* features = run.at(features_) + start * width;
    Index *order = order_.in(scratch), count = 0;
    for (Index object = 0; object < objects_; ++object) {
      if (!masked_ || mask[start + object]) order[count++] = object;
    }
    std::sort(order, order + count, [=](Index first, Index second) {
      for (Index at = 0; at < width; ++at) {
        const float a = features[first * width + at], b = features[second * width + at];
        if (a != b && (a == a || b == b)) return a < b || b != b;
      }
      return first < second;
    });
    const float* points = run.at(points_) + start * dimensions_;
    for (Index dimension = 0; dimension < dimensions_; ++dimension) {
      float* line = columns_.in(scratch) + dimension * pitch_;
      for (Index n = 0; n < count; ++n) line[n] = points[order[n] * dimensions_ + dimension];
      std::fill(line + count, line + round_up(count, 2 * kLanes), 0.f);
    }
    return count;
  }

  // The bits of the squared distances, which without a sign order them as integers do.
  void measure(Index own, Index count, std::byte* scratch) const {
    std::int32_t* distances = distances_.in(scratch);
    for (Index at = 0; at < count; at += 2 * kLanes) {
      const float* line = columns_.in(scratch);
      Vec sums[2] = {};
      for (Index dimension = 0; dimension < dimensions_; ++dimension, line += pitch_) {
        const Vec a = load(line + at) - line[own], b = load(line + at + kLanes) - line[own];
        sums[0] = fma(a, a, sums[0]), sums[1] = fma(b, b, sums[1]);
      }
      for (Index half = 0; half < 2; ++half) {
        const IntVec bits = sums[half] == sums[half] ? (IntVec)sums[half] : splat_int(0x7fc00000);
        store_ints(distances + at + half * kLanes, bits, Full{});
      }
    }
    distances[own] = std::numeric_limits<std::int32_t>::max();
  }

  void choose(Index count, std::byte* scratch, Index* result) const {
    const std::int32_t* distances = distances_.in(scratch);
    const Index *order = order_.in(scratch), wanted = std::min(k_, count - 1);
    Index* keys = keys_.in(scratch);
    if (count > kMostCounted) {
      for (Index n = 0; n < count; ++n) keys[n] = Index{distances[n]} << 32 | n;
      std::partial_sort(keys, keys + wanted, keys + count);
      for (Index n = 0; n < wanted; ++n) result[n] = order[keys[n] & 0xffffffff];
      return;
    }
    for (Index at = 0; at < count; at += kLanes) {
      const IntVec mine = load_ints(distances + at, Full{});
      const IntVec numbers = lane_numbers(Lanes{}) + splat_int(at);
      IntVec ranks{};  // A comparison that holds gives -1.
      for (Index n = 0; n < at; ++n) ranks -= distances[n] - 1 < mine;
      const Index end = std::min(at + kLanes, count);
      for (Index n = at; n < end; ++n) ranks -= distances[n] + (splat_int(n) < numbers) < mine;
      for (Index n = end; n < count; ++n) ranks -= distances[n] < mine;
      for (Index n = at; n < end; ++n) keys[ranks[n - at]] = order[n];
    }
    std::copy_n(keys, wanted, result);
  }

  const Index batch_, objects_, dimensions_, width_, k_;
  const bool masked_;
  const Split asking_ = Split::even(objects_, 256);
  const Index pitch_ = round_up(objects_, 2 * kLanes);
  const int points_ = input(product({batch_, objects_, dimensions_}));
  const int features_ = input(product({batch_, objects_, width_}));
  const int mask_ = input<std::uint8_t>(batch_ * objects_, masked_);
  const int result_ = output<Index>(product({batch_, objects_, k_}));
  const Area<Index> order_ = per_worker.add<Index>(objects_),
                    keys_ = per_worker.add<Index>(objects_);
  const Area<float> columns_ = per_worker.add(product({dimensions_, pitch_}));
  const Area<std::int32_t> distances_ = per_worker.add<std::int32_t>(pitch_);
};

const Registration registration{"neighbours", construct<Neighbours>};

}  // namespace
}  // namespace lamella
