#include "kernels/conv/geometry.h"

#include <numeric>

#include "kernels/bfloat16.h"

namespace lamella {

Range Stretch::inside(Index size) const {
  const Index low = std::min(first < 0 ? ceil_div(-first, step) : 0, count);
  const Index high = std::min(size > first ? ceil_div(size - first, step) : 0, count);
  return {low, std::max<Index>(high - low, 0)};
}

Lattice::Lattice(const WindowAxis& axis, bool transposed, bool any_size)
    : axis_(axis), transposed_(transposed) {
  // A lone window has no stride to speak of. With this one, its transpose reads no padding.
  if (transposed && !any_size && axis.output == 1 && axis.dilation == 1) axis_.stride = axis.kernel;
  // Nor has a lone tap a dilation. This choice keeps skipped cells off the lattice.
  if (axis.kernel == 1) axis_.dilation = axis_.stride;
  const Index common = std::gcd(axis_.stride, axis_.dilation);
  const Index reduced_stride = axis_.stride / common, reduced_dilation = axis_.dilation / common;
  target_step_ = transposed ? axis_.stride * reduced_dilation : reduced_dilation;
  source_step_ = transposed ? reduced_dilation : axis_.dilation;
  tap_step_ = transposed ? reduced_stride : 1;
  stride = transposed ? 1 : reduced_stride;

  const Index size = transposed ? axis.input : axis.output;
  phases = std::min(target_step_, size);
  targets = ceil_div(size, target_step_);
  taps = ceil_div(axis.kernel, tap_step_);
  mean_taps = transposed ? static_cast<double>(axis.kernel) / axis_.stride : axis.kernel;
  same_taps = !transposed || axis_.stride == 1;
}

Span Lattice::span(Index phase, Index first, Index count) const {
  const Index start = phase + first * target_step_;
  count =
      Stretch{start, target_step_, count}.inside(transposed_ ? axis_.input : axis_.output).count;
  Span span{{start, target_step_, count}, {0, source_step_, 0}, {0, 1, 0}};
  if (!transposed_) {
    span.sources.first = start * axis_.stride - axis_.before;
    span.taps.count = axis_.kernel;
  } else {
    // The taps that land on a source cell. The last of them reads the first source.
    for (Index tap = 0; tap < std::min(tap_step_, axis_.kernel); ++tap) {
      if ((start + axis_.before - tap * axis_.dilation) % axis_.stride != 0) continue;
      const Index found = ceil_div(axis_.kernel - tap, tap_step_);
      span.taps = {tap + (found - 1) * tap_step_, -tap_step_, found};
      span.sources.first = (start + axis_.before - span.taps.first * axis_.dilation) / axis_.stride;
    }
  }
  if (count && span.taps.count) span.sources.count = (count - 1) * stride + span.taps.count;
  return span;
}

Conv::Conv(const Settings& settings)
    : transposed(settings.flag("transposed")),
      constant_weights(settings.flag("constant_weights")),
      embedded(settings.flag("embedded")),
      any_size(settings.flag("any_size")),
      weights_channels_last(settings.flag("weights_channels_last")) {
  Window window(settings);
  const Index inputs = settings.count("in_channels"), outputs = settings.count("out_channels");
  groups = settings.count("groups");
  require(inputs % groups == 0 && outputs % groups == 0, "the groups must divide the channels");
  lanewise = groups > 1 && inputs == groups && outputs == groups;
  if (lanewise) groups = 1;
  require(!weights_channels_last || (groups == 1 && !lanewise), "groups take row-major weights");
  source_channels = (transposed ? outputs : inputs) / groups;
  target_channels = (transposed ? inputs : outputs) / groups;
  pairs = settings.flag("bfloat16") && !lanewise && source_channels >= 8;
  require(!pairs || can_multiply_pairs(), "this processor has no bfloat16 instructions");

  pointwise = std::all_of(window.axes.begin(), window.axes.end(), [](const auto& axis) {
    return axis.kernel == 1 && axis.stride == 1 && axis.before == 0 && axis.input == axis.output;
  });
  if (pointwise) {
    const Index cells = volume(window.inputs());
    window.batch = 1;
    window.axes = {WindowAxis{}, WindowAxis{}, WindowAxis{cells, cells}};
  }
  sources = transposed ? window.outputs() : window.inputs();
  targets = transposed ? window.inputs() : window.outputs();
  kernel = {1, window.axes[0].kernel, window.axes[1].kernel, window.axes[2].kernel};
  for (int axis = 0; axis < 3; ++axis)
    axes[axis] = Lattice(window.axes[axis], transposed, any_size);
  // These throw if the sizes are absurd.
  source_count(), target_count(), weight_count();
}

Index Conv::box_count(const Extents& size) const {
  Index count = ceil_div(targets[0], size[0]);
  for (int axis = 0; axis < 3; ++axis) {
    count *= axes[axis].phases * ceil_div(axes[axis].targets, size[axis + 1]);
  }
  return count;
}

Box Conv::box(const Extents& size, Index number) const {
  // The phases of one place come together, since they share cache lines.
  std::array<Index, 3> phases;
  for (int axis = 3; axis-- > 0;) phases[axis] = pop_digit(number, axes[axis].phases);
  Box box;
  for (int axis = 3; axis-- > 0;) {
    const Index extent = size[axis + 1];
    const Index part = pop_digit(number, ceil_div(axes[axis].targets, extent));
    box.spans[axis] = axes[axis].span(phases[axis], part * extent, extent);
  }
  box.samples = Split{targets[0], size[0]}[number];
  return box;
}

Extents Conv::sources_for(const Extents& size) const {
  return {size[0], axes[0].sources_for(size[1]), axes[1].sources_for(size[2]),
          axes[2].sources_for(size[3])};
}

}  // namespace lamella
