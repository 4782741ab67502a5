#include "kernels/norm/statistics.h"

#include "kernels/registry.h"

namespace lamella {

Affine AffineTable::fill(std::byte* shared, const NormOperands& operands) const {
  float *means = rows_.in(shared), *gains = means + pitch(), *shifts = gains + pitch();
  float *pulls = shifts + pitch(), *drags = pulls + pitch();
  const double* statistics = operands.statistics;
  for (Index c = 0; c < channels_; ++c) {
    const double mean = statistics[kMean * channels_ + c];
    const double inverse = statistics[kInverseDeviation * channels_ + c];
    const double gain = inverse * (operands.scale ? operands.scale[c] : 1);
    means[c] = mean;
    gains[c] = gain;
    const double rounding = mean - means[c];  // It matters where the mean dwarfs the deviation.
    shifts[c] = (operands.shift ? operands.shift[c] : 0) - rounding * gain;
    pulls[c] = drags[c] = 0;
    if (operands.scale_gradient) {
      const double share = gain / std::max(statistics[kCount * channels_ + c], 1.0);
      const double pull = -share * inverse * operands.scale_gradient[c];
      pulls[c] = pull;
      drags[c] = -share * operands.shift_gradient[c] - rounding * pull;
    }
  }
  for (float* row : {means, gains, shifts, pulls, drags}) {
    for (Index at = channels_; at < length_; at += channels_) std::copy_n(row, channels_, row + at);
    std::fill(row + length_, row + pitch(), 0.f);
  }
  return {means, gains, shifts, pulls, drags};
}

namespace {

class MergeMoments : public Kernel {
 public:
  explicit MergeMoments(const Settings& settings)
      : parts_(settings.count("parts")),
        channels_(settings.count("channels")),
        eps_(settings.real("eps")) {}

  void run(const Run& run) const override {
    const Index channels = channels_;
    double* statistics = run.at<double>(statistics_);
    for (Index c = 0; c < channels; ++c) {
      const auto moment = [&](Index part, int row) {
        return run.at<double>(moments_)[(3 * part + row) * channels + c];
      };
      double count = 0, sum = 0, squares = 0;
      for (Index part = 0; part < parts_; ++part) {
        count += moment(part, 0);
        sum += moment(part, 0) * moment(part, 1);
      }
      const double mean = sum / std::max(count, 1.0);
      for (Index part = 0; part < parts_; ++part) {
        const double offset = moment(part, 1) - mean;
        squares += moment(part, 2) + moment(part, 0) * offset * offset;
      }
      const double variance = squares / std::max(count, 1.0);
      statistics[kCount * channels + c] = count;
      statistics[kMean * channels + c] = mean;
      statistics[kVariance * channels + c] = variance;
      statistics[kInverseDeviation * channels + c] = 1 / std::sqrt(variance + eps_);
    }
  }

 private:
  const Index parts_, channels_;
  const double eps_;
  const int moments_ = input<double>(product({parts_, 3, channels_}));
  const int statistics_ = output<double>(4 * channels_);
};

class StoredStatistics : public Kernel {
 public:
  explicit StoredStatistics(const Settings& settings)
      : channels_(settings.count("channels")), eps_(settings.real("eps")) {}

  void run(const Run& run) const override {
    double* statistics = run.at<double>(statistics_);
    for (Index c = 0; c < channels_; ++c) {
      const double variance = run.at(variance_)[c];
      statistics[kCount * channels_ + c] = 0;
      statistics[kMean * channels_ + c] = run.at(mean_)[c];
      statistics[kVariance * channels_ + c] = variance;
      statistics[kInverseDeviation * channels_ + c] = 1 / std::sqrt(variance + eps_);
    }
  }

 private:
  const Index channels_;
  const double eps_;
  const int mean_ = input(channels_), variance_ = input(channels_);
  const int statistics_ = output<double>(4 * channels_);
};

// Without a momentum it keeps the cumulative average.
class TrackStatistics : public Kernel {
 public:
  explicit TrackStatistics(const Settings& settings)
      : channels_(settings.count("channels")),
        cumulative_(!settings.has("momentum")),
        overwrite_first_(settings.flag("overwrite_first")),
        momentum_(cumulative_ ? 0 : settings.real("momentum")),
        count_offset_(settings.real("count_offset")) {}

  void run(const Run& run) const override {
    const double* statistics = run.at<double>(statistics_);
    const Index seen = *run.at<Index>(batches_);
    const double keep =
        cumulative_ ? seen / (seen + 1.0) : (overwrite_first_ && seen == 0 ? 0 : momentum_);
    const auto blend = [=](double old, double now) {
      return keep == 0 ? now : keep * old + (1 - keep) * now;
    };
    bool moved = false;
    for (Index c = 0; c < channels_; ++c) {
      const double count = statistics[kCount * channels_ + c];
      double mean = run.at(mean_)[c], variance = run.at(variance_)[c];
      if (count > 1) {
        const double unbias = count / (count - 1 + count_offset_);
        mean = blend(mean, statistics[kMean * channels_ + c]);
        variance = blend(variance, statistics[kVariance * channels_ + c] * unbias);
        moved = true;
      }
      run.at(next_mean_)[c] = mean;
      run.at(next_variance_)[c] = variance;
    }
    *run.at<std::uint64_t>(next_batches_) = static_cast<std::uint64_t>(seen) + moved;
    std::memmove(run.at<double>(latest_), statistics, 4 * channels_ * sizeof(double));
  }

 private:
  const Index channels_;
  const bool cumulative_, overwrite_first_;
  const double momentum_, count_offset_;
  const int statistics_ = input<double>(4 * channels_), mean_ = input(channels_);
  const int variance_ = input(channels_), batches_ = input<Index>(1);
  const int next_mean_ = output(channels_), next_variance_ = output(channels_);
  const int next_batches_ = output<Index>(1), latest_ = output<double>(4 * channels_);
};

const Registration registrations[] = {
    {"merge_moments", construct<MergeMoments>},
    {"stored_statistics", construct<StoredStatistics>},
    {"track_statistics", construct<TrackStatistics>},
};

}  // namespace
}  // namespace lamella
