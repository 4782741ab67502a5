#include "kernels/recurrent/weight_gradients.h"

#include "kernels/transpose.h"

namespace lamella {
namespace {

// The rows of one product: few enough that a panel of gradients stays in the first-level cache.
constexpr Index kChunkRows = 128;
constexpr Index kMostUnits = 128;
// Rows are cut until there are this many tasks, or a part is too short to be worth its own sums.
constexpr Index kTasks = 32, kFewestRows = 4 * kChunkRows;

Split parts_of(Index rows, Index blocks) {
  return Split::even(rows, std::max(kFewestRows, ceil_div(rows * blocks, kTasks)));
}

}  // namespace

WeightGradients::WeightGradients(const Sequences& sequences, Scratch& shared, Scratch& per_worker)
    : s_(sequences),
      h_first_(s_.features + 1),
      sources_(h_first_ + s_.hidden + 1),
      source_pitch_(odd_lines(sources_)),
      units_(Split::even(s_.hidden, kMostUnits, panels_of(s_.hidden).size)),
      rows_(parts_of(product({s_.time, s_.batch}), s_.gates * units_.parts())),
      sum_pitch_(odd_lines(units_.size)),
      task_floats_(product({sources_, sum_pitch_})),
      sums_(shared.add(product({s_.gates, units_.parts(), rows_.parts(), task_floats_}))),
      staged_(per_worker.add(product({kChunkRows, source_pitch_}))),
      source_offsets_(sources_) {
  list_rows(sources_, 1, source_offsets_.data());
}

void WeightGradients::run(const Run& run, const Arrays& arrays) const {
  float* sums = sums_.in(run.shared);
  const Index blocks = s_.gates * units_.parts();
  run.for_each(blocks * rows_.parts(), [&](Index task, std::byte* scratch) {
    const Index block = pop_digit(task, blocks);
    add_up(run, arrays, block / units_.parts(), units_[block % units_.parts()], rows_[task],
           sums + (block * rows_.parts() + task) * task_floats_, staged_.in(scratch));
  });
  run.for_each(blocks, [&](Index block, std::byte*) {
    merge(arrays, block / units_.parts(), units_[block % units_.parts()],
          sums + block * rows_.parts() * task_floats_);
  });
}

// sums[source, unit] = the sum over the rows of source * gradient.
void WeightGradients::add_up(const Run& run, const Arrays& arrays, Index gate, Range units,
                             Range rows, float* sums, float* staged) const {
  // A GRU's reset gate stands between h and its last gate, on one side of the product or the other.
  const bool reset = s_.is_gru() && gate == 2, after = reset && s_.cell == Cell::kGruResetAfter;
  const float* h = arrays.trace + (reset && !after ? gru::kReset * s_.hidden : 0);
  const Index slots[] = {gate, after ? kSpareSlot : gate};
  const Range sides[] = {{0, after ? h_first_ : sources_}, {h_first_, after ? s_.hidden + 1 : 0}};

  const Split chunks = Split::even(rows.count, kChunkRows);
  for (Index chunk = 0; chunk < chunks.parts(); ++chunk) {
    run.check_interrupt();
    const Index first = rows.first + chunks[chunk].first, count = chunks[chunk].count;
    Index t = first, sample = pop_digit(t, s_.batch);
    for (Index i = 0; i < count; ++i) {
      const Index step = sample * s_.time + t;
      const bool real = !arrays.mask || arrays.mask[step];
      float* row = staged + i * source_pitch_;
      copy_or_zero(row, real ? arrays.x + step * s_.features : nullptr, s_.features);
      copy_or_zero(row + h_first_, h + (first + i) * s_.trace_row(), s_.hidden);
      row[h_first_ - 1] = row[sources_ - 1] = 1;
      if (++sample == s_.batch) sample = 0, ++t;
    }

    Prefetcher prefetcher;
    if (const Index next = first + count; next < rows.end()) {
      const Index coming = chunks[chunk + 1].count;
      prefetcher.add(arrays.grads + next * s_.pitch + gate * s_.width + units.first, units.count,
                     coming, s_.pitch);
      prefetcher.add(h + next * s_.trace_row(), s_.hidden, coming, s_.trace_row());
    }
    prefetcher.pace(count * sources_ * ceil_div(units.count, kLanes));
    Product p;
    p.a = staged, p.a_step = source_pitch_, p.b_step = s_.pitch, p.depth = count;
    p.c_step = sum_pitch_, p.accumulate = chunk > 0, p.prefetcher = &prefetcher;
    for (int side = 0; side < 2; ++side) {
      p.rows = source_offsets_.data() + sides[side].first, p.row_count = sides[side].count;
      for_panels(panels_of(s_.hidden), units, [&](Range panel) {
        p.b = arrays.grads + first * s_.pitch + slots[side] * s_.width + panel.first;
        p.c = sums + sides[side].first * sum_pitch_ + panel.first - units.first;
        multiply(p, panel.count);
      });
    }
  }
}

// Adds the parts of one block in order, and turns the result into the weights' layout.
void WeightGradients::merge(const Arrays& arrays, Index gate, Range units,
                            const float* sums) const {
  const Index parts = rows_.parts();
  for_vectors(units.count, [&](Index at, auto width) {
    const auto total = [&](Index source) LAMELLA_LAMBDA {
      const float* part = sums + source * sum_pitch_ + at;
      Vec sum = load(part);
      for (Index i = 1; i < parts; ++i) sum += load(part + i * task_floats_);
      return sum;
    };
    const Index unit = gate * s_.hidden + units.first + at;
    const auto write = [&](float* matrix, Index first, Index columns) {
      for_vectors(matrix ? columns : 0, [&](Index k, auto height) {
        transpose_block(
            height, width, [&](Index i) LAMELLA_LAMBDA { return total(first + k + i); },
            [&](Index j, Vec line)
                LAMELLA_LAMBDA { store(matrix + (unit + j) * columns + k, line, height); });
      });
    };
    write(arrays.weight, 0, s_.features);
    write(arrays.recurrent, h_first_, s_.hidden);
    if (arrays.bias) store(arrays.bias + unit, total(h_first_ - 1), width);
    if (arrays.recurrent_bias && gate == 2) {
      store(arrays.recurrent_bias + units.first + at, total(sources_ - 1), width);
    }
  });
}

}  // namespace lamella
