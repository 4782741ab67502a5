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

// Reads one vector of a cell.
struct Plain {
  template <class Count>
  LAMELLA_INLINE Vec operator()(const float* cell, Index c, Count lanes) const {
    return load(cell + c, lanes);
  }
};

struct Normalised {
  Affine norm;
  Index first;

  template <class Count>
  LAMELLA_INLINE Vec operator()(const float* cell, Index c, Count lanes) const {
    return first_lanes(relu(norm.at(first + c).apply(load(cell + c, lanes))), lanes);
  }
};

template <class Body>
LAMELLA_INLINE auto with_reader(const Image& image, const Body& body) {
  return image.norm ? body(Normalised{*image.norm, image.channels.first}) : body(Plain{});
}

template <bool WatchZeros, class Reader, class Count>
bool copy_cells(const float* from, Index from_step, float* to, Index to_step, Index cells,
                Count channels, const Reader read) {
  bool all_nonzero = true;
  for (; cells > 0; --cells, from += from_step, to += to_step) {
    Vec bits{};
    for_vectors(channels, [&](Index c, auto lanes) LAMELLA_LAMBDA {
      const Vec value = read(from, c, lanes);
      store(to + c, value);
      bits = bit_or(bits, value);
    });
    if (WatchZeros) all_nonzero &= any_nonzero(bits);
  }
  return !all_nonzero;
}

// Copies cells that touch on both sides. Returns whether any single value was zero.
LAMELLA_INLINE bool copy_run(const float* from, float* to, Index count) {
  IntVec zeros{};
  for_vectors(count, [&](Index at, auto lanes) LAMELLA_LAMBDA {
    const Vec value = load(from + at, lanes);
    store(to + at, value);
    zeros |= (value == 0) & (lane_numbers(Lanes{}) < splat_int(lanes));
  });
  return any_nonzero((Vec)zeros);
}

bool contains(const Range& range, Index i) { return i >= range.first && i < range.end(); }

template <class Reader, class Count>
bool stage_lines(const Image& image, const Region& region, float* patch, const Extents& strides,
                 bool watch_zeros, Count channels, const Reader& read) {
  const std::array<Range, 3> inside = image.inside(region);
  const Range columns = inside[2];
  const Index pitch = strides[3], step = region.axes[2].step * image.pitch;
  const Index cells = region.axes[2].count;
  // In a thin image that comes straight from the data, one zero value is rare enough to go by.
  const bool one_run =
      !image.norm && pitch == channels && step == channels && (!watch_zeros || channels < kLanes);
  bool saw_zero = false;
  for_lines(region.extents(), [&](Index n, Index z, Index y) {
    float* line = patch + line_offset(strides, n, z, y);
    if (!contains(inside[0], z) || !contains(inside[1], y) || !columns.count) {
      return clear(line, cells * pitch);
    }
    const float* from = image.data + image.offset(region, n, z, y, columns.first);
    float* to = line + columns.first * pitch;
    clear(line, columns.first * pitch);
    if (one_run) {
      saw_zero |= copy_run(from, to, columns.count * channels);
    } else if (watch_zeros && !saw_zero) {
      saw_zero = copy_cells<true>(from, step, to, pitch, columns.count, channels, read);
    } else {
      copy_cells<false>(from, step, to, pitch, columns.count, channels, read);
    }
    clear(line + columns.end() * pitch, (cells - columns.end()) * pitch);
  });
  return watch_zeros && saw_zero;
}

}  // namespace

bool stage(const Image& image, const Region& region, float* patch, const Extents& strides,
           bool watch_zeros) {
  return with_reader(image, [&](const auto& read) {
    const auto run = [&](auto channels) {
      return stage_lines(image, region, patch, strides, watch_zeros, channels, read);
    };
    // For cells of a few vectors, a loop over them would cost more than the copy.
    const Index channels = image.channels.count;
    if (channels == kLanes) return run(Full{});
    if (channels == 2 * kLanes) return run(std::integral_constant<Index, 2 * kLanes>{});
    if (channels == 4 * kLanes) return run(std::integral_constant<Index, 4 * kLanes>{});
    return run(channels);
  });
}

void restore_zeros(const Conv& conv, const Box& box, const Image& source, const Grid& result,
                   Index channels, std::uint8_t* flags) {
  const Region region = box.sources();
  Extents extents = region.extents();
  const Extents strides = dense_strides(extents, 1);
  const std::array<Range, 3> inside = source.inside(region);
  std::fill_n(flags, volume(extents), 0);
  with_reader(source, [&](const auto& read) {
    for_lines(extents, [&](Index n, Index z, Index y) {
      if (!contains(inside[0], z) || !contains(inside[1], y)) return;
      for (Index x = inside[2].first; x < inside[2].end(); ++x) {
        const float* cell = source.data + source.offset(region, n, z, y, x);
        Vec bits{};
        for_vectors(source.channels.count, [&](Index c, auto lanes) LAMELLA_LAMBDA {
          bits = bit_or(bits, read(cell, c, lanes));
        });
        flags[line_offset(strides, n, z, y) + x] = any_nonzero(bits);
      }
    });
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
