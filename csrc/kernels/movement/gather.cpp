// Gather: each row of the result is a copy of the elements that start at its place in the source.
#include "kernels/movement/indexed.h"
#include "kernels/registry.h"

namespace lamella {
namespace {

// An item is a row of `width` elements, of any size. Places count elements.
class Gather : public IndexedKernel {
 public:
  explicit Gather(const Settings& settings)
      : IndexedKernel(settings),
        width_(settings.count("width")),
        item_bytes_(settings.count("item_bytes")),
        columns_(Split::even(width_, 2 * kTaskFloats, kCacheLine)),
        rows_(Split::even(items_, std::min(2 * kTaskFloats / columns_.largest(), kMostRows))),
        places_(per_worker.add<Index>(rows_.largest())) {
    const Index source_count = settings.count("source_count");
    require(item_bytes_ <= 16 && last_place_ + width_ <= source_count,
            "the gather leaves its buffer");
    declare(source_count, product({items_, width_}), static_cast<int>(item_bytes_));
  }

  void run(const Run& run) const override {
    std::atomic<bool> bad{false};
    run.for_each(rows_.parts() * columns_.parts(), [&](Index task, std::byte* scratch) {
      const Range columns = columns_[pop_digit(task, columns_.parts())], rows = rows_[task];
      Index* places = places_.in(scratch);
      if (!locate(run, rows, places)) return bad.store(true);
      copy(run.at<char>(0) + columns.first * item_bytes_, places, rows.count,
           columns.count * item_bytes_,
           run.at<char>(result()) + (rows.first * width_ + columns.first) * item_bytes_);
    });
    if (bad) refuse(run);
  }

 private:
  static constexpr Index kMostRows = 2048;

  void copy(const char* source, const Index* places, Index rows, Index bytes, char* to) const {
    const Index item_bytes = item_bytes_, pitch = width_ * item_bytes;
    const auto short_rows = [=](auto size) {
      for (Index row = 0; row < rows; ++row) {
        std::memcpy(to + row * pitch, source + places[row] * item_bytes, size);
      }
    };
    if (bytes == 1) return short_rows(Fixed<1>{});
    if (bytes == 4) return short_rows(Fixed<4>{});
    if (bytes == 8) return short_rows(Fixed<8>{});
    if (bytes == 12) return short_rows(Fixed<12>{});
    if (bytes == 16) return short_rows(Fixed<16>{});
    constexpr Index kVector = sizeof(Vec);
    if (bytes < kVector) return short_rows(bytes);
    for (Index row = 0; row < rows; ++row, to += pitch) {
      prefetch_row(source + places[std::min(row + kRowsAhead, rows - 1)] * item_bytes, bytes);
      const char* from = source + places[row] * item_bytes;
      for (Index at = 0; at < bytes - kVector; at += kVector) {
        std::memcpy(to + at, from + at, kVector);
      }
      std::memcpy(to + bytes - kVector, from + bytes - kVector, kVector);
    }
  }

  const Index width_, item_bytes_;
  const Split columns_, rows_;
  const Area<Index> places_;
};

const Registration registration{"gather", construct<Gather>};

}  // namespace
}  // namespace lamella
