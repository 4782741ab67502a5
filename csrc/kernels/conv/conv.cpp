// The convolution kernels, which choose an algorithm and stand behind it.
#include "kernels/bfloat16.h"
#include "kernels/conv/algorithm.h"
#include "kernels/registry.h"

namespace lamella {
namespace {

// The operands that stand for a batch norm.
struct NormSlots {
  int statistics, scale, shift;
  AffineTable table;
  Bend bend;

  Affine fill(const Run& run) const {
    const double* values = run.at<double>(statistics);
    if (!values) return {};
    Affine affine = table.fill(run.shared, {values, run.at(scale), run.at(shift)});
    affine.bend = bend;
    return affine;
  }
};

// The first operands are the source and its norm: with "normalize", it is read as relu(normalised).
// The settings "direct" and "winograd" force a choice; the second holds only where it can apply.
class Convolution : public Kernel {
 protected:
  explicit Convolution(const Settings& settings)
      : conv_(settings),
        bend_(settings),
        source_(input(conv_.source_count())),
        source_norm_(
            norm_input(conv_.groups * conv_.source_channels, settings.flag("normalize"), true)) {}

  NormSlots norm_input(Index channels, bool present, bool with_weights) {
    return {input<double>(4 * channels, present), input(channels, present && with_weights),
            input(channels, present && with_weights),
            AffineTable(shared, channels, present ? channels : 0), bend_};
  }

  // `make(conv, tiling)` gives the algorithm for a tiling.
  template <class Make>
  void choose(const Settings& settings, Direction direction, const Make& make) {
    tiling_ = tile_direct(conv_, direction, false);
    const bool forced = settings.flag("winograd");
    const auto winograd = settings.flag("direct") ? std::nullopt : tile_winograd(conv_, direction);
    for (const auto& other : {forced ? std::nullopt : tile_merged(conv_, direction), winograd}) {
      // In a near tie the plainer method wins, as the more exact.
      if (other && (forced || other->cycles < 0.95 * tiling_.cycles)) tiling_ = *other;
    }
    Conv exact = conv_;
    exact.pairs = false;
    const bool plain = tiling_.merged == 1 && tiling_.scheme.points() == 1;
    if (!plain) conv_ = exact;
    if (!plain || (conv_.pairs && direction == Direction::kWeightGradient)) {
      fallback_ = make(exact, tile_direct(exact, direction, true));
    }
    const Conv tiled = tiling_.merged > 1 ? conv_.merged(tiling_.merged) : conv_;
    tiling_ = in_bundles(tiled, direction, tiling_);
    tiling_ = share_out(tiled, direction, tiling_, settings.count("workers"));
    chosen_ = make(conv_, tiling_);
    algorithm = tiling_.describe(conv_);
    for (const Algorithm* each : {chosen_.get(), fallback_.get()}) {
      if (each) shared.cover(each->shared), per_worker.cover(each->per_worker);
    }
  }

  // An infinity or a NaN spreads: over a Winograd tile, between merged groups, and to the padding
  // of a bfloat16 pair. Such a result is computed again.
  void compute(const Run& run, ConvBuffers buffers) const {
    const Affine norm = source_norm_.fill(run);
    buffers.source = run.at(source_);
    buffers.source_norm = norm.mean ? &norm : nullptr;
    if (!chosen_->run(run, buffers) && fallback_) fallback_->run(run, buffers);
  }

  Conv conv_;
  Tiling tiling_;
  Shared<const Algorithm> chosen_;

 private:
  const Bend bend_;
  const int source_;
  const NormSlots source_norm_;
  Shared<const Algorithm> fallback_;
};

// Makes the weights that a forward kernel reads. Packers with the same `algorithm` give the same
// result for the same weights, stride and groups.
class Packer : public Kernel {
 public:
  Packer(const Conv& conv, const Tiling& tiling, Shared<const Algorithm> reader)
      : conv_(conv), reader_(std::move(reader)) {
    if (!reader_->prepared_count()) return;
    per_worker = reader_->per_worker;
    algorithm = tiling.describe(conv) + " in chunks of " + text_of(tiling.sources.size);
  }

  void run(const Run& run) const override {
    pack_weights(run, conv_, run.at(weights_), run.at(packed_));
    reader_->prepare(run, run.at(packed_));
  }

 private:
  const Conv conv_;
  const Shared<const Algorithm> reader_;
  const int weights_ = input(conv_.weight_count());
  const int packed_ = output(PackedWeights(conv_).count() + reader_->prepared_count());
};

// A convolution or its transpose, with a `Finish`. The moments are those of the result with its
// bias.
class ForwardKernel : public Convolution {
 public:
  explicit ForwardKernel(const Settings& settings)
      : Convolution(settings),
        relu_(settings.flag("relu")),
        sums_(settings.flag("sums")),
        gates_only_sums_(sums_ && !settings.flag("stored_gate") &&
                         settings.flag("gates_only_sums")),
        weights_(input(0)),  // Its size is known once the algorithm is.
        bias_(input(channels_, settings.flag("bias"))),
        addend_(input(conv_.target_count(), settings.flag("add"))),
        activation_(input(conv_.target_count(), settings.flag("stored_gate"))),
        x_(input(conv_.target_count(), sums_)),
        norm_(norm_input(channels_, sums_, !settings.flag("stored_gate"))),
        target_(output(conv_.target_count())),
        moments_(output<double>(3 * channels_, settings.flag("moments"))),
        scale_gradient_(output(channels_, sums_)),
        shift_gradient_(output(channels_, sums_)) {
    const bool with_sums = sums_ || settings.flag("moments");
    require(!settings.flag("moments") ||
                !(sums_ || relu_ || settings.flag("add") || settings.flag("stored_gate")),
            "moments go with nothing but a bias");
    choose(settings, Direction::kForward, [&](const Conv& conv, const Tiling& tiling) {
      const auto make = tiling.scheme.points() > 1 ? winograd_forward
                        : tiling.merged > 1        ? merged_forward
                        : conv_.lanewise           ? depthwise_forward
                                                   : direct_forward;
      return make(conv, tiling, shared, with_sums);
    });
    if (!tiling_.packs_itself) packer = share<Packer>(conv_, tiling_, chosen_);
    operands[weights_].count = packer ? packer->operands[1].count : conv_.weight_count();
    if (!settings.has("stage_shape")) return;
    const List<Index> shape = settings.counts("stage_shape", 1);
    require(shape.size() == 5 && shape[4] == channels_ && !with_sums,
            "the last stage does not fit");
    const Extents cells{shape[0], shape[1], shape[2], shape[3]};
    require(conv_.pointwise ? volume(cells) == volume(conv_.targets) : cells == conv_.targets,
            "the last stage has other cells");
    stage_ = share<LastStage>(settings, *this, shape);
  }

  void run(const Run& run) const override {
    ConvBuffers buffers{nullptr, run.at(target_), run.at(weights_)};
    buffers.finish = {run.at(bias_), run.at(addend_), relu_,           run.at(activation_),
                      run.at(x_),    norm_.fill(run), gates_only_sums_};
    buffers.moments = run.at<double>(moments_);
    buffers.statistics = run.at<double>(norm_.statistics);
    buffers.scale_gradient = run.at(scale_gradient_);
    buffers.shift_gradient = run.at(shift_gradient_);
    buffers.stage = stage_.get();
    compute(run, buffers);
  }

 private:
  const Index channels_ = conv_.groups * conv_.target_channels;
  const bool relu_, sums_, gates_only_sums_;
  const int weights_, bias_, addend_, activation_, x_;
  const NormSlots norm_;
  const int target_, moments_, scale_gradient_, shift_gradient_;
  Shared<const LastStage> stage_;
};

class WeightGradientKernel : public Convolution {
 public:
  explicit WeightGradientKernel(const Settings& settings) : Convolution(settings) {
    require(!conv_.transposed, "the weight gradient takes the geometry of a plain convolution");
    choose(settings, Direction::kWeightGradient, [&](const Conv& conv, const Tiling& tiling) {
      const auto make = tiling.scheme.points() > 1 ? winograd_weight_gradient
                        : tiling.merged > 1        ? merged_weight_gradient
                        : conv_.lanewise           ? depthwise_weight_gradient
                                                   : direct_weight_gradient;
      return make(conv, tiling, shared);
    });
    if (tiling_.scheme.points() > 1) find_idle_taps(Window(settings));
  }

  void run(const Run& run) const override {
    compute(run, {nullptr, run.at(grads_), run.at(gradient_)});
    // Winograd leaves noise there, which an adaptive optimizer would take for a gradient.
    const Index inner = conv_.weights_channels_last ? conv_.depth() : 1;
    for (Index filter = 0; !idle_taps_.empty() && filter < conv_.weight_count();
         filter += conv_.taps() * inner) {
      for (Index tap : idle_taps_)
        std::fill_n(run.at(gradient_) + filter + tap * inner, inner, 0.f);
    }
  }

 private:
  // The taps that meet nothing but padding.
  void find_idle_taps(const Window& window) {
    const auto meets = [&](int number, Index tap) {
      const WindowAxis& axis = window.axes[number];
      return Stretch{tap * axis.dilation - axis.before, axis.stride, axis.output}
                 .inside(axis.input)
                 .count > 0;
    };
    for_lines(conv_.kernel, [&](Index, Index z, Index y) {
      for (Index x = 0; x < conv_.kernel[3]; ++x) {
        if (!(meets(0, z) && meets(1, y) && meets(2, x)))
          idle_taps_.push_back(conv_.tap_number(z, y, x));
      }
    });
  }

  List<Index> idle_taps_;
  const int grads_ = input(conv_.target_count()), gradient_ = output(conv_.weight_count());
};

// It can be made only where the setting "bfloat16" can be used.
Shared<Kernel> bfloat16_probe(const Settings&) {
  struct Probe : Kernel {
    void run(const Run&) const override {}
  };
  require(can_multiply_pairs(), "this processor has no bfloat16 instructions");
  return share<Probe>();
}

const Registration registrations[] = {
    {"bfloat16", bfloat16_probe},
    {"conv", construct<ForwardKernel>},
    {"conv_weight_gradient", construct<WeightGradientKernel>},
};

}  // namespace
}  // namespace lamella
