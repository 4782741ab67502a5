#include "kernels/conv/merged_groups.h"

#include "kernels/conv/direct.h"

namespace lamella {
namespace {

class MergedForward : public Algorithm {
 public:
  MergedForward(const Conv& conv, const Tiling& tiling, const Scratch& taken, bool with_sums)
      : Algorithm(conv, tiling, taken),
        wide_layout_(conv.merged(tiling.merged)),
        wide_(direct_forward(conv.merged(tiling.merged), tiling, taken, with_sums)) {
    shared = wide_->shared, per_worker = wide_->per_worker;
  }

  bool run(const Run& run, const ConvBuffers& given) const override {
    ConvBuffers buffers = given;
    buffers.weights = prepared(given.weights);
    return wide_->run(run, buffers);
  }

  Index prepared_count() const override { return wide_layout_.count(); }

  void prepare(const Run& run, float* packed) const override {
    run.for_each(wide_layout_.groups, [&](Index group, std::byte*) {
      const PackedBlock wide = wide_layout_.block(prepared(packed), group);
      std::fill(wide.data, wide_layout_.block(prepared(packed), group + 1).data, 0.f);
      for (Index target = 0; target < wide.targets.count; ++target) {
        const Index member = target / conv_.target_channels, own = target % conv_.target_channels;
        const PackedBlock narrow = layout_.block(packed, group * tiling_.merged + member);
        const Range from = layout_.panels[own / layout_.panels.size];
        const Range to = wide_layout_.panels[target / wide_layout_.panels.size];
        for (Index tap = 0; tap < layout_.taps; ++tap) {
          for (Index source = 0; source < layout_.depth; ++source) {
            wide.at(to, tap, member * layout_.depth + source)[target - to.first] =
                narrow.at(from, tap, source)[own - from.first];
          }
        }
      }
    });
  }

 private:
  const PackedWeights wide_layout_;
  const Shared<Algorithm> wide_;
};

class MergedWeightGradient : public Algorithm {
 public:
  MergedWeightGradient(const Conv& conv, const Tiling& tiling, const Scratch& taken)
      : Algorithm(conv, tiling, taken),
        gradient_(shared.add(conv.merged(tiling.merged).weight_count())),
        wide_(direct_weight_gradient(conv.merged(tiling.merged), tiling, shared)) {
    shared = wide_->shared, per_worker = wide_->per_worker;
  }

  // What lies between the groups is dropped, so no value of one can reach another.
  bool run(const Run& run, const ConvBuffers& given) const override {
    ConvBuffers buffers = given;
    buffers.weights = gradient_.in(run.shared);
    wide_->run(run, buffers);
    const Index row = layout_.depth * layout_.taps, merged = tiling_.merged;
    for (Index target = 0; target < conv_.groups * conv_.target_channels; ++target) {
      const Index member = target / conv_.target_channels % merged;
      std::copy_n(buffers.weights + (target * merged + member) * row, row,
                  given.weights + target * row);
    }
    return true;
  }

 private:
  const Area<float> gradient_;
  const Shared<Algorithm> wide_;
};

}  // namespace

Shared<Algorithm> merged_forward(const Conv& conv, const Tiling& tiling, const Scratch& taken,
                                 bool with_sums) {
  return share<MergedForward>(conv, tiling, taken, with_sums);
}

Shared<Algorithm> merged_weight_gradient(const Conv& conv, const Tiling& tiling,
                                         const Scratch& taken) {
  return share<MergedWeightGradient>(conv, tiling, taken);
}

}  // namespace lamella
