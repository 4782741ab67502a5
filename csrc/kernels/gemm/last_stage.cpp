#include "kernels/gemm/last_stage.h"

#include <numeric>

#include "kernels/gemm/lookahead.h"
#include "kernels/map/evaluator.h"

namespace lamella {

LastStage::LastStage(const Settings& settings, Kernel& kernel, const List<Index>& shape,
                     Name prefix)
    : expression_(Expression::of(settings, prefix)),
      shape_(shape),
      strides_(settings.counts("stage_strides", 0)),
      axes_(shape.size()),
      first_operand_(kernel.operands.size()),
      area_(kernel.per_worker.add<std::byte>(Evaluator::scratch_bytes(*expression_))) {
  const std::size_t count = expression_->operands();
  require(count <= kMostOperands && axes_ <= kMostAxes && strides_.size() == count * axes_,
          "the last stage has the wrong number of strides");
  for (int operand = 0; operand < expression_->operands(); ++operand) {
    Index span = 1;
    for (std::size_t axis = 0; axis < axes_; ++axis) {
      span += product({shape[axis] - 1, strides_[operand * axes_ + axis]});
    }
    const bool written = operand >= expression_->inputs();
    kernel.operands.push_back({span, expression_->item_bytes(operand), written, true});
  }
}

void LastStage::operator()(const Run& run, std::byte* scratch, const Position& first,
                           const std::array<Along, 3>& block) const {
  View views[kMostOperands];
  for (int operand = 0; operand < expression_->operands(); ++operand) {
    const Index* strides = &strides_[operand * axes_];
    Index offset = 0;
    for (std::size_t axis = 0; axis < axes_; ++axis) offset += first[axis] * strides[axis];
    const auto step = [&](int side) { return strides[block[side].axis] * block[side].step; };
    const View whole{run.buffers[first_operand_ + operand], step(1), step(2), step(0)};
    views[operand] = whole.shifted(offset, expression_->item_bytes(operand));
  }
  Evaluator(*expression_, area_.in(scratch))(views,
                                             {block[0].count, block[1].count, block[2].count});
}

bool LastStage::is_alike_along(int axis) const {
  for (int operand = 1; operand < expression_->operands(); ++operand) {
    const auto own = strides_.begin() + operand * axes_;
    const bool written = operand >= expression_->inputs();
    if (written ? !std::equal(own, own + axes_, strides_.begin()) : own[axis] != 0) return false;
  }
  return true;
}

void LastStage::repeat_results(const Run& run, const Position& first, Along rows,
                               Index columns) const {
  const Index offset =
      std::inner_product(first.begin(), first.begin() + axes_, strides_.begin(), Index{0});
  for (int operand = expression_->inputs(); operand < expression_->operands(); ++operand) {
    const Index bytes = expression_->item_bytes(operand), step = strides_[rows.axis] * bytes;
    std::byte* target = run.at<std::byte>(first_operand_ + operand) + offset * bytes;
    for (Index row = 0; row < rows.count; ++row) {
      std::memcpy(target + row * step, target - step, columns * bytes);
    }
  }
}

void LastStage::fetch(const Run& run, int operand, const Position& first,
                      const std::array<Along, 3>& block, Lookahead& ahead) const {
  const Index* strides = &strides_[operand * axes_];
  const auto step = [&](int side) { return strides[block[side].axis] * block[side].step; };
  if (expression_->item_bytes(operand) != sizeof(float) || step(2) != 1 || step(1) == 0) return;
  const float* start = run.at(first_operand_ + operand);
  for (std::size_t axis = 0; axis < axes_; ++axis) start += first[axis] * strides[axis];
  for (Index plane = 0; plane < block[0].count; ++plane) {
    ahead.add(start + plane * step(0), block[2].count, block[1].count, step(1));
  }
}

}  // namespace lamella
