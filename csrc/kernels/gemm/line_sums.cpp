#include "kernels/gemm/line_sums.h"

namespace lamella {
namespace {

// For neighbouring rows that lie along vectors. Even and odd steps are summed apart.
template <int Vectors, class Count>
LAMELLA_INLINE void add_across(const float* line, Index step, Index depth, Count lanes,
                               double* totals) {
  Vec sums[2][Vectors] = {};
  const auto add = [&](Vec(&own)[Vectors]) LAMELLA_LAMBDA {
    LAMELLA_UNROLL
    for (int v = 0; v < Vectors; ++v) own[v] += load(line + v * kLanes, lanes);
    line += step;
  };
  for (; depth >= 2; depth -= 2) add(sums[0]), add(sums[1]);
  if (depth) add(sums[0]);
  LAMELLA_UNROLL
  for (int v = 0; v < Vectors; ++v) {
    const Vec sum = sums[0][v] + sums[1][v];
    for (Index lane = 0; lane < lanes; ++lane) totals[v * kLanes + lane] += sum[lane];
  }
}

double sum_along(const float* line, Index step, Index depth) {
  double total = 0;
  if (step != 1) {
    for (Index k = 0; k < depth; ++k) total += line[k * step];
    return total;
  }
  Vec sum{};
  for_vectors(depth, [&](Index k, auto lanes) LAMELLA_LAMBDA { sum += load(line + k, lanes); });
  for (Index lane = 0; lane < kLanes; ++lane) total += sum[lane];
  return total;
}

}  // namespace

void add_row_sums(Matrix<const float> block, Index rows, Index depth, double* totals) {
  if (block.row_step != 1) {
    for (Index r = 0; r < rows; ++r)
      totals[r] += sum_along(block.at(r, 0), block.column_step, depth);
    return;
  }
  Index row = 0;
  for (; row + 3 * kLanes <= rows; row += 3 * kLanes) {
    add_across<3>(block.at(row, 0), block.column_step, depth, Full{}, totals + row);
  }
  for_vectors(rows - row, [&](Index at, auto lanes) LAMELLA_LAMBDA {
    add_across<1>(block.at(row + at, 0), block.column_step, depth, lanes, totals + row + at);
  });
}

}  // namespace lamella
