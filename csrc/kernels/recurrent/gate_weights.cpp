#include "kernels/recurrent/gate_weights.h"

#include "kernels/registry.h"
#include "kernels/transpose.h"

namespace lamella {

void GateWeights::multiply(Product p, const float* packed, Index gate) const {
  const Index whole = columns / panels.size, rest = columns % panels.size;
  p.depth = depth;
  p.b = packed + offset(gate, panels[0]);
  p.b_step = p.c_repeat = panels.size;
  p.b_repeat = panels.size * depth;
  p.repeats = whole;
  lamella::multiply(p, panels.size);
  if (!rest) return;
  p.b += whole * p.b_repeat;
  p.c += whole * p.c_repeat;
  p.b_step = padded(rest);
  p.repeats = 1;
  lamella::multiply(p, rest);
}

namespace {

// From (gates, depth, columns), or if `transposed` from (gates, columns, depth).
class PackGateWeights : public Kernel {
 public:
  explicit PackGateWeights(const Settings& settings)
      : form_{settings.count("gates"), settings.count("depth"), settings.count("columns")},
        transposed_(settings.flag("transposed")) {}

  void run(const Run& run) const override {
    const Index panels = form_.panels.parts(), size = form_.depth * form_.columns;
    const Split tasks =
        Split::even(form_.gates * panels, kTaskFloats / (form_.depth * form_.panels.size));
    run.for_each(tasks.parts(), [&](Index task, std::byte*) {
      for (Index item = tasks[task].first; item < tasks[task].end(); ++item) {
        const Index gate = item / panels;
        const Range panel = form_.panels[item % panels];
        pack(run.at(weights_) + gate * size, panel, run.at(packed_) + form_.offset(gate, panel));
      }
    });
  }

 private:
  void pack(const float* matrix, Range panel, float* target) const {
    const Index depth = form_.depth, columns = form_.columns, step = padded(panel.count);
    for_vectors(panel.count, [&](Index at, auto width) {
      const Index column = panel.first + at;
      if (!transposed_) {
        for (Index k = 0; k < depth; ++k) {
          store(target + k * step + at, load(matrix + k * columns + column, width));
        }
        return;
      }
      for_vectors(depth, [&](Index k, auto height) LAMELLA_LAMBDA {
        transpose_block(
            width, height,
            [&](Index i) LAMELLA_LAMBDA { return load(matrix + (column + i) * depth + k, height); },
            [&](Index j, Vec line) LAMELLA_LAMBDA { store(target + (k + j) * step + at, line); });
      });
    });
  }

  const GateWeights form_;
  const bool transposed_;
  const int weights_ = input(product({form_.gates, form_.depth, form_.columns}));
  const int packed_ = output(form_.floats());
};

const Registration registration{"pack_gate_weights", construct<PackGateWeights>};

}  // namespace
}  // namespace lamella
