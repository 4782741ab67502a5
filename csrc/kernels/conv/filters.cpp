#include "kernels/conv/filters.h"

namespace lamella {
namespace {

LAMELLA_INLINE void copy_vectors(const float* from, Index floats, float* to) {
  for (Index at = 0; at < floats; at += kLanes) store(to + at, load(from + at));
}

}  // namespace

Filters::Filters(Scratch& per_worker, const Conv& conv, const Scheme& scheme, Index targets)
    : conv_(conv),
      scheme_(scheme),
      pieces_(conv, scheme),
      longest_run_(std::max(kFilterRun, padded(targets))),
      slab_(scheme, {1, 1, 1, 1}, scheme.axes[1].taps * scheme.axes[2].taps * longest_run_),
      taps_(per_worker.add(slab_.floats())),
      work_(per_worker.add(transform_work(scheme, scheme.axes[2].taps * longest_run_))) {}

template <class Body>
void Filters::for_taps(const std::array<Stretch, 3>& taps, const Grid& grid,
                       const Body& body) const {
  for_lines(grid.extents, [&](Index, Index z, Index y) {
    for (Index x = 0; x < grid.extents[3]; ++x) {
      const bool real = z < taps[0].count && y < taps[1].count && x < taps[2].count;
      body(grid.line(0, z, y) + x * grid.strides[3],
           real ? conv_.tap_number(taps[0][z], taps[1][y], taps[2][x]) : -1);
    }
  });
}

void Filters::transform_in(const PackedBlock& weights, const Box& box, Range sources, Range panel,
                           float* filters, Index point_stride, std::byte* scratch) const {
  const Split runs{sources.count * padded(panel.count), kFilterRun};
  for (Index piece = 0; piece < pieces_.count(); ++piece, filters += runs.total) {
    const auto taps = pieces_.taps(box, piece);
    for (Index i = 0; has_taps(taps) && i < runs.parts(); ++i) {
      const Range run = runs[i];
      const Grid grid = slab_.grid(taps_.in(scratch), scheme_.taps(), run.count);
      for_taps(taps, grid, [&](float* cell, Index tap) {
        if (tap < 0) return (void)std::fill_n(cell, run.count, 0.f);
        copy_vectors(weights.at(panel, tap, sources.first) + run.first, run.count, cell);
      });
      slab_.transform_in(Role::kFilter, grid);
      const Transformed target{filters + run.first, point_stride,
                               scheme_.plane_points() * point_stride};
      transform_planes_in(scheme_, Role::kFilter, grid, planes_, target, work_.in(scratch));
    }
  }
}

void Filters::transform_out(float* sums, Index point_stride, const Box& box,
                            const GradientBlock& gradient, std::byte* scratch) const {
  const Index width = padded(gradient.targets.count);
  const Split runs{gradient.sources.count, std::max<Index>(kFilterRun / width, 1)};
  for (Index piece = 0; piece < pieces_.count(); ++piece, sums += runs.total * width) {
    const auto taps = pieces_.taps(box, piece);
    for (Index i = 0; i < runs.parts(); ++i) {
      const Range run = runs[i];
      const Grid grid = slab_.grid(taps_.in(scratch), scheme_.taps(), run.count * width);
      const Transformed source{sums + run.first * width, point_stride,
                               scheme_.plane_points() * point_stride};
      transform_planes_out(scheme_, Role::kFilter, source, planes_, run.count * width, grid,
                           work_.in(scratch));
      slab_.transform_out(Role::kFilter, grid);
      for_taps(taps, grid, [&](const float* cell, Index tap) {
        for (Index row = 0; tap >= 0 && row < run.count; ++row)
          copy_vectors(cell + row * width, width, gradient.row(tap, run.first + row));
      });
    }
  }
}

}  // namespace lamella
