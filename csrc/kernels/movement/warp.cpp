// Resamples a volume at any positions, for turns, scaling and elastic changes of training data.
//
// The result is (channels, rows, width). Along axis a, its cell (r, x) comes from the position
//
//   sum over t of factors[r, a, t] * basis[t, x]
//
// in the source, which is (channels, depth, height, width). The centre of cell i is at i, and the
// cell reaches from i - 1/2 up to i + 1/2. Beyond the last cell lies the one item of `fill` or, if
// that is absent, the nearest cell. No position, not even NaN, reads outside the source.
#include "kernels/registry.h"
#include "kernels/tasks.h"

namespace lamella {
namespace {

constexpr int kAxes = 3;

LAMELLA_INLINE Vec gather(const float* source, IntVec at) {
  Vec values;
  LAMELLA_UNROLL
  for (int lane = 0; lane < kLanes; ++lane) values[lane] = source[at[lane]];
  return values;
}

LAMELLA_INLINE Vec mix(Vec low, Vec high, Vec share) { return fma(share, high - low, low); }

// With `Linear`, T is float and is interpolated. Otherwise the nearest item is copied.
template <class T, bool Linear>
class Warp : public Kernel {
 public:
  explicit Warp(const Settings& settings)
      : channels_(settings.count("channels")),
        terms_(settings.count("terms")),
        width_(settings.count("width")),
        rows_(Split::even(settings.count("rows"), kTaskFloats / width_)) {
    const List<Index> extents = settings.counts("extents", 1);
    require(extents.size() == kAxes, "a source has three extents");
    for (int axis = kAxes; axis-- > 0;) {
      require(extents[axis] < 1 << 23, "floats cannot tell the cells of so long an axis apart");
      last_[axis] = extents[axis] - 1;
      strides_[axis] = cells_;
      cells_ = product({cells_, extents[axis]});
    }
    require(cells_ < Index{1} << 31, "a channel of the source is too large");
    source_ = input<T>(product({channels_, cells_}));
    factors_ = input(product({rows_.total, kAxes, terms_}));
    basis_ = input(product({terms_, width_}));
    fill_ = input<T>(1, settings.flag("fills"));
    result_ = output<T>(product({channels_, rows_.total, width_}));
  }

  void run(const Run& run) const override {
    run.for_each(rows_.parts(), [&](Index task, std::byte*) {
      for (Index row = rows_[task].first; row < rows_[task].end(); ++row) {
        for_overlapping_vectors(
            width_, [&](Index x, auto lanes) LAMELLA_LAMBDA { write(run, row, x, lanes); });
      }
    });
  }

 private:
  // Positions that have been moved into the source, and which of them were in it before.
  struct Places {
    Vec along[kAxes];
    IntVec inside;
  };

  template <class Count>
  LAMELLA_INLINE Places find(const float* factors, const float* basis, Count lanes) const {
    Places places{{}, splat_int(-1)};
    for (Index term = 0; term < terms_; ++term) {
      const Vec values = load(basis + term * width_, lanes);
      LAMELLA_UNROLL
      for (int axis = 0; axis < kAxes; ++axis)
        places.along[axis] = fma(factors[axis * terms_ + term], values, places.along[axis]);
    }
    LAMELLA_UNROLL
    for (int axis = 0; axis < kAxes; ++axis) {
      const Vec at = places.along[axis], last = splat(last_[axis]);
      places.inside &= (at >= -0.5f) & (at < last + 0.5f);
      places.along[axis] = at > 0 ? (at < last ? at : last) : Vec{};
    }
    return places;
  }

  template <class Count>
  LAMELLA_INLINE void write(const Run& run, Index row, Index x, Count lanes) const {
    const Places places = find(run.at(factors_) + row * kAxes * terms_, run.at(basis_) + x, lanes);
    IntVec cell{}, next[kAxes];
    Vec share[kAxes];
    LAMELLA_UNROLL
    for (int axis = 0; axis < kAxes; ++axis) {
      const Vec at = places.along[axis];
      const IntVec index = __builtin_convertvector(Linear ? at : at + 0.5f, IntVec);
      cell += index * splat_int(strides_[axis]);
      share[axis] = at - __builtin_convertvector(index, Vec);
      // A cell with no share is not read: it may be NaN, or lie beyond the end.
      next[axis] = (share[axis] > 0) & splat_int(strides_[axis]);
    }
    const T* fill = run.at<T>(fill_);
    for (Index channel = 0; channel < channels_; ++channel) {
      const T* source = run.at<T>(source_) + channel * cells_;
      T* result = run.at<T>(result_) + (channel * rows_.total + row) * width_ + x;
      if constexpr (Linear) {
        const auto line = [&](IntVec at) LAMELLA_LAMBDA {
          return mix(gather(source, at), gather(source, at + next[2]), share[2]);
        };
        const auto plane = [&](IntVec at) LAMELLA_LAMBDA {
          return mix(line(at), line(at + next[1]), share[1]);
        };
        Vec values = plane(cell);
        if (last_[0] > 0) values = mix(values, plane(cell + next[0]), share[0]);
        store(result, fill ? (places.inside ? values : splat(*fill)) : values, lanes);
      } else {
        for (Index lane = 0; lane < lanes; ++lane)
          result[lane] = fill && !places.inside[lane] ? *fill : source[cell[lane]];
      }
    }
  }

  const Index channels_, terms_, width_;
  const Split rows_;
  Index cells_ = 1, strides_[kAxes];
  float last_[kAxes];
  int source_, factors_, basis_, fill_, result_;
};

const Registration registrations[] = {
    {"warp_linear", construct<Warp<float, true>>},
    {"warp_nearest_1", construct<Warp<std::uint8_t, false>>},
    {"warp_nearest_2", construct<Warp<std::uint16_t, false>>},
    {"warp_nearest_4", construct<Warp<std::uint32_t, false>>},
    {"warp_nearest_8", construct<Warp<std::uint64_t, false>>},
};

}  // namespace
}  // namespace lamella
