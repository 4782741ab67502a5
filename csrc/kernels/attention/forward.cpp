// Attention. A task takes a block of queries through the blocks of keys. Each query keeps its
// largest score so far, and rescales its sums when that rises, so only a tile of scores exists.
#include <cfloat>

#include "kernels/attention/scores.h"
#include "kernels/lines/lines.h"
#include "kernels/registry.h"

namespace lamella::attention {
namespace {

constexpr Index kMostPanels = 12;

struct Panel {
  Queries queries;
  // The sums of the weights, and the tile of those of the weighted values.
  alignas(kCacheLine) float totals[kPanel];
  float* sums;
  bool started;
};

class Forward : public Problem {
 public:
  explicit Forward(const Settings& settings)
      : Problem(settings),
        empty_(settings.flag("empty_is_nan") ? NAN : 0),
        own_queries_(settings.flag("own_queries") && queries == keys),
        result_(declare(settings, "result", {batch, heads, queries, values}, true)) {}

  void run(const Run& run) const override {
    const Index work = product({blocks_.largest(), keys, features + values});
    const Split tasks = Split::even(batch * heads * blocks_.parts(), ceil_div(kTaskWork, work));
    run.for_each(tasks.parts(), [&](Index task, std::byte* scratch) {
      for (Index unit = tasks[task].first; unit < tasks[task].end(); ++unit) {
        // The last queries come first, since with causality they take longest.
        Index rest = unit;
        const Range block = blocks_[blocks_.parts() - 1 - pop_digit(rest, blocks_.parts())];
        attend(run, rest / heads, rest % heads, block, scratch);
      }
    });
  }

 private:
  void attend(const Run& run, Index sample, Index number, Range block, std::byte* scratch) const {
    const Head head = head_at(run, sample, number);
    float* statistics = run.at(statistics_) + 2 * first_query(sample, number);
    const Range padding = padding_in(block, head);
    clear(result_.in(run, sample, number), padding, {0, values});
    std::fill_n(statistics + 2 * padding.first, 2 * padding.count, 0.f);
    if (!(block.count -= padding.count)) return;
    const Split cut{block.count, kPanel};
    Panel panels[kMostPanels];
    for (Index n = 0; n < cut.parts(); ++n) {
      Panel& panel = panels[n];
      float* tiles = tiles_.in(scratch) + n * panel_floats_;
      panel.queries.pack(*this, head, {block.first + cut[n].first, cut[n].count}, tiles);
      panel.sums = tiles + tile_floats(features), panel.started = false;
      std::fill_n(panel.queries.largest, kPanel, -FLT_MAX);
      std::fill_n(panel.totals, kPanel, 0.f);
    }
    Keys packed(*this, areas_, scratch);
    for (Index part = 0; part < key_blocks.parts(); ++part) {
      Range own = key_blocks[part];
      if (causal) own.count = std::min(own.count, block.end() - own.first);
      if (own.count <= 0) break;
      packed.pack(head, own);
      for (Index n = 0; n < cut.parts(); ++n) add_keys(head, packed, panels[n]);
    }
    for (Index n = 0; n < cut.parts(); ++n)
      finish(panels[n], result_.in(run, sample, number), statistics);
  }

  // The last vectors of a block, if nobody reads the result of any query in them.
  Range padding_in(Range block, const Head& head) const {
    Index end = block.end();
    while (own_queries_ && head.mask && end > block.first && !head.mask[end - 1]) --end;
    end = std::min(round_up(end, kLanes), block.end());
    return {end, block.end() - end};
  }

  void add_keys(const Head& head, Keys& packed, Panel& panel) const {
    const Range live = packed.score(head, panel.queries, false);
    if (!live.count) return;
    const Index count = panel.queries.range.count;
    for (Index lane = 0; lane < count; lane += kLanes)
      weigh(packed.scores + lane, live.count, panel, lane);
    if (dropout > 0) packed.drop(packed.scores, panel.queries, live);
    multiply(transposed(packed.v.from(live.first)), tile_at(packed.scores), tile_at(panel.sums),
             values, count, live.count, panel.started);
    panel.started = true;
  }

  // Turns the scores of one vector of queries into weights, relative to the new largest.
  void weigh(float* scores, Index rows, Panel& panel, Index lane) const {
    const float* end = scores + rows * kPanel;
    const Vec before = load(panel.queries.largest + lane);
    Vec tops[kRowGranule] = {before, before, before, before};
    for (const float* row = scores; row < end; row += kRowGranule * kPanel) {
      LAMELLA_UNROLL
      for (int n = 0; n < kRowGranule; ++n) tops[n] = larger(load(row + n * kPanel), tops[n]);
    }
    const Vec largest = larger(larger(tops[0], tops[1]), larger(tops[2], tops[3]));
    Vec total{};
    for (float* row = scores; row < end; row += kRowGranule * kPanel) {
      Vec weights[kRowGranule];
      LAMELLA_UNROLL
      for (int n = 0; n < kRowGranule; ++n) weights[n] = load(row + n * kPanel) - largest;
      exponentiate(weights);
      LAMELLA_UNROLL
      for (int n = 0; n < kRowGranule; ++n) store(row + n * kPanel, weights[n]);
      total += (weights[0] + weights[1]) + (weights[2] + weights[3]);
    }
    Vec shrink[] = {before - largest};
    const bool has_risen = panel.started && any_nonzero(shrink[0]);
    exponentiate(shrink);
    store(panel.queries.largest + lane, largest);
    store(panel.totals + lane, fma(load(panel.totals + lane), shrink[0], total));
    float* sums = panel.sums + lane;
    for (Index row = 0, count = has_risen ? values : 0; row < count; ++row)
      store(sums + row * kPanel, load(sums + row * kPanel) * shrink[0]);
  }

  void finish(Panel& panel, Rows<float> result, float* statistics) const {
    const Range own = panel.queries.range;
    for (Index lane = 0; lane < own.count; lane += kLanes) {
      const Vec total = load(panel.totals + lane), empty = splat(empty_);
      const Vec inverse = total == 0 ? Vec{} : 1 / total;
      store(panel.totals + lane, inverse);
      float* sums = panel.sums + lane;
      for (Index row = 0, count = values; row < count; ++row, sums += kPanel)
        store(sums, total == 0 ? empty : load(sums) * inverse);
    }
    store_tile(result.from(own.first), panel.sums, own.count, values, gain, false);
    statistics += 2 * own.first;
    for (Index lane = 0; lane < own.count; ++lane)
      *statistics++ = panel.queries.largest[lane], *statistics++ = panel.totals[lane];
  }

  const float empty_;
  const bool own_queries_;
  const View result_;
  const int statistics_ = output(product({batch, heads, queries, 2}));
  const Split blocks_ = query_blocks(kMostPanels);
  const Index panel_floats_ = tile_floats(features) + tile_floats(values);
  const Area<float> tiles_ = per_worker.add(product({blocks_.size / kPanel, panel_floats_}));
  const Keys::Areas areas_{per_worker, *this};
};

const Registration registration("attention", construct<Forward>);

}  // namespace
}  // namespace lamella::attention
