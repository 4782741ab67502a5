#include "kernels/conv/weights.h"

#include "kernels/transpose.h"

namespace lamella {
namespace {

// From (targets, sources, taps).
void pack_target_major(const float* from, Index depth, Range panel, Range sources,
                       const PackedBlock& block) {
  const Index taps = block.taps, width = padded(panel.count),
              tap_step = block.sources.count * width;
  for_vectors(panel.count, [&](Index channel, auto rows) {
    const float* first = from + ((panel.first + channel) * depth + sources.first) * taps;
    float* source_row = block.at(panel, 0, sources.first) + channel;
    Index tap = 0;
    for_vectors(sources.count * taps, [&](Index at, auto columns) LAMELLA_LAMBDA {
      const auto get = [&](Index row) LAMELLA_LAMBDA {
        return load(first + row * depth * taps + at, columns);
      };
      transpose_block(rows, columns, get, [&](Index, Vec column) LAMELLA_LAMBDA {
        store(source_row + tap * tap_step, column);
        if (++tap == taps) tap = 0, source_row += width;
      });
    });
  });
}

// From one source channel's (targets, taps).
LAMELLA_INLINE void pack_source(const float* from, Range panel, Index source,
                                const PackedBlock& block) {
  const Index taps = block.taps, tap_step = block.sources.count * padded(panel.count);
  float* to = block.at(panel, 0, source);
  for_vectors(panel.count, [&](Index channel, auto rows) LAMELLA_LAMBDA {
    const float* first = from + (panel.first + channel) * taps;
    if (taps == 1) return store(to + channel, load(first, rows));
    for_vectors(taps, [&](Index tap, auto columns) LAMELLA_LAMBDA {
      const auto get = [&](Index row)
                           LAMELLA_LAMBDA { return load(first + row * taps + tap, columns); };
      transpose_block(rows, columns, get, [&](Index i, Vec column) LAMELLA_LAMBDA {
        store(to + channel + (tap + i) * tap_step, column);
      });
    });
  });
}

// From (targets, taps, sources).
void pack_sources_last(const float* from, Index depth, Range panel, Range sources,
                       const PackedBlock& block) {
  const Index per_target = block.taps * depth, width = padded(panel.count);
  for_vectors(panel.count, [&](Index channel, auto rows) {
    for (Index tap = 0; tap < block.taps; ++tap) {
      const float* first =
          from + (panel.first + channel) * per_target + tap * depth + sources.first;
      float* to = block.at(panel, tap, sources.first) + channel;
      for_vectors(sources.count, [&](Index at, auto columns) LAMELLA_LAMBDA {
        transpose_block(
            rows, columns,
            [&](Index row) LAMELLA_LAMBDA { return load(first + row * per_target + at, columns); },
            [&](Index i, Vec column) LAMELLA_LAMBDA { store(to + (at + i) * width, column); });
      });
    }
  });
}

// From one source channel's (taps, targets).
LAMELLA_INLINE void pack_targets_last(const float* from, Index targets, Range panel, Index source,
                                      const PackedBlock& block) {
  for (Index tap = 0; tap < block.taps; ++tap) {
    float* to = block.at(panel, tap, source);
    for_vectors(panel.count, [&](Index channel, auto lanes) LAMELLA_LAMBDA {
      store(to + channel, load(from + tap * targets + panel.first + channel, lanes));
    });
  }
}

bool source_major(const Conv& conv) { return conv.transposed && !conv.lanewise; }

}  // namespace

void pack_block(const Conv& conv, const float* weights, Index group, Range targets, Range sources,
                const PackedBlock& given) {
  const PackedBlock block = given;
  const Split panels = PackedWeights(conv).panels;
  const Index per_source = conv.target_channels * block.taps;
  weights += group * conv.depth() * per_source;
  if (!source_major(conv)) {
    const auto pack = conv.weights_channels_last ? pack_sources_last : pack_target_major;
    return for_panels(panels, targets,
                      [&](Range panel) { pack(weights, conv.depth(), panel, sources, block); });
  }
  // A few source channels at a time: their reads are streams, and their writes fill whole pages.
  constexpr Index kTogether = 4;
  for (Index first = sources.first; first < sources.end(); first += kTogether) {
    const Index end = std::min(first + kTogether, sources.end());
    for_panels(panels, targets, [&](Range panel) LAMELLA_LAMBDA {
      for (Index source = first; source < end; ++source) {
        const float* from = weights + source * per_source;
        if (conv.weights_channels_last) {
          pack_targets_last(from, conv.target_channels, panel, source, block);
        } else {
          pack_source(from, panel, source, block);
        }
      }
    });
  }
}

void pack_weights(const Run& run, const Conv& conv, const float* weights, float* packed) {
  // Tasks follow the public layout, so that they read long runs.
  const PackedWeights layout(conv);
  const Index pairs = 2 * kTaskFloats / layout.taps, panel = layout.panels.size;
  const Index widest = source_major(conv) ? pairs / kLineFloats : pairs / layout.depth;
  const Split targets = Split::even(conv.target_channels, widest, panel);
  const Split sources = Split::even(layout.depth, pairs / targets.largest(), kLineFloats);
  const Index blocks = targets.parts() * sources.parts();
  const Split tasks =
      Split::even(conv.groups * blocks, pairs / (targets.largest() * sources.largest()));
  run.for_each(tasks.parts(), [&](Index task, std::byte*) {
    for (Index number = tasks[task].first; number < tasks[task].end(); ++number) {
      const Index group = number / blocks, block = number % blocks;
      const Index target = source_major(conv) ? block % targets.parts() : block / sources.parts();
      const Index source = source_major(conv) ? block / targets.parts() : block % sources.parts();
      pack_block(conv, weights, group, targets[target], sources[source],
                 layout.block(packed, group));
    }
  });
}

}  // namespace lamella
