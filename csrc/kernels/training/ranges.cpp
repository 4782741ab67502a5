// Copies values that must lie in a range. The first that does not ends the run with a
// std::out_of_range that reads "range position bits", and then the numbers of the setting "report".
#include "kernels/registry.h"
#include "kernels/tasks.h"

namespace lamella {
namespace {

template <class T>
class InRange : public Kernel {
 public:
  explicit InRange(const Settings& settings)
      : items_(Split::even(settings.count("count"), 4 * kTaskFloats)),
        low_(settings.real("low")),
        high_(settings.real("high")),
        whole_(settings.flag("whole")),
        report_(settings.counts("report", 0)) {}

  void run(const Run& run) const override {
    const T* values = run.at<T>(values_);
    std::atomic<bool> refused = false;
    run.for_each(items_.parts(), [&](Index task, std::byte*) {
      const T *first = values + items_[task].first, *end = values + items_[task].end();
      if (!std::all_of(first, end, [this](T value) { return fits(value); })) refused = true;
      std::copy(first, end, run.at<T>(copy_) + items_[task].first);
    });
    if (!refused) return;
    Index position = 0;
    while (position + 1 < items_.total && fits(values[position])) ++position;
    std::uint64_t bits = 0;
    std::memcpy(&bits, values + position, sizeof(T));
    Text text = "range " + text_of(position) + " " + text_of(bits);
    for (Index number : report_) text += " " + text_of(number);
    refuse_value(text);
  }

 private:
  bool fits(T value) const {
    return value >= low_ && value <= high_ &&
           (std::is_integral_v<T> || !whole_ || value == std::floor(value));
  }

  const Split items_;
  const double low_, high_;
  const bool whole_;
  const List<Index> report_;
  const int values_ = input<T>(items_.total), copy_ = output<T>(items_.total);
};

const Registration registrations[] = {
    {"in_range_float32", construct<InRange<float>>},
    {"in_range_float64", construct<InRange<double>>},
    {"in_range_uint8", construct<InRange<std::uint8_t>>},
    {"in_range_int32", construct<InRange<std::int32_t>>},
    {"in_range_int64", construct<InRange<Index>>},
};

}  // namespace
}  // namespace lamella
