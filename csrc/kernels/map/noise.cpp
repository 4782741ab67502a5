// Normal and uniform random numbers, as lamella.primitives.noise defines them.
#include "kernels/elementary.h"
#include "kernels/registry.h"
#include "kernels/tasks.h"
#include "kernels/threefry.h"

namespace lamella {
namespace {

LAMELLA_INLINE Vec to_float(WordVec bits) { return __builtin_convertvector((IntVec)bits, Vec); }

LAMELLA_INLINE Vec normal(RandomWords bits) {
  // Near 1 a float would round the small radii away, so the logarithm starts from what is missing.
  const Vec part = fma(0x1p-31f, to_float(bits.first >> 1), splat(0x1p-32f));
  const Vec rest = fma(0x1p-31f, to_float(~bits.first >> 1), splat(0x1p-32f));
  const Vec lost = part > 0.5f ? (1 - part) - rest : Vec{};
  const Vec radius = sqrt(-2 * (elementary::log(part) + lost));
  // The cosine of an angle from -pi to pi is the sine of a quarter turn less its size.
  const Vec angle =
      fma(-3.14159265f * 0x1p-31f, magnitude(to_float(bits.second)), splat(1.57079633f));
  const Vec series = polynomial(
      angle * angle, {-1.f / 39916800, 1.f / 362880, -1.f / 5040, 1.f / 120, -1.f / 6, 1.f});
  return radius * angle * series;
}

class Noise : public Kernel {
 public:
  explicit Noise(const Settings& settings)
      : count_(settings.count("count")), normal_(settings.flag("normal")) {}

  void run(const Run& run) const override {
    const std::uint32_t key0 = word(run.at<double>(key_)[0]), key1 = word(run.at<double>(key_)[1]);
    float* y = run.at(y_);
    specialise(
        [&](auto is_normal) {
          // `at` is a multiple of the lanes, so no counter of a vector carries.
          stream(run, count_, [=](Index at, auto lanes) LAMELLA_LAMBDA {
            const WordVec low = (WordVec)lane_numbers(Lanes{}) + static_cast<std::uint32_t>(at);
            const WordVec high = WordVec{} + static_cast<std::uint32_t>(at >> 32);
            RandomWords bits[] = {{low, high}};
            threefry(key0, key1, bits);
            store(y + at, is_normal ? normal(*bits) : to_float(bits->first >> 8) * 0x1p-24f, lanes);
          });
        },
        normal_);
  }

 private:
  const Index count_;
  const bool normal_;
  const int key_ = input<double>(2), y_ = output(count_);
};

const Registration registration{"noise", construct<Noise>};

}  // namespace
}  // namespace lamella
