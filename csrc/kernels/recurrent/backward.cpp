// The gradients of a recurrent cell. First each block of samples walks back through time, and
// leaves the gradients of the gates' sums. Those then give the weights' gradients.
#include "kernels/recurrent/gate_functions.h"
#include "kernels/recurrent/gate_weights.h"
#include "kernels/recurrent/weight_gradients.h"
#include "kernels/registry.h"

namespace lamella {
namespace {

using gates::sigmoid_slope, gates::tanh_slope;

// A gradient that fades over many steps would end in subnormal numbers, which are very slow.
LAMELLA_INLINE Vec unless_faded(Vec x) { return bit_or(x, splat(-0.f)) > -0x1p-100f ? Vec{} : x; }

// One sample at one step. `dh` and `dc` come as the new states' gradients. They leave as the old
// ones', but for what the recurrent product has to add. All but `trace` is padded to vectors.
struct Sample {
  Index hidden, width;
  const float* trace;
  float *grads, *dh, *dc;
  const float* product;

  template <class Count>
  LAMELLA_INLINE Vec kept(Index part, Index at, Count lanes) const {
    return load(trace + part * hidden + at, lanes);
  }

  LAMELLA_INLINE void put(Index slot, Index at, Vec grad) const {
    store(grads + slot * width + at, grad);
  }
};

template <bool Relu>
void plain_step(const Sample s) {
  for_vectors(s.hidden, [&](Index at, auto lanes) LAMELLA_LAMBDA {
    const Vec dh = load(s.dh + at), y = s.kept(1, at, lanes);
    s.put(0, at, Relu ? gate(dh, y) : dh * tanh_slope(y));
    store(s.dh + at, Vec{});
  });
}

void lstm_step(const Sample s) {
  // gates::tanh(c) is not in the trace, and waits in the last slot.
  for_vectors(s.hidden, [&](Index at, auto lanes) LAMELLA_LAMBDA {
    const auto kept = [&](Index part) LAMELLA_LAMBDA { return s.kept(part, at, lanes); };
    s.put(3, at, gates::tanh(fma(kept(lstm::kF), kept(lstm::kC), kept(lstm::kI) * kept(lstm::kG))));
  });
  for_vectors(s.hidden, [&](Index at, auto lanes) LAMELLA_LAMBDA {
    const auto kept = [&](Index part) LAMELLA_LAMBDA { return s.kept(part, at, lanes); };
    const Vec i = kept(lstm::kI), f = kept(lstm::kF), g = kept(lstm::kG), o = kept(lstm::kO);
    const Vec shown = load(s.grads + 3 * s.width + at), dh = load(s.dh + at);
    const Vec dc = fma(dh * o, tanh_slope(shown), load(s.dc + at));
    s.put(0, at, dc * g * sigmoid_slope(i));
    s.put(1, at, dc * kept(lstm::kC) * sigmoid_slope(f));
    s.put(2, at, dc * i * tanh_slope(g));
    s.put(3, at, dh * shown * sigmoid_slope(o));
    store(s.dc + at, unless_faded(dc * f));
    store(s.dh + at, Vec{});
  });
}

template <bool ResetAfter>
void gru_step(const Sample s) {
  for_vectors(s.hidden, [&](Index at, auto lanes) LAMELLA_LAMBDA {
    const auto kept = [&](Index part) LAMELLA_LAMBDA { return s.kept(part, at, lanes); };
    const Vec dh = load(s.dh + at), z = kept(gru::kZ), n = kept(gru::kN);
    const Vec dn = dh * (1 - z) * tanh_slope(n);
    s.put(1, at, dh * (kept(0) - n) * sigmoid_slope(z));
    s.put(2, at, dn);
    if constexpr (ResetAfter) {
      s.put(0, at, dn * kept(gru::kReset) * sigmoid_slope(kept(gru::kR)));
      s.put(kSpareSlot, at, dn * kept(gru::kR));
    }
    store(s.dh + at, dh * z);
  });
}

// `product` is the gradient of r * h.
void gru_reset_before(const Sample s) {
  for_vectors(s.hidden, [&](Index at, auto lanes) LAMELLA_LAMBDA {
    const Vec grad = load(s.product + at), r = s.kept(gru::kR, at, lanes);
    s.put(0, at, grad * s.kept(0, at, lanes) * sigmoid_slope(r));
    store(s.dh + at, fma(grad, r, load(s.dh + at)));
  });
}

void add_product(const Sample s) {
  for (Index at = 0; at < s.width; at += kLanes) {
    store(s.dh + at, unless_faded(load(s.dh + at) + load(s.product + at)));
  }
}

class RecurrenceGradient : public Kernel {
 public:
  explicit RecurrenceGradient(const Settings& settings)
      : s_(settings),
        x_(input(product({s_.batch, s_.time, s_.features}))),
        weight_(input(to_x_.floats(), settings.flag("dx"))),
        recurrent_(input(to_h_.floats())),
        mask_(input<std::uint8_t>(product({s_.batch, s_.time}), settings.flag("mask"))),
        last_dh_(input(s_.states(), settings.flag("last_dh"))),
        last_dc_(input(s_.states(), settings.flag("last_dc"))),
        dy_(input(product({s_.states(), s_.time}), settings.flag("dy"))),
        trace_(input(s_.trace_floats())),
        dx_(output(product({s_.batch, s_.time, s_.features}), settings.flag("dx"))),
        dweight_(output(product({s_.gates, s_.hidden, s_.features}), settings.flag("dweight"))),
        drecurrent_(output(product({s_.gates, s_.hidden, s_.hidden}), settings.flag("drecurrent"))),
        dbias_(output(s_.gates * s_.hidden, settings.flag("dbias"))),
        drecurrent_bias_(output(s_.hidden, settings.flag("drecurrent_bias"))),
        first_dh_(output(s_.states(), settings.flag("first_dh"))),
        first_dc_(output(s_.states(), settings.flag("first_dc"))) {}

  void run(const Run& run) const override {
    run.for_each(s_.samples.parts(),
                 [&](Index task, std::byte* scratch) { walk(run, s_.samples[task], scratch); });
    if (run.at(dweight_) || run.at(drecurrent_) || run.at(dbias_) || run.at(drecurrent_bias_)) {
      weights_.run(
          run, {run.at(x_), run.at(trace_), run.at<std::uint8_t>(mask_), grads_.in(run.shared),
                run.at(dweight_), run.at(drecurrent_), run.at(dbias_), run.at(drecurrent_bias_)});
    }
  }

 private:
  void walk(const Run& run, Range block, std::byte* scratch) const {
    float* state_grads[] = {dh_.in(scratch), dc_.in(scratch)};
    const float* given[] = {run.at(last_dh_), run.at(last_dc_)};
    float* results[] = {run.at(first_dh_), run.at(first_dc_)};
    const auto each_state = [&](const auto& body) {
      for (int state = 0; state < 2; ++state) {
        for (Index row = 0; row < block.count; ++row) {
          body(state, state_grads[state] + row * s_.width, (block.first + row) * s_.hidden);
        }
      }
    };
    each_state([&](int state, float* own, Index at) {
      store(own + s_.width - kLanes, Vec{});
      copy_or_zero(own, advanced(given[state], at), s_.hidden);
    });
    for (Index step = s_.time; step-- > 0;) {
      retreat(run, block, step, scratch);
      if (step % kStepsPerCheck == kStepsPerCheck - 1) run.check_interrupt();
    }
    each_state([&](int state, float* own, Index at) {
      if (results[state]) copy_or_zero(results[state] + at, own, s_.hidden);
    });
  }

  void retreat(const Run& run, Range block, Index step, std::byte* scratch) const {
    const Index hidden = s_.hidden, width = s_.width, t = s_.time_of(step);
    const Index y_pitch = s_.time * hidden, x_pitch = s_.time * s_.features;
    const Index first_row = t * s_.batch + block.first;
    const float* trace = run.at(trace_) + first_row * s_.trace_row();
    const float* dy = advanced(run.at(dy_), block.first * y_pitch + t * hidden);
    float* dx = advanced(run.at(dx_), block.first * x_pitch + t * s_.features);
    float *grads = grads_.in(run.shared) + first_row * s_.pitch, *products = products_.in(scratch);
    const Live live = s_.live(run.at<std::uint8_t>(mask_), block, t, [&](Index row) {
      copy_or_zero(grads + row * s_.pitch, nullptr, s_.pitch);
      if (dx) copy_or_zero(dx + row * x_pitch, nullptr, s_.features);
    });
    if (!live.count) return;
    const auto each = [&](const auto& body) {
      for (Index i = 0; i < live.count; ++i) {
        const Index row = live.rows[i];
        body(Sample{hidden, width, trace + row * s_.trace_row(), grads + row * s_.pitch,
                    dh_.in(scratch) + row * width, dc_.in(scratch) + row * width,
                    products + i * product_pitch_});
      }
    };

    Prefetcher prefetcher;
    if (step > 0) {
      const Index next = s_.time_of(step - 1) - t, rows = next * s_.batch;
      prefetcher.add(trace + rows * s_.trace_row(), block.count * s_.trace_row(), 1, 0);
      prefetcher.add(grads + rows * s_.pitch, block.count * s_.pitch, 1, 0);
      if (dy) prefetcher.add(dy + next * hidden, hidden, block.count, y_pitch);
    }
    prefetcher.pace(live.count * s_.gates * to_h_.work());
    const auto rows = live.offsets(s_.pitch);
    Product p;
    p.rows = rows.data(), p.row_count = live.count, p.c = products, p.c_step = product_pitch_;
    p.reorder = s_.tiny_batch(), p.prefetcher = &prefetcher;
    // Sums the products of some gates' gradients. `last_slot` holds those of the last of them.
    const auto multiply = [&](const GateWeights& form, int weights, Range gates, Index last_slot) {
      for (Index gate = gates.first; gate < gates.end(); ++gate) {
        p.a = grads + (gate == gates.end() - 1 ? last_slot : gate) * width;
        p.accumulate = gate > gates.first;
        form.multiply(p, run.at(weights), gate);
      }
    };

    for (Index i = 0; dy && i < live.count; ++i) {
      float* dh = dh_.in(scratch) + live.rows[i] * width;
      const float* own = dy + live.rows[i] * y_pitch;
      for_vectors(hidden, [=](Index at, auto lanes) LAMELLA_LAMBDA {
        store(dh + at, load(dh + at) + load(own + at, lanes));
      });
    }
    switch (s_.cell) {
      case Cell::kTanh:
      case Cell::kRelu:
        each(s_.cell == Cell::kRelu ? plain_step<true> : plain_step<false>);
        multiply(to_h_, recurrent_, {0, 1}, 0);
        break;
      case Cell::kLstm:
        each(lstm_step);
        multiply(to_h_, recurrent_, {0, 4}, 3);
        break;
      case Cell::kGruResetAfter:
        each(gru_step<true>);
        multiply(to_h_, recurrent_, {0, 3}, kSpareSlot);
        break;
      case Cell::kGruResetBefore:
        each(gru_step<false>);
        multiply(to_h_, recurrent_, {2, 1}, 2);
        each(gru_reset_before);
        multiply(to_h_, recurrent_, {0, 2}, 1);
        break;
    }
    each(add_product);
    if (!dx) return;
    multiply(to_x_, weight_, {0, s_.gates}, s_.gates - 1);
    for (Index i = 0; i < live.count; ++i) {
      copy_or_zero(dx + live.rows[i] * x_pitch, products + i * product_pitch_, s_.features);
    }
  }

  const Sequences s_;
  const GateWeights to_x_{s_.gates, s_.hidden, s_.features}, to_h_{s_.gates, s_.hidden, s_.hidden};
  const int x_, weight_, recurrent_, mask_, last_dh_, last_dc_, dy_, trace_;
  const int dx_, dweight_, drecurrent_, dbias_, drecurrent_bias_, first_dh_, first_dc_;
  const Index product_pitch_ = odd_lines(std::max(s_.hidden, s_.features));
  const Area<float> grads_ = shared.add(product({s_.time, s_.batch, s_.pitch}));
  const Area<float> dh_ = per_worker.add(product({s_.samples.size, s_.width}));
  const Area<float> dc_ = per_worker.add(product({s_.samples.size, s_.width}));
  const Area<float> products_ = per_worker.add(product({s_.samples.size, product_pitch_}));
  const WeightGradients weights_{s_, shared, per_worker};
};

const Registration registration{"recurrence_gradient", construct<RecurrenceGradient>};

}  // namespace
}  // namespace lamella
