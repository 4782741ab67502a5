// The forward convolution with all of its algorithms.
#include "kernels/bfloat16.h"
#include "kernels/conv/depthwise.h"
#include "kernels/conv/direct.h"
#include "kernels/conv/forward.h"
#include "kernels/conv/merged_groups.h"
#include "kernels/conv/winograd.h"
#include "kernels/registry.h"

namespace lamella {
namespace {

Shared<Algorithm> any_forward(const Conv& conv, const Tiling& tiling, const Scratch& taken,
                              bool with_sums) {
  const auto make = tiling.scheme.points() > 1 ? winograd_forward
                    : tiling.merged > 1        ? merged_forward
                    : conv.lanewise            ? depthwise_forward
                                               : direct_forward;
  return make(conv, tiling, taken, with_sums);
}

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
    {"conv", construct_forward<any_forward>},
};

}  // namespace
}  // namespace lamella
