// Dropout. The mask depends on an element's row-major index, wherever the element lies.
#include "kernels/registry.h"
#include "kernels/tasks.h"
#include "kernels/threefry.h"

namespace lamella {
namespace {

// Memory is (batch, cells, channels) and the logical order is (batch, channels, cells).
// A row-major array is one sample of one cell.
class Dropout : public Kernel {
 public:
  explicit Dropout(const Settings& settings)
      : batch_(settings.count("batch")),
        cells_(settings.count("cells")),
        channels_(settings.count("channels")),
        first_(settings.count("first", 0)),
        sample_step_(settings.count("sample_step")),
        channel_step_(settings.count("channel_step")) {
    for (Index lane = 0; lane < kLanes; ++lane) {
      lane_low_[lane] = static_cast<std::uint32_t>(lane * channel_step_);
      lane_high_[lane] = static_cast<std::uint32_t>(lane * channel_step_ >> 32);
    }
  }

  void run(const Run& run) const override {
    const double* draw = run.at<double>(draw_);
    const std::uint32_t threshold = word(draw[0] * 0x1p24), key0 = word(draw[1]),
                        key1 = word(draw[2]);
    const float gain = draw[0] < 1 ? 1 / (1 - draw[0]) : 0;
    const float* x = run.at(x_);
    float* y = run.at(y_);
    const Split columns = Split::even(channels_, kTaskFloats, kLanes);
    const Split rows = Split::even(batch_ * cells_, kTaskFloats / columns.largest());
    run.for_each(rows.parts() * columns.parts(), [&](Index task, std::byte*) {
      const Range part = columns[pop_digit(task, columns.parts())];
      for (Index row = rows[task].first; row < rows[task].end(); ++row) {
        const Index start =
            first_ + row / cells_ * sample_step_ + part.first * channel_step_ + row % cells_;
        const Index offset = row * channels_ + part.first;
        for_vectors(part.count, [&](Index at, auto lanes) LAMELLA_LAMBDA {
          const std::uint64_t index = start + at * channel_step_;
          const WordVec low = lane_low_ + static_cast<std::uint32_t>(index);
          const WordVec carry = (WordVec)(low < lane_low_) & 1;
          const WordVec high = lane_high_ + static_cast<std::uint32_t>(index >> 32) + carry;
          const Vec kept = load(x + offset + at, lanes) * gain;
          const WordVec bits = threefry(key0, key1, low, high).first >> 8;
          store(y + offset + at, bits >= threshold ? kept : Vec{}, lanes);
        });
      }
    });
  }

 private:
  const Index batch_, cells_, channels_;
  // Where the elements lie in the row-major order of the whole array, if this is a part of one.
  const Index first_, sample_step_, channel_step_;
  const Index count_ = product({batch_, cells_, channels_});
  const int x_ = input(count_), draw_ = input<double>(3), y_ = output(count_);
  WordVec lane_low_, lane_high_;
};

const Registration registration{"dropout", construct<Dropout>};

}  // namespace
}  // namespace lamella
