// The gradient of a convolution's weights.
#include "kernels/conv/convolution.h"
#include "kernels/conv/depthwise.h"
#include "kernels/conv/direct.h"
#include "kernels/conv/merged_groups.h"
#include "kernels/conv/winograd_gradient.h"
#include "kernels/registry.h"

namespace lamella {
namespace {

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

const Registration registration{"conv_weight_gradient", construct<WeightGradientKernel>};

}  // namespace
}  // namespace lamella
