// What the recurrent kernels share: the sizes of a call, and how its samples are dealt to tasks.
//
// In memory a sequence is (batch, time, features), a state is (batch, hidden), and the trace is
// (time, batch, parts, hidden). lamella.primitives.recurrent says what they mean.
#pragma once

#include "kernels/gemm/gemm.h"

namespace lamella {

// A task takes its samples through all steps, and looks for an interrupt after this many.
constexpr Index kStepsPerCheck = 8;

enum class Cell { kTanh, kRelu, kLstm, kGruResetAfter, kGruResetBefore };

// The parts of the trace, after the hidden state in part 0.
namespace lstm {
enum Part { kC = 1, kI, kF, kG, kO };
}
namespace gru {
// The last is what the reset gate multiplied (reset after), or what came of that (reset before).
enum Part { kR = 1, kZ, kN, kReset };
}  // namespace gru

// The samples of a task that have a real step at one time. Products skip the others.
struct Live {
  static constexpr Index kMost = 4 * rows_for(kRegisters == 32 ? 4 : 2);

  Index count = 0;
  std::array<Index, kMost> rows;  // Counted from the task's first sample.

  std::array<Index, kMost> offsets(Index pitch) const {
    std::array<Index, kMost> result;
    for (Index i = 0; i < count; ++i) result[i] = rows[i] * pitch;
    return result;
  }
};

struct Sequences {
  explicit Sequences(const Settings& settings)
      : cell(static_cast<Cell>(settings.count("cell", 0))),
        batch(settings.count("batch")),
        time(settings.count("time")),
        features(settings.count("features")),
        hidden(settings.count("hidden")),
        reverse(settings.flag("reverse")) {
    require(settings.count("cell", 0) <= static_cast<Index>(Cell::kGruResetBefore), "no such cell");
    // Samples share no sum, so a task runs all steps of its own with no barrier, and the cut may
    // follow the thread count.
    const Index workers = settings.count("workers");
    const Index tasks = round_up(ceil_div(batch, Live::kMost), workers);
    samples = {batch, tiny_batch() ? batch : ceil_div(batch, tasks)};
  }

  // Too few rows to keep the adders busy, unless a product may reorder its sums.
  bool tiny_batch() const { return batch < 4; }
  bool is_lstm() const { return cell == Cell::kLstm; }
  bool is_gru() const { return cell == Cell::kGruResetAfter || cell == Cell::kGruResetBefore; }
  Index time_of(Index step) const { return reverse ? time - 1 - step : step; }
  Index states() const { return product({batch, hidden}); }
  Index trace_row() const { return parts * hidden; }
  Index trace_floats() const { return product({time, batch, parts, hidden}); }

  // The live samples at time `t`. `skipped(row)` is called for each of the others.
  template <class Skipped>
  Live live(const std::uint8_t* mask, Range block, Index t, const Skipped& skipped) const {
    Live result;
    for (Index row = 0; row < block.count; ++row) {
      if (!mask || mask[(block.first + row) * time + t]) {
        result.rows[result.count++] = row;
      } else {
        skipped(row);
      }
    }
    return result;
  }

  const Cell cell;
  const Index batch, time, features, hidden;
  const bool reverse;
  const Index gates = is_lstm() ? 4 : is_gru() ? 3 : 1;
  const Index parts = is_lstm() ? 6 : is_gru() ? 5 : 2;
  // In scratch memory a sample has a slot of `width` floats for each gate, and a GRU has a spare.
  const Index width = padded(hidden), pitch = odd_lines((gates == 1 ? 1 : 4) * width);
  Split samples;
};

constexpr Index kSpareSlot = 3;

// Copies `count` floats, or writes zeros if there is no source.
LAMELLA_INLINE void copy_or_zero(float* target, const float* source, Index count) {
  for_vectors(count, [=](Index at, auto lanes) LAMELLA_LAMBDA {
    store(target + at, source ? load(source + at, lanes) : Vec{}, lanes);
  });
}

template <class T>
T* advanced(T* optional, Index offset) {
  return optional ? optional + offset : nullptr;
}

}  // namespace lamella
