#include "kernels/conv/algorithm.h"

namespace lamella {

Forward::Forward(const Conv& conv, const Tiling& tiling, bool with_moments)
    : Algorithm(conv, tiling), zeros_(per_worker.add(padded(tiling.targets.size))) {
  if (with_moments) moments_ = MomentParts(shared, boxes_, conv.groups * conv.target_channels);
}

bool Forward::run(const Run& run, const ConvBuffers& buffers) const {
  const Index blocks = tiling_.targets.parts();
  std::atomic<bool> finite{true};
  run.for_each(boxes_ * conv_.groups * blocks, [&](Index number, std::byte* scratch) {
    const Range channels = tiling_.targets[pop_digit(number, blocks)];
    const Index group = pop_digit(number, conv_.groups);
    const Box box = conv_.box(tiling_.box, number);
    const Region targets = box.targets();
    // Some phases of a transposed convolution read nothing.
    Grid result{zeros_.in(scratch), targets.extents(), {0, 0, 0, 0}};
    if (volume(result.extents) && volume(box.taps())) {
      result = compute({buffers, box, group, channels, run.shared, scratch});
    } else {
      std::fill_n(result.data, padded(channels.count), 0.f);
    }
    const Image image = target_image(buffers, group, channels);
    if (buffers.moments) moments_.measure(run.shared, number, result, image.channels);
    if (!drain(result, buffers.finish, image, targets)) finite = false;
  });
  if (buffers.moments) moments_.merge(run.shared, buffers.finish.bias, buffers.moments);
  return finite;
}

bool WeightGradient::run(const Run& run, const ConvBuffers& buffers) const {
  const Index slots = tiling_.slots, blocks = tiling_.targets.parts();
  const Index chunks = conv_.lanewise ? 1 : tiling_.sources.parts();
  run.for_each(
      slots * conv_.groups * pieces_ * chunks * blocks, [&](Index slot, std::byte* scratch) {
        const Range targets = tiling_.targets[pop_digit(slot, blocks)];
        const Range sources = tiling_.sources[pop_digit(slot, chunks)];
        const Index piece = pop_digit(slot, pieces_), group = pop_digit(slot, conv_.groups);
        const Index first = boxes_ * slot / slots;
        compute({buffers,
                 {first, boxes_ * (slot + 1) / slots - first},
                 slot,
                 group,
                 piece,
                 conv_.lanewise ? targets : sources,
                 targets,
                 run.shared,
                 scratch});
      });
  return parts_.reduce(run, buffers.weights);
}

}  // namespace lamella
