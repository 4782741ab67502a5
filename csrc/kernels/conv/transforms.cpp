#include "kernels/conv/transforms.h"

namespace lamella {
namespace {

// The points are 0, pairs +a and -a, and infinity, in that order. A pair shares the sums of its
// even and of its odd terms. These values are exact in binary, and round less than the usual 1
// and 2.
template <int Points>
struct Interpolation {
  static constexpr int kPairs = (Points - 2) / 2;

  static constexpr double point(int pair) {
    constexpr double values[3][3] = {{1}, {0.625, 1.5}, {0.5, 1, 2}};
    return values[kPairs - 1][pair];
  }

  static constexpr double power(int pair, int exponent) {
    return exponent == 0 ? 1 : point(pair) * power(pair, exponent - 1);
  }

  // The coefficient of y^degree in the product of (y - a^2) over all pairs but `skipped`.
  static constexpr double even_coefficient(int skipped, int degree) {
    double coefficients[kPairs + 1] = {1};
    for (int pair = 0; pair < kPairs; ++pair) {
      if (pair == skipped) continue;
      for (int i = kPairs; i >= 0; --i) {
        coefficients[i] = (i ? coefficients[i - 1] : 0) - power(pair, 2) * coefficients[i];
      }
    }
    return coefficients[degree];
  }

  // Lagrange's denominators, for the point 0 and for a pair. The filter's transform carries them.
  static constexpr double zero_weight() { return 1 / even_coefficient(-1, 0); }
  static constexpr double pair_weight(int pair) {
    double denominator = 2 * power(pair, 2);
    for (int other = 0; other < kPairs; ++other) {
      if (other != pair) denominator *= power(pair, 2) - power(other, 2);
    }
    return 1 / denominator;
  }
};

// Calls `body` with each number below Count as a compile-time constant.
template <class Body, int... i>
LAMELLA_INLINE void unrolled(const Body& body, std::integer_sequence<int, i...>) {
  (body(std::integral_constant<int, i>{}), ...);
}

template <int Count, class Body>
LAMELLA_INLINE void unrolled(const Body& body) {
  unrolled(body, std::make_integer_sequence<int, Count>{});
}

// B': each point's Lagrange numerator, applied to the inputs.
template <int Points>
struct InputRule {
  static constexpr int kIn = Points, kOut = Points;
  using Math = Interpolation<Points>;

  // The polynomial in y = x^2, on every second input.
  template <int Skipped>
  static LAMELLA_INLINE Vec even_sum(const Vec* in) {
    constexpr int kDegree = Math::kPairs - (Skipped >= 0);
    Vec sum = in[2 * kDegree];
    unrolled<kDegree>([&](auto i) LAMELLA_LAMBDA {
      constexpr float kFactor = Math::even_coefficient(Skipped, i);
      sum = fma(kFactor, in[2 * i], sum);
    });
    return sum;
  }

  static LAMELLA_INLINE void apply(const Vec* in, Vec* out) {
    out[0] = even_sum<-1>(in);
    out[Points - 1] = even_sum<-1>(in + 1);
    unrolled<Math::kPairs>([&](auto pair) LAMELLA_LAMBDA {
      constexpr float kPoint = Math::point(pair);
      const Vec even = even_sum<pair>(in + 2), odd = even_sum<pair>(in + 1);
      out[2 * pair + 1] = fma(kPoint, odd, even);
      out[2 * pair + 2] = fma(-kPoint, odd, even);
    });
  }
};

// A, or with `Weighted` G: a polynomial of `Terms` coefficients, evaluated at each point.
template <int Points, int Terms, bool Weighted>
struct Evaluate {
  static constexpr int kIn = Terms, kOut = Points;
  using Math = Interpolation<Points>;

  static LAMELLA_INLINE void apply(const Vec* in, Vec* out) {
    constexpr float kZeroWeight = Weighted ? Math::zero_weight() : 1;
    out[0] = in[0] * kZeroWeight;
    out[Points - 1] = in[Terms - 1];
    unrolled<Math::kPairs>([&](auto pair) LAMELLA_LAMBDA {
      Vec sums[2];
      unrolled<Terms>([&](auto i) LAMELLA_LAMBDA {
        constexpr int kPair = decltype(pair)::value;
        constexpr float kFactor = Math::power(kPair, i) * (Weighted ? Math::pair_weight(kPair) : 1);
        sums[i % 2] = i < 2 ? in[i] * kFactor : fma(kFactor, in[i], sums[i % 2]);
      });
      out[2 * pair + 1] = sums[0] + sums[1];
      out[2 * pair + 2] = sums[0] - sums[1];
    });
  }
};

// A', or with `Weighted` G': the transpose of `Evaluate`.
template <int Points, int Terms, bool Weighted>
struct Combine {
  static constexpr int kIn = Points, kOut = Terms;
  using Math = Interpolation<Points>;

  static LAMELLA_INLINE void apply(const Vec* in, Vec* out) {
    constexpr float kZeroWeight = Weighted ? Math::zero_weight() : 1;
    out[0] = in[0] * kZeroWeight;
    out[Terms - 1] = in[Points - 1];
    unrolled<Math::kPairs>([&](auto pair) LAMELLA_LAMBDA {
      const Vec plus = in[2 * pair + 1], minus = in[2 * pair + 2];
      const Vec parts[2] = {plus + minus, plus - minus};
      unrolled<Terms>([&](auto i) LAMELLA_LAMBDA {
        constexpr int kPair = decltype(pair)::value;
        constexpr float kFactor = Math::power(kPair, i) * (Weighted ? Math::pair_weight(kPair) : 1);
        if constexpr (kPair == 0 && i != 0 && i != Terms - 1) {
          out[i] = parts[i % 2] * kFactor;
        } else {
          out[i] = kFactor == 1 ? out[i] + parts[i % 2] : fma(kFactor, parts[i % 2], out[i]);
        }
      });
    });
  }
};

struct Identity {
  static constexpr int kIn = 1, kOut = 1;
  static LAMELLA_INLINE void apply(const Vec* in, Vec* out) { out[0] = in[0]; }
};

struct Loop {
  Index count = 1, from = 0, to = 0;
};

// A rule, applied along one axis: its values are `step` apart, for `width` floats in two loops.
struct Pass {
  const float* from;
  Index from_step;
  float* to;
  Index to_step;
  Index width;
  Loop inner = {}, outer = {};
};

template <class Rule>
void run_pass(const Pass& given) {
  const Pass pass = given;
  for (Index i = 0; i < pass.outer.count; ++i) {
    for (Index j = 0; j < pass.inner.count; ++j) {
      const float* from = pass.from + i * pass.outer.from + j * pass.inner.from;
      float* to = pass.to + i * pass.outer.to + j * pass.inner.to;
      for (const float* end = from + pass.width; from < end; from += kLanes, to += kLanes) {
        Vec in[Rule::kIn], out[Rule::kOut];
        LAMELLA_UNROLL
        for (int k = 0; k < Rule::kIn; ++k) in[k] = load(from + k * pass.from_step);
        Rule::apply(in, out);
        LAMELLA_UNROLL
        for (int k = 0; k < Rule::kOut; ++k) store(to + k * pass.to_step, out[k]);
      }
    }
  }
}

using PassFunction = void (*)(const Pass&);

template <template <int, int, bool> class Rule, int Points, int Terms = 2>
PassFunction with_terms(Index terms, bool weighted) {
  if constexpr (Terms < Points - 1) {
    if (terms > Terms) return with_terms<Rule, Points, Terms + 1>(terms, weighted);
  }
  return weighted ? run_pass<Rule<Points, Terms, true>> : run_pass<Rule<Points, Terms, false>>;
}

template <template <int, int, bool> class Rule>
PassFunction find_pass(const AxisScheme& axis, Role role) {
  const auto find = [&](auto points) -> PassFunction {
    if (role == Role::kInputs) return run_pass<InputRule<points>>;
    const bool filter = role == Role::kFilter;
    return with_terms<Rule, points>(filter ? axis.taps : axis.outputs(), filter);
  };
  if (axis.points == 4) return find(std::integral_constant<int, 4>{});
  if (axis.points == 6) return find(std::integral_constant<int, 6>{});
  if (axis.points == 8) return find(std::integral_constant<int, 8>{});
  return run_pass<Identity>;
}

// An odd number of cache lines, so that the rows that a pass reads together do not collide.
Index spaced(Index floats) { return odd_lines(floats + kLanes); }

}  // namespace

Index transform_work(const Scheme& scheme, const Extents& extents, Index width) {
  const Index row = product({extents[3], width});
  const Index planes = scheme.axes[0].points > 1 ? scheme.axes[0].points : 0;
  return scheme.axes[1].points * spaced(row) + planes * spaced(product({extents[2], row}));
}

// The first two axes are transformed for whole planes and rows, so neighbouring tiles share the
// work on the cells where they overlap.
void transform_in(const Scheme& scheme, Role role, const Grid& grid, const Extents& tiles,
                  Index width, const Transformed& target, float* work) {
  const auto& [depth, height, across] = scheme.axes;
  const PassFunction passes[] = {find_pass<Evaluate>(depth, role),
                                 find_pass<Evaluate>(height, role),
                                 find_pass<Evaluate>(across, role)};
  const Index row = grid.extents[3] * width;
  const Index row_step = spaced(row), plane_step = spaced(grid.extents[2] * row);
  float *rows = work, *planes = work + height.points * row_step;
  const Index row_points = across.points * target.point_stride;

  for (Index n = 0; n < tiles[0]; ++n) {
    for (Index z = 0; z < tiles[1]; ++z) {
      const float* first_plane = grid.line(n, z * depth.outputs(), 0);
      Index source_row_step = grid.strides[2];
      if (depth.points > 1) {
        passes[0]({first_plane,
                   grid.strides[1],
                   planes,
                   plane_step,
                   row,
                   {grid.extents[2], grid.strides[2], row}});
        first_plane = planes;
        source_row_step = row;
      }
      for (Index plane = 0; plane < depth.points; ++plane) {
        for (Index y = 0; y < tiles[2]; ++y) {
          const float* first_row =
              first_plane + plane * plane_step + y * height.outputs() * source_row_step;
          if (height.points > 1) {
            passes[1]({first_row, source_row_step, rows, row_step, row});
            first_row = rows;
          }
          const Index tile = ((n * tiles[1] + z) * tiles[2] + y) * tiles[3];
          float* to = target.data + plane * height.points * row_points + tile * target.tile_stride;
          passes[2]({first_row,
                     width,
                     to,
                     target.point_stride,
                     width,
                     {tiles[3], across.outputs() * width, target.tile_stride},
                     {height.points, row_step, row_points}});
        }
      }
    }
  }
}

void transform_out(const Scheme& scheme, Role role, const Transformed& source, const Extents& tiles,
                   Index width, const Grid& grid, float* work) {
  const auto& [depth, height, across] = scheme.axes;
  const PassFunction passes[] = {find_pass<Combine>(depth, role), find_pass<Combine>(height, role),
                                 find_pass<Combine>(across, role)};
  const Extents tile = role == Role::kFilter ? scheme.taps() : scheme.tile();
  const Index columns = tiles[3] * tile[3], row = columns * width;
  const Index row_step = spaced(row), plane_step = spaced(tiles[2] * tile[2] * row);
  float *rows = work, *planes = work + height.points * row_step;
  const Index row_points = across.points * source.point_stride;
  // Over the cells of a row, to cells that are `pitch` apart: in one run, if that leaves no gaps.
  const auto along_row = [&](Pass pass, Index pitch) {
    pass.width = pitch == width ? row : width;
    if (pitch != width) pass.inner = {columns, width, pitch};
    return pass;
  };

  for (Index n = 0; n < tiles[0]; ++n) {
    for (Index z = 0; z < tiles[1]; ++z) {
      float* const slab = grid.line(n, z * tile[1], 0);
      const bool deep = depth.points > 1;
      const Index line_step = deep ? row : grid.strides[2], pitch = deep ? width : grid.strides[3];
      for (Index plane = 0; plane < depth.points; ++plane) {
        for (Index y = 0; y < tiles[2]; ++y) {
          float* const lines =
              (deep ? planes + plane * plane_step : slab) + y * tile[2] * line_step;
          const Index first = ((n * tiles[1] + z) * tiles[2] + y) * tiles[3];
          const float* from =
              source.data + plane * height.points * row_points + first * source.tile_stride;
          const bool tall = height.points > 1;
          const Index cell_step = tall ? width : pitch;
          passes[2]({from,
                     source.point_stride,
                     tall ? rows : lines,
                     cell_step,
                     width,
                     {tiles[3], source.tile_stride, tile[3] * cell_step},
                     {height.points, row_points, row_step}});
          if (tall) passes[1](along_row({rows, row_step, lines, line_step, 0}, pitch));
        }
      }
      if (deep) {
        const Loop each_row{tiles[2] * tile[2], row, grid.strides[2]};
        passes[0](along_row({planes, plane_step, slab, grid.strides[1], 0, {}, each_row},
                            grid.strides[3]));
      }
    }
  }
}

Pieces::Pieces(const Conv& conv, const Scheme& scheme) : scheme_(scheme) {
  for (int axis = 0; axis < 3; ++axis) {
    const Lattice& lattice = conv.axes[axis];
    strides_[axis] = lattice.stride;
    residues_[axis] = std::min(lattice.stride, lattice.taps);
    counts_[axis] = along(lattice, scheme.axes[axis].taps);
  }
}

Pieces::Piece Pieces::of(const Box& box, Index number) const {
  const Extents inputs = scheme_.inputs_of(scheme_.tiles_for(box.targets().extents()));
  Piece piece;
  piece.sources.samples = box.samples;
  for (int axis = 3; axis-- > 0;) {
    const Span& span = box.spans[axis];
    const Index stride = strides_[axis], taps = scheme_.axes[axis].taps;
    const Index part = pop_digit(number, counts_[axis]);
    const Index first = part % residues_[axis] + part / residues_[axis] * taps * stride;
    piece.sources.axes[axis] = {span.sources[first], span.sources.step * stride, inputs[axis + 1]};
    piece.taps[axis] = {span.taps[first], span.taps.step * stride,
                        Stretch{first, stride, taps}.inside(span.taps.count).count};
  }
  return piece;
}

}  // namespace lamella
