// A convolution's weights and bias that normalise its result as well.
#include "kernels/norm/statistics.h"
#include "kernels/registry.h"
#include "kernels/tasks.h"

namespace lamella {
namespace {

// The weights are (groups, repeats, channels of a group, length), and each line of that length
// takes the gain of its channel. A plain convolution has one repeat, and a transposed one has one
// for each source channel.
class FoldNorm : public Kernel {
 public:
  explicit FoldNorm(const Settings& settings)
      : groups_(settings.count("groups")),
        repeats_(settings.count("repeats")),
        width_(settings.count("width")),
        length_(settings.count("length")),
        has_bias_(settings.flag("bias")) {}

  void run(const Run& run) const override {
    const double* statistics = run.at<double>(statistics_);
    const auto gain_of = [&](Index c) {
      return statistics[kInverseDeviation * channels_ + c] * run.at(scale_)[c];
    };
    for (Index c = 0; c < channels_; ++c) {
      const double centred = (has_bias_ ? run.at(bias_)[c] : 0) - statistics[kMean * channels_ + c];
      run.at(new_bias_)[c] = centred * gain_of(c) + run.at(shift_)[c];
    }
    const Split tasks = Split::even(lines_, kTaskFloats / length_);
    run.for_each(tasks.parts(), [&](Index task, std::byte*) {
      for (Index line = tasks[task].first; line < tasks[task].end(); ++line) {
        const double gain = gain_of(line / (repeats_ * width_) * width_ + line % width_);
        const float* from = run.at(weights_) + line * length_;
        float* to = run.at(new_weights_) + line * length_;
        for (Index at = 0; at < length_; ++at) to[at] = from[at] * gain;
      }
    });
  }

 private:
  const Index groups_, repeats_, width_, length_;
  const bool has_bias_;
  const Index channels_ = product({groups_, width_}), lines_ = product({channels_, repeats_});
  const int weights_ = input(product({lines_, length_})), bias_ = input(channels_, has_bias_);
  const int statistics_ = input<double>(4 * channels_);
  const int scale_ = input(channels_), shift_ = input(channels_);
  const int new_weights_ = output(lines_ * length_), new_bias_ = output(channels_);
};

const Registration registration{"fold_norm", construct<FoldNorm>};

}  // namespace
}  // namespace lamella
