#include "kernels/conv/transforms.h"

#include "kernels/conv/interpolation.h"

namespace lamella {
namespace {

struct Repetition {
  Index count = 1, from = 0, to = 0;
};

// A rule, applied along one axis: its values are `step` apart, for `width` floats in two loops.
struct Pass {
  const float* from;
  Index from_step;
  float* to;
  Index to_step;
  Index width = 0;
  Repetition inner = {}, outer = {};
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

template <template <int, int, bool> class Rule, int Points = kFewestPoints>
PassFunction find_pass(const AxisScheme& axis, Role role) {
  if (axis.plain()) return run_pass<Identity>;
  if constexpr (Points < kMostPoints) {
    if (axis.points > Points) return find_pass<Rule, Points + 1>(axis, role);
  }
  if (role == Role::kInputs) return run_pass<InputRule<Points>>;
  const bool filter = role == Role::kFilter;
  return with_terms<Rule, Points>(filter ? axis.taps : axis.outputs(), filter);
}

// Makes a pass run over a row of cells of `width` floats, which are so far apart on its two sides.
// That is one run, if neither side has gaps.
Pass along_row(Pass pass, Index cells, Index width, Index from_pitch, Index to_pitch) {
  const bool dense = from_pitch == width && to_pitch == width;
  pass.width = dense ? cells * width : width;
  if (!dense) pass.inner = {cells, from_pitch, to_pitch};
  return pass;
}

// So that the rows or planes that a pass reads together do not collide in the cache.
Index spaced(Index floats) { return point_stride(1, floats); }

}  // namespace

Slab::Slab(const Scheme& scheme, const Extents& tiles, Index plane_floats)
    : depth_(scheme.axes[0]),
      tiles_(tiles),
      plane_step_(spaced(plane_floats)),
      sample_step_(product({tiles[1], depth_.points, plane_step_})) {}

// The last tile goes first, since it moves furthest.
void Slab::transform_in(Role role, const Grid& grid) const {
  if (depth_.plain()) return;
  const Index last = tiles_[1] - 1;
  const Index from = depth_.outputs() * plane_step_, to = depth_.points * plane_step_;
  find_pass<Evaluate>(depth_, role)({grid.data + last * from,
                                     plane_step_,
                                     grid.data + last * to,
                                     plane_step_,
                                     grid.extents[2] * grid.strides[2],
                                     {tiles_[1], -from, -to},
                                     {tiles_[0], sample_step_, sample_step_}});
}

void Slab::transform_out(Role role, const Grid& grid) const {
  if (depth_.plain()) return;
  find_pass<Combine>(
      depth_, role)({grid.data,
                     plane_step_,
                     grid.data,
                     plane_step_,
                     grid.extents[2] * grid.strides[2],
                     {tiles_[1], depth_.points * plane_step_, depth_.outputs() * plane_step_},
                     {tiles_[0], sample_step_, sample_step_}});
}

Index transform_work(const Scheme& scheme, Index line_floats) {
  return scheme.axes[1].points * spaced(line_floats);
}

// The height is transformed for whole rows, so neighbouring tiles share the work on the cells where
// they overlap.
void transform_planes_in(const Scheme& scheme, Role role, const Grid& grid, const Extents& tiles,
                         const Transformed& target, float* work) {
  const AxisScheme height = scheme.axes[1], across = scheme.axes[2];
  const PassFunction down = find_pass<Evaluate>(height, role),
                     along = find_pass<Evaluate>(across, role);
  const Index width = grid.strides[3], row = grid.extents[3] * width, row_step = spaced(row);
  const Index row_points = across.points * target.point_stride;
  float* to = target.data;
  for_lines(tiles, [&](Index n, Index z, Index y) {
    const float* from = grid.line(n, z, y * height.outputs());
    if (across.plain()) {
      down(along_row({from, grid.strides[2], to, row_points}, tiles[3], width, width,
                     target.tile_stride));
    } else {
      if (!height.plain()) down({std::exchange(from, work), grid.strides[2], work, row_step, row});
      along({from,
             width,
             to,
             target.point_stride,
             width,
             {tiles[3], across.outputs() * width, target.tile_stride},
             {height.points, row_step, row_points}});
    }
    to += tiles[3] * target.tile_stride;
  });
}

void transform_planes_out(const Scheme& scheme, Role role, const Transformed& source,
                          const Extents& tiles, Index width, const Grid& grid, float* work) {
  const AxisScheme height = scheme.axes[1], across = scheme.axes[2];
  const PassFunction down = find_pass<Combine>(height, role),
                     along = find_pass<Combine>(across, role);
  const Extents tile = role == Role::kFilter ? scheme.taps() : scheme.tile();
  const Index columns = tiles[3] * tile[3], row_step = spaced(columns * width);
  const Index row_points = across.points * source.point_stride, pitch = grid.strides[3];
  const float* from = source.data;
  for_lines(tiles, [&](Index n, Index z, Index y) {
    float* lines = grid.line(n, z, y * tile[2]);
    if (across.plain()) {
      down(along_row({from, row_points, lines, grid.strides[2]}, columns, width, source.tile_stride,
                     pitch));
    } else {
      const Index step = height.plain() ? pitch : width;
      along({from,
             source.point_stride,
             height.plain() ? lines : work,
             step,
             width,
             {tiles[3], source.tile_stride, tile[3] * step},
             {height.points, row_points, row_step}});
      if (!height.plain())
        down(along_row({work, row_step, lines, grid.strides[2]}, columns, width, width, pitch));
    }
    from += tiles[3] * source.tile_stride;
  });
}

}  // namespace lamella
