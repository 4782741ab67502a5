// What the direct method and Winograd's have in common.
#pragma once

#include "kernels/conv/staging.h"
#include "kernels/conv/tiling.h"
#include "kernels/conv/weights.h"
#include "kernels/moments.h"

namespace lamella {

struct ConvBuffers {
  float* source;
  float* target;   // For the weight gradient, this is the target's delta, and is read.
  float* weights;  // Packed; for the weight gradient, the result in the public layout.
  Finish finish = {};
  double* moments = nullptr;
};

class Algorithm {
 public:
  virtual ~Algorithm() = default;
  // Returns whether the result was finite.
  virtual bool run(const Run& run, const ConvBuffers& buffers) const = 0;

  Scratch shared, per_worker;

 protected:
  Algorithm(const Conv& conv, const Tiling& tiling)
      : conv_(conv), tiling_(tiling), layout_(conv), boxes_(conv.box_count(tiling.box)) {}

  Image source_image(const ConvBuffers& buffers, Index group, Range channels) const {
    const Index each = conv_.source_channels;
    return {buffers.source,
            conv_.sources,
            conv_.groups * each,
            {group * each + channels.first, channels.count}};
  }

  Image target_image(const ConvBuffers& buffers, Index group, Range channels) const {
    const Index each = conv_.target_channels;
    return {buffers.target,
            conv_.targets,
            conv_.groups * each,
            {group * each + channels.first, channels.count}};
  }

  const Conv conv_;
  const Tiling tiling_;
  const PackedWeights layout_;
  const Index boxes_;
};

// A task computes one box of one block of target channels.
class Forward : public Algorithm {
 public:
  bool run(const Run& run, const ConvBuffers& buffers) const override;

 protected:
  Forward(const Conv& conv, const Tiling& tiling, bool with_moments);

  struct Task {
    const ConvBuffers& buffers;
    Box box;
    Index group;
    Range channels;
    std::byte *shared, *scratch;
  };

  // The result, in scratch memory. The box has targets and taps.
  virtual Grid compute(const Task& task) const = 0;

 private:
  MomentParts moments_;
  Area<float> zeros_;
};

// A task adds up one block of the weights' gradient over the boxes of one slot.
class WeightGradient : public Algorithm {
 public:
  bool run(const Run& run, const ConvBuffers& buffers) const override;

 protected:
  WeightGradient(const Conv& conv, const Tiling& tiling, Index pieces)
      : Algorithm(conv, tiling), parts_(shared, conv, tiling.slots), pieces_(pieces) {}

  struct Task {
    const ConvBuffers& buffers;
    Range boxes;
    Index slot, group, piece;
    Range sources, targets;
    std::byte *shared, *scratch;
  };

  // Writes the task's block of `parts_`.
  virtual void compute(const Task& task) const = 0;

  const GradientParts parts_;

 private:
  const Index pieces_;
};

std::unique_ptr<Algorithm> direct_forward(const Conv&, const Tiling&, bool with_moments);
std::unique_ptr<Algorithm> winograd_forward(const Conv&, const Tiling&, bool with_moments);
std::unique_ptr<Algorithm> direct_weight_gradient(const Conv&, const Tiling&);
std::unique_ptr<Algorithm> winograd_weight_gradient(const Conv&, const Tiling&);

}  // namespace lamella
