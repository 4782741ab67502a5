// ClassSums and its gradient, which primitives/class_sums.py defines.
//
// The logits are (batch, cells, classes), and the labels and weights (batch, cells). A task takes
// some cells of one sample, and turns their logits into a plane for each class, so that a vector
// holds one class of neighbouring cells.
#include "kernels/elementary.h"
#include "kernels/exp.h"
#include "kernels/lines/lines.h"
#include "kernels/registry.h"
#include "kernels/tasks.h"

namespace lamella {
namespace {

enum Sum { kOverlap, kPredicted, kActual, kSurprise, kSums };

// A task has at most kShortSum vectors of the narrowest kind, so float32 holds its sums.
constexpr Index kTaskCells = 4 * kShortSum;

class OverCells : public Kernel {
 protected:
  explicit OverCells(const Settings& settings)
      : batch_(settings.count("batch")),
        classes_(settings.count("classes")),
        cells_(Split::even(settings.count("cells"), kTaskCells, kLineFloats)),
        x_(input(product({batch_, cells_.total, classes_}))),
        labels_(input<Index>(batch_ * cells_.total)),
        weights_(input(batch_ * cells_.total, settings.flag("weighted"))) {}

  // A task's cells, padded to whole vectors with cells of no weight.
  struct Planes {
    Index sample, first, count;
    float *labels, *weights, *surprises, *probabilities;
  };

  Planes softmax(const Run& run, Index task, std::byte* scratch) const {
    const Range range = cells_[pop_digit(task, cells_.parts())];
    float* memory = planes_.in(scratch);
    const Index first = task * cells_.total + range.first, size = cells_.size;
    const Planes planes{
        task, first, range.count, memory, memory + size, memory + 2 * size, memory + 3 * size};
    const float *x = run.at(x_) + planes.first * classes_, *weights = run.at(weights_);
    const Index* labels = run.at<Index>(labels_) + planes.first;
    for (Index cell = 0; cell < range.count; ++cell) {
      planes.labels[cell] = labels[cell];
      for (Index c = 0; c < classes_; ++c) plane(planes, c)[cell] = x[cell * classes_ + c];
    }
    for_vectors(range.count, [&](Index at, auto lanes) LAMELLA_LAMBDA {
      const Vec given = weights ? load(weights + planes.first + at, lanes) : splat(1);
      const Vec weight = first_lanes(given, lanes), label = load(planes.labels + at, lanes);
      // A cell of no weight may hold anything.
      const auto logit = [&](Index c) LAMELLA_LAMBDA {
        return weight == 0 ? Vec{} : load(plane(planes, c) + at);
      };
      Vec most = logit(0), own{}, total{};
      for (Index c = 1; c < classes_; ++c) most = larger(logit(c), most);
      for (Index c = 0; c < classes_; ++c) {
        const Vec shifted = logit(c) - most, power = exp_of_negative(shifted);
        own = label == splat(c) ? shifted : own;
        total += power;
        store(plane(planes, c) + at, power);
      }
      const Vec inverse = 1 / total;
      for (Index c = 0; c < classes_; ++c) {
        store(plane(planes, c) + at, load(plane(planes, c) + at) * inverse);
      }
      store(planes.labels + at, label);
      store(planes.weights + at, weight);
      store(planes.surprises + at, elementary::log(total) - own);
    });
    return planes;
  }

  float* plane(const Planes& planes, Index c) const {
    return planes.probabilities + c * cells_.size;
  }

  const Index batch_, classes_;
  const Split cells_;

 private:
  const int x_, labels_, weights_;
  const Area<float> planes_ = per_worker.add((3 + classes_) * cells_.size);
};

// Operands: logits, labels, weights; the sums, (batch, kSums, classes).
class ClassSums : public OverCells {
 public:
  explicit ClassSums(const Settings& settings)
      : OverCells(settings), sums_(output(batch_ * kSums * classes_)) {}

  void run(const Run& run) const override {
    const Index each = kSums * classes_, parts = cells_.parts();
    float* partial = partial_.in(run.shared);
    run.for_each(batch_ * parts, [&](Index task, std::byte* scratch) {
      const Planes planes = softmax(run, task, scratch);
      for (Index c = 0; c < classes_; ++c) {
        Vec sums[kSums] = {};
        for (Index at = 0; at < planes.count; at += kLanes) {
          const Vec weight = load(planes.weights + at);
          const Vec predicted = weight * load(plane(planes, c) + at);
          const IntVec member = load(planes.labels + at) == splat(c);
          sums[kOverlap] += member ? predicted : Vec{};
          sums[kPredicted] += predicted;
          sums[kActual] += member ? weight : Vec{};
          sums[kSurprise] += member ? weight * load(planes.surprises + at) : Vec{};
        }
        for (Index sum = 0; sum < kSums; ++sum) {
          partial[task * each + sum * classes_ + c] = lane_sum(sums[sum])[0];
        }
      }
    });
    for (Index sample = 0; sample < batch_; ++sample) {
      for (Index at = 0; at < each; ++at) {
        double total = 0;
        for (Index part = 0; part < parts; ++part) {
          total += partial[(sample * parts + part) * each + at];
        }
        run.at(sums_)[sample * each + at] = total;
      }
    }
  }

 private:
  const int sums_;
  const Area<float> partial_ = shared.add(product({batch_, cells_.parts(), kSums, classes_}));
};

// Operands: logits, labels, weights, the gradient of the sums; the gradient of the logits, which
// may be their memory.
class ClassSumsGradient : public OverCells {
 public:
  explicit ClassSumsGradient(const Settings& settings)
      : OverCells(settings),
        grad_(input(batch_ * kSums * classes_)),
        dx_(output(batch_ * cells_.total * classes_)) {}

  void run(const Run& run) const override {
    run.for_each(batch_ * cells_.parts(), [&](Index task, std::byte* scratch) {
      const Planes planes = softmax(run, task, scratch);
      const float* grad = run.at(grad_) + planes.sample * kSums * classes_;
      for (Index at = 0; at < planes.count; at += kLanes) {
        const Vec label = load(planes.labels + at), weight = load(planes.weights + at);
        const auto if_member = [&](Sum sum, Index c) LAMELLA_LAMBDA {
          return label == splat(c) ? splat(grad[sum * classes_ + c]) : Vec{};
        };
        // The slope by one class's probability.
        const auto slope = [&](Index c) LAMELLA_LAMBDA {
          return if_member(kOverlap, c) + grad[kPredicted * classes_ + c];
        };
        Vec mean{}, surprise{};
        for (Index c = 0; c < classes_; ++c) {
          mean = fma(load(plane(planes, c) + at), slope(c), mean);
          surprise += if_member(kSurprise, c);
        }
        for (Index c = 0; c < classes_; ++c) {
          const Vec p = load(plane(planes, c) + at), error = label == splat(c) ? p - 1 : p;
          store(plane(planes, c) + at, weight * fma(p, slope(c) - mean, surprise * error));
        }
      }
      float* dx = run.at(dx_) + planes.first * classes_;
      for (Index cell = 0; cell < planes.count; ++cell) {
        for (Index c = 0; c < classes_; ++c) dx[cell * classes_ + c] = plane(planes, c)[cell];
      }
    });
  }

 private:
  const int grad_, dx_;
};

const Registration registrations[] = {
    {"class_sums", construct<ClassSums>},
    {"class_sums_gradient", construct<ClassSumsGradient>},
};

}  // namespace
}  // namespace lamella
