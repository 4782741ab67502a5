// A recurrent cell over whole sequences.
#include "kernels/recurrent/gate_functions.h"
#include "kernels/recurrent/gate_weights.h"
#include "kernels/recurrent/sequences.h"
#include "kernels/registry.h"

namespace lamella {
namespace {

// One sample at one step. `sums` has a slot for each gate; all but `trace` is padded to vectors.
struct Sample {
  Index hidden, width;
  const float* bias;
  float *sums, *h, *c, *trace;

  LAMELLA_INLINE float* slot(Index gate) const { return sums + gate * width; }

  LAMELLA_INLINE Vec total(Index gate, Index at) const {
    return load(slot(gate) + at) + load(bias + gate * width + at);
  }

  template <class Count>
  LAMELLA_INLINE void keep(Index part, Index at, Vec value, Count lanes) const {
    if (trace) store(trace + part * hidden + at, value, lanes);
  }

  // A loop for each function, since the processor overlaps only the turns of a short one.
  template <Vec Function(Vec)>
  LAMELLA_INLINE void activate(Index gate, Index part) const {
    for_vectors(hidden, [&](Index at, auto lanes) LAMELLA_LAMBDA {
      const Vec value = Function(total(gate, at));
      store(slot(gate) + at, value);
      keep(part, at, value, lanes);
    });
  }
};

template <Vec Function(Vec)>
void plain_step(const Sample s) {
  s.activate<Function>(0, 1);
  copy_or_zero(s.h, s.sums, s.width);
}

void lstm_step(const Sample s) {
  s.activate<gates::sigmoid>(0, lstm::kI);
  s.activate<gates::sigmoid>(1, lstm::kF);
  s.activate<gates::tanh>(2, lstm::kG);
  s.activate<gates::sigmoid>(3, lstm::kO);
  for_vectors(s.hidden, [&](Index at, auto lanes) LAMELLA_LAMBDA {
    const auto gate = [&](Index slot) LAMELLA_LAMBDA { return load(s.slot(slot) + at); };
    const Vec old = load(s.c + at), c = fma(gate(1), old, gate(0) * gate(2));
    s.keep(lstm::kC, at, old, lanes);
    store(s.c + at, c);
    store(s.h + at, gate(3) * gates::tanh(c));
  });
}

// Applies the reset gate to the spare slot (reset after), or to h, for a product to follow.
template <bool ResetAfter>
void gru_reset(const Sample s) {
  s.activate<gates::sigmoid>(0, gru::kR);
  for_vectors(s.hidden, [&](Index at, auto lanes) LAMELLA_LAMBDA {
    const Vec r = load(s.slot(0) + at);
    const Vec kept = ResetAfter ? s.total(kSpareSlot, at) : r * load(s.h + at);
    if constexpr (ResetAfter) {
      store(s.slot(2) + at, fma(r, kept, load(s.slot(2) + at)));
    } else {
      store(s.slot(kSpareSlot) + at, kept);
    }
    s.keep(gru::kReset, at, kept, lanes);
  });
}

void gru_update(const Sample s) {
  s.activate<gates::sigmoid>(1, gru::kZ);
  s.activate<gates::tanh>(2, gru::kN);
  for (Index at = 0; at < s.width; at += kLanes) {
    const Vec n = load(s.slot(2) + at);
    store(s.h + at, fma(load(s.slot(1) + at), load(s.h + at) - n, n));
  }
}

class Recurrence : public Kernel {
 public:
  explicit Recurrence(const Settings& settings)
      : s_(settings),
        x_(input(product({s_.batch, s_.time, s_.features}))),
        weight_(input(from_x_.floats())),
        recurrent_(input(from_h_.floats())),
        bias_(input(s_.gates * s_.hidden, settings.flag("bias"))),
        recurrent_bias_(input(s_.hidden, settings.flag("recurrent_bias"))),
        mask_(input<std::uint8_t>(product({s_.batch, s_.time}), settings.flag("mask"))),
        first_h_(input(s_.states(), settings.flag("h"))),
        first_c_(input(s_.states(), settings.flag("c"))),
        y_(output(product({s_.states(), s_.time}), settings.flag("sequence"))),
        last_h_(output(s_.states())),
        last_c_(output(s_.states(), s_.is_lstm())),
        trace_(output(s_.trace_floats(), settings.flag("traced"))) {}

  void run(const Run& run) const override {
    run.for_each(s_.samples.parts(), [&](Index task, std::byte* scratch) {
      const Range block = s_.samples[task];
      start(run, block, scratch);
      for (Index step = 0; step < s_.time; ++step) {
        advance(run, block, s_.time_of(step), scratch);
        if (step % kStepsPerCheck == kStepsPerCheck - 1) run.check_interrupt();
      }
      for (Index row = 0; row < block.count; ++row) {
        const Index to = (block.first + row) * s_.hidden, from = row * state_pitch_;
        copy_or_zero(run.at(last_h_) + to, h_.in(scratch) + from, s_.hidden);
        if (s_.is_lstm()) copy_or_zero(run.at(last_c_) + to, c_.in(scratch) + from, s_.hidden);
      }
    });
  }

 private:
  void start(const Run& run, Range block, std::byte* scratch) const {
    const auto fill = [&](float* target, const float* source) {
      store(target + s_.width - kLanes, Vec{});
      copy_or_zero(target, source, s_.hidden);
    };
    for (Index gate = 0; gate < s_.gates; ++gate) {
      fill(biases_.in(scratch) + gate * s_.width, advanced(run.at(bias_), gate * s_.hidden));
    }
    if (s_.is_gru()) fill(biases_.in(scratch) + kSpareSlot * s_.width, run.at(recurrent_bias_));
    for (Index row = 0; row < block.count; ++row) {
      const Index from = (block.first + row) * s_.hidden;
      fill(h_.in(scratch) + row * state_pitch_, advanced(run.at(first_h_), from));
      fill(c_.in(scratch) + row * state_pitch_, advanced(run.at(first_c_), from));
    }
  }

  void advance(const Run& run, Range block, Index t, std::byte* scratch) const {
    const Index hidden = s_.hidden, width = s_.width, y_pitch = s_.time * hidden;
    float *sums = sums_.in(scratch), *h = h_.in(scratch);
    float* y = advanced(run.at(y_), block.first * y_pitch + t * hidden);
    float* trace = advanced(run.at(trace_), (t * s_.batch + block.first) * s_.trace_row());
    const Live live = s_.live(run.at<std::uint8_t>(mask_), block, t, [&](Index row) {
      if (y) copy_or_zero(y + row * y_pitch, nullptr, hidden);
      if (trace) copy_or_zero(trace + row * s_.trace_row(), nullptr, s_.trace_row());
    });
    if (!live.count) return;
    const auto each = [&](const auto& step) {
      for (Index i = 0; i < live.count; ++i) {
        const Index row = live.rows[i];
        step(Sample{hidden, width, biases_.in(scratch), sums + i * s_.pitch, h + row * state_pitch_,
                    c_.in(scratch) + row * state_pitch_, advanced(trace, row * s_.trace_row())});
      }
    };

    Prefetcher prefetcher;
    if (trace) prefetcher.add(trace, block.count * s_.trace_row(), 1, 0);
    if (y) prefetcher.add(y, hidden, block.count, y_pitch);
    prefetcher.pace(live.count * s_.gates * (from_x_.work() + from_h_.work()));
    const auto x_rows = live.offsets(s_.time * s_.features), h_rows = live.offsets(state_pitch_);
    Product of_x;
    of_x.row_count = live.count, of_x.c_step = s_.pitch;
    of_x.reorder = s_.tiny_batch(), of_x.prefetcher = &prefetcher;
    Product of_h = of_x;
    of_x.a = run.at(x_) + (block.first * s_.time + t) * s_.features, of_x.rows = x_rows.data();
    of_h.a = h, of_h.rows = h_rows.data(), of_h.accumulate = true;
    for (Index gate = 0; gate < s_.gates; ++gate) {
      of_x.c = of_h.c = sums + gate * width;
      from_x_.multiply(of_x, run.at(weight_), gate);
      if (!s_.is_gru() || gate < 2) from_h_.multiply(of_h, run.at(recurrent_), gate);
    }

    if (trace) each([](const Sample& s) { copy_or_zero(s.trace, s.h, s.hidden); });
    std::array<Index, Live::kMost> packed_rows;
    switch (s_.cell) {
      case Cell::kTanh:
        each(plain_step<gates::tanh>);
        break;
      case Cell::kRelu:
        each(plain_step<relu>);
        break;
      case Cell::kLstm:
        each(lstm_step);
        break;
      case Cell::kGruResetAfter:
        of_h.c = sums + kSpareSlot * width, of_h.accumulate = false;
        from_h_.multiply(of_h, run.at(recurrent_), 2);
        each(gru_reset<true>);
        each(gru_update);
        break;
      case Cell::kGruResetBefore:
        each(gru_reset<false>);
        of_h.a = sums + kSpareSlot * width;
        of_h.rows = list_rows(live.count, s_.pitch, packed_rows.data());
        from_h_.multiply(of_h, run.at(recurrent_), 2);
        each(gru_update);
        break;
    }
    for (Index i = 0; y && i < live.count; ++i) {
      copy_or_zero(y + live.rows[i] * y_pitch, h + h_rows[i], hidden);
    }
  }

  const Sequences s_;
  const GateWeights from_x_{s_.gates, s_.features, s_.hidden};
  const GateWeights from_h_{s_.gates, s_.hidden, s_.hidden};
  const int x_, weight_, recurrent_, bias_, recurrent_bias_, mask_, first_h_, first_c_;
  const int y_, last_h_, last_c_, trace_;
  const Index state_pitch_ = odd_lines(s_.width);
  const Area<float> biases_ = per_worker.add(s_.pitch);
  const Area<float> sums_ = per_worker.add(product({s_.samples.size, s_.pitch}));
  const Area<float> h_ = per_worker.add(product({s_.samples.size, state_pitch_}));
  const Area<float> c_ = per_worker.add(product({s_.samples.size, state_pitch_}));
};

const Registration registration{"recurrence", construct<Recurrence>};

}  // namespace
}  // namespace lamella
