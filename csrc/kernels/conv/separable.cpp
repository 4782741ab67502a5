// A depthwise convolution and the pointwise one after it, for inference. The first is bound by
// memory and the second by arithmetic, so together each hides the other's wait, and what lies
// between them never leaves the cache.
#include "kernels/conv/depthwise.h"
#include "kernels/conv/drain.h"
#include "kernels/conv/weights.h"
#include "kernels/registry.h"

namespace lamella {
namespace {

// Whole lines, planes and samples as far as they fit, and small enough to share among the workers.
// Boxes share no sum, so their size changes no bit.
Extents choose_box(const Conv& conv, Index workers) {
  constexpr Index kBoxFloats = 24576, kFewestCells = 24;
  const Index tasks = workers == 1 ? 1 : 8 * workers;
  const Index fitting = kBoxFloats / padded(conv.target_channels);
  Index cells = std::max(kFewestCells, std::min(fitting, volume(conv.targets) / tasks));
  Extents box;
  for (int axis = 3; axis >= 0; --axis) {
    box[axis] = Split::even(axis ? conv.axes[axis - 1].targets : conv.targets[0], cells).size;
    cells /= box[axis];
  }
  return box;
}

// The settings are those of the depthwise convolution, and "point_channels" for the other.
class Separable : public Kernel {
 public:
  explicit Separable(const Settings& settings)
      : conv_(settings),
        panels_(panels_of(settings.count("point_channels"))),
        inner_relu_(settings.flag("inner_relu")),
        relu_(settings.flag("relu")),
        source_(input(conv_.source_count())),
        inner_weights_(input(PackedWeights(conv_).count())),
        inner_bias_(input(conv_.target_channels, settings.flag("inner_bias"))),
        weights_(
            input(round_up(product({padded(panels_.total), conv_.target_channels}), kLineFloats))),
        bias_(input(panels_.total, settings.flag("bias"))),
        addend_(input(product({volume(conv_.targets), panels_.total}), settings.flag("add"))),
        target_(output(volume(conv_.targets) * panels_.total)),
        box_(choose_box(conv_, settings.count("workers"))) {
    require(conv_.lanewise && !conv_.transposed, "the first convolution must be depthwise");
    algorithm = "depthwise and pointwise";
  }

  void run(const Run& run) const override {
    const Index channels = conv_.target_channels, width = padded(channels),
                boxes = conv_.box_count(box_);
    const Image source{run.at(source_), conv_.sources, channels, {0, channels}};
    const Image target{run.at(target_), conv_.targets, panels_.total, {0, panels_.total}};
    run.for_each(boxes, [&](Index number, std::byte* scratch) {
      const Box box = conv_.box(box_, number);
      const Extents extents = box.targets().extents();
      if (!volume(extents)) return;
      const Grid between{between_.in(scratch), extents, dense_strides(extents, width)};
      Prefetcher prefetcher;
      depthwise_.compute(source, box, {run.at(inner_weights_), run.at(inner_bias_), inner_relu_},
                         between, prefetcher, scratch);

      prefetch(prefetcher, target, box.targets(), run.at(addend_));
      if (fetches_ahead_ && number + 1 < boxes) {
        const Box next = conv_.box(box_, number + 1);
        prefetch(prefetcher, source, next.sources(), source.data);
        prefetch(prefetcher, target, next.targets(), target.data);
      }
      prefetcher.pace(1.0 * volume(extents) * channels * ceil_div(panels_.total, kLanes));
      mix_channels(run, between, target, box.targets(), prefetcher, scratch);
    });
  }

 private:
  void mix_channels(const Run& run, const Grid& between, const Image& target, const Region& region,
                    Prefetcher& prefetcher, std::byte* scratch) const {
    const Finish finish{run.at(bias_), run.at(addend_), relu_};
    Grid result = target.view(region);
    const bool in_place = panels_.total % kLanes == 0 && result.evenly_spaced();
    if (!in_place)
      result = {result_.in(scratch), result.extents,
                dense_strides(result.extents, padded(panels_.total))};

    Product product;
    product.prefetcher = &prefetcher;
    product.a = between.data;
    product.row_count = volume(between.extents);
    product.rows = list_rows(product.row_count, between.strides[3], rows_.in(scratch));
    product.depth = conv_.target_channels;
    product.c_step = result.strides[3];
    product.relu = finish.relu && !finish.addend;
    const PackedBlock weights{run.at(weights_), 1, {0, panels_.total}, {0, product.depth}};
    for_panels(panels_, weights.targets, [&](Range panel) {
      const PanelBias bias(finish.bias, panel);
      product.bias = bias.vectors;
      product.b = weights.at(panel, 0, 0);
      product.b_step = padded(panel.count);
      product.c = result.data + panel.first;
      multiply(product, panel.count);
    });
    if (!in_place || finish.addend)
      drain(result, finish.after_bias(), target, region, nullptr, prefetcher);
  }

  const Conv conv_;
  const Split panels_;
  const bool inner_relu_, relu_;
  const int source_, inner_weights_, inner_bias_, weights_, bias_, addend_, target_;
  const Extents box_;
  // A smaller source comes from the last-level cache, and asking for it only costs time.
  const bool fetches_ahead_ = conv_.source_count() > 1 << 18;
  const Depthwise depthwise_{per_worker, conv_, box_, conv_.target_channels};
  const Area<float> between_ =
      per_worker.add(product({volume(box_), padded(conv_.target_channels)}));
  const Area<float> result_ = per_worker.add(product({volume(box_), padded(panels_.total)}));
  const Area<Index> rows_ = per_worker.add<Index>(volume(box_));
};

const Registration registration{"separable", construct<Separable>};

}  // namespace
}  // namespace lamella
