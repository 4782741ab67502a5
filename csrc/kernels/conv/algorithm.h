// What the direct method and Winograd's have in common.
#pragma once

#include "kernels/conv/drain.h"
#include "kernels/conv/gradient_parts.h"
#include "kernels/conv/pieces.h"
#include "kernels/conv/staging.h"
#include "kernels/conv/tiling.h"
#include "kernels/conv/weights.h"
#include "kernels/gemm/last_stage.h"
#include "kernels/norm/moments.h"

namespace lamella {

struct ConvBuffers {
  float* source;
  float* target;   // For the weight gradient, this is the target's gradient, and is read.
  float* weights;  // Packed, unless tasks pack their own. For the weight gradient, the result.
  const Affine* source_norm = nullptr;
  Finish finish = {};
  double* moments = nullptr;
  // With `finish.x`: that norm's statistics, and the gradients of its scale and shift.
  const double* statistics = nullptr;
  float* scale_gradient = nullptr;
  float* shift_gradient = nullptr;
  // Its axes are the samples, the three of space, and the channels.
  const LastStage* stage = nullptr;
};

class Algorithm : public Polymorphic {
 public:
  // Returns whether the result was finite.
  virtual bool run(const Run& run, const ConvBuffers& buffers) const = 0;

  // A forward pass may want its own form of the packed weights, which then follows them in memory.
  virtual Index prepared_count() const { return 0; }
  virtual void prepare(const Run&, float* /* packed */) const {}
  // The part of `per_worker` that this takes.
  virtual Scratch preparing() const { return {}; }

  Scratch shared, per_worker;

 protected:
  // Its shared scratch comes after what is `taken`.
  Algorithm(const Conv& conv, const Tiling& tiling, const Scratch& taken)
      : shared(taken),
        conv_(conv),
        tiling_(tiling),
        layout_(conv),
        boxes_(conv.box_count(tiling.box)) {}

  Image source_image(const ConvBuffers& buffers, Index group, Range channels) const {
    const Index each = conv_.source_channels;
    return {buffers.source,
            conv_.sources,
            conv_.groups * each,
            {group * each + channels.first, channels.count},
            buffers.source_norm};
  }

  Image target_image(const ConvBuffers& buffers, Index group, Range channels) const {
    const Index each = conv_.target_channels;
    return {buffers.target,
            conv_.targets,
            conv_.groups * each,
            {group * each + channels.first, channels.count}};
  }

  // Channels of a bundle's first group, and the same of all its others.
  static Range across(Range bundle, Range channels) {
    return {channels.first, bundle.count * channels.count};
  }

  float* prepared(float* packed) const { return packed + layout_.count(); }

  // The multiplications of vectors in a box, for this many source and target channels.
  double work(const Box& box, Index sources, Index targets) const;

  const Conv conv_;
  const Tiling tiling_;
  const PackedWeights layout_;
  const Index boxes_;
  const Split bundles_{conv_.groups, tiling_.bundle};
  const Pieces pieces_{conv_, tiling_.scheme};
  const bool cached_ = conv_.cached();  // Prefetching then only costs time.
  const Split panels_ = panels_of(conv_.target_channels);
};

// A task computes one box of one block of target channels.
class Forward : public Algorithm {
 public:
  bool run(const Run& run, const ConvBuffers& buffers) const override;

 protected:
  Forward(const Conv& conv, const Tiling& tiling, const Scratch& taken, bool with_sums);

  struct Task {
    const ConvBuffers& buffers;
    Box box;
    Index group;  // The first of its bundle, from whose first channel `channels` counts.
    Range channels;
    std::byte *shared, *scratch;
    Prefetcher& prefetcher;
  };

  // Large weights do not stay in the cache, so each panel's product fetches the next panel.
  Prefetcher* prefetch_next_panel(const Task& task, Range panel, Index chunk,
                                  Prefetcher& prefetcher) const;

  // The result, in scratch memory or in the target itself. The box has targets and taps.
  virtual Grid compute(const Task& task) const = 0;
  // The work besides its products during which a task prefetches.
  virtual double copying_work(const Task&) const { return 0; }
  // That of a task that drains its targets if it must, and stages this many source channels.
  double copying_work(const Task& task, Index staged) const;
  // What is left to do after `compute`.
  virtual Finish remaining(const Finish& finish) const { return finish; }

 private:
  void plan_prefetch(const Task& task, Index number) const;
  Region share_of_next_lines(Index number) const;
  void keep_sums(const Task& task, Index box, Range channels) const;

  const Index channels_ = conv_.groups * conv_.target_channels;
  const Index tasks_ = boxes_ * bundles_.parts() * tiling_.targets.parts();
  const bool cached_weights_ = conv_.weight_count() < 1 << 19;
  MomentParts moments_;
  Area<float> biases_, centres_, sums_, sum_parts_;
  Area<double> sum_totals_;
};

// A task adds up one block of the weights' gradient over the boxes of one slot.
class WeightGradient : public Algorithm {
 public:
  bool run(const Run& run, const ConvBuffers& buffers) const override;

 protected:
  WeightGradient(const Conv& conv, const Tiling& tiling, const Scratch& taken)
      : Algorithm(conv, tiling, taken), parts_(shared, per_worker, conv, tiling) {}

  struct Task {
    const ConvBuffers& buffers;
    Range boxes;
    Index group;  // The first of its bundle, from whose first channels the ranges count.
    Range sources, targets;
    GradientBlock sums;  // Those of that group. The other groups' follow.
    std::byte* scratch;
    CheckInterrupt check_interrupt;
  };

  // Writes the task's sums.
  virtual void compute(const Task& task) const = 0;

  // What the box after this one will stage.
  Prefetcher plan_prefetch(const Task& task, Index number, const Box& box) const;

 private:
  const GradientParts parts_;
};

}  // namespace lamella
