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
  const Expression& expression = activation_.emplace(settings, "activation_");
  whole_ = settings.counts("whole", 0);
  const int others = static_cast<int>(whole_.size());
  require(others <= kMostOthers && expression.inputs() == 2 + others && expression.outputs() == 1 &&
              expression.item_bytes(0) == sizeof(float) && expression.item_bytes(1) == 1 &&
              expression.item_bytes(2 + others) == sizeof(float),
          "the activation does not fit its operands");
  for (int i = 0; i < others; ++i) {
    operands.push_back({whole_[i] ? size_ : 1, expression.item_bytes(2 + i), false, true});
  }
  tile_ = per_worker.add(tile_rows_ * columns);
  registers_ = per_worker.add<std::byte>(Evaluator::scratch_bytes(expression));
}

void NormKernel::evaluate(const Run& run, Evaluator& evaluator, const float* tile, Range rows,
                          bool real, float* target) const {
  const Index first = rows.first * width_, count = rows.count * width_;
  static constexpr std::uint8_t kFlags[] = {0, 1};
  const int others = static_cast<int>(whole_.size());
  View views[kMostOthers + 3] = {{tile, count}, {kFlags + real, 0, 0}};
  for (int i = 0; i < others; ++i) {
    const void* data = run.at<void>(mask_ + 1 + i);
    views[2 + i] = whole_[i] ? View{data, count}.shifted(first, activation_->item_bytes(2 + i))
                             : View{data, 0, 0};
  }
  views[2 + others] = {target + first, count};
  evaluator(views, 1, count);
}

}  // namespace lamella
