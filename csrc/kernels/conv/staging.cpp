#include "kernels/conv/staging.h"

namespace lamella {
namespace {

// It may run up to a vector over, into cells that are written later.
LAMELLA_INLINE void clear(float* target, Index count) {
  for (Index at = 0; at < count; at += kLanes) {
    asm("" : "+r"(at));  // Most runs are too short to be worth a call of memset.
    store(target + at, Vec{});
  }
}

template <bool WatchZeros>
LAMELLA_INLINE bool copy_cells(const float* from, Index from_step, float* to, Index to_step,
                               Index cells, Index channels) {
  bool all_nonzero = true;
  for (; cells > 0; --cells, from += from_step, to += to_step) {
    Vec bits{};
    for_vectors(channels, [&](Index c, auto lanes) LAMELLA_LAMBDA {
      const Vec value = load(from + c, lanes);
      store(to + c, value);
      bits = bit_or(bits, value);
    });
    if (WatchZeros) all_nonzero &= any_nonzero(bits);
  }
  return !all_nonzero;
}

bool contains(const Range& range, Index i) { return i >= range.first && i < range.end(); }

}  // namespace

bool stage(const Image& image, const Region& region, float* patch, const Extents& strides,
           bool watch_zeros) {
  const auto& [depth, height, width] = region.axes;
  const Range planes = depth.inside(image.extents[1]), rows = height.inside(image.extents[2]);
  const Range columns = width.inside(image.extents[3]);
  const Index channels = image.channels.count, pitch = strides[3], step = width.step * image.pitch;
  const bool one_run = pitch == channels && step == channels;
  const Index cells = width.count;
  bool saw_zero = false;
  for_lines(region.extents(), [&](Index n, Index z, Index y) {
    float* line = patch + line_offset(strides, n, z, y);
    if (!contains(planes, z) || !contains(rows, y) || !columns.count)
      return clear(line, cells * pitch);
    const float* from = image.data + image.offset(region.samples.first + n, region.axes[0][z],
                                                  region.axes[1][y], region.axes[2][columns.first]);
    float* to = line + columns.first * pitch;
    clear(line, columns.first * pitch);
    if (watch_zeros && !saw_zero) {
      saw_zero = copy_cells<true>(from, step, to, pitch, columns.count, channels);
    } else if (one_run) {
      copy_cells<false>(from, 0, to, 0, 1, columns.count * channels);
    } else {
      copy_cells<false>(from, step, to, pitch, columns.count, channels);
    }
    clear(line + columns.end() * pitch, (cells - columns.end()) * pitch);
  });
  return saw_zero;
}

bool drain(const Grid& result, const Finish& finish, const Image& image, const Region& region) {
  const Index channels = image.channels.count, step = region.axes[2].step * image.pitch;
  const Index cells = result.extents[3], pitch = result.strides[3];
  float* const target = image.data;
  const float* const bias = finish.bias ? finish.bias + image.channels.first : nullptr;
  const float* const addend = finish.addend;
  Vec poison{};
  const auto loop = [&](auto with_bias, auto with_addend, auto with_relu) {
    for_lines(result.extents, [&](Index n, Index z, Index y) {
      const float* from = result.line(n, z, y);
      Index at = image.offset(region.samples.first + n, region.axes[0][z], region.axes[1][y],
                              region.axes[2].first);
      Vec line_poison{};
      for (Index x = 0; x < cells; ++x, from += pitch, at += step) {
        for_vectors(channels, [&](Index c, auto lanes) LAMELLA_LAMBDA {
          Vec value = load(from + c);
          line_poison = bit_or(line_poison, value - value);
          if (with_bias) value += load(bias + c, lanes);
          if (with_addend) value += load(addend + at + c, lanes);
          store(target + at + c, with_relu ? relu(value) : value, lanes);
        });
      }
      poison = bit_or(poison, line_poison);
    });
  };
  specialise(loop, bias != nullptr, addend != nullptr, finish.relu);
  return !any_nonzero(poison);
}

void restore_zeros(const Conv& conv, const Box& box, const Image& source, const Grid& result,
                   Index channels, std::uint8_t* flags) {
  const Region region = box.sources();
  Extents extents = region.extents();
  const Extents strides = dense_strides(extents, 1);
  const Range planes = region.axes[0].inside(source.extents[1]);
  const Range rows = region.axes[1].inside(source.extents[2]);
  const Range columns = region.axes[2].inside(source.extents[3]);
  std::fill_n(flags, volume(extents), 0);
  for_lines(extents, [&](Index n, Index z, Index y) {
    if (!contains(planes, z) || !contains(rows, y)) return;
    for (Index x = columns.first; x < columns.end(); ++x) {
      const float* cell = source.data + source.offset(region.samples.first + n, region.axes[0][z],
                                                      region.axes[1][y], region.axes[2][x]);
      Vec bits{};
      for_vectors(source.channels.count, [&](Index c, auto lanes) LAMELLA_LAMBDA {
        bits = bit_or(bits, load(cell + c, lanes));
      });
      flags[line_offset(strides, n, z, y) + x] = any_nonzero(bits);
    }
  });

  // An axis at a time, each flag becomes the "or" of its window. No cell is read after it is
  // written.
  for (int axis = 0; axis < 3; ++axis) {
    const Index taps = box.spans[axis].taps.count, skip = conv.axes[axis].stride - 1;
    const Index step = strides[axis + 1];
    extents[axis + 1] = result.extents[axis + 1];
    if (taps == 1 && skip == 0) continue;
    for_lines(extents, [&](Index n, Index z, Index y) {
      std::uint8_t* line = flags + line_offset(strides, n, z, y);
      for (Index x = 0; x < extents[3]; ++x) {
        const std::uint8_t* window = line + x + (axis == 0 ? z : axis == 1 ? y : x) * skip * step;
        std::uint8_t any = 0;
        for (Index tap = 0; tap < taps; ++tap) any |= window[tap * step];
        line[x] = any;
      }
    });
  }

  for_lines(result.extents, [&](Index n, Index z, Index y) {
    for (Index x = 0; x < result.extents[3]; ++x) {
      if (flags[line_offset(strides, n, z, y) + x]) continue;
      clear(result.line(n, z, y) + x * result.strides[3], channels);
    }
  });
}

bool reads_only_padding(const Conv& conv, const Box& box) {
  for (int axis = 0; axis < 3; ++axis) {
    const Span& span = box.spans[axis];
    const Range real = span.sources.inside(conv.sources[axis + 1]);
    const Index last_start = span.sources.count - span.taps.count;
    if (!real.count || real.first >= span.taps.count || real.end() <= last_start) return true;
  }
  return false;
}

}  // namespace lamella
