#include "kernels/conv/algorithm.h"

namespace lamella {
namespace {

// A call takes the channels and the region's two longest axes, and the other two are loops.
void run_stage(const LastStage& stage, const Run& run, std::byte* scratch, const Region& region,
               Range channels) {
  std::array<LastStage::Along, 4> axes{{{0, region.samples.count}}};
  LastStage::Position start{region.samples.first, 0, 0, 0, channels.first};
  for (int axis = 1; axis < 4; ++axis) {
    const Stretch& cells = region.axes[axis - 1];
    axes[axis] = {axis, cells.count, cells.step}, start[axis] = cells.first;
  }
  std::sort(axes.begin(), axes.end(),
            [](const auto& a, const auto& b) { return a.count < b.count; });
  if (axes[2].axis > axes[3].axis) std::swap(axes[2], axes[3]);
  for (Index i = 0; i < axes[0].count; ++i) {
    for (Index j = 0; j < axes[1].count; ++j) {
      LastStage::Position first = start;
      first[axes[0].axis] += i * axes[0].step, first[axes[1].axis] += j * axes[1].step;
      stage(run, scratch, first, {axes[2], axes[3], {4, channels.count}});
    }
  }
}

// A pointwise convolution sees all cells as one line. This cuts a stretch of it into the stage's.
void run_stage_on_line(const LastStage& stage, const Run& run, std::byte* scratch, Stretch cells,
                       Range channels) {
  const List<Index>& shape = stage.shape();
  while (cells.count > 0) {
    LastStage::Position first{0, 0, 0, 0, channels.first};
    Index rest = cells.first;
    for (int axis = 3; axis >= 0; --axis) first[axis] = pop_digit(rest, shape[axis]);
    const Index width = std::min(cells.count, shape[3] - first[3]);
    const Index lines = first[3] ? 1 : std::min(cells.count / width, shape[2] - first[2]);
    stage(run, scratch, first, {{{2, lines}, {3, width}, {4, channels.count}}});
    cells.first += lines * width, cells.count -= lines * width;
  }
}

}  // namespace

double Algorithm::work(const Box& box, Index sources, Index targets) const {
  const Scheme& scheme = tiling_.scheme;
  const double pairs = 1.0 * (conv_.lanewise ? 1 : sources) * ceil_div(targets, kLanes);
  const Index steps = scheme.points() == 1 ? volume(box.taps()) : scheme.points() * pieces_.count();
  return 1 + pairs * steps * volume(scheme.tiles_for(box.targets().extents()));
}

Forward::Forward(const Conv& conv, const Tiling& tiling, const Scratch& taken, bool with_sums)
    : Algorithm(conv, tiling, taken),
      biases_(per_worker.add(padded(tiling.bundle * tiling.targets.size))),
      centres_(per_worker.add(padded(tiling.bundle * tiling.targets.size))),
      sums_(per_worker.add(2 * padded(tiling.bundle * tiling.targets.size))) {
  if (!with_sums) return;
  Scratch instead = shared;
  moments_ = MomentParts(shared, boxes_, channels_);
  sum_parts_ = instead.add(product({boxes_, 2, channels_}));
  sum_totals_ = instead.add<double>(2 * channels_);
  shared.cover(instead);
}

bool Forward::run(const Run& run, const ConvBuffers& buffers) const {
  const Finish finish = remaining(buffers.finish);
  std::atomic<bool> finite{true};
  run.for_each(tasks_, [&](Index number, std::byte* scratch) {
    Index box = number;
    const Range block = tiling_.targets[pop_digit(box, tiling_.targets.parts())];
    const Range bundle = bundles_[pop_digit(box, bundles_.parts())];
    const Range channels = across(bundle, block);
    const Index group = bundle.first;
    Prefetcher prefetcher;
    const Task task{buffers,   conv_.box(tiling_.box, box), group, channels, run.shared, scratch,
                    prefetcher};
    const Region targets = task.box.targets();
    const Image image = target_image(buffers, group, channels);
    Grid result{biases_.in(scratch), targets.extents(), {0, 0, 0, 0}};
    bool needs_drain = true;
    if (volume(result.extents) && volume(task.box.taps())) {
      if (!cached_) plan_prefetch(task, number);
      result = compute(task);
      needs_drain =
          !finish.empty() || tiling_.merged > 1 || result.data != image.view(targets).data;
    } else {
      // Some phases of a transposed convolution read nothing. All of their cells are this one.
      const float* bias = finish.bias ? nullptr : buffers.finish.bias;
      for_vectors(channels.count, [&](Index c, auto lanes) {
        const Vec value = bias ? load(bias + image.channels.first + c, lanes) : Vec{};
        store(result.data + c, buffers.finish.relu && !finish.relu ? relu(value) : value);
      });
    }
    Finish own = finish;
    float *centres = centres_.in(scratch), *sums = sums_.in(scratch);
    if (buffers.moments) own.centres = guess_centres(result, channels.count, centres);
    if ((needs_drain || buffers.moments) && !drain(result, own, image, targets, sums, prefetcher))
      finite = false;
    if (buffers.moments) moments_.keep(run.shared, box, result, image.channels, centres, sums);
    if (buffers.finish.x) keep_sums(task, box, image.channels);
    if (buffers.stage && conv_.pointwise) {
      run_stage_on_line(*buffers.stage, run, scratch, targets.axes[2], image.channels);
    } else if (buffers.stage) {
      run_stage(*buffers.stage, run, scratch, targets, image.channels);
    }
  });
  if (buffers.moments) moments_.merge(run.shared, finish.bias, buffers.moments);
  if (buffers.finish.x) {
    finish_norm_sums(sum_parts_.in(run.shared), boxes_, channels_, buffers.statistics,
                     sum_totals_.in(run.shared), buffers.scale_gradient, buffers.shift_gradient);
  }
  return finite;
}

// What this task drains, and what the next one starts with. That is most likely this thread's too.
void Forward::plan_prefetch(const Task& task, Index number) const {
  const Finish& finish = task.buffers.finish;
  const Image target = target_image(task.buffers, task.group, task.channels);
  const bool interleaved = conv_.transposed && conv_.axes[2].phases > 1 && tasks_ == boxes_;
  const Region targets = interleaved ? share_of_next_lines(number) : task.box.targets();
  for (const float* data : {finish.addend, finish.x, finish.activation}) {
    prefetch(task.prefetcher, target, targets, data);
  }
  // The direct method writes whole vectors straight to the target, from the start.
  const bool writes_late =
      interleaved || tiling_.scheme.points() > 1 || task.channels.count % kLanes != 0;
  if (writes_late) prefetch(task.prefetcher, target, targets, target.data, true);

  Index next = number + 1;
  const Index block = pop_digit(next, tiling_.targets.parts());
  const Range bundle = bundles_[pop_digit(next, bundles_.parts())];
  const Index group = bundle.first;
  if (next < boxes_) {
    const Box box = conv_.box(tiling_.box, next);
    const Range channels = across(bundle, tiling_.targets[block]);
    const Image source = source_image(
        task.buffers, group, conv_.lanewise ? channels : across(bundle, tiling_.sources[0]));
    if (block == 0 || conv_.lanewise) prefetch(task.prefetcher, source, box.sources(), source.data);
    if (!writes_late) {
      prefetch(task.prefetcher, target_image(task.buffers, group, channels), box.targets(),
               target.data, true);
    }
  }
  task.prefetcher.pace(work(task.box, conv_.source_channels, task.channels.count) +
                       copying_work(task));
}

// The phases along a line are neighbouring tasks, whose cells alternate. Memory comes much faster
// in whole lines, so each fetches a share of those that the next such tasks will write.
Region Forward::share_of_next_lines(Index number) const {
  const Index phases = conv_.axes[2].phases, phase = number % phases;
  if (number - phase + phases >= boxes_) return {{0, 0}, {{{0, 1, 0}, {0, 1, 0}, {0, 1, 0}}}};
  Region region = conv_.box(tiling_.box, number - phase + phases).targets();
  Stretch& line = region.axes[2];
  line = {line.first, 1, line.count * line.step};
  Stretch& cut = *std::max_element(
      &region.axes[0], &line, [](const Stretch& a, const Stretch& b) { return a.count < b.count; });
  Stretch& own = cut.count < phases ? line : cut;
  const Index first = own.count * phase / phases;
  own = {own[first], own.step, own.count * (phase + 1) / phases - first};
  return region;
}

double Forward::copying_work(const Task& task, Index staged) const {
  const bool drains = task.channels.count % kLanes != 0 || task.buffers.moments ||
                      !remaining(task.buffers.finish).empty();
  const Index targets = drains ? padded(task.channels.count) : 0;
  return 1.0 *
         (kStageWork * staged * volume(task.box.sources().extents()) +
          kDrainWork * targets * volume(task.box.targets().extents())) /
         kLanes;
}

Prefetcher* Forward::prefetch_next_panel(const Task& task, Range panel, Index chunk,
                                         Prefetcher& prefetcher) const {
  if (cached_weights_ || tiling_.packs_itself || tiling_.bundle > 1) return nullptr;
  const bool last = panel.end() == task.channels.end();
  if (last && chunk + 1 == tiling_.sources.parts()) return nullptr;
  const Range next =
      layout_.panels[(last ? task.channels.first : panel.end()) / layout_.panels.size];
  const Range sources = tiling_.sources[chunk + last];
  const Index width = padded(next.count);
  if (volume(task.box.taps()) < layout_.taps) return nullptr;
  prefetcher.add(layout_.block(task.buffers.weights, task.group).at(next, 0, sources.first),
                 sources.count * width, layout_.taps, layout_.depth * width);
  prefetcher.pace(work(task.box, tiling_.sources[chunk].count, panel.count));
  return &prefetcher;
}

void Forward::keep_sums(const Task& task, Index box, Range channels) const {
  float* part = sum_parts_.in(task.shared) + box * 2 * channels_ + channels.first;
  std::copy_n(sums_.in(task.scratch), channels.count, part);
  std::copy_n(sums_.in(task.scratch) + padded(channels.count), channels.count, part + channels_);
}

Prefetcher WeightGradient::plan_prefetch(const Task& task, Index number, const Box& box) const {
  Prefetcher prefetcher;
  if (cached_ || number + 1 == boxes_) return prefetcher;
  const Box next = conv_.box(tiling_.box, number + 1);
  prefetch(prefetcher, source_image(task.buffers, task.group, task.sources), next.sources(),
           task.buffers.source);
  prefetch(prefetcher, target_image(task.buffers, task.group, task.targets), next.targets(),
           task.buffers.target);
  prefetcher.pace(work(box, task.sums.sources.count, task.targets.count));
  return prefetcher;
}

bool WeightGradient::run(const Run& run, const ConvBuffers& buffers) const {
  const Index slots = tiling_.slots, blocks = tiling_.targets.parts();
  const Index chunks = conv_.lanewise ? 1 : tiling_.sources.parts();
  const Index tasks = slots * bundles_.parts() * chunks * blocks;
  std::atomic<bool> finite{true};
  run.for_each(tasks, [&](Index slot, std::byte* scratch) {
    const Range targets = tiling_.targets[pop_digit(slot, blocks)];
    const Range depth = conv_.lanewise ? Range{0, 1} : tiling_.sources[pop_digit(slot, chunks)];
    const Range bundle = bundles_[pop_digit(slot, bundles_.parts())];
    const Index group = bundle.first;
    const Index first = boxes_ * slot / slots;
    const Range boxes{first, boxes_ * (slot + 1) / slots - first};
    const GradientBlock sums = parts_.block(run.shared, scratch, slot, group, depth, targets);
    compute({buffers, boxes, group, conv_.lanewise ? targets : across(bundle, depth),
             across(bundle, targets), sums, scratch, run.check_interrupt});
    for (Index member = 0; member < bundle.count; ++member) {
      GradientBlock own = sums;
      own.data = sums.row(member * conv_.taps(), 0);
      if (!parts_.deliver(own, group + member, buffers.weights)) finite = false;
    }
  });
  return parts_.reduce(run, buffers.weights) && finite;
}

}  // namespace lamella
