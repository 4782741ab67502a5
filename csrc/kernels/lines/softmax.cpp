// Softmax, its logarithm and their gradients, along the middle axis of (outer, length, inner).
// The result may be any of the inputs.
#include "kernels/lines/lines.h"
#include "kernels/registry.h"
#include "kernels/special.h"

namespace lamella {
namespace {

// log(x) for a sum of exponentials, which is NaN or from 1 to the length of a line.
LAMELLA_INLINE Vec log_of_sum(Vec x) {
  // x is a power of two times a number within a factor sqrt(2) of 1.
  const IntVec exponent = ((IntVec)x - 0x3F3504F3) >> 23;
  const Vec rest = (Vec)((WordVec)x - ((WordVec)exponent << 23));
  const Vec ratio = (rest - 1) / (rest + 1);
  const Vec series = polynomial(ratio * ratio, {2.f / 9, 2.f / 7, 2.f / 5, 2.f / 3, 2.f});
  return fma(0.693147181f, __builtin_convertvector(exponent, Vec), fma(series, ratio, x - x));
}

// Each function takes a line, the pointers to its inputs, and that to its result. The cheaper it
// is, the shorter the rows for which staging does not pay.
struct Softmax {
  static constexpr int kInputs = 1, kShortestRow = 2 * kLanes;

  template <class Line>
  static LAMELLA_INLINE void of(const Line& line, const float* const* inputs, float* y) {
    const float* x = inputs[0];
    const Vec most = line.largest([=](Index at, auto n) LAMELLA_LAMBDA { return load(x + at, n); });
    const Vec share = 1 / line.sum([=](Index at, auto n) LAMELLA_LAMBDA {
      const Vec power = exp_of_negative(load(x + at, n) - most);
      store(y + at, power, n);
      return power;
    });
    line.each([=](Index at, auto n) LAMELLA_LAMBDA { store(y + at, load(y + at, n) * share, n); });
  }
};

struct LogSoftmax {
  static constexpr int kInputs = 1, kShortestRow = 2 * kLanes;

  template <class Line>
  static LAMELLA_INLINE void of(const Line& line, const float* const* inputs, float* y) {
    const float* x = inputs[0];
    const Vec most = line.largest([=](Index at, auto n) LAMELLA_LAMBDA { return load(x + at, n); });
    const Vec total = log_of_sum(line.sum(
        [=](Index at, auto n) LAMELLA_LAMBDA { return exp_of_negative(load(x + at, n) - most); }));
    line.each([=](Index at, auto n)
                  LAMELLA_LAMBDA { store(y + at, (load(x + at, n) - most) - total, n); });
  }
};

struct SoftmaxGradient {
  static constexpr int kInputs = 2, kShortestRow = kLanes;

  template <class Line>
  static LAMELLA_INLINE void of(const Line& line, const float* const* inputs, float* dx) {
    const float *grad = inputs[0], *y = inputs[1];
    const Vec mean = line.sum([=](Index at, auto n)
                                  LAMELLA_LAMBDA { return load(grad + at, n) * load(y + at, n); });
    line.each([=](Index at, auto n) LAMELLA_LAMBDA {
      store(dx + at, load(y + at, n) * (load(grad + at, n) - mean), n);
    });
  }
};

struct LogSoftmaxGradient {
  static constexpr int kInputs = 2, kShortestRow = kLanes;

  template <class Line>
  static LAMELLA_INLINE void of(const Line& line, const float* const* inputs, float* dx) {
    const float *grad = inputs[0], *y = inputs[1];
    const Vec sum = line.sum([=](Index at, auto n) LAMELLA_LAMBDA { return load(grad + at, n); });
    line.each([=](Index at, auto n) LAMELLA_LAMBDA {
      store(dx + at, fma(exp_of_negative(load(y + at, n)), -sum, load(grad + at, n)), n);
    });
  }
};

// A task takes some neighbouring lines, in the first of three ways that suits the shape.
template <class Function>
class AlongLines : public Kernel {
 public:
  explicit AlongLines(const Settings& settings)
      : outer_(settings.count("outer")),
        length_(settings.count("length")),
        inner_(settings.count("inner")),
        count_(product({outer_, length_, inner_})),
        rows_(inner_ == 1 && length_ >= Function::kShortestRow),
        staged_(!rows_ && inner_ < kLanes && length_ <= kTaskFloats / kLanes),
        lines_(Split::even(rows_ || staged_ ? outer_ * inner_ : inner_, kTaskFloats / length_,
                           rows_ ? 1 : kLineFloats)) {
    for (int i = 0; i < kInputs; ++i) input(count_);
    output(count_);
  }

  void run(const Run& run) const override {
    if (rows_ || staged_) {
      return run.for_each(lines_.parts(), [&](Index task, std::byte* scratch) {
        rows_ ? as_rows(run, lines_[task]) : as_staged(run, lines_[task], stage_.in(scratch));
      });
    }
    const Split planes = Split::even(outer_, kTaskFloats / (length_ * lines_.largest()));
    run.for_each(planes.parts() * lines_.parts(), [&](Index task, std::byte*) {
      const Range columns = lines_[pop_digit(task, lines_.parts())];
      for (Index plane = planes[task].first; plane < planes[task].end(); ++plane) {
        as_columns(run, plane * length_ * inner_ + columns.first, columns.count);
      }
    });
  }

 private:
  static constexpr int kInputs = Function::kInputs;

  template <class Line>
  static LAMELLA_INLINE void in_place(const Run& run, const Line& line, Index offset) {
    const float* inputs[kInputs];
    for (int i = 0; i < kInputs; ++i) inputs[i] = run.at(i) + offset;
    Function::of(line, inputs, run.at(kInputs) + offset);
  }

  void as_rows(const Run& run, Range rows) const {
    for (Index row = rows.first; row < rows.end(); ++row) {
      in_place(run, Row{length_}, row * length_);
    }
  }

  void as_columns(const Run& run, Index first, Index count) const {
    for_vectors(count, [&](Index at, auto lanes) LAMELLA_LAMBDA {
      in_place(run, Columns<decltype(lanes)>{length_, inner_, lanes}, first + at);
    });
  }

  // Neither way would fill a vector, so the lines are copied to lie side by side. All are copied
  // before any is read, since a vector cannot be loaded from floats that are still being stored.
  void as_staged(const Run& run, Range lines, float* stage) const {
    const Index length = length_, inner = inner_, size = length * lines_.size;
    const auto for_lines = [&](const auto& body) LAMELLA_LAMBDA {
      Index column = lines.first % inner, start = lines.first / inner * length * inner + column;
      for (Index line = 0; line < lines.count; ++line, ++start) {
        body(start, line / kLanes * kLanes * length + line % kLanes);
        if (++column == inner) column = 0, start += (length - 1) * inner;
      }
    };
    const Index whole = lines.count / kLanes * kLanes, padded = round_up(lines.count, kLanes);
    for (int slot = 0; slot < kInputs; ++slot) {
      const float* source = run.at(slot);
      float* own = stage + slot * size;
      std::fill(own + whole * length, own + padded * length, 0.f);
      for_lines([=](Index start, Index place) LAMELLA_LAMBDA {
        for (Index i = 0; i < length; ++i) own[place + i * kLanes] = source[start + i * inner];
      });
    }
    for (Index line = 0; line < lines.count; line += kLanes) {
      const float* inputs[kInputs];
      for (int slot = 0; slot < kInputs; ++slot) inputs[slot] = stage + slot * size + line * length;
      Function::of(Columns<Full>{length, kLanes, {}}, inputs, stage + line * length);
    }
    float* result = run.at(kInputs);
    for_lines([=](Index start, Index place) LAMELLA_LAMBDA {
      for (Index i = 0; i < length; ++i) result[start + i * inner] = stage[place + i * kLanes];
    });
  }

  const Index outer_, length_, inner_, count_;
  const bool rows_, staged_;
  const Split lines_;
  const Area<float> stage_ = per_worker.add(staged_ ? kInputs * length_ * lines_.size : 0);
};

const Registration registrations[] = {
    {"softmax", construct<AlongLines<Softmax>>},
    {"log_softmax", construct<AlongLines<LogSoftmax>>},
    {"softmax_gradient", construct<AlongLines<SoftmaxGradient>>},
    {"log_softmax_gradient", construct<AlongLines<LogSoftmaxGradient>>},
};

}  // namespace
}  // namespace lamella
