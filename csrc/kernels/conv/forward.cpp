#include "kernels/conv/forward.h"

#include "kernels/conv/convolution.h"

namespace lamella {
namespace {

// Makes the weights that a forward kernel reads. Packers with the same `algorithm` give the same
// result for the same weights, stride and groups.
class Packer : public Kernel {
 public:
  Packer(const Conv& conv, const Tiling& tiling, Shared<const Algorithm> reader)
      : conv_(conv), reader_(std::move(reader)) {
    if (!reader_->prepared_count()) return;
    per_worker = reader_->preparing();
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
  ForwardKernel(const Settings& settings, MakeForward make)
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

}  // namespace

Shared<Kernel> forward_kernel(const Settings& settings, MakeForward make) {
  return share<ForwardKernel>(settings, make);
}

}  // namespace lamella
