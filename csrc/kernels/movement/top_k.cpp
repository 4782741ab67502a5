// The positions of the largest values on each line: the first one, or the first k in order.
#include <limits>

#include "kernels/registry.h"
#include "kernels/tasks.h"

namespace lamella {
namespace {

using Key = std::int32_t;

// Below the key of every float.
constexpr Key kNoKey = std::numeric_limits<Key>::min();

// Integers in the order of the floats, or in reverse. The two zeros tie, and NaN is above all.
LAMELLA_INLINE IntVec keys_of(Vec x, bool largest) {
  const IntVec size = (IntVec)x & 0x7FFFFFFF, negative = ((IntVec)x >> 31) ^ (largest ? 0 : -1);
  return size > 0x7F800000 ? splat_int(0x7FFFFFFF) : (size ^ negative) - negative;
}

// The other lanes get kNoKey.
template <class Count>
LAMELLA_INLINE IntVec load_keys(const float* x, Count lanes, bool largest) {
  const IntVec keys = keys_of(load(x, lanes), largest);
  return lanes == kLanes ? keys : lane_numbers(Lanes{}) < splat_int(lanes) ? keys : kNoKey;
}

LAMELLA_INLINE IntVec load_keys(const Key* keys) { return load_ints(keys, Full{}); }

Index checked_length(const Settings& settings) {
  const Index length = settings.count("length");
  require(length < (Index{1} << 30), "the lines are too long");
  return length;
}

// x is (outer, length, inner), and the result (outer, inner).
class ArgExtremum : public Kernel {
 public:
  explicit ArgExtremum(const Settings& settings)
      : outer_(settings.count("outer")),
        length_(checked_length(settings)),
        inner_(settings.count("inner")),
        largest_(settings.flag("largest")) {}

  void run(const Run& run) const override {
    const Split columns = Split::even(inner_, 2 * kTaskFloats / length_, kLineFloats);
    const Split blocks = Split::even(outer_, 2 * kTaskFloats / (length_ * columns.largest()));
    run.for_each(blocks.parts() * columns.parts(), [&](Index task, std::byte*) {
      const Range part = columns[pop_digit(task, columns.parts())];
      for (Index block = blocks[task].first; block < blocks[task].end(); ++block) {
        const float* x = run.at(x_) + block * length_ * inner_ + part.first;
        Index* positions = run.at<Index>(positions_) + block * inner_ + part.first;
        inner_ == 1 ? along(x, positions) : across(x, part.count, positions);
      }
    });
  }

 private:
  struct Leaders {
    IntVec keys = splat_int(kNoKey), positions{};

    LAMELLA_INLINE void meet(IntVec others, Index position) {
      positions = others > keys ? splat_int(position) : positions;
      keys = others > keys ? others : keys;
    }
  };

  // One dense line.
  void along(const float* x, Index* position) const {
    Leaders best;
    for_vectors(length_, [&](Index at, auto lanes)
                             LAMELLA_LAMBDA { best.meet(load_keys(x + at, lanes, largest_), at); });
    const IntVec positions = best.positions + lane_numbers(Lanes{});
    Index winner = std::numeric_limits<Index>::min();
    for (int lane = 0; lane < kLanes; ++lane) {
      winner = std::max(winner, Index{best.keys[lane]} * (Index{1} << 32) + ~Word(positions[lane]));
    }
    *position = ~static_cast<Word>(winner);
  }

  // A line for each lane.
  void across(const float* x, Index count, Index* positions) const {
    for_vectors(count, [&](Index at, auto lanes) LAMELLA_LAMBDA {
      Leaders best;
      for (Index step = 0; step < length_; ++step) {
        best.meet(keys_of(load(x + step * inner_ + at, lanes), largest_), step);
      }
      for (Index lane = 0; lane < lanes; ++lane) positions[at + lane] = best.positions[lane];
    });
  }

  using Word = std::uint32_t;

  const Index outer_, length_, inner_;
  const bool largest_;
  const int x_ = input(product({outer_, length_, inner_}));
  const int positions_ = output<Index>(outer_ * inner_);
};

// Calls `body(i, rank)` for each key: how many are larger, or are equal and come before it. That is
// count * count comparisons, but in vectors and with no branch. A vector may run over the end.
template <class Body>
LAMELLA_INLINE void for_ranks(const Key* keys, Index count, const Body& body) {
  for (Index first = 0; first < count; first += kLanes) {
    const Index end = std::min(first + kLanes, count);
    const IntVec own = load_keys(keys + first), lanes = lane_numbers(Lanes{}) + splat_int(first);
    IntVec ranks = splat_int(first);
    LAMELLA_UNROLL_FEW
    for (Index other = 0; other < first; ++other) ranks += own > keys[other];  // True is -1.
    for (Index other = first; other < end; ++other) {
      ranks -= (own < keys[other]) | ((own == keys[other]) & (lanes > splat_int(other)));
    }
    LAMELLA_UNROLL_FEW
    for (Index other = end; other < count; ++other) ranks -= own < keys[other];
    for (Index i = first; i < end; ++i) body(i, ranks[i - first]);
  }
}

// x is (lines, length), and the result (lines, k).
class TopK : public Kernel {
 public:
  explicit TopK(const Settings& settings)
      : lines_(settings.count("lines")),
        length_(checked_length(settings)),
        k_(settings.count("k")) {
    require(k_ <= length_, "k is larger than a line");
  }

  void run(const Run& run) const override {
    const Split tasks = Split::even(lines_, kTaskFloats / (2 * length_));
    run.for_each(tasks.parts(), [&](Index task, std::byte* scratch) {
      for (Index line = tasks[task].first; line < tasks[task].end(); ++line) {
        select(run.at(x_) + line * length_, scratch, run.at<Index>(result_) + line * k_);
      }
    });
  }

 private:
  // Up to here, ranking by comparing all pairs is faster than sorting.
  static constexpr Index kMostRanked = 384;

  void select(const float* x, std::byte* scratch, Index* result) const {
    Key *keys = keys_.in(scratch), *positions = positions_.in(scratch);
    for_vectors(length_, [&](Index at, auto lanes) LAMELLA_LAMBDA {
      store_ints(keys + at, load_keys(x + at, lanes, true), Full{});
      store_ints(positions + at, lane_numbers(Lanes{}) + splat_int(at), Full{});
    });
    const Index groups = round_up(2 * k_, kLanes);
    const bool sifting = 2 * groups <= length_ && groups <= kMostRanked;
    const Index count = sifting ? sift(keys, positions, groups) : length_;
    Index* ranked = ranked_.in(scratch);
    if (count <= kMostRanked) {
      for_ranks(keys, count, [=](Index i, Index rank) { ranked[rank] = positions[i]; });
      std::copy_n(ranked, k_, result);
      return;
    }
    for (Index i = 0; i < count; ++i) ranked[i] = -Index{keys[i]} * (Index{1} << 32) + positions[i];
    std::nth_element(ranked, ranked + k_ - 1, ranked + count);
    std::sort(ranked, ranked + k_);
    for (Index rank = 0; rank < k_; ++rank) result[rank] = ranked[rank] & 0xFFFFFFFF;
  }

  // Moves a few more than the k best to the front, in their order, and returns how many. The line
  // is dealt out to groups, and nothing below the k-th best of their maxima can be among the k.
  Index sift(Key* keys, Key* positions, Index groups) const {
    Key maxima[kMostRanked], bar = kNoKey;
    for (Index group = 0; group < groups; group += kLanes) {
      IntVec best = splat_int(kNoKey);
      for (Index at = group; at < length_; at += groups) {
        const IntVec next = load_keys(keys + at);
        best = next > best ? next : best;
      }
      store_ints(maxima + group, best, Full{});
    }
    for_ranks(maxima, groups, [&](Index i, Index rank) { bar = rank == k_ - 1 ? maxima[i] : bar; });
    Index count = 0;
    for (Index at = 0; at < length_; at += kLanes) {
      const IntVec next = load_keys(keys + at);
      if (!any_nonzero((Vec)(next >= bar))) continue;
      LAMELLA_UNROLL
      for (int lane = 0; lane < kLanes; ++lane) {
        keys[count] = next[lane], positions[count] = static_cast<Key>(at + lane);
        count += next[lane] >= bar;
      }
    }
    return count;
  }

  const Index lines_, length_, k_;
  const int x_ = input(product({lines_, length_})), result_ = output<Index>(product({lines_, k_}));
  const Area<Key> keys_ = per_worker.add<Key>(length_), positions_ = per_worker.add<Key>(length_);
  const Area<Index> ranked_ = per_worker.add<Index>(length_);
};

const Registration arg_extremum{"arg_extremum", construct<ArgExtremum>};
const Registration top_k{"top_k", construct<TopK>};

}  // namespace
}  // namespace lamella
