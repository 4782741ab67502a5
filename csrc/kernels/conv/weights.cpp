#include "kernels/conv/weights.h"

#include "kernels/registry.h"
#include "kernels/transpose.h"

namespace lamella {
namespace {

class PackWeights : public Kernel {
 public:
  explicit PackWeights(const Settings& settings) : conv_(settings) {}

  void run(const Run& run) const override {
    const Split depths =
        Split::even(layout_.depth, kTaskFloats / (layout_.panels.size * layout_.taps), kLanes);
    const Index blocks = conv_.groups * layout_.panels.parts() * depths.parts();
    const Split tasks =
        Split::even(blocks, kTaskFloats / (layout_.panels.size * layout_.taps * depths.largest()));
    run.for_each(tasks.parts(), [&](Index task, std::byte*) {
      for (Index block = tasks[task].first; block < tasks[task].end(); ++block) {
        Index group = block;
        const Range sources = depths[pop_digit(group, depths.parts())];
        const Range panel = layout_.panels[pop_digit(group, layout_.panels.parts())];
        const float* from = run.at(weights_) + group * (conv_.weight_count() / conv_.groups);
        float* to = run.at(packed_) + layout_.offset(group, panel, 0, 0);
        if (conv_.transposed && !conv_.lanewise) {
          pack_source_major(from, to, panel, sources);
        } else {
          pack_target_major(from, to, panel, sources);
        }
      }
    });
  }

 private:
  // From (targets, sources, taps).
  void pack_target_major(const float* from, float* to, Range panel, Range sources) const {
    const Index taps = layout_.taps, depth = layout_.depth, width = padded(panel.count);
    for_vectors(panel.count, [&](Index channel, auto rows) {
      const float* first = from + ((panel.first + channel) * depth + sources.first) * taps;
      Index tap = 0;
      float* source_row = to + sources.first * width + channel;
      for_vectors(sources.count * taps, [&](Index at, auto columns) LAMELLA_LAMBDA {
        transpose_block(
            rows, columns,
            [&](Index row)
                LAMELLA_LAMBDA { return load(first + row * depth * taps + at, columns); },
            [&](Index, Vec column) LAMELLA_LAMBDA {
              store(source_row + tap * depth * width, column);
              if (++tap == taps) tap = 0, source_row += width;
            });
      });
    });
  }

  // From (sources, targets, taps).
  void pack_source_major(const float* from, float* to, Range panel, Range sources) const {
    const Index taps = layout_.taps, depth = layout_.depth, width = padded(panel.count);
    const Index targets = conv_.target_channels;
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

  const Conv conv_;
  const PackedWeights layout_{conv_};
  const int weights_ = input(conv_.weight_count());
  const int packed_ = output(product({conv_.groups, layout_.group_count()}));
};

const Registration registration{"pack_weights", construct<PackWeights>};

}  // namespace

GradientParts::GradientParts(Scratch& shared, const Conv& conv, Index slots)
    : slots_(slots),
      groups_(conv.groups),
      taps_(conv.taps()),
      rows_(conv.depth() * taps_),
      channels_(conv.target_channels),
      pitch_(column_friendly_pitch(channels_)),
      parts_(shared.add(product({slots, groups_, rows_, pitch_}))) {}

bool GradientParts::reduce(const Run& run, float* gradient) const {
  constexpr Index kLine = kCacheLine / sizeof(float);
  const Split channels = Split::even(channels_, 64, kLine);
  const Split rows = Split::even(rows_, 2 * kTaskFloats / (slots_ * channels.largest()), kLine);
  const Index slots = slots_, pitch = pitch_, slot_step = groups_ * rows_ * pitch,
              row_count = rows_;
  std::atomic<bool> finite{true};
  run.for_each(groups_ * rows.parts() * channels.parts(), [&](Index group, std::byte*) {
    const Range columns = channels[pop_digit(group, channels.parts())];
    const Range lines = rows[pop_digit(group, rows.parts())];
    const float* from = row(run.shared, 0, group, 0, lines.first) + columns.first;
    float* to = gradient + (group * channels_ + columns.first) * row_count + lines.first;
    Vec poison{};
    for_vectors(columns.count, [&](Index column, auto width) {
      for_vectors(lines.count, [&](Index line, auto height) LAMELLA_LAMBDA {
        const auto sum_slots = [&](Index i) LAMELLA_LAMBDA {
          const float* cell = from + (line + i) * pitch + column;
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
