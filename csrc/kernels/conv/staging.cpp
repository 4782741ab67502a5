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

// Lines that have `cells` of the image between two runs of padding. All steps count floats.
struct Lines {
  Index count, from_step, to_step;
  Index cells, from_pitch, to_pitch;
  Index before, after;
};

// A cell has `whole` floats in whole vectors, and `rest` more. This is a function of its own, so
// that what the reader needs can stay in registers.
template <class Reader, class Whole, class Rest>
__attribute__((noinline)) void copy_lines(const float* from, float* __restrict to,
                                          const Lines& given, Whole whole, Rest rest,
                                          const Reader read, Prefetcher* prefetcher) {
  const Lines lines = given;
  const Index floats = whole;
  for (Index line = 0; line < lines.count; ++line, from += lines.from_step, to += lines.to_step) {
    if (prefetcher) prefetcher->advance(kStageWork * lines.cells * lines.to_pitch / kLanes);
    clear(to, lines.before);
    const float* source = from;
    float* target = to + lines.before;
    for (Index x = 0; x < lines.cells; ++x, source += lines.from_pitch, target += lines.to_pitch) {
      LAMELLA_UNROLL_FEW
      for (Index c = 0; c < floats; c += kLanes) {
        if constexpr (std::is_same_v<Whole, Index>)
          asm("" : "+r"(source));  // Not a call of memmove.
        store(target + c, read(source, c, Full{}));
      }
      if (rest) store(target + whole, read(source, whole, Index{rest}));
    }
    clear(target, lines.after);
  }
}

// Calls `body` with a count of floats, which is a constant if it is only a few vectors. A loop over
// those would cost more than the copy.
template <Index Most = 4 * kLanes, class Body>
void with_few_vectors(Index floats, const Body& body) {
  if (floats == Most) return body(Fixed<Most>{});
  if constexpr (Most > 0) return with_few_vectors<Most - kLanes>(floats, body);
  body(floats);
}

void copy_lines(const Image& image, const float* from, float* to, Lines lines,
                Prefetcher* prefetcher) {
  Index channels = image.channels.count;
  // Cells that touch on both sides are copied as one.
  if (!image.norm && lines.from_pitch == channels && lines.to_pitch == channels) {
    lines.to_pitch = channels *= std::exchange(lines.cells, 1);
  }
  const Index rest = channels % kLanes;
  with_reader(image, [&](const auto& read) {
    with_few_vectors(channels - rest, [&](auto whole) {
      if (rest) return copy_lines(from, to, lines, whole, rest, read, prefetcher);
      copy_lines(from, to, lines, whole, Fixed<0>{}, read, prefetcher);
    });
  });
}

}  // namespace

void stage(const Image& image, const Region& region, float* patch, const Extents& strides,
           Prefetcher* prefetcher) {
  const auto [planes, rows, columns] = image.inside(region);
  const Extents extents = region.extents(), steps = image.strides(region);
  const Index pitch = strides[3];
  const Lines lines{rows.count,
                    steps[2],
                    strides[2],
                    columns.count,
                    steps[3],
                    pitch,
                    columns.first * pitch,
                    (extents[3] - columns.end()) * pitch};
  for (Index n = 0; n < extents[0]; ++n) {
    for (Index z = 0; z < extents[1]; ++z) {
      float* plane = patch + line_offset(strides, n, z, 0);
      const auto clear_rows = [&](Index y, Index end) {
        for (; y < end; ++y) clear(plane + y * strides[2], extents[3] * pitch);
      };
      if (z < planes.first || z >= planes.end() || !rows.count || !columns.count) {
        clear_rows(0, extents[2]);
        continue;
      }
      clear_rows(0, rows.first);
      copy_lines(image, image.data + image.offset(region, n, z, rows.first, columns.first),
                 plane + rows.first * strides[2], lines, prefetcher);
      clear_rows(rows.end(), extents[2]);
    }
  }
}

void prefetch(Prefetcher& prefetcher, const Image& image, const Region& region, const float* data,
              bool written) {
  const auto [planes, rows, columns] = image.inside(region);
  Prefetcher::Runs runs{nullptr,
                        image.channels.count * Index{sizeof(float)},
                        {region.samples.count, planes.count, rows.count, columns.count},
                        image.strides(region),
                        written};
  if (!data || !volume(runs.counts)) return;
  runs.first = data + image.offset(region, 0, planes.first, rows.first, columns.first);
  prefetcher.add(runs);
}

}  // namespace lamella
