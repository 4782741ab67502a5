#include "kernels/conv/gradient_parts.h"

#include "kernels/transpose.h"

namespace lamella {

GradientParts::GradientParts(Scratch& shared, Scratch& per_worker, const Conv& conv,
                             const Tiling& tiling)
    : chunks_{conv.depth(), tiling.sources.size},
      slots_(tiling.slots),
      groups_(conv.groups),
      taps_(conv.taps()),
      channels_(conv.target_channels),
      sources_last_(conv.weights_channels_last),
      own_blocks_(slots_ == 1),
      pitch_(column_friendly_pitch(own_blocks_ ? tiling.targets.largest() : channels_)),
      slot_floats_(product({groups_, chunks_.total, taps_, pitch_})),
      parts_(own_blocks_
                 ? per_worker.add(product({tiling.bundle, chunks_.largest(), taps_, pitch_}))
                 : shared.add(product({slots_, slot_floats_}))) {}

GradientBlock GradientParts::block(std::byte* shared, std::byte* scratch, Index slot, Index group,
                                   Range sources, Range targets) const {
  if (own_blocks_) return {parts_.in(scratch), pitch_, sources, targets};
  const Index first_row = (group * chunks_.total + sources.first) * taps_;
  return {parts_.in(shared) + slot * slot_floats_ + first_row * pitch_ + targets.first, pitch_,
          sources, targets};
}

bool GradientParts::deliver(const GradientBlock& block, Index group, float* gradient) const {
  return !own_blocks_ || transpose_out(block, {0, block.sources.count * taps_}, group, gradient);
}

bool GradientParts::reduce(const Run& run, float* gradient) const {
  if (own_blocks_) return true;
  const Split targets = Split::even(channels_, 64, kLineFloats);
  const Index longest = 2 * kTaskFloats / (slots_ * targets.largest());
  const Split rows = Split::even(chunks_.largest() * taps_, longest, kLineFloats);
  std::atomic<bool> finite{true};
  run.for_each(groups_ * targets.parts() * chunks_.parts() * rows.parts(),
               [&](Index group, std::byte*) {
                 Range part = rows[pop_digit(group, rows.parts())];
                 const Range sources = chunks_[pop_digit(group, chunks_.parts())];
                 const Range columns = targets[pop_digit(group, targets.parts())];
                 part.count = std::min(part.count, sources.count * taps_ - part.first);
                 if (!transpose_out(block(run.shared, nullptr, 0, group, sources, columns), part,
                                    group, gradient))
                   finite = false;
               });
  return finite;
}

bool GradientParts::transpose_out(const GradientBlock& block, Range rows, Index group,
                                  float* gradient) const {
  constexpr Index kRowsAtOnce = 256;
  const Index slots = slots_, slot_floats = slot_floats_, per_target = chunks_.total * taps_;
  gradient += (group * channels_ + block.targets.first) * per_target;
  Vec poison{};
  for (Index first = rows.first, count; first < rows.end(); first += count) {
    // Rows that are neighbours in the gradient.
    count = std::min(kRowsAtOnce, rows.end() - first);
    const float* from[kRowsAtOnce];
    float* to = gradient;
    if (sources_last_) {
      const Index tap = first / block.sources.count, source = first % block.sources.count;
      count = std::min(count, block.sources.count - source);
      for (Index i = 0; i < count; ++i) from[i] = block.row(tap, source + i);
      to += tap * chunks_.total + block.sources.first + source;
    } else {
      for (Index i = 0, source = first / taps_, tap = first % taps_; i < count; ++i) {
        from[i] = block.row(tap, source);
        if (++tap == taps_) tap = 0, ++source;
      }
      to += block.sources.first * taps_ + first;
    }
    for_vectors(block.targets.count, [&](Index column, auto width) LAMELLA_LAMBDA {
      for_vectors(count, [&](Index row, auto height) LAMELLA_LAMBDA {
        const auto sum_slots = [&](Index i) LAMELLA_LAMBDA {
          const float* cell = from[row + i] + column;
          Vec sum = load(cell);
          for (Index slot = 1; slot < slots; ++slot) sum += load(cell + slot * slot_floats);
          return sum;
        };
        transpose_block(height, width, sum_slots, [&](Index j, Vec sums) LAMELLA_LAMBDA {
          poison = bit_or(poison, sums - sums);
          store(to + (column + j) * per_target + row, sums, height);
        });
      });
    });
  }
  return !any_nonzero(poison);
}

}  // namespace lamella
