// The gradients of attention. The weights p are computed again, a tile at a time, and then
//
//     ds = p * (grad v' - sum(grad * result))     dv = p' grad     dk = ds' q     dq = ds k
//
// where ds is also the gradient of the bias. No two tasks that run together add to the same place:
//
// - A task has whole groups of heads, so those that share keys take turns.
// - Where that gives too few tasks, the blocks of queries and of keys are dealt into `rounds_`
//   hands each. In each round, every hand of queries meets another hand of keys.
// - Tasks that share a bias add to copies of its gradient, which are summed in order at the end.
#include "kernels/attention/scores.h"
#include "kernels/lines/lines.h"
#include "kernels/registry.h"

namespace lamella::attention {
namespace {

constexpr Index kMostPanels = 8;
// The copies of a bias's gradient hold at most this many floats, unless there is only one.
constexpr Index kCopiedFloats = 1 << 19;

// Dividing `grad` by each query's sum of weights saves dividing each weight.
struct Panel {
  Queries queries;
  // sum(grad * result), so divided.
  alignas(kCacheLine) float means[kPanel];
  // The scaled q and the divided grad, as packed rows.
  Rows<float> q, grad;
  float *grad_tile, *dq_tile;
  bool started;
};

// What one head of one sample writes.
struct Gradients {
  Rows<float> q, k, v, bias;
};

class Backward : public Problem {
 public:
  explicit Backward(const Settings& settings)
      : Problem(settings),
        result_(declare(settings, "result", {batch, heads, queries, values})),
        statistics_(input(product({batch, heads, queries, 2}))),
        grad_(declare(settings, "grad", {batch, heads, queries, values})),
        dq_(declare(settings, "q_gradient", {batch, heads, queries, features}, true)),
        dk_(declare(settings, "k_gradient", {batch, groups, keys, features}, true)),
        dv_(declare(settings, "v_gradient", {batch, groups, keys, values}, true)),
        dbias_(declare(settings, "bias_gradient", {batch, heads, queries, keys}, true)) {
    cut_into_tasks();
    if (copies_ > 1) copies_area_ = shared.add(product({copies_ - 1, bias_floats_}));
  }

  void run(const Run& run) const override {
    for (Index copy = 0; copy < copies_ && is_summed_ && !is_cleared_by_tasks(); ++copy) {
      float* sums = bias_copy(run, copy);
      stream(run, bias_floats_,
             [=](Index at, auto lanes) LAMELLA_LAMBDA { store(sums + at, Vec{}, lanes); });
    }
    for (Index round = 0; round < rounds_; ++round) {
      run.for_each(samples_.parts() * groups_.parts() * rounds_,
                   [&](Index task, std::byte* scratch) { run_task(run, task, round, scratch); });
    }
    if (copies_ > 1) sum_copies(run);
  }

 private:
  void cut_into_tasks() {
    const Index work = product({heads / groups, queries, keys, features + values});
    const Index least = ceil_div(kTaskWork / 2, work);
    groups_ = Split::even(groups, least);
    samples_ = Split::even(batch, ceil_div(least, groups));
    Index allowed =
        std::clamp<Index>(kCopiedFloats / std::max<Index>(bias_floats_, 1), 1, kEnoughTasks);
    if (across_samples_) {
      const Index enough = across_heads_ ? allowed : ceil_div(kEnoughTasks, groups_.parts());
      samples_.size = std::max(samples_.size, ceil_div(batch, std::min(allowed, enough)));
      copies_ = samples_.parts(), allowed /= copies_;
    }
    if (across_heads_) {
      allowed = std::min(allowed, ceil_div(kEnoughTasks, samples_.parts()));
      groups_.size = std::max(groups_.size, ceil_div(groups, allowed));
      copies_ *= groups_.parts();
    }
    // Each round packs the queries again, which a hand of two blocks of keys repays.
    rounds_ = std::min({kEnoughTasks / (samples_.parts() * groups_.parts()), blocks_.parts(),
                        key_blocks.parts() / 2});
    rounds_ = std::max<Index>(rounds_, 1);
  }

  // Whether each task has a whole copy of the bias's gradient to itself.
  bool is_cleared_by_tasks() const {
    return copies_ == samples_.parts() * groups_.parts() && rounds_ == 1;
  }

  float* bias_copy(const Run& run, Index copy) const {
    return copy ? copies_area_.in(run.shared) + (copy - 1) * bias_floats_ : run.at(dbias_.operand);
  }

  void sum_copies(const Run& run) const {
    const Split split = Split::even(bias_floats_, 2 * kTaskFloats / copies_, kLineFloats);
    run.for_each(split.parts(), [&](Index task, std::byte*) {
      const Range own = split[task];
      for (Index copy = 1; copy < copies_; ++copy)
        write_rows({bias_copy(run, 0) + own.first, 0}, {bias_copy(run, copy) + own.first, 0}, 1,
                   own.count, true);
    });
  }

  void run_task(const Run& run, Index task, Index round, std::byte* scratch) const {
    const Index hand = pop_digit(task, rounds_), group_part = pop_digit(task, groups_.parts());
    const Range own = groups_[group_part];
    Index copy = across_samples_ ? task : 0;
    if (across_heads_) copy = copy * groups_.parts() + group_part;
    float* dbias = bias_copy(run, copy);
    if (is_summed_ && is_cleared_by_tasks()) std::fill_n(dbias, bias_floats_, 0.f);
    const Index sharing = heads / groups;
    for (Index sample = samples_[task].first; sample < samples_[task].end(); ++sample) {
      for (Index head = own.first * sharing; head < own.end() * sharing; ++head) {
        const Gradients out{dq_.in(run, sample, head), dk_.in(run, sample, head / sharing),
                            dv_.in(run, sample, head / sharing), dbias_.in(dbias, sample, head)};
        for (Index part = hand; part < blocks_.parts(); part += rounds_) {
          const bool is_first = round == 0 && part == hand && head % sharing == 0;
          const Visit visit{sample,    head,     blocks_[part], (hand + round) % rounds_,
                            round > 0, !is_first};
          visit_keys(run, visit, out, scratch);
          if (blocks_.parts() > 1) run.check_interrupt();
        }
      }
    }
  }

  // A block of queries with a hand of keys, and whether their gradients have been written before.
  struct Visit {
    Index sample, head;
    Range block;
    Index key_hand;
    bool adds_to_queries, adds_to_keys;
  };

  void visit_keys(const Run& run, const Visit& visit, const Gradients& out,
                  std::byte* scratch) const {
    const Head head = head_at(run, visit.sample, visit.head);
    const Range active = without_idle_ends(run, visit);
    const Range idle[] = {{visit.block.first, active.first - visit.block.first},
                          {active.end(), visit.block.end() - active.end()}};
    const Split cut{active.count, kPanel};
    Panel panels[kMostPanels];
    for (Index n = 0; n < cut.parts(); ++n) {
      const Range own{active.first + cut[n].first, cut[n].count};
      load_panel(run, visit, head, own, panels_area_.in(scratch) + n * panel_floats_, panels[n]);
    }
    Keys packed(*this, areas_, scratch);
    const Rows<float> dk{dk_area_.in(scratch), packed.k.step};
    const Rows<float> dv{dv_area_.in(scratch), packed.v.step};
    for (Index part = visit.key_hand; part < key_blocks.parts(); part += rounds_) {
      const Range block = key_blocks[part];
      const Index seen = !active.count ? 0 : causal ? active.end() - block.first : block.count;
      packed.pack(head, {block.first, std::clamp<Index>(seen, 0, block.count)});
      std::fill(dk[0], dk[packed.count() + kRowGranule], 0.f);
      std::fill(dv[0], dv[packed.count() + kRowGranule], 0.f);
      for (Index n = 0; n < cut.parts(); ++n) {
        const Range live = packed.score(head, panels[n].queries, true);
        float* changes = changes_area_.in(scratch);
        if (live.count) differentiate(packed, live, panels[n], changes, dk, dv);
        if (out.bias.data)
          write_bias(out.bias, packed, block, live, panels[n].queries.range, changes);
      }
      for (const Range& own : idle)
        if (out.bias.data && !is_summed_) clear(out.bias, own, block);
      write_keys(out.k, dk, features, packed, block, visit.adds_to_keys);
      write_keys(out.v, dv, values, packed, block, visit.adds_to_keys);
    }
    for (Index n = 0; n < cut.parts(); ++n) {
      const Range own = panels[n].queries.range;
      if (!panels[n].started) std::fill_n(panels[n].dq_tile, tile_floats(features), 0.f);
      store_tile(out.q.from(own.first), panels[n].dq_tile, own.count, features, scale,
                 visit.adds_to_queries);
    }
    for (const Range& own : idle)
      if (!visit.adds_to_queries) clear(out.q, own, {0, features});
  }

  // A query adds nothing if its gradient is zero, as that of padding is, and its result is finite.
  Range without_idle_ends(const Run& run, const Visit& visit) const {
    const Rows<float> results = result_.in(run, visit.sample, visit.head);
    const Rows<float> grads = grad_.in(run, visit.sample, visit.head);
    const auto is_idle = [&](Index query) {
      Vec bits{};
      for_vectors(values, [&](Index at, auto lanes) LAMELLA_LAMBDA {
        bits = bit_or(bits,
                      fma(0.f, load(results[query] + at, lanes), load(grads[query] + at, lanes)));
      });
      return !any_nonzero(bits);
    };
    Index first = visit.block.first, end = visit.block.end();
    while (first < end && is_idle(end - 1)) --end;
    while (first < end && is_idle(first)) ++first;
    if (first == end) return {first, 0};
    // With the vectors of the forward pass, the scores come out as the same bits.
    first -= first % kLanes;
    return {first, std::min(round_up(end, kLanes), visit.block.end()) - first};
  }

  void load_panel(const Run& run, const Visit& visit, const Head& head, Range own, float* memory,
                  Panel& panel) const {
    panel.queries.pack(*this, head, own, memory);
    panel.dq_tile = memory + tile_floats(features);
    panel.grad_tile = panel.dq_tile + tile_floats(features);
    panel.q = {panel.grad_tile + tile_floats(values), packed_step(features)};
    panel.grad = {panel.q[kPanel], packed_step(values)};
    panel.started = false;
    const Rows<float> results = result_.in(run, visit.sample, visit.head).from(own.first);
    const Rows<float> grads = grad_.in(run, visit.sample, visit.head).from(own.first);
    const float* statistics =
        run.at(statistics_) + 2 * (first_query(visit.sample, visit.head) + own.first);
    const Rows<const float> q = head.q.from(own.first);
    const Rows<float> own_q = panel.q, own_grad = panel.grad;
    const float factor = scale, kept = gain;
    with_width(features, [&](auto width) LAMELLA_LAMBDA {
      for (Index row = 0; row < own.count; ++row) {
        along_row(width, [&](Index at, auto lanes) LAMELLA_LAMBDA {
          store(own_q[row] + at, load(q[row] + at, lanes) * factor);
        });
      }
    });
    with_width(values, [&](auto width) LAMELLA_LAMBDA {
      for (Index row = 0; row < own.count; ++row) {
        const float inverse = statistics[2 * row + 1], share = inverse * kept;
        Vec sum{};
        along_row(width, [&](Index at, auto lanes) LAMELLA_LAMBDA {
          const Vec x = load(grads[row] + at, lanes);
          sum = fma(x, load(results[row] + at, lanes), sum);
          store(own_grad[row] + at, x * share);
        });
        panel.queries.largest[row] = statistics[2 * row];
        panel.means[row] = lane_sum(sum)[0] * inverse;
      }
    });
    // A query that sees no key adds nothing, whatever it or its gradient holds.
    for (Index row = 0; row < own.count; ++row) {
      if (statistics[2 * row + 1] != 0) continue;
      clear(own_q, {row, 1}, {0, features}), clear(own_grad, {row, 1}, {0, values});
      panel.means[row] = 0;
    }
    std::fill(panel.means + own.count, panel.means + kPanel, 0.f);
    float* largest = panel.queries.largest;
    std::fill(largest + own.count, largest + kPanel, largest[own.count - 1]);
    load_tile(panel.grad_tile, panel.grad, own.count, values, 1);
  }

  // Adds to dq, dk and dv, and leaves ds in `changes`.
  void differentiate(const Keys& packed, Range live, Panel& panel, float* changes, Rows<float> dk,
                     Rows<float> dv) const {
    const Index count = panel.queries.range.count;
    float* const weights = packed.scores;
    multiply(plain(packed.v.from(live.first)), tile_at(panel.grad_tile), tile_at(changes),
             live.count, count, values, false);
    if (dropout > 0) packed.drop(changes, panel.queries, live);
    for (Index lane = 0; lane < count; lane += kLanes) {
      const Vec largest = load(panel.queries.largest + lane), mean = load(panel.means + lane);
      for (Index at = lane; at < live.count * kPanel; at += kRowGranule * kPanel) {
        Vec own[kRowGranule];
        LAMELLA_UNROLL
        for (int n = 0; n < kRowGranule; ++n) own[n] = load(weights + at + n * kPanel) - largest;
        exponentiate(own);
        LAMELLA_UNROLL
        for (int n = 0; n < kRowGranule; ++n) {
          store(weights + at + n * kPanel, own[n]);
          store(changes + at + n * kPanel, own[n] * (load(changes + at + n * kPanel) - mean));
        }
      }
    }
    std::fill(changes + live.count * kPanel, changes + round_up(live.count, kRowGranule) * kPanel,
              0.f);
    if (dropout > 0) packed.drop(weights, panel.queries, live);
    packed.clear_filled(changes, panel.queries, live);
    multiply(plain(tile_at(weights)), panel.grad, dv.from(live.first), live.count, values, count,
             true);
    multiply(plain(tile_at(changes)), panel.q, dk.from(live.first), live.count, features, count,
             true);
    multiply(transposed(packed.k.from(live.first)), tile_at(changes), tile_at(panel.dq_tile),
             features, count, live.count, panel.started);
    panel.started = true;
  }

  void write_bias(Rows<float> dbias, const Keys& packed, Range block, Range live, Range own,
                  float* changes) const {
    const Index first = live.count ? packed.place(live.first) : block.end();
    const Index end = live.count ? packed.place(live.end() - 1) + 1 : first;
    // The rows move apart, to where they would be if no key were masked.
    for (Index row = live.count - 1, next = end - first; row >= 0 && next > row + 1; --row) {
      const Index to = packed.place(live.first + row) - first;
      std::fill(changes + (to + 1) * kPanel, changes + next * kPanel, 0.f);
      if (to != row) std::copy_n(changes + row * kPanel, kPanel, changes + to * kPanel);
      next = to;
    }
    store_tile({dbias[own.first] + first, dbias.step}, changes, own.count, end - first, 1,
               is_summed_);
    if (is_summed_) return;
    clear(dbias, own, {block.first, first - block.first});
    clear(dbias, own, {end, block.end() - end});
  }

  // Puts each run of packed keys in its place.
  static void write_keys(Rows<float> target, Rows<const float> sums, Index columns,
                         const Keys& packed, Range block, bool add) {
    Index next = block.first;
    for (Index row = 0, count; row < packed.count(); row += count) {
      const Index key = packed.place(row), left = packed.count() - row;
      count = packed.place(row + left - 1) - key < left ? left : 1;
      while (count < left && packed.place(row + count) == key + count) ++count;
      if (!add) clear(target, {next, key - next}, {0, columns});
      write_rows(target.from(key), sums.from(row), count, columns, add);
      next = key + count;
    }
    if (!add) clear(target, {next, block.end() - next}, {0, columns});
  }

  const View result_;
  const int statistics_;
  const View grad_, dq_, dk_, dv_, dbias_;

  const Index bias_floats_ = operands[dbias_.operand].count;
  const bool across_samples_ = bias_floats_ && batch > 1 && !dbias_.sample_step;
  const bool across_heads_ = bias_floats_ && heads > 1 && !dbias_.head_step;
  const bool is_summed_ =
      across_samples_ || across_heads_ || (bias_floats_ && queries > 1 && !dbias_.row_step);
  const Split blocks_ = query_blocks(kMostPanels);
  Split samples_, groups_;
  Index rounds_ = 1, copies_ = 1;

  const Index panel_floats_ = 2 * tile_floats(features) + tile_floats(values) +
                              kPanel * (packed_step(features) + packed_step(values));
  const Area<float> panels_area_ = per_worker.add(product({blocks_.size / kPanel, panel_floats_}));
  const Keys::Areas areas_{per_worker, *this};
  const Area<float> changes_area_ = per_worker.add(tile_floats(kTileRows));
  const Area<float> dk_area_ = per_worker.add(product({packed_rows(*this), packed_step(features)}));
  const Area<float> dv_area_ = per_worker.add(product({packed_rows(*this), packed_step(values)}));
  Area<float> copies_area_;
};

const Registration registration("attention_gradient", construct<Backward>);

}  // namespace
}  // namespace lamella::attention
