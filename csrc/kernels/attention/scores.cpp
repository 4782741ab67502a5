#include "kernels/attention/scores.h"

#include <cfloat>

#include "kernels/gemm/idle_lines.h"
#include "kernels/lines/lines.h"

namespace lamella::attention {
namespace {

// Dropout's arithmetic is modulo 2^24. Here it is in the upper bits of a word, which wrap alike.
constexpr float kLots = 0x1p24f;

std::uint32_t lot(float uniform) {
  return uniform >= 0 && uniform < 1 ? static_cast<std::uint32_t>(uniform * kLots) : 0;
}

// As integers, magnitudes keep their order, and NaN comes after infinity.
LAMELLA_INLINE IntVec magnitude_bits(Vec x) { return (IntVec)x & 0x7FFFFFFF; }
LAMELLA_INLINE IntVec larger_bits(IntVec a, IntVec b) { return a > b ? a : b; }

LAMELLA_INLINE float largest_lane(IntVec bits) {
  return across_lanes((Vec)bits, [](Vec a, Vec b) LAMELLA_LAMBDA {
    return (Vec)larger_bits((IntVec)a, (IntVec)b);
  })[0];
}

// Copies the rows at these places side by side, and gives their largest magnitude.
float pack_rows(Rows<float> target, Rows<const float> source, const std::int32_t* places,
                Index count, Index columns) {
  IntVec largest{};
  with_width(columns, [&](auto width) LAMELLA_LAMBDA {
    for (Index row = 0; row < count; ++row) {
      const float* from = source[places[row]];
      float* to = target[row];
      along_row(width, [&](Index at, auto lanes) LAMELLA_LAMBDA {
        const Vec x = load(from + at, lanes);
        largest = larger_bits(largest, magnitude_bits(x));
        store(to + at, x);
      });
    }
  });
  return largest_lane(largest);
}

// Calls `body(row, lane)` for each vector of a tile.
template <class Body>
LAMELLA_INLINE void for_tile(Index rows, Index queries, const Body& body) {
  for (Index row = 0; row < rows; ++row) {
    LAMELLA_UNROLL
    for (Index lane = 0; lane < kPanel; lane += kLanes)
      if (lane < queries) body(row, lane);
  }
}

}  // namespace

void Queries::pack(const Problem& problem, const Head& head, Range own, float* tile) {
  range = own, features = tile;
  load_tile(tile, head.q.from(own.first), own.count, problem.features, problem.scale);
  for (Index lane = 0; head.bias.data && lane < own.count; lane += kLanes) {
    Vec sum{};
    for (Index row = 0; row < problem.features; ++row)
      sum += (Vec)magnitude_bits(load(tile + row * kPanel + lane));
    store(norms + lane, sum);
  }
  for (Index lane = 0; head.query_noise && lane < kPanel; ++lane) {
    const float* pair = head.query_noise + 2 * (own.first + std::min(lane, own.count - 1));
    noise[0][lane] = lot(pair[0]) << 8, noise[1][lane] = 2 * lot(pair[1]) + 1;
  }
}

Keys::Areas::Areas(Scratch& scratch, const Problem& problem)
    : k(scratch.add(product({packed_rows(problem), packed_step(problem.features)}))),
      v(scratch.add(product({packed_rows(problem), packed_step(problem.values)}))),
      scores(scratch.add(tile_floats(kTileRows))),
      bias(scratch.add(tile_floats(kTileRows))) {}

Keys::Keys(const Problem& problem, const Areas& areas, std::byte* scratch)
    : k{areas.k.in(scratch), packed_step(problem.features)},
      v{areas.v.in(scratch), packed_step(problem.values)},
      scores(areas.scores.in(scratch)),
      problem_(problem),
      bias_(areas.bias.in(scratch)) {}

// A bias of -inf hides a key as a mask does, except that it lets NaN through.
bool Keys::is_padding(const Head& head, Index key) const {
  return head.bias[0][key * head.bias_key_step] == -INFINITY &&
         all_finite(head.k[key], problem_.features) && all_finite(head.v[key], problem_.values);
}

void Keys::pack(const Head& head, Range block) {
  const bool bias_by_key = head.bias.data && head.bias.step == 0;
  block_ = block, count_ = 0;
  biased_ = head.bias.data && (!bias_by_key || problem_.fill == 0);
  for (Index key = block.first; key < block.end(); ++key) {
    if ((head.mask && !head.mask[key]) || (bias_by_key && is_padding(head, key))) continue;
    if (bias_by_key && head.bias[0][key * head.bias_key_step] != 0) biased_ = true;
    places_[count_++] = key - block.first;
  }
  bound_ = pack_rows(k, head.k.from(block.first), places_, count_, problem_.features);
  const float largest_value =
      pack_rows(v, head.v.from(block.first), places_, count_, problem_.values);
  if (!std::isfinite(bound_) || !std::isfinite(largest_value)) bound_ = NAN;
  for (Index packed = 0; head.query_noise && packed < count_; ++packed) {
    const float* pair = head.key_noise + 2 * place(packed);
    noise_[packed][0] = lot(pair[0]) << 8, noise_[packed][1] = 2 * lot(pair[1]);
  }
}

Index Keys::count_up_to(Index query) const {
  if (!problem_.causal || query + 1 >= block_.end()) return count_;
  return std::upper_bound(places_, places_ + count_, query - block_.first) - places_;
}

void Keys::load_bias(const Head& head, const Queries& queries, Index count) {
  const Range own = queries.range;
  const Index columns = places_[count - 1] + 1, step = head.bias_key_step;
  const Rows<const float> bias{head.bias[own.first] + block_.first * step, head.bias.step};
  if (bias.step == 0) {
    for_tile(columns, own.count, [&](Index row, Index lane) LAMELLA_LAMBDA {
      store(bias_ + row * kPanel + lane, splat(bias.data[row * step]));
    });
    return;
  }
  load_tile(bias_, bias, own.count, step ? columns : 1, 1);
  for (Index row = 1; !step && row < columns; ++row)
    std::copy_n(bias_, kPanel, bias_ + row * kPanel);
}

// A product is at most the query's norm times `bound_`. So a key's weight is sure to be 0 if its
// bias is low enough, whether it is -inf, the lowest float or -1e4. Such keys are cut off both
// ends. Where anything is not finite, no comparison holds and none is.
Range Keys::trimmed(const Queries& queries, Index count, bool final) const {
  const Range own = queries.range;
  const Index seen_by_all = final ? 0 : count_up_to(own.first);
  Vec floors[kPanel / kLanes];
  for (Index lane = 0; lane < own.count; lane += kLanes) {
    const Vec reach = load(queries.norms + lane) * (bound_ * 1.01f);
    // Any score is a lower bound of the largest, and padding is at one end or the other.
    Vec top = load(queries.largest + lane);
    if (seen_by_all) {
      for (const Index packed : {Index{0}, seen_by_all / 2, seen_by_all - 1})
        top = larger(load(bias_of(packed) + lane) - reach, top);
    }
    floors[lane / kLanes] = larger(splat(-FLT_MAX), top - reach - kNegligible) + reach * 0;
  }
  const auto matters = [&](Index packed) {
    IntVec above{};
    for (Index lane = 0; lane < own.count; lane += kLanes)
      above |= ~(load(bias_of(packed) + lane) < floors[lane / kLanes]);
    return any_nonzero((Vec)above);
  };
  Index first = 0;
  while (count > 0 && !matters(count - 1)) --count;
  while (first < count && !matters(first)) ++first;
  return {first, count - first};
}

Range Keys::score(const Head& head, const Queries& queries, bool final) {
  const Range own = queries.range;
  Range run{0, count_up_to(own.end() - 1)};
  if (run.count && biased_) {
    load_bias(head, queries, run.count);
    run = trimmed(queries, run.count, final);
  }
  if (!run.count) return run;
  float* const tile = scores;
  multiply(plain(k.from(run.first)), tile_at(queries.features), tile_at(tile), run.count, own.count,
           problem_.features, false);
  if (biased_) {
    const float fill = problem_.fill, *biases = bias_;
    const std::int32_t* places = places_ + run.first;
    specialise(
        [&](auto fills) {
          for_tile(run.count, own.count, [=](Index row, Index lane) LAMELLA_LAMBDA {
            float* score = tile + row * kPanel + lane;
            const Vec bias = load(biases + places[row] * kPanel + lane);
            const Vec sum = load(score) + bias;
            store(score, fills ? (bias == fill ? bias : sum) : sum);
          });
        },
        fill == fill);
  }
  for (Index key = std::max(count_up_to(own.first), run.first); key < run.end(); ++key) {
    const IntVec earlier = splat_int(place(key) - own.first);
    for_tile(1, own.count, [&](Index, Index lane) LAMELLA_LAMBDA {
      float* score = tile + (key - run.first) * kPanel + lane;
      const IntVec query = lane_numbers(Lanes{}) + splat_int(lane);
      store(score, query < earlier ? splat(-INFINITY) : load(score));
    });
  }
  std::fill(tile + run.count * kPanel, tile + round_up(run.count, kRowGranule) * kPanel, -INFINITY);
  return run;
}

void Keys::drop(float* tile, const Queries& queries, Range run) const {
  // At a probability of 1 it is the gain that is 0. Adding 2^31 lets signed words be compared.
  const std::uint32_t dropped = std::min<double>(problem_.dropout * kLots, kLots - 1);
  const IntVec least = (IntVec)(WordVec{} + ((dropped << 8) ^ 0x80000000u));
  for (Index lane = 0; lane < queries.range.count; lane += kLanes) {
    WordVec first, second;
    std::memcpy(&first, queries.noise[0] + lane, sizeof first);
    std::memcpy(&second, queries.noise[1] + lane, sizeof second);
    first += 0x80000000u;  // Times an odd number, it is still 2^31.
    float* weight = tile + lane;
    for (Index key = run.first; key < run.end(); ++key, weight += kPanel) {
      const IntVec lots = (IntVec)((first + noise_[key][0]) * (second + noise_[key][1]));
      store(weight, lots < least ? Vec{} : load(weight));
    }
  }
}

void Keys::clear_filled(float* tile, const Queries& queries, Range run) const {
  const float fill = problem_.fill;
  if (!biased_ || fill != fill) return;
  for_tile(run.count, queries.range.count, [&](Index row, Index lane) LAMELLA_LAMBDA {
    float* at = tile + row * kPanel + lane;
    store(at, load(bias_of(run.first + row) + lane) == fill ? Vec{} : load(at));
  });
}

}  // namespace lamella::attention
