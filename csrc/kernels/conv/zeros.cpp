#include "kernels/conv/zeros.h"

namespace lamella {
namespace {

template <class Reader>
LAMELLA_INLINE bool is_zero(const float* cell, Index channels, const Reader& read) {
  Index c = 0;
  for (; c + kLanes <= channels; c += kLanes) {
    if (any_nonzero(read(cell, c, Full{}))) return false;
  }
  return c == channels || !any_nonzero(read(cell, c, channels - c));
}

bool reads_only_padding(const Box& box, const std::array<Range, 3>& inside) {
  for (int axis = 0; axis < 3; ++axis) {
    const Span& span = box.spans[axis];
    const Range real = inside[axis];
    const Index last_start = span.sources.count - span.taps.count;
    if (!real.count || real.first >= span.taps.count || real.end() <= last_start) return true;
  }
  return false;
}

// Whether `test` holds for one of the positions that are `taps` apart, or for the last. Every
// window has one of those.
template <class Test>
LAMELLA_INLINE bool any_of_windows(Range real, Index taps, const Test& test) {
  for (Index i = real.first; i < real.end() - 1; i += taps) {
    if (test(i)) return true;
  }
  return test(real.end() - 1);
}

// A window of zeros is zero in any one of its cells, so a look at a few cells clears dense data.
bool may_read_only_zeros(const Box& box, const Image& source) {
  const Region region = box.sources();
  const std::array<Range, 3> inside = source.inside(region);
  if (reads_only_padding(box, inside)) return true;
  const Extents taps = box.taps(), strides = source.strides(region);
  return with_reader(source, [&](const auto read) {
    for (Index n = 0; n < region.samples.count; ++n) {
      const Index origin = source.offset(region, n, 0, 0, 0);
      const auto in_line = [&](Index z, Index y) LAMELLA_LAMBDA {
        const Index line = origin + line_offset(strides, 0, z, y);
        return any_of_windows(inside[2], taps[3], [&](Index x) LAMELLA_LAMBDA {
          return is_zero(source.data + (line + x * strides[3]), source.channels.count, read);
        });
      };
      const auto in_plane = [&](Index z) {
        return any_of_windows(inside[1], taps[2], [&](Index y) { return in_line(z, y); });
      };
      if (any_of_windows(inside[0], taps[1], in_plane)) return true;
    }
    return false;
  });
}

// Flags the source cells that are not zero.
void flag_sources(const Image& source, const Region& region, std::uint8_t* flags) {
  const Extents strides = dense_strides(region.extents(), 1), steps = source.strides(region);
  const std::array<Range, 3> inside = source.inside(region);
  const Extents real{region.samples.count, inside[0].count, inside[1].count, inside[2].count};
  std::fill_n(flags, volume(region.extents()), 0);
  with_reader(source, [&](const auto read) {
    for_lines(real, [&](Index n, Index plane, Index row) {
      const Index z = inside[0].first + plane, y = inside[1].first + row;
      const Index line = source.offset(region, n, z, y, 0);
      for (Index x = inside[2].first; x < inside[2].end(); ++x) {
        flags[line_offset(strides, n, z, y) + x] =
            !is_zero(source.data + (line + x * steps[3]), source.channels.count, read);
      }
    });
  });
}

}  // namespace

void restore_zeros(const Conv& conv, const Box& box, const Image& source, const Grid& result,
                   Index channels, std::uint8_t* flags) {
  if (!may_read_only_zeros(box, source)) return;
  flag_sources(source, box.sources(), flags);

  // An axis at a time, each flag becomes the "or" of its window. No cell is read after it is
  // written.
  Extents extents = box.sources().extents();
  const Extents strides = dense_strides(extents, 1);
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
      float* cell = result.line(n, z, y) + x * result.strides[3];
      for_vectors(channels, [&](Index c, auto) LAMELLA_LAMBDA { store(cell + c, Vec{}); });
    }
  });
}

}  // namespace lamella
