#include "kernels/conv/drain.h"

namespace lamella {
namespace {

// Some short lines of a box. They are drained a vector or two of channels at a time, so what
// belongs to a channel stays in registers, and the cells stay in the cache for their next vectors.
struct Cells {
  const float* from;
  Index at;                                // in the image
  Index lines, from_line_step, line_step;  // The steps are in the result and in the image.
  Index count, from_step, step;
  Range channels;
  float *target, *sums;
};

// One vector of a cell's channels. The last of a ragged cell steps back to be whole, since a store
// of part of a vector is slow. Its first lanes are then `repeated`.
template <class Count>
struct ChannelColumn {
  Index first;
  Count lanes;
  Index repeated;
};

// Two sums for each channel, to be added to the rows of `Cells::sums`.
struct Sums {
  Vec plain{}, products{};

  LAMELLA_INLINE void add(Vec value, Vec factor) {
    plain += value;
    products = fma(value, factor, products);
  }

  template <class Count>
  LAMELLA_INLINE void hand_over(const Cells& cells, const ChannelColumn<Count>& column) const {
    const IntVec fresh = lane_numbers(Lanes{}) >= splat_int(column.repeated);
    float* row = cells.sums + column.first;
    store(row, load(row) + (fresh ? plain : Vec{}));
    row += round_up(cells.channels.count, kLanes);
    store(row, load(row) + (fresh ? products : Vec{}));
  }
};

// A drain of one column gives the value to store at `at`, from the result. With `kSumsShowAll`, any
// value that is not finite shows in its sums.
template <bool Add, bool Relu, bool Moments>
struct ValueDrain {
  static constexpr bool kSums = Moments, kSumsShowAll = Moments;
  const float* addend;
  Vec bias, centre;
  Sums sums;

  template <class Count>
  LAMELLA_INLINE ValueDrain(const Cells& cells, const Finish& finish,
                            const ChannelColumn<Count>& column)
      : addend(finish.addend),
        bias(finish.bias ? load(finish.bias + cells.channels.first + column.first, column.lanes)
                         : Vec{}),
        centre(Moments ? load(finish.centres + column.first) : Vec{}) {}

  template <class Count>
  LAMELLA_INLINE Vec operator()(Vec value, Index at, Count lanes) {
    if (Moments) sums.add(value - centre, value - centre);
    value += bias;
    if (Add) value += load(addend + at, lanes);
    return Relu ? relu(value) : value;
  }
};

template <bool Add, bool Stored, bool WithSums, bool OnlySums = false, class Rectify = Rectifier>
struct GradientDrain {
  static constexpr bool kSums = WithSums, kSumsShowAll = false;
  const float *addend, *activation, *values;
  Affine::Lanes norm;
  Rectify rectify;
  Sums sums;

  template <class Count>
  LAMELLA_INLINE GradientDrain(const Cells& cells, const Finish& finish,
                               const ChannelColumn<Count>& column)
      : addend(finish.addend),
        activation(finish.activation),
        values(finish.x),
        norm(WithSums ? finish.norm.at(cells.channels.first + column.first) : Affine::Lanes{}),
        rectify(finish.norm.bend) {}

  template <class Count>
  LAMELLA_INLINE Vec operator()(Vec grad, Index at, Count lanes) {
    if (Add) grad += load(addend + at, lanes);
    const Vec x = WithSums ? load(values + at, lanes) : Vec{};
    const Vec passed = rectify.pass(grad, Stored ? load(activation + at, lanes) : norm.apply(x));
    if (WithSums) sums.add(passed, x - norm.mean);
    return OnlySums ? grad : passed;
  }
};

// Returns zero, unless some of the result is not finite.
template <class Drain, bool Pair, class Count>
LAMELLA_INLINE Vec drain_columns(const Cells& cells, const Finish& finish,
                                 ChannelColumn<Count> left, ChannelColumn<Count> right) {
  Drain first(cells, finish, left), second(cells, finish, right);
  Vec poison{};
  for (Index line = 0; line < cells.lines; ++line) {
    const float* from = cells.from + line * cells.from_line_step;
    const Index start = cells.at + line * cells.line_step, end = start + cells.count * cells.step;
    for (Index at = start; at != end; at += cells.step, from += cells.from_step) {
      const auto pass = [&](Drain& drain, const ChannelColumn<Count>& column) LAMELLA_LAMBDA {
        const Vec value = load(from + column.first);
        if (!Drain::kSumsShowAll) poison = bit_or(poison, value - value);
        store(cells.target + at + column.first, drain(value, at + column.first, column.lanes),
              column.lanes);
      };
      pass(first, left);
      if (Pair) pass(second, right);
    }
  }
  if (Drain::kSums) first.sums.hand_over(cells, left);
  if (Drain::kSums && Pair) second.sums.hand_over(cells, right);
  if (!Drain::kSumsShowAll) return poison;
  return bit_or(first.sums.plain - first.sums.plain, second.sums.plain - second.sums.plain);
}

template <class Drain>
Vec drain_cells(const Cells& given, const Finish& finish) {
  const Cells cells = given;
  const Index channels = cells.channels.count;
  if (channels < kLanes) {
    const ChannelColumn<Index> only{0, channels, 0};
    return drain_columns<Drain, false>(cells, finish, only, only);
  }
  const auto column = [&](Index c) LAMELLA_LAMBDA {
    const Index first = std::min(c, channels - kLanes);
    return ChannelColumn<Full>{first, {}, c - first};
  };
  Vec poison{};
  Index c = 0;
  for (; c + kLanes < channels; c += 2 * kLanes) {
    poison =
        bit_or(poison, drain_columns<Drain, true>(cells, finish, column(c), column(c + kLanes)));
  }
  if (c >= channels) return poison;
  return bit_or(poison, drain_columns<Drain, false>(cells, finish, column(c), column(c)));
}

using DrainCells = Vec (*)(const Cells&, const Finish&);

DrainCells loop_for(const Finish& finish) {
  DrainCells loop = drain_cells<ValueDrain<false, false, true>>;
  if (finish.x && !finish.activation && !finish.norm.bend.is_relu()) {
    specialise(
        [&](auto add, auto only_sums) {
          loop = drain_cells<GradientDrain<add, false, true, only_sums, BentRectifier>>;
        },
        finish.addend != nullptr, finish.gates_only_sums);
  } else if (finish.gates_only_sums) {
    specialise([&](auto add) { loop = drain_cells<GradientDrain<add, false, true, true>>; },
               finish.addend != nullptr);
  } else if (finish.activation || finish.x) {
    specialise([&](auto add, auto stored,
                   auto sums) { loop = drain_cells<GradientDrain<add, stored, sums>>; },
               finish.addend != nullptr, finish.activation != nullptr, finish.x != nullptr);
  } else if (!finish.centres) {
    specialise([&](auto add, auto rectify) { loop = drain_cells<ValueDrain<add, rectify, false>>; },
               finish.addend != nullptr, finish.relu);
  }
  return loop;
}

}  // namespace

bool drain(const Grid& result, const Finish& finish, const Image& image, const Region& region,
           float* sums, Prefetcher& prefetcher) {
  const DrainCells loop = loop_for(finish);
  const Extents &extents = result.extents, steps = image.strides(region);
  const Index together = std::clamp<Index>(1024 / steps[3], 8, 64);
  const Split columns = Split::even(extents[3], together);
  const Split rows = Split::even(extents[2], together / columns.size);
  if (finish.x || finish.centres)
    std::fill_n(sums, 2 * round_up(image.channels.count, kLanes), 0.f);
  Vec poison{};
  for (Index n = 0; n < extents[0]; ++n) {
    for (Index z = 0; z < extents[1]; ++z) {
      for (Index y = 0; y < extents[2]; y += rows.size) {
        for (Index x = 0; x < extents[3]; x += columns.size) {
          const Cells cells{result.line(n, z, y) + x * result.strides[3],
                            image.offset(region, n, z, y, x),
                            std::min(rows.size, extents[2] - y),
                            result.strides[2],
                            steps[2],
                            std::min(columns.size, extents[3] - x),
                            result.strides[3],
                            steps[3],
                            image.channels,
                            image.data,
                            sums};
          prefetcher.advance(kDrainWork * cells.lines * cells.count *
                             ceil_div(image.channels.count, kLanes));
          poison = bit_or(poison, loop(cells, finish));
        }
      }
    }
  }
  return !any_nonzero(poison);
}

}  // namespace lamella
