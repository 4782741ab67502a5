#include "kernels/norm/moments.h"

#include "kernels/norm/norm_kernel.h"
#include "kernels/registry.h"

namespace lamella {
namespace {

// Calls `add(chain, vector)` for one vector of channels of each cell. Four chains of additions
// hide their latency.
template <class Count, class Add>
LAMELLA_INLINE void for_cells(const Grid& grid, Index channel, Count lanes, const Add& add) {
  const Index width = grid.extents[3], pitch = grid.strides[3];
  for_lines(grid.extents, [&](Index n, Index z, Index y) LAMELLA_LAMBDA {
    const float* cell = grid.line(n, z, y) + channel;
    Index x = 0;
    for (; x + 4 <= width; x += 4) {
      LAMELLA_UNROLL
      for (int chain = 0; chain < 4; ++chain, cell += pitch) add(chain, load(cell, lanes));
    }
    for (; x < width; ++x, cell += pitch) add(0, load(cell, lanes));
  });
}

LAMELLA_INLINE Vec join(const Vec (&chains)[4]) {
  return (chains[0] + chains[1]) + (chains[2] + chains[3]);
}

// A centre must be finite, so that an infinite sum stays one.
LAMELLA_INLINE Vec finite_or_zero(Vec x) { return x - x == 0 ? x : Vec{}; }

// The rounded mean of one vector of channels, and the sums about it.
template <class Count>
std::array<Vec, 3> about_mean(const Grid& grid, Index channel, Count lanes) {
  // A walk down a column defeats the processor's prefetching, so each fetches a stretch of the
  // rows that follow.
  const Index cells = volume(grid.extents);
  const float* next = grid.data + cells * (grid.strides[3] + channel);
  Vec totals[4] = {}, sums[4] = {}, squares[4] = {};
  for_cells(grid, channel, lanes, [&](int chain, Vec x) LAMELLA_LAMBDA { totals[chain] += x; });
  const Vec centre = finite_or_zero(join(totals) / static_cast<float>(cells));
  for_cells(grid, channel, lanes, [&](int chain, Vec x) LAMELLA_LAMBDA {
    __builtin_prefetch(next, 0, 2), next += kLanes;
    sums[chain] += x - centre;
    squares[chain] = fma(x - centre, x - centre, squares[chain]);
  });
  return {centre, join(sums), join(squares)};
}

}  // namespace

MomentParts::MomentParts(Scratch& shared, Index blocks, Index channels)
    : blocks_(blocks),
      channels_(channels),
      counts_(shared.add<Index>(blocks)),
      parts_(shared.add(product({blocks, 3, channels}))) {}

template <class Moments>
void MomentParts::store_block(std::byte* shared, Index block, Index cells, Range channels,
                              const Moments& moments) const {
  if (channels.first == 0) counts_.in(shared)[block] = cells;
  float* part = parts_.in(shared) + block * 3 * channels_ + channels.first;
  for_vectors(channels.count, [&](Index channel, auto lanes) {
    const std::array<Vec, 3> rows = moments(channel, lanes);
    for (int row = 0; row < 3; ++row) store(part + row * channels_ + channel, rows[row], lanes);
  });
}

void MomentParts::measure(std::byte* shared, Index block, const Grid& grid, Range channels) const {
  store_block(shared, block, volume(grid.extents), channels,
              [&](Index channel, auto lanes) { return about_mean(grid, channel, lanes); });
}

void MomentParts::keep(std::byte* shared, Index block, const Grid& grid, Range channels,
                       const float* centres, const float* sums) const {
  // The share of the squares that may be due to the centre. It cancels, with its rounding errors.
  constexpr float kMostOffset = 0.75;
  const Index cells = volume(grid.extents);
  const float* squares = sums + round_up(channels.count, kLanes);
  store_block(shared, block, cells, channels, [&](Index channel, auto lanes) {
    std::array<Vec, 3> rows{load(centres + channel), load(sums + channel, lanes),
                            load(squares + channel, lanes)};
    const IntVec far = rows[1] / static_cast<float>(cells) * rows[1] > kMostOffset * rows[2];
    if (!any_nonzero((Vec)far)) return rows;
    const std::array<Vec, 3> exact = about_mean(grid, channel, lanes);
    for (int row = 0; row < 3; ++row) rows[row] = far ? exact[row] : rows[row];
    return rows;
  });
}

const float* guess_centres(const Grid& grid, Index channels, float* centres) {
  constexpr Index kSamples = 16;
  const float* cells[kSamples];
  const Index count = volume(grid.extents) ? kSamples : 0;
  for (Index i = 0; i < count; ++i) {
    // Each axis is walked in an order of its own, which scatters the samples.
    cells[i] = grid.data;
    for (int axis = 0; axis < 4; ++axis)
      cells[i] +=
          i * (2 * axis + 1) % kSamples * grid.extents[axis] / kSamples * grid.strides[axis];
  }
  for (Index c = 0; c < channels; c += kLanes) {
    Vec total{};
    for (Index i = 0; i < count; ++i) total += load(cells[i] + c);
    store(centres + c, finite_or_zero(total / float{kSamples}));
  }
  return centres;
}

void MomentParts::merge(std::byte* shared, const float* bias, double* moments) const {
  const Index channels = channels_;
  const Index* counts = counts_.in(shared);
  double* __restrict mean = moments + channels;
  double* __restrict squares = moments + 2 * channels;
  std::fill_n(mean, 2 * channels, 0.0);
  double total = 0;
  for (Index block = 0; block < blocks_; ++block) {
    const float* part = parts_.in(shared) + block * 3 * channels;
    const double count = counts[block];
    for (Index c = 0; c < channels; ++c) mean[c] += count * part[c] + part[channels + c];
    total += count;
  }
  for (Index c = 0; c < channels; ++c) mean[c] /= std::max(total, 1.0);
  for (Index block = 0; block < blocks_; ++block) {
    const float* part = parts_.in(shared) + block * 3 * channels;
    const double count = counts[block];
    for (Index c = 0; c < channels; ++c) {
      const double offset = part[c] - mean[c];
      squares[c] += part[2 * channels + c] + offset * (2.0 * part[channels + c] + count * offset);
    }
  }
  for (Index c = 0; c < channels; ++c) {
    moments[c] = total;
    mean[c] += bias ? bias[c] : 0;
    if (squares[c] < 0) squares[c] = 0;
  }
}

namespace {

// The moments of the columns of a matrix, over its real rows.
class ColumnMoments : public NormKernel {
 public:
  explicit ColumnMoments(const Settings& settings)
      : NormKernel(settings, settings.count("rows"), settings.count("channels")),
        columns_(Split::even(width_, 256, kLineFloats)),
        rows_(Split::even(size_ / width_,
                          std::clamp<Index>(kTaskFloats / columns_.largest(), 64, 1024))) {}

  void run(const Run& run) const override {
    run.for_each(rows_.parts() * columns_.parts(), [&](Index task, std::byte* scratch) {
      const Range columns = columns_[pop_digit(task, columns_.parts())];
      parts_.measure(run.shared, task, real_cells(run, scratch, rows_[task], columns), columns);
    });
    parts_.merge(run.shared, nullptr, run.at<double>(moments_));
  }

 private:
  // They are used where they lie, unless there is padding between them.
  Grid real_cells(const Run& run, std::byte* scratch, Range rows, Range columns) const {
    float *x = run.at(x_) + columns.first, *packed = packed_.in(scratch);
    Index first = 0, count = 0, runs = 0;
    for_real(run, rows, nullptr, [&](Range own) { first = own.first, count += own.count, ++runs; });
    if (runs <= 1) return {x + first * width_, {1, 1, 1, count}, {0, 0, 0, width_}};
    float* next = packed;
    for_real(run, rows, nullptr, [&](Range own) {
      for (Index row = own.first; row < own.end(); ++row, next += columns.count) {
        for_vectors(columns.count, [&](Index at, auto n) LAMELLA_LAMBDA {
          store(next + at, load(x + row * width_ + at, n));
        });
      }
    });
    return {packed, {1, 1, 1, count}, {0, 0, 0, columns.count}};
  }

  const Split columns_, rows_;
  const int x_ = input(size_), moments_ = output<double>(3 * width_);
  const MomentParts parts_{shared, rows_.parts(), width_};
  const Area<float> packed_ = per_worker.add(masked() ? rows_.size * columns_.size : 0);
};

const Registration registration{"moments", construct<ColumnMoments>};

}  // namespace
}  // namespace lamella
