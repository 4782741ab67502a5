// What follows from a mask (batch, time): other masks, and sources for `take_steps`.
// primitives/steps.py gives the meaning of each.
#include "kernels/registry.h"
#include "kernels/tasks.h"

namespace lamella {
namespace {

using Flag = std::uint8_t;

constexpr Index kLeast = -(Index{1} << 46);

class BySample : public Kernel {
 public:
  explicit BySample(const Settings& settings)
      : batch_(settings.count("batch")),
        time_(settings.count("time")),
        length_(settings.count("length")) {}

  void run(const Run& run) const override {
    const Split tasks = Split::even(batch_, kTaskFloats / std::max(time_, length_));
    run.for_each(tasks.parts(), [&](Index task, std::byte*) {
      for (Index sample = tasks[task].first; sample < tasks[task].end(); ++sample) {
        const Flag* mask = run.at<Flag>(mask_) + sample * time_;
        write(run, sample * length_, mask, real_steps(mask));
      }
    });
  }

 protected:
  // Writes one sample's results, which start at `offset`. Its mask has `count` real steps.
  virtual void write(const Run& run, Index offset, const Flag* mask, Index count) const = 0;

  Index real_steps(const Flag* mask) const { return time_ - std::count(mask, mask + time_, 0); }

  void write_length(Flag* mask, Index count) const {
    std::fill(std::fill_n(mask, std::min(count, length_), 1), mask + length_, 0);
  }

  const Index batch_, time_, length_, results_ = product({batch_, length_});

  const int mask_ = input<Flag>(product({batch_, time_}));
};

class PackedSources : public BySample {
 public:
  explicit PackedSources(const Settings& settings) : BySample(settings) {
    require(length_ == time_, "packing keeps the length");
  }

 private:
  void write(const Run& run, Index offset, const Flag* mask, Index count) const override {
    Index* sources = run.at<Index>(sources_) + offset;
    Index taken = 0;
    for (Index step = 0; step < time_; ++step) {
      if (mask[step]) sources[taken++] = step;
    }
    std::fill(sources + taken, sources + time_, -1);
    write_length(run.at<Flag>(packed_) + offset, count);
  }

  const int sources_ = output<Index>(results_), packed_ = output<Flag>(results_);
};

class UnpackedSources : public BySample {
 public:
  explicit UnpackedSources(const Settings& settings) : BySample(settings) {
    require(length_ == time_, "unpacking keeps the length");
  }

 private:
  void write(const Run& run, Index offset, const Flag* original, Index count) const override {
    const Flag* packed = run.at<Flag>(packed_) + offset;
    const Flag* mask = real_steps(packed) == count ? original : packed;
    for (Index step = 0, taken = 0; step < time_; ++step) {
      run.at<Index>(sources_)[offset + step] = mask[step] ? taken++ : -1;
      run.at<Flag>(unpacked_)[offset + step] = mask[step] != 0;
    }
  }

  const int packed_ = input<Flag>(results_);
  const int sources_ = output<Index>(results_), unpacked_ = output<Flag>(results_);
};

class PaddedSources : public BySample {
 public:
  explicit PaddedSources(const Settings& settings)
      : BySample(settings),
        mode_(settings.count("mode", 0)),
        before_(settings.count("before", kLeast)),
        after_(settings.count("after", kLeast)),
        stride_(settings.count("stride", 0)),
        repeats_(settings.count("repeats")) {}

 private:
  enum Mode { kConstant, kWrap, kReflect, kEdge };

  void write(const Run& run, Index offset, const Flag*, Index count) const override {
    Index before = before_, cells = before_ + after_;
    if (stride_) {
      cells = std::max<Index>(cells + 1 - stride_ + round_up(count, stride_) - count, 0);
      before = cells / 2;
    }
    Index* sources = run.at<Index>(sources_) + offset;
    for (Index step = 0, at = 0; at < length_; ++step) {
      const Index own = count && step < count + cells ? source(step - before, count) : -1;
      for (const Index end = std::min(at + repeats_, length_); at < end; ++at) sources[at] = own;
    }
  }

  Index source(Index step, Index count) const {
    if (step >= 0 && step < count) return step;
    if (mode_ == kConstant) return -1;
    if (mode_ == kEdge || count == 1) return step < 0 ? 0 : count - 1;
    const Index period = mode_ == kWrap ? count : 2 * (count - 1);
    const Index phase = (step % period + period) % period;
    return phase < count ? phase : period - phase;
  }

  const Index mode_, before_, after_, stride_, repeats_;
  const int sources_ = output<Index>(results_);
};

class WindowMask : public BySample {
 public:
  explicit WindowMask(const Settings& settings)
      : BySample(settings),
        times_(settings.count("times")),
        plus_(settings.count("plus", kLeast)),
        per_(settings.count("per")),
        exact_(settings.flag("exact")),
        complaint_(settings.counts("complaint", 0)) {
    product({time_, times_});
  }

  void run(const Run& run) const override {
    for (Index sample = 0; sample < batch_; ++sample) {
      const Index count = real_steps(run.at<Flag>(mask_) + sample * time_);
      const Index room = count * times_ + plus_;
      if (!count || (room >= per_ && !(exact_ && room % per_))) continue;
      Text text = "length " + text_of(count);
      for (Index character : complaint_) text += " " + text_of(character);
      refuse_value(text);
    }
    BySample::run(run);
  }

 private:
  void write(const Run& run, Index offset, const Flag*, Index count) const override {
    const Index room = count ? std::max<Index>(count * times_ + plus_, 0) : 0;
    write_length(run.at<Flag>(resized_) + offset, room / per_);
  }

  const Index times_, plus_, per_;
  const bool exact_;
  const List<Index> complaint_;
  const int resized_ = output<Flag>(results_);
};

const Registration registrations[] = {
    {"packed_sources", construct<PackedSources>},
    {"unpacked_sources", construct<UnpackedSources>},
    {"padded_sources", construct<PaddedSources>},
    {"window_mask", construct<WindowMask>},
};

}  // namespace
}  // namespace lamella
