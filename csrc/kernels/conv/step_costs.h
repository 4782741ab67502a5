// What the steps of a convolution cost, in cycles of a core that multiplies two vectors and stores
// one a cycle. The constants are fitted to timings of many shapes and tilings on a Zen 3.
#pragma once

#include "kernels/conv/transforms.h"

namespace lamella {

constexpr double kVectorBytes = kLanes * sizeof(float), kSharedCacheBytes = 8 << 20;
constexpr double kMaxScratchBytes = 8 << 20;  // for each thread
constexpr double kBarrierCycles = 3000;

inline double cells(const Extents& extents) {
  return 1.0 * extents[0] * extents[1] * extents[2] * extents[3];
}

inline double vectors(Index channels) { return static_cast<double>(ceil_div(channels, kLanes)); }

// Staging or draining a box, within the cache.
double copy_cycles(const Extents& extents, Index channels);

// Waiting for a box of an image. That takes longer unless it lies in `whole_lines`, and longer
// again if all that a task touches, `task_bytes`, is too much to be prefetched.
double image_cycles(const Extents& extents, Index channels, bool whole_lines, double task_bytes);

struct ProductShape {
  double rows;
  Index columns;
  double depth, segments = 1;
  // Whether a row of a is a column in memory, as in the weight gradient.
  bool strided = false;
  bool accumulates = false;
  double longest_chain = INFINITY;
};

double product_cycles(const ProductShape& shape);

// `grid` is the side that is not transformed.
double transform_cycles(const Scheme& scheme, Extents grid, const Extents& tiles, Index channels);

// Of a block of filters, to or from the points.
double filter_cycles(const Scheme& scheme, Index sources, Index targets);

// Passing `traffic` bytes through scratch memory, of which `footprint` bytes are touched before the
// same byte is again.
double spill_cycles(double footprint, double traffic);

// The cost to one task of reading its `bytes` of weights, out of `total`.
double weight_cycles(double bytes, double total);

// The work, plus the time that threads wait for the last task.
double with_waiting(double work, Index tasks, Index workers);

}  // namespace lamella
