#include "kernels/conv/weights.h"

#include "kernels/transpose.h"

namespace lamella {
namespace {

// From (targets, sources, taps).
void pack_target_major(const PackedWeights& layout, const float* from, float* to, Range panel,
                       Range sources) {
  const Index taps = layout.taps, depth = layout.depth, width = padded(panel.count);
  for_vectors(panel.count, [&](Index channel, auto rows) {
    const float* first = from + ((panel.first + channel) * depth + sources.first) * taps;
    Index tap = 0;
    float* source_row = to + sources.first * width + channel;
    for_vectors(sources.count * taps, [&](Index at, auto columns) LAMELLA_LAMBDA {
      transpose_block(
          rows, columns,
          [&](Index row) LAMELLA_LAMBDA { return load(first + row * depth * taps + at, columns); },
          [&](Index, Vec column) LAMELLA_LAMBDA {
            store(source_row + tap * depth * width, column);
            if (++tap == taps) tap = 0, source_row += width;
          });
    });
  });
}

// From (sources, targets, taps).
void pack_source_major(const PackedWeights& layout, const float* from, float* to, Range panel,
                       Range sources) {
  const Index taps = layout.taps, depth = layout.depth, width = padded(panel.count);
  const Index targets = layout.panels.total;
  for (Index source = sources.first; source < sources.end(); ++source) {
    for_vectors(panel.count, [&](Index channel, auto rows) LAMELLA_LAMBDA {
      const float* first = from + (source * targets + panel.first + channel) * taps;
      float* target = to + source * width + channel;
      if (taps == 1) return store(target, load(first, rows));
      for_vectors(taps, [&](Index tap, auto columns) LAMELLA_LAMBDA {
        transpose_block(
            rows, columns,
            [&](Index row) LAMELLA_LAMBDA { return load(first + row * taps + tap, columns); },
            [&](Index i, Vec column)
                LAMELLA_LAMBDA { store(target + (tap + i) * depth * width, column); });
      });
    });
  }
}

}  // namespace

void pack_weights(const Run& run, const Conv& conv, const float* weights, float* packed) {
  const PackedWeights layout(conv);
  // Tasks follow the public layout, so that they read long runs.
  const bool source_major = conv.transposed && !conv.lanewise;
  const Index panel_floats = layout.panels.size * layout.taps;
  const Split depths =
      Split::even(layout.depth, source_major ? 0 : kTaskFloats / panel_floats, 2 * kLanes);
  const Index panels = layout.panels.parts(), blocks = conv.groups * panels * depths.parts();
  const Split tasks = Split::even(blocks, kTaskFloats / (panel_floats * depths.largest()));
  run.for_each(tasks.parts(), [&](Index task, std::byte*) {
    for (Index block = tasks[task].first; block < tasks[task].end(); ++block) {
      Index group = block;
      const Index within = pop_digit(group, panels * depths.parts());
      const Range sources = depths[source_major ? within / panels : within % depths.parts()];
      const Range panel = layout.panels[source_major ? within % panels : within / depths.parts()];
      const float* from = weights + group * (conv.weight_count() / conv.groups);
      float* to = packed + layout.offset(group, panel, 0, 0);
      if (source_major) {
        pack_source_major(layout, from, to, panel, sources);
      } else {
        pack_target_major(layout, from, to, panel, sources);
      }
    }
  });
}

GradientParts::GradientParts(Scratch& shared, const Conv& conv, const Split& chunks, Index slots)
    : chunks_{conv.depth(), chunks.size},
      slots_(slots),
      groups_(conv.groups),
      taps_(conv.taps()),
      rows_(conv.depth() * taps_),
      channels_(conv.target_channels),
      pitch_(column_friendly_pitch(channels_)),
      parts_(shared.add(product({slots, groups_, rows_, pitch_}))) {}

bool GradientParts::reduce(const Run& run, float* gradient) const {
  constexpr Index kLine = kCacheLine / sizeof(float);
  const Split channels = Split::even(channels_, 64, kLine);
  constexpr Index kMostRows = 256;
  const Split rows = Split::even(
      rows_, std::min(2 * kTaskFloats / (slots_ * channels.largest()), kMostRows), kLine);
  const Index slots = slots_, pitch = pitch_, slot_step = groups_ * rows_ * pitch,
              row_count = rows_;
  std::atomic<bool> finite{true};
  run.for_each(groups_ * rows.parts() * channels.parts(), [&](Index group, std::byte*) {
    const Range columns = channels[pop_digit(group, channels.parts())];
    const Range lines = rows[pop_digit(group, rows.parts())];
    const float* from[kMostRows];
    for (Index i = 0, source = lines.first / taps_, tap = lines.first % taps_; i < lines.count;
         ++i) {
      const Range chunk = chunks_[source / chunks_.size];
      from[i] =
          row(run.shared, 0, group, chunk, tap) + (source - chunk.first) * pitch + columns.first;
      if (++tap == taps_) tap = 0, ++source;
    }
    float* to = gradient + (group * channels_ + columns.first) * row_count + lines.first;
    Vec poison{};
    for_vectors(columns.count, [&](Index column, auto width) {
      for_vectors(lines.count, [&](Index line, auto height) LAMELLA_LAMBDA {
        const auto sum_slots = [&](Index i) LAMELLA_LAMBDA {
          const float* cell = from[line + i] + column;
          Vec sum = load(cell);
          for (Index slot = 1; slot < slots; ++slot) sum += load(cell + slot * slot_step);
          return sum;
        };
        transpose_block(height, width, sum_slots, [&](Index j, Vec sums) LAMELLA_LAMBDA {
          poison = bit_or(poison, sums - sums);
          store(to + (column + j) * row_count + line, sums, height);
        });
      });
    });
    if (any_nonzero(poison)) finite = false;
  });
  return finite;
}

}  // namespace lamella
