// The convolution kernels, which choose an algorithm and stand behind it.
#include "kernels/conv/algorithm.h"
#include "kernels/registry.h"

namespace lamella {
namespace {

// The settings "direct" and "winograd" force a choice; the second holds only where it can apply.
class Convolution : public Kernel {
 protected:
  explicit Convolution(const Settings& settings) : conv_(settings) {}

  template <class MakeDirect, class MakeWinograd>
  void choose(const Settings& settings, Direction direction, const MakeDirect& make_direct,
              const MakeWinograd& make_winograd) {
    const Tiling direct = tile_direct(conv_, direction);
    direct_ = make_direct(direct);
    algorithm = direct.describe(conv_);
    const auto winograd = settings.flag("direct") ? std::nullopt : tile_winograd(conv_, direction);
    // For a near tie the direct method is the more exact.
    if (winograd && (settings.flag("winograd") || winograd->cycles < 0.95 * direct.cycles)) {
      winograd_ = make_winograd(*winograd);
      algorithm = winograd->describe(conv_);
    }
    for (const Algorithm* each : {direct_.get(), winograd_.get()}) {
      if (each) shared.cover(each->shared), per_worker.cover(each->per_worker);
    }
  }

  // Winograd spreads an infinity or a NaN over a whole tile, so such a result is computed again.
  void compute(const Run& run, const ConvBuffers& buffers) const {
    if (!winograd_ || !winograd_->run(run, buffers)) direct_->run(run, buffers);
  }

  const Conv conv_;

 private:
  std::unique_ptr<Algorithm> direct_, winograd_;
};

// A convolution or its transpose. The moments, if wanted, are those of the result with its bias.
class ForwardKernel : public Convolution {
 public:
  explicit ForwardKernel(const Settings& settings)
      : Convolution(settings),
        relu_(settings.flag("relu")),
        source_(input(conv_.source_count())),
        weights_(input(product({conv_.groups, PackedWeights(conv_).group_count()}))),
        bias_(input(conv_.groups * conv_.target_channels, settings.flag("bias"))),
        addend_(input(conv_.target_count(), settings.flag("add"))),
        target_(output(conv_.target_count())),
        moments_(
            output<double>(3 * conv_.groups * conv_.target_channels, settings.flag("moments"))) {
    const bool moments = settings.flag("moments");
    choose(
        settings, Direction::kForward,
        [&](const Tiling& tiling) { return direct_forward(conv_, tiling, moments); },
        [&](const Tiling& tiling) { return winograd_forward(conv_, tiling, moments); });
  }

  void run(const Run& run) const override {
    compute(run, {run.at(source_),
                  run.at(target_),
                  run.at(weights_),
                  {run.at(bias_), run.at(addend_), relu_},
                  run.at<double>(moments_)});
  }

 private:
  const bool relu_;
  const int source_, weights_, bias_, addend_, target_, moments_;
};

class WeightGradientKernel : public Convolution {
 public:
  explicit WeightGradientKernel(const Settings& settings) : Convolution(settings) {
    require(!conv_.transposed, "the weight gradient takes the geometry of a plain convolution");
    choose(
        settings, Direction::kWeightGradient,
        [&](const Tiling& tiling) { return direct_weight_gradient(conv_, tiling); },
        [&](const Tiling& tiling) { return winograd_weight_gradient(conv_, tiling); });
  }

  void run(const Run& run) const override {
    compute(run, {run.at(source_), run.at(deltas_), run.at(gradient_)});
  }

 private:
  const int source_ = input(conv_.source_count()), deltas_ = input(conv_.target_count());
  const int gradient_ = output(conv_.weight_count());
};

const Registration registrations[] = {
    {"conv", construct<ForwardKernel>},
    {"conv_weight_gradient", construct<WeightGradientKernel>},
};

}  // namespace
}  // namespace lamella
