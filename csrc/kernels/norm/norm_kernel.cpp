#include "kernels/norm/norm_kernel.h"

#include <numeric>

namespace lamella {
namespace {

// Where they can, the rows make whole strips, so that the evaluator copies nothing.
Index rows_of_tile(Index columns) {
  const Index most = std::max<Index>(kTile / columns, 1);
  const Index granule = kStrip / std::gcd(columns, kStrip);
  return granule <= 2 * most ? std::max(most / granule, Index{1}) * granule : most;
}

}  // namespace

NormKernel::NormKernel(const Settings& settings, Index rows, Index columns)
    : width_(columns),
      size_(product({rows, columns})),
      span_(settings.has("span") ? settings.count("span", 0) : 0),
      tile_rows_(rows_of_tile(columns)),
      mask_(input<std::uint8_t>(masked() ? ceil_div(rows, span_) : 1, masked())) {
  if (!settings.flag("activated")) return;
  activation_ = Expression::of(settings, "activation_");
  const Expression& expression = *activation_;
  const List<Index> strides = settings.counts("other_strides", 0);
  const int others = static_cast<int>(strides.size() / 4), outputs = expression.outputs();
  require(others <= kMostOthers && expression.inputs() == 2 + others && outputs >= 1 &&
              outputs <= 2 && expression.type(0) == Type::kFloat32 &&
              expression.item_bytes(1) == 1 && expression.type(2 + others) == Type::kFloat32 &&
              expression.type(1 + others + outputs) == Type::kFloat32,
          "the activation does not fit its operands");
  for (int i = 0; i < others; ++i) {
    const Other& own = others_.emplace_back(
        Other{strides[4 * i], strides[4 * i + 1], strides[4 * i + 2], strides[4 * i + 3]});
    require(own.length > 0 && rows % own.length == 0, "the runs do not divide the rows");
    const Index span = 1 + product({rows / own.length - 1, own.run_stride}) +
                       product({own.length - 1, own.row_stride}) +
                       product({columns - 1, own.column_stride});
    operands.push_back({span, expression.item_bytes(2 + i), false, true});
  }
  tile_ = per_worker.add(tile_rows_ * columns);
  registers_ = per_worker.add<std::byte>(Evaluator::scratch_bytes(expression));
  if (outputs == 1) return;
  side_sums_ = output(columns);
  side_tile_ = per_worker.add(tile_rows_ * columns);
}

void NormKernel::reserve_side_sums(Index parts) {
  if (!side_sums_) return;
  side_parts_ = parts;
  side_totals_ = shared.add<double>(product({parts, width_}));
}

void NormKernel::start_side_sums(const Run& run) const {
  if (side_parts_) std::fill_n(side_totals_.in(run.shared), side_parts_ * width_, 0.0);
}

void NormKernel::finish_side_sums(const Run& run) const {
  if (!side_parts_) return;
  double* totals = side_totals_.in(run.shared);
  for (Index part = 1; part < side_parts_; ++part) {
    for (Index c = 0; c < width_; ++c) totals[c] += totals[part * width_ + c];
  }
  std::copy_n(totals, width_, run.at(side_sums_));
}

Range NormKernel::tile_from(Index first, Index end) const {
  Index count = std::min(tile_rows_, end - first);
  for (const Other& other : others_) count = std::min(count, other.length - first % other.length);
  return {first, count};
}

void NormKernel::evaluate(const Run& run, Evaluator& evaluator, std::byte* scratch, Range rows,
                          bool real, float* target, Index part) const {
  static constexpr std::uint8_t kFlags[] = {0, 1};
  const int others = static_cast<int>(others_.size());
  View views[kMostOthers + 4] = {{tile_.in(scratch), width_}, {kFlags + real, 0, 0}};
  for (int i = 0; i < others; ++i) {
    const Other& own = others_[i];
    const Index first =
        rows.first / own.length * own.run_stride + rows.first % own.length * own.row_stride;
    views[2 + i] = View{run.at<void>(mask_ + 1 + i), own.row_stride, own.column_stride}.shifted(
        first, activation_->item_bytes(2 + i));
  }
  float* side = side_tile_.in(scratch);
  views[2 + others] = {target + rows.first * width_, width_};
  views[3 + others] = {side, width_};
  evaluator(views, rows.count, width_);
  if (!side_parts_) return;
  // The later half of the rows is added to the earlier, until one is left.
  for (Index left = rows.count; left > 1; left -= left / 2) {
    const float* later = side + (left - left / 2) * width_;
    for_vectors(left / 2 * width_, [=](Index at, auto n) LAMELLA_LAMBDA {
      store(side + at, load(side + at, n) + load(later + at, n), n);
    });
  }
  double* totals = side_totals_.in(run.shared) + part * width_;
  for (Index c = 0; c < width_; ++c) totals[c] += side[c];
}

}  // namespace lamella
