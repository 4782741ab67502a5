#include "kernels/conv/drain.h"

namespace lamella {
namespace {

// A few neighbouring cells. They are drained one vector of channels at a time, so what belongs to a
// channel stays in registers, and the cells stay in the cache for their next vector.
struct Cells {
  const float* from;
  Index from_step;
  Index at, end, step;  // in the image
  Range channels;
  float* target;
  float* sums;
};

template <bool Add, bool Relu>
Vec drain_values(const Cells cells, const Finish& finish) {
  const float *biases = finish.bias, *addend = finish.addend;
  Vec poison{};
  for_vectors(cells.channels.count, [&](Index c, auto lanes) LAMELLA_LAMBDA {
    const Vec bias = biases ? load(biases + cells.channels.first + c, lanes) : Vec{};
    const float* from = cells.from + c;
    for (Index at = cells.at + c; at != cells.end + c; at += cells.step, from += cells.from_step) {
      Vec value = load(from);
      poison = bit_or(poison, value - value);
      value += bias;
      if (Add) value += load(addend + at, lanes);
      store(cells.target + at, Relu ? relu(value) : value, lanes);
    }
  });
  return poison;
}

template <bool Add, bool Stored, bool Sums>
Vec drain_deltas(const Cells cells, const Finish& finish) {
  const float *addend = finish.addend, *activation = finish.activation, *values = finish.x;
  Vec poison{};
  for_vectors(cells.channels.count, [&](Index c, auto lanes) LAMELLA_LAMBDA {
    const Affine::Lanes norm = Sums ? finish.norm.at(cells.channels.first + c) : Affine::Lanes{};
    const float* from = cells.from + c;
    Vec sum{}, product{};
    for (Index at = cells.at + c; at != cells.end + c; at += cells.step, from += cells.from_step) {
      Vec delta = load(from);
      poison = bit_or(poison, delta - delta);
      if (Add) delta += load(addend + at, lanes);
      const Vec x = Sums ? load(values + at, lanes) : Vec{};
      delta = gate(delta, Stored ? load(activation + at, lanes) : norm.apply(x));
      store(cells.target + at, delta, lanes);
      sum += delta;
      product = fma(delta, x - norm.mean, product);
    }
    if (!Sums) return;
    float* products = cells.sums + round_up(cells.channels.count, kLanes);
    store(cells.sums + c, load(cells.sums + c) + sum);
    store(products + c, load(products + c) + product);
  });
  return poison;
}

using DrainCells = Vec (*)(Cells, const Finish&);

DrainCells loop_for(const Finish& finish) {
  DrainCells loop;
  if (finish.activation || finish.x) {
    specialise([&](auto add, auto stored, auto sums) { loop = drain_deltas<add, stored, sums>; },
               finish.addend != nullptr, finish.activation != nullptr, finish.x != nullptr);
  } else {
    specialise([&](auto add, auto rectify) { loop = drain_values<add, rectify>; },
               finish.addend != nullptr, finish.relu);
  }
  return loop;
}

}  // namespace

bool drain(const Grid& result, const Finish& finish, const Image& image, const Region& region,
           float* sums) {
  const DrainCells loop = loop_for(finish);
  const Index width = result.extents[3], step = region.axes[2].step * image.pitch;
  const Index together = std::clamp<Index>(1024 / step, 8, 64);
  if (finish.x) std::fill_n(sums, 2 * round_up(image.channels.count, kLanes), 0.f);
  Vec poison{};
  for_lines(result.extents, [&](Index n, Index z, Index y) {
    for (Index x = 0; x < width; x += together) {
      const Index at = image.offset(region, n, z, y, x), count = std::min(together, width - x);
      const Cells cells{result.line(n, z, y) + x * result.strides[3],
                        result.strides[3],
                        at,
                        at + count * step,
                        step,
                        image.channels,
                        image.data,
                        sums};
      poison = bit_or(poison, loop(cells, finish));
    }
  });
  return !any_nonzero(poison);
}

}  // namespace lamella
