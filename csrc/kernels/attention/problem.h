// The sizes and the operands that the forward and the backward kernel share.
#pragma once

#include "kernels/attention/tiles.h"

namespace lamella::attention {

// The most keys that are worked on at once. Their tiles stay in the first-level cache.
constexpr Index kBlockKeys = kLanes > 8 ? 80 : 128;

// An operand of (batch, heads, steps, columns), with any strides.
struct View {
  int operand;
  Index sample_step = 0, head_step = 0, row_step = 0, column_step = 0;

  // The matrix of one head, which is null if the operand is absent.
  Rows<float> in(float* data, Index sample, Index head) const {
    return {data ? data + sample * sample_step + head * head_step : nullptr, row_step};
  }
  Rows<float> in(const Run& run, Index sample, Index head) const {
    return in(run.at(operand), sample, head);
  }
};

// What one head of one sample reads. What it lacks is null.
struct Head {
  Rows<const float> q, k, v, bias;
  Index bias_key_step;
  const std::uint8_t* mask;
  const float *query_noise, *key_noise;
};

class Problem : public Kernel {
 public:
  explicit Problem(const Settings& settings)
      : batch(settings.count("batch")),
        heads(settings.count("heads")),
        groups(settings.count("groups")),
        queries(settings.count("queries")),
        keys(settings.count("keys")),
        features(settings.count("features")),
        values(settings.count("values")),
        scale(settings.real("scale")),
        fill(settings.has("fill") ? settings.real("fill") : NAN),
        dropout(settings.real("dropout")),
        causal(settings.flag("causal")),
        q_(declare(settings, "q", {batch, heads, queries, features})),
        k_(declare(settings, "k", {batch, groups, keys, features})),
        v_(declare(settings, "v", {batch, groups, keys, values})),
        mask_(input<std::uint8_t>(product({batch, keys}), settings.flag("masked"))),
        bias_(declare(settings, "bias", {batch, heads, queries, keys})),
        query_noise_(input(product({batch, heads, queries, 2}), dropout > 0)),
        key_noise_(input(product({keys, 2}), dropout > 0)) {
    require(heads % groups == 0, "the heads of the keys do not divide those of the queries");
    require(dropout >= 0 && dropout <= 1, "the dropout probability is out of range");
  }

  // `groups` counts the heads of k and v, and `values` the features of v.
  const Index batch, heads, groups, queries, keys, features, values;
  const float scale, fill;
  const double dropout;
  const bool causal;
  const float gain = dropout < 1 ? 1 / (1 - dropout) : 0;
  const Split key_blocks = Split::even(keys, kBlockKeys, kLanes);

  bool biased() const { return operands[bias_.operand].present; }

 protected:
  // Fewer multiply-adds than this are not worth a task.
  static constexpr Index kTaskWork = 1 << 19;
  // Large problems are cut into at least this many tasks.
  static constexpr Index kEnoughTasks = 64;

  // The setting `name` has the operand's strides, if it is present.
  View declare(const Settings& settings, Name name, std::array<Index, 4> shape,
               bool written = false) {
    if ((name == "bias" || name == "bias_gradient") && !settings.has(name))
      return {input(0, false)};
    const auto steps = settings.counts<4>(name, 0);
    require(steps[3] == 1 || shape[3] == 1 || (name == "bias" && !steps[3]), "rows must be dense");
    Index span = 1;
    for (int axis = 0; axis < 4; ++axis) span += product({shape[axis] - 1, steps[axis]});
    return {written ? output(span) : input(span), steps[0], steps[1], steps[2], steps[3]};
  }

  // The position of a head's first query among all of them.
  Index first_query(Index sample, Index head) const { return (sample * heads + head) * queries; }

  Head head_at(const Run& run, Index sample, Index head) const {
    const Index group = head / (heads / groups);
    const std::uint8_t* mask = run.at<std::uint8_t>(mask_);
    return {q_.in(run, sample, head),
            k_.in(run, sample, group),
            v_.in(run, sample, group),
            bias_.in(run, sample, head),
            bias_.column_step,
            mask ? mask + sample * keys : nullptr,
            dropout > 0 ? run.at(query_noise_) + 2 * first_query(sample, head) : nullptr,
            run.at(key_noise_)};
  }

  // Blocks of queries, each of which packs the keys anew. Those of few heads are made smaller.
  Split query_blocks(Index most_panels) const {
    const Index panels = product({batch, heads, ceil_div(queries, kPanel)});
    const Index limit = std::clamp<Index>(panels / kEnoughTasks, 4, most_panels);
    return Split::even(queries, limit * kPanel, kPanel);
  }

 private:
  const View q_, k_, v_;
  const int mask_;
  const View bias_;
  const int query_noise_, key_noise_;
};

}  // namespace lamella::attention
