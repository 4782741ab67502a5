// The geometry that pooling and its gradients share.
#pragma once

#include "kernels/grid.h"

namespace lamella {

using Position = std::array<Index, 3>;

class Pooling : public Kernel {
 protected:
  explicit Pooling(const Settings& settings)
      : window_(settings),
        channels_(settings.count("channels")),
        input_count_(product({volume(window_.inputs()), channels_})),
        output_count_(product({volume(window_.outputs()), channels_})),
        input_strides_(dense_strides(window_.inputs(), channels_)),
        output_strides_(dense_strides(window_.outputs(), channels_)) {
    require(window_.taps() <= INT32_MAX, "the window is too large");
    for (const WindowAxis& axis : window_.axes) {
      require(axis.dilation == 1 && axis.before >= 0 && axis.before < axis.kernel &&
                  (axis.output - 1) * axis.stride - axis.before < axis.input,
              "a window holds only padding");
    }
  }

  // The input at which an output's window starts; it may be in the padding.
  Index start(int axis, Index output) const {
    return output * window_.axes[axis].stride - window_.axes[axis].before;
  }

  // The real inputs in an output's window.
  Range reach(int axis, Index output) const {
    const Index first = std::max<Index>(start(axis, output), 0);
    const Index end = start(axis, output) + window_.axes[axis].kernel;
    return {first, std::min(end, window_.axes[axis].input) - first};
  }

  // The number of the tap by which an output reads an input.
  Index tap(const Position& output, const Position& input) const {
    Index number = 0;
    for (int axis = 0; axis < 3; ++axis) {
      number = number * window_.axes[axis].kernel + input[axis] - start(axis, output[axis]);
    }
    return number;
  }

  // What an average divides by, along one axis.
  Index divisor(int axis, Index output, bool count_padding) const {
    if (!count_padding) return reach(axis, output).count;
    const WindowAxis& along = window_.axes[axis];
    return std::min(along.kernel, along.input + along.after - start(axis, output));
  }

  // Calls `body(n, z, y, columns, scratch)` for pieces of all lines of `extents`, on all threads.
  template <class Body>
  void for_pieces(const Run& run, const Extents& extents, const Body& body) const {
    const Index floats_per_cell = std::max(input_count_, output_count_) / volume(extents);
    const Split columns = Split::even(extents[3], 2 * kTaskFloats / floats_per_cell);
    const Split tasks = Split::even(volume(extents) / extents[3] * columns.parts(),
                                    2 * kTaskFloats / (floats_per_cell * columns.largest()));
    run.for_each(tasks.parts(), [&](Index task, std::byte* scratch) {
      for (Index piece = tasks[task].first; piece < tasks[task].end(); ++piece) {
        Index n = piece;
        const Range part = columns[pop_digit(n, columns.parts())];
        const Index y = pop_digit(n, extents[2]), z = pop_digit(n, extents[1]);
        body(n, z, y, part, scratch);
      }
    });
  }

  const Window window_;
  const Index channels_, input_count_, output_count_;
  const Extents input_strides_, output_strides_;
};

// Winning taps are bytes where they fit.
template <template <class> class K>
Shared<Kernel> construct_for_winner(const Settings& settings) {
  if (Window(settings).taps() <= 256) return share<K<std::uint8_t>>(settings);
  return share<K<std::int32_t>>(settings);
}

}  // namespace lamella
