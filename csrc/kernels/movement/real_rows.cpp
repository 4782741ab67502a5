// Keeps only the real steps of a padded batch, or the pairs of them, as the rows of a matrix.
#include "kernels/registry.h"
#include "kernels/tasks.h"

namespace lamella {
namespace {

// From a mask (batch, length), tables for `count` rows. What would need more rows is left out.
class Numbering : public Kernel {
 protected:
  explicit Numbering(const Settings& settings)
      : batch_(settings.count("batch")),
        length_(settings.count("length")),
        count_(settings.count("count")) {}

  const Index batch_, length_, count_;
  const int mask_ = input<std::uint8_t>(product({batch_, length_}));
  const int real_ = output<std::uint8_t>(count_);
};

// Each row's slot and sample, and each slot's row, with -1 for none.
class RealSteps : public Numbering {
 public:
  explicit RealSteps(const Settings& settings) : Numbering(settings) {}

  void run(const Run& run) const override {
    const std::uint8_t* mask = run.at<std::uint8_t>(mask_);
    Index *slots = run.at<Index>(slots_), *samples = run.at<Index>(samples_);
    Index *places = run.at<Index>(places_), row = 0;
    for (Index sample = 0, slot = 0; sample < batch_; ++sample) {
      for (Index step = 0; step < length_; ++step, ++slot) {
        places[slot] = mask[slot] && row < count_ ? row : -1;
        if (places[slot] >= 0) slots[row] = slot, samples[row++] = sample;
      }
    }
    std::fill(slots + row, slots + count_, -1);
    std::fill(samples + row, samples + count_, -1);
    std::fill_n(std::fill_n(run.at<std::uint8_t>(real_), row, 1), count_ - row, 0);
  }

 private:
  const int slots_ = output<Index>(count_), samples_ = output<Index>(count_);
  const int places_ = output<Index>(batch_ * length_);
};

// Each row's two slots, or 0; its two cells of (batch, length, length), or -1; and each cell's row.
class RealPairs : public Numbering {
 public:
  explicit RealPairs(const Settings& settings) : Numbering(settings) {}

  void run(const Run& run) const override {
    const std::uint8_t* mask = run.at<std::uint8_t>(mask_);
    Index *firsts = run.at<Index>(firsts_), *seconds = run.at<Index>(seconds_);
    Index *cells = run.at<Index>(cells_), *places = run.at<Index>(places_), row = 0;
    std::fill_n(places, batch_ * length_ * length_, -1);
    for (Index start = 0; start < batch_ * length_; start += length_) {
      for (Index i = 0; i < length_; ++i) {
        for (Index j = i; j < length_ && mask[start + i] && row < count_; ++j) {
          if (!mask[start + j]) continue;
          const Index above = (start + i) * length_ + j, below = (start + j) * length_ + i;
          firsts[row] = start + i, seconds[row] = start + j;
          cells[2 * row] = above, cells[2 * row + 1] = i == j ? -1 : below;
          places[above] = places[below] = row++;
        }
      }
    }
    std::fill(firsts + row, firsts + count_, 0);
    std::fill(seconds + row, seconds + count_, 0);
    std::fill(cells + 2 * row, cells + 2 * count_, -1);
    std::fill_n(std::fill_n(run.at<std::uint8_t>(real_), row, 1), count_ - row, 0);
  }

 private:
  const int firsts_ = output<Index>(count_), seconds_ = output<Index>(count_);
  const int cells_ = output<Index>(2 * count_);
  const int places_ = output<Index>(product({batch_, length_, length_}));
};

// Each of the result's `rows` is the sum of the `terms` rows of x that it lists, in their order.
// A number that is none of the `given` rows adds nothing.
class SumRows : public Kernel {
 public:
  explicit SumRows(const Settings& settings)
      : given_(settings.count("given")),
        width_(settings.count("width")),
        terms_(settings.count("terms")),
        rows_(Split::even(settings.count("rows"), 2 * kTaskFloats / product({terms_, width_}))) {}

  void run(const Run& run) const override {
    run.for_each(rows_.parts(), [&](Index task, std::byte*) {
      const Range rows = rows_[task];
      const Index* lists = run.at<Index>(lists_) + rows.first * terms_;
      float* y = run.at(y_) + rows.first * width_;
      terms_ == 1 ? copy(run.at(x_), lists, rows.count, y) : add(run.at(x_), lists, rows.count, y);
    });
  }

 private:
  // Sums of so many terms are made apart, so that a long one does not drift.
  static constexpr Index kBlock = 32;

  void copy(const float* x, const Index* lists, Index rows, float* y) const {
    const Index width = width_, given = given_;
    for (Index row = 0; row < rows; ++row, y += width) {
      if (lists[row] < 0 || lists[row] >= given) {
        for_vectors(width, [=](Index at, auto n) LAMELLA_LAMBDA { store(y + at, Vec{}, n); });
        continue;
      }
      const float* from = x + lists[row] * width;
      for_vectors(width,
                  [=](Index at, auto n) LAMELLA_LAMBDA { store(y + at, load(from + at, n), n); });
    }
  }

  void add(const float* x, const Index* list, Index rows, float* y) const {
    const Index width = width_, given = given_, terms = terms_;
    for (Index row = 0; row < rows; ++row, y += width, list += terms) {
      for (Index first = 0; first < terms; first += kBlock) {
        const float* from[kBlock];
        Index count = 0;
        for (Index term = first; term < std::min(first + kBlock, terms); ++term) {
          if (list[term] >= 0 && list[term] < given) from[count++] = x + list[term] * width;
        }
        if (first && !count) continue;
        for_vectors(width, [&](Index at, auto n) LAMELLA_LAMBDA {
          Vec sum{};
          for (Index term = 0; term < count; ++term) sum += load(from[term] + at, n);
          store(y + at, first ? load(y + at, n) + sum : sum, n);
        });
      }
    }
  }

  const Index given_, width_, terms_;
  const Split rows_;
  const int x_ = input(product({given_, width_}));
  const int lists_ = input<Index>(product({rows_.total, terms_}));
  const int y_ = output(product({rows_.total, width_}));
};

const Registration registrations[] = {
    {"real_steps", construct<RealSteps>},
    {"real_pairs", construct<RealPairs>},
    {"sum_rows", construct<SumRows>},
};

}  // namespace
}  // namespace lamella
