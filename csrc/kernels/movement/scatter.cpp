// Scatter: each row of the result is the sum, or the maximum, of the rows that have its place, and
// zero if there are none. Rows are combined in their own order, whatever the threads.
#include "kernels/movement/indexed.h"
#include "kernels/registry.h"

namespace lamella {
namespace {

// Items are rows of `width` floats, `pitch` apart, and places count rows. Both sides are cut into
// `groups` equal parts, and the items of one part have their places in the same part of the result.
class Scatter : public IndexedKernel {
 public:
  explicit Scatter(const Settings& settings)
      : IndexedKernel(settings),
        width_(settings.count("width")),
        pitch_(settings.count("pitch")),
        rows_(last_place_ + 1),
        groups_(settings.count("groups")),
        group_items_(items_ / groups_),
        group_rows_(rows_ / groups_),
        maximum_(settings.flag("maximum")),
        direct_(width_ <= kNarrow && group_rows_ * width_ <= kDirectSums),
        columns_(Split::even(width_, kTaskFloats / 8, kLineFloats)),
        group_tasks_(Split::even(groups_, kTaskFloats / (group_items_ + group_rows_ + 1))) {
    require(items_ % groups_ == 0 && rows_ % groups_ == 0, "the groups are not equal");
    declare(product({items_ - 1, pitch_}) + width_, product({rows_, width_}), sizeof(float));
    totals_ = per_worker.add<double>(direct_ ? group_rows_ * width_ : columns_.largest());
    places_ = direct_ ? per_worker.add<Index>(kBatch) : shared.add<Index>(items_);
    if (direct_) return;
    order_ = shared.add<Index>(items_ + kRowsAhead);
    ends_ = shared.add<Index>(rows_ + 1);
  }

  void run(const Run& run) const override {
    std::atomic<bool> bad{false};
    const auto for_groups = [&](const auto& body) {
      run.for_each(group_tasks_.parts(), [&](Index task, std::byte* scratch) {
        if (!body(group_tasks_[task], scratch)) bad = true;
      });
      if (bad) refuse(run);
    };
    if (direct_) {
      return for_groups([&](Range groups, std::byte* own) {
        return maximum_ ? in_place<true>(run, groups, own) : in_place<false>(run, groups, own);
      });
    }
    const Split batches = Split::even(items_, 4 * kBatch);
    run.for_each(batches.parts(), [&](Index task, std::byte*) {
      if (!locate(run, batches[task], places_.in(run.shared) + batches[task].first)) bad = true;
    });
    if (bad) refuse(run);
    for_groups([&](Range groups, std::byte*) { return sort(run, groups); });
    ends_.in(run.shared)[0] = 0;
    std::fill_n(order_.in(run.shared) + items_, kRowsAhead, 0);
    specialise([&](auto maximum) { combine<maximum>(run); }, maximum_);
  }

 private:
  static constexpr Index kNarrow = 4, kDirectSums = 1 << 16, kBatch = 1024;
  // A float sum of more terms than this would drift.
  static constexpr Index kFloatTerms = 64;
  // The maximum of a place that has had no item. No float has this value.
  static constexpr double kUnset = 1e300;

  // Narrow rows are not worth sorting: one thread combines a whole group, in the cache.
  template <bool Maximum>
  bool in_place(const Run& run, Range groups, std::byte* scratch) const {
    double* totals = totals_.in(scratch);
    Index* places = places_.in(scratch);
    const Index width = width_, pitch = pitch_, rows = group_rows_;
    for (Index group = groups.first; group < groups.end(); ++group) {
      std::fill_n(totals, rows * width, Maximum ? kUnset : 0.0);
      for (Index done = 0; done < group_items_; done += kBatch) {
        const Range items{group * group_items_ + done, std::min(kBatch, group_items_ - done)};
        if (!locate(run, items, places)) return false;
        const float* values = run.at(0) + items.first * pitch;
        for (Index column = 0; column < width; ++column) {
          for (Index item = 0; item < items.count; ++item) {
            const Index row = places[item] - group * rows;
            if (row < 0 || row >= rows) return false;
            double& total = totals[row * width + column];
            const double value = values[item * pitch + column];
            if constexpr (!Maximum) total += value;
            if constexpr (Maximum)
              total = ((total == kUnset) | (value > total) | (value != value)) ? value : total;
          }
        }
        if (done) run.check_interrupt();
      }
      std::transform(totals, totals + rows * width, run.at(result()) + group * rows * width,
                     [](double total) { return Maximum && total == kUnset ? 0.f : float(total); });
    }
    return true;
  }

  // A stable counting sort. The items of row r are then in `order` from ends[r] up to ends[r + 1].
  bool sort(const Run& run, Range groups) const {
    const Range items{groups.first * group_items_, groups.count * group_items_};
    const Range rows{groups.first * group_rows_, groups.count * group_rows_};
    const Index* places = places_.in(run.shared);
    Index *order = order_.in(run.shared), *next = ends_.in(run.shared) + 1;
    std::fill_n(next + rows.first, rows.count, 0);
    for (Index item = items.first; item < items.end(); ++item) {
      if (places[item] < rows.first || places[item] >= rows.end()) return false;
      ++next[places[item]];
    }
    for (Index row = rows.first, start = items.first; row < rows.end(); ++row) {
      start += std::exchange(next[row], start);
    }
    for (Index item = items.first; item < items.end(); ++item) order[next[places[item]]++] = item;
    return true;
  }

  template <bool Maximum>
  void combine(const Run& run) const {
    const Index *order = order_.in(run.shared), *ends = ends_.in(run.shared);
    // Tasks get equal shares of rows read plus rows written, however unevenly the items fall.
    const Split work = Split::even(items_ + rows_, 4 * kTaskFloats / (columns_.largest() + 8));
    const auto row_after = [&](Index done) {
      const auto before = [&](const Index& end) { return end + (&end - ends) < done; };
      return std::partition_point(ends, ends + rows_, before) - ends;
    };
    run.for_each(work.parts() * columns_.parts(), [&](Index task, std::byte* scratch) {
      const Range columns = columns_[pop_digit(task, columns_.parts())];
      const float* values = run.at(0) + columns.first;
      double* totals = totals_.in(scratch);
      const Index last = row_after(work[task].end());
      for (Index row = row_after(work[task].first); row < last; ++row) {
        float* to = run.at(result()) + row * width_ + columns.first;
        const Index first = ends[row], count = ends[row + 1] - first;
        if (Maximum || count <= kFloatTerms) {
          combine_rows<Maximum>(values, order + first, count, columns.count, to);
          continue;
        }
        std::fill_n(totals, columns.count, 0.0);
        for (Index done = 0; done < count; done += kFloatTerms) {
          const Index terms = std::min(kFloatTerms, count - done);
          combine_rows<false>(values, order + first + done, terms, columns.count, to);
          for (Index column = 0; column < columns.count; ++column) totals[column] += to[column];
        }
        std::copy_n(totals, columns.count, to);
      }
    });
  }

  // `items` must be readable for kRowsAhead beyond its end.
  template <bool Maximum>
  LAMELLA_INLINE void combine_rows(const float* values, const Index* items, Index count,
                                   Index columns, float* to) const {
    const Index pitch = pitch_;
    if (count == 0) {
      return for_overlapping_vectors(
          columns, [=](Index at, auto lanes) LAMELLA_LAMBDA { store(to + at, Vec{}, lanes); });
    }
    // This many vectors stay in registers while all the rows pass.
    const auto strip = [=](auto vectors, Index at, auto lanes) LAMELLA_LAMBDA {
      constexpr Index kVectors = decltype(vectors)::value;
      Vec result[kVectors];
      LAMELLA_UNROLL
      for (Vec& each : result) each = splat(Maximum ? -INFINITY : 0.f);
      for (Index item = 0; item < count; ++item) {
        if (at == 0) prefetch_row(values + items[item + kRowsAhead] * pitch, columns * 4);
        const float* from = values + items[item] * pitch + at;
        LAMELLA_UNROLL
        for (Index v = 0; v < kVectors; ++v) {
          const Vec value = load(from + v * kLanes, lanes);
          // NaN wins, and then stays.
          if constexpr (Maximum)
            result[v] = value > result[v] || value != value ? value : result[v];
          if constexpr (!Maximum) result[v] += value;
        }
      }
      LAMELLA_UNROLL
      for (Index v = 0; v < kVectors; ++v) store(to + at + v * kLanes, result[v], lanes);
    };
    Index at = 0;
    for (; at + 8 * kLanes <= columns; at += 8 * kLanes) strip(Fixed<8>{}, at, Full{});
    if (at + 4 * kLanes <= columns) strip(Fixed<4>{}, at, Full{}), at += 4 * kLanes;
    if (at + 2 * kLanes <= columns) strip(Fixed<2>{}, at, Full{}), at += 2 * kLanes;
    for (; at < columns; at += kLanes) strip(Fixed<1>{}, at, std::min(kLanes, columns - at));
  }

  const Index width_, pitch_, rows_, groups_, group_items_, group_rows_;
  const bool maximum_, direct_;
  const Split columns_, group_tasks_;
  Area<double> totals_;
  Area<Index> places_, order_, ends_;
};

const Registration registration{"scatter", construct<Scatter>};

}  // namespace
}  // namespace lamella
