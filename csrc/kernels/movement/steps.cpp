// Moves the steps of padded sequences, (batch, outer, steps, inner), by sources (batch, steps).
// A source that is no step stands for none.
#include "kernels/registry.h"
#include "kernels/tasks.h"

namespace lamella {
namespace {

// A task takes some lines, of which a sample has `outer`.
template <class T>
class Steps : public Kernel {
 protected:
  Steps(const Settings& settings, bool returning)
      : outer_(settings.count("outer")),
        inner_(settings.count("inner")),
        given_(settings.count("given")),
        taken_(settings.count("taken")),
        lines_(Split::even(product({settings.count("batch"), outer_}),
                           kTaskFloats / product({taken_, inner_}))),
        from_(input<T>(product({lines_.total, returning ? taken_ : given_, inner_}))),
        sources_(input<Index>(product({settings.count("batch"), taken_}))),
        to_(output<T>(product({lines_.total, returning ? given_ : taken_, inner_}))) {}

  // Calls `body(offset among the taken, offset among the given or -1, items)` for each run of steps
  // that lie side by side in both.
  template <class Body>
  void for_runs(const Run& run, Range lines, const Body& body) const {
    for (Index first = lines.first, end; first < lines.end(); first = end) {
      const Index sample = first / outer_, *sources = run.at<Index>(sources_) + sample * taken_;
      const auto source = [=, given = given_](Index step) {
        return sources[step] >= 0 && sources[step] < given ? sources[step] : -1;
      };
      end = std::min(lines.end(), (sample + 1) * outer_);
      for (Index step = 0, count; step < taken_; step += count) {
        const Index start = source(step);
        for (count = 1; step + count < taken_; ++count) {
          if (source(step + count) != (start < 0 ? -1 : start + count)) break;
        }
        for (Index line = first; line < end; ++line) {
          body((line * taken_ + step) * inner_, start < 0 ? -1 : (line * given_ + start) * inner_,
               count * inner_);
        }
      }
    }
  }

  const Index outer_, inner_, given_, taken_;
  const Split lines_;
  const int from_, sources_, to_;
};

template <class T>
class TakeSteps : public Steps<T> {
 public:
  explicit TakeSteps(const Settings& settings)
      : Steps<T>(settings, false), fill_(std::is_integral_v<T> ? 0 : settings.real("fill")) {}

  void run(const Run& run) const override {
    const T* x = run.at<T>(this->from_);
    T* y = run.at<T>(this->to_);
    run.for_each(this->lines_.parts(), [&](Index task, std::byte*) {
      this->for_runs(run, this->lines_[task], [this, x, y](Index taken, Index given, Index count) {
        given < 0 ? std::fill_n(y + taken, count, fill_) : std::copy_n(x + given, count, y + taken);
      });
    });
  }

 private:
  const T fill_;
};

// The adjoint: a step that was taken several times gets the sum, in the order of the steps.
class ReturnSteps : public Steps<float> {
 public:
  explicit ReturnSteps(const Settings& settings) : Steps(settings, true) {}

  void run(const Run& run) const override {
    const float* grad = run.at(from_);
    float* dx = run.at(to_);
    run.for_each(lines_.parts(), [&](Index task, std::byte*) {
      const Range lines = lines_[task];
      std::fill_n(dx + lines.first * given_ * inner_, lines.count * given_ * inner_, 0.f);
      for_runs(run, lines, [=](Index taken, Index given, Index count) {
        if (given < 0) return;
        for_vectors(count, [=](Index at, auto n) LAMELLA_LAMBDA {
          store(dx + given + at, load(dx + given + at, n) + load(grad + taken + at, n), n);
        });
      });
    });
  }
};

const Registration registrations[] = {
    {"take_steps_float32", construct<TakeSteps<float>>},
    {"take_steps_float64", construct<TakeSteps<double>>},
    {"take_steps_int32", construct<TakeSteps<std::int32_t>>},
    {"take_steps_int64", construct<TakeSteps<Index>>},
    {"return_steps_float32", construct<ReturnSteps>},
};

}  // namespace
}  // namespace lamella
