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
    const Split columns = Split::even(channels_, kTaskFloats, kTogether * kLanes);
    const Split rows = Split::even(batch_ * cells_, kTaskFloats / columns.largest());
    const WordVec lane_low = lane_low_, lane_high = lane_high_;
    const Index step = channel_step_;
    // `count` vectors, from this index and this place in memory on.
    const auto drop = [=](auto count, Index first, Index offset, auto lanes) LAMELLA_LAMBDA {
      constexpr int kCount = count;
      RandomWords bits[kCount];
      const std::uint64_t last = first + (count * kLanes - 1) * step;
      const bool carries = (last ^ first) >> 32;
      LAMELLA_UNROLL
      for (int n = 0; n < kCount; ++n) {
        const std::uint64_t index = first + n * kLanes * step;
        bits[n].first = lane_low + static_cast<std::uint32_t>(index);
        bits[n].second = WordVec{} + static_cast<std::uint32_t>(index >> 32);
        if (carries) bits[n].second += lane_high + ((WordVec)(bits[n].first < lane_low) & 1);
      }
      threefry(key0, key1, bits);
      LAMELLA_UNROLL
      for (int n = 0; n < kCount; ++n) {
        const Index at = offset + n * kLanes;
        const IntVec dropped = (IntVec)(bits[n].first >> 8) < splat_int(threshold);
        store(y + at, dropped ? Vec{} : load(x + at, lanes) * gain, lanes);
      }
    };
    run.for_each(rows.parts() * columns.parts(), [&](Index task, std::byte*) {
      const Range part = columns[pop_digit(task, columns.parts())];
      for (Index row = rows[task].first; row < rows[task].end(); ++row) {
        const Index start = first_ + row / cells_ * sample_step_ + row % cells_;
        const Index offset = row * channels_;
        Index done = part.first;
        for (; done + kTogether * kLanes <= part.end(); done += kTogether * kLanes)
          drop(Fixed<kTogether>{}, start + done * step, offset + done, Full{});
        for_vectors(part.end() - done, [&](Index at, auto lanes) LAMELLA_LAMBDA {
          drop(Fixed<1>{}, start + (done + at) * step, offset + done + at, lanes);
        });
      }
    });
  }

 private:
  static constexpr Index kTogether = 4;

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
