// What the convolution kernels share: they choose an algorithm, and stand behind it.
#pragma once

#include "kernels/conv/algorithm.h"

namespace lamella {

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
    const Shared<const Choice> choice = once<Choice>(Name("tiling").hash(), [&] {
      return share<Choice>(choose_tiling(conv_, direction, settings));
    });
    Conv exact = conv_;
    exact.pairs = false;
    if (!choice->tiling.plain()) conv_ = exact;
    if (choice->fallback) fallback_ = make(exact, refitted(exact, *choice->fallback));
    tiling_ = refitted(conv_, choice->tiling);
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

}  // namespace lamella
