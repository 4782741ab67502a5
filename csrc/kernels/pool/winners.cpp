// The values of another array at the taps that a max pool chose: the adjoint of its gradient.
// Both arrays have their channels last. A winner that names no real cell gives zero.
#include "kernels/pool/pool.h"
#include "kernels/registry.h"

namespace lamella {
namespace {

template <class Winner>
class AtWinners : public Pooling {
 public:
  explicit AtWinners(const Settings& settings) : Pooling(settings) {}

  void run(const Run& run) const override {
    for_pieces(run, window_.outputs(), [&](Index n, Index z, Index y, Range part, std::byte*) {
      for (Index x = part.first; x < part.end(); ++x) pick(run, n, {z, y, x});
    });
  }

 private:
  void pick(const Run& run, Index n, const Position& at) const {
    const Range planes = reach(0, at[0]), rows = reach(1, at[1]), columns = reach(2, at[2]);
    const Index channels = channels_;
    const Index out = line_offset(output_strides_, n, at[0], at[1]) + at[2] * channels;
    for_vectors(channels, [&](Index c, auto lanes) LAMELLA_LAMBDA {
      const IntVec winner = load_ints(run.at<Winner>(winners_) + out + c, lanes);
      Vec picked{};
      for (Index d = planes.first; d < planes.end(); ++d) {
        for (Index h = rows.first; h < rows.end(); ++h) {
          const float* line = run.at(x_) + line_offset(input_strides_, n, d, h) + c;
          const Index first_tap = tap(at, {d, h, 0});
          for (Index w = columns.first; w < columns.end(); ++w) {
            picked = winner == splat_int(first_tap + w) ? load(line + w * channels, lanes) : picked;
          }
        }
      }
      store(run.at(y_) + out + c, picked, lanes);
    });
  }

  const int x_ = input(input_count_), winners_ = input<Winner>(output_count_);
  const int y_ = output(output_count_);
};

const Registration registration("at_winners", construct_for_winner<AtWinners>);

}  // namespace
}  // namespace lamella
