// Picks each sample's last real step from (batch, time, features), and spreads its gradient.
#include "kernels/recurrent/sequences.h"
#include "kernels/registry.h"

namespace lamella {
namespace {

// The last `backward` features are taken at the first real step instead.
class LastStep : public Kernel {
 public:
  explicit LastStep(const Settings& settings)
      : batch_(settings.count("batch")),
        time_(settings.count("time")),
        features_(settings.count("features")),
        backward_(settings.count("backward", 0)),
        gradient_(settings.flag("gradient")),
        source_(input(product({batch_, features_, gradient_ ? 1 : time_}))),
        mask_(input<std::uint8_t>(product({batch_, time_}), settings.flag("mask"))),
        target_(output(product({batch_, features_, gradient_ ? time_ : 1}))) {
    require(backward_ <= features_, "there are not that many features");
  }

  void run(const Run& run) const override {
    const Index written = features_ * (gradient_ ? time_ : 1);
    const Split tasks = Split::even(batch_, kTaskFloats / written);
    const float* source = run.at(source_);
    float* target = run.at(target_);
    run.for_each(tasks.parts(), [&](Index task, std::byte*) {
      copy_or_zero(target + tasks[task].first * written, nullptr, tasks[task].count * written);
      for (Index sample = tasks[task].first; sample < tasks[task].end(); ++sample) {
        const std::uint8_t* real = advanced(run.at<std::uint8_t>(mask_), sample * time_);
        Index first = 0, last = time_ - 1;
        while (real && first < time_ && !real[first]) ++first;
        if (first == time_) continue;
        while (real && last > first && !real[last]) --last;
        const auto move = [&](Index t, Index feature, Index count) {
          const Index flat = sample * features_ + feature;
          const Index timed = (sample * time_ + t) * features_ + feature;
          copy_or_zero(target + (gradient_ ? timed : flat), source + (gradient_ ? flat : timed),
                       count);
        };
        move(last, 0, features_ - backward_);
        move(first, features_ - backward_, backward_);
      }
    });
  }

 private:
  const Index batch_, time_, features_, backward_;
  const bool gradient_;
  const int source_, mask_, target_;
};

const Registration registration{"last_step", construct<LastStep>};

}  // namespace
}  // namespace lamella
