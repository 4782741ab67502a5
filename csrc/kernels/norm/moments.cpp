#include "kernels/norm/moments.h"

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
  Vec totals[4] = {}, sums[4] = {}, squares[4] = {};
  for_cells(grid, channel, lanes, [&](int chain, Vec x) LAMELLA_LAMBDA { totals[chain] += x; });
  const Vec centre = finite_or_zero(join(totals) / static_cast<float>(volume(grid.extents)));
  for_cells(grid, channel, lanes, [&](int chain, Vec x) LAMELLA_LAMBDA {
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
      parts_(shared.add(product({blocks, 3, channels}))),
      merged_(shared.add<double>(3 * channels)) {}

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
  for (Index c = 0; c < channels; ++c) mean[c] /= total;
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

void MomentParts::total(std::byte* shared, float* sums) const {
  double* moments = merged_.in(shared);
  merge(shared, nullptr, moments);
  for (Index c = 0; c < channels_; ++c) sums[c] = moments[c] * moments[channels_ + c];
}

namespace {

// The moments, or just the sums, of the columns of a matrix.
template <bool SumsOnly>
class ColumnMoments : public Kernel {
 public:
  explicit ColumnMoments(const Settings& settings)
      : columns_(Split::even(settings.count("channels"), 256, kLineFloats)),
        rows_(Split::even(settings.count("rows"),
                          std::clamp<Index>(kTaskFloats / columns_.largest(), 64, 1024))) {}

  void run(const Run& run) const override {
    const Index pitch = columns_.total;
    run.for_each(rows_.parts() * columns_.parts(), [&](Index task, std::byte*) {
      const Range columns = columns_[pop_digit(task, columns_.parts())], rows = rows_[task];
      float* first = run.at(x_) + rows.first * pitch + columns.first;
      parts_.measure(run.shared, task, {first, {1, 1, 1, rows.count}, {0, 0, 0, pitch}}, columns);
    });
    if (SumsOnly) return parts_.total(run.shared, run.at(result_));
    parts_.merge(run.shared, nullptr, run.at<double>(result_));
  }

 private:
  const Split columns_, rows_;
  const int x_ = input(product({rows_.total, columns_.total}));
  const int result_ = SumsOnly ? output(columns_.total) : output<double>(3 * columns_.total);
  const MomentParts parts_{shared, rows_.parts(), columns_.total};
};

const Registration registrations[] = {
    {"moments", construct<ColumnMoments<false>>},
    {"column_sums", construct<ColumnMoments<true>>},
};

}  // namespace
}  // namespace lamella
