// Runs a `Plan` on the calling thread, with no heap.
//
// A launch whose settings are fixed has its kernel made at load, in static storage. Any other has
// it made anew in each call, in the workspace, around the parts that were made `once`. After the
// load nothing is written but the workspace and the results.
#pragma once

#include "embedded/trials.h"

namespace lamella::embedded {

class Network {
 public:
  // The storage must be aligned to a cache line. `static_bytes` in formats/cpp/kernels.py gives
  // its size. If the load fails, every call returns `kFault`.
  Network(const Plan& plan, std::byte* storage, Index bytes) : plan_(plan) {
    if (bytes < kPassingBytes) return;
    Pool lasting(storage + kPassingBytes, bytes - kPassingBytes);
    Context loading;
    loading.pool = loading.lasting = &lasting;
    loaded_ = attempt(loading, [&] { load(storage); }) == kOk;
  }

  // The workspace may have any alignment.
  std::size_t workspace_bytes() const { return kCacheLine + arena_bytes_ + room_; }

  // The arguments are the blocks of that kind, in their order. Returns a `Status`.
  int run(const Index* lengths, void* const* arguments, void* workspace) const {
    if (!loaded_) return kFault;
    if (!workspace) return kNullPointer;
    const std::size_t skipped = -reinterpret_cast<std::uintptr_t>(workspace) % kCacheLine;
    std::byte* const arena = static_cast<std::byte*>(workspace) + skipped;
    Context calling;
    return attempt(calling, [&] { call(lengths, arguments, arena); });
  }

 private:
  // The start of the storage serves one packer or trial after another.
  static constexpr Index kPassingBytes = 4 << 20;
  // Compiling an expression takes at most this much for each number of its settings.
  static constexpr Index kBytesPerNumber = 128;

  struct Prepared {
    const Launch* launch;
    const Setting* settings;  // At the usual lengths.
    int setting_count;
    bool is_free;
    const Part* parts;
    const Kernel* kernel;  // Unless it is free.
  };

  // Where a block lies, if that is known at load.
  struct Memory {
    std::byte* start;
    Index bytes;
    int argument;
  };

  template <class Work>
  static __attribute__((noinline)) int attempt(Context& own, const Work& work) {
    context = &own;
    if (sigsetjmp(own.exit, 0) == 0) work();
    context = nullptr;
    return own.status;
  }

  bool find_sizes(const Index* lengths, Index* sizes) const {
    for (int k = 0; k < plan_.length_count; ++k) {
      if (!plan_.lengths[k].allows(lengths[k])) return false;
    }
    return !plan_.sizes || plan_.sizes(lengths, sizes);
  }

  void call(const Index* lengths, void* const* arguments, std::byte* arena) const {
    std::byte* const start = arena + arena_bytes_;
    Index* const sizes = reinterpret_cast<Index*>(start);
    if (!find_sizes(lengths, sizes)) fail(kBadLength);
    for (const Prepared* each = prepared_; each != prepared_ + plan_.launch_count; ++each) {
      const Launch& launch = *each->launch;
      if (launch.when.at(sizes) == 0) continue;
      Pool pool(start + sizes_bytes_, room_ - sizes_bytes_);
      context->pool = &pool, context->parts = each->parts;
      void* const* operands = locate(launch, sizes, arguments, arena);
      if (launch.make) {
        execute(each->is_free ? make(*each, sizes) : *each->kernel, operands);
      } else if (const int status = launch.loop(operands, sizes)) {
        fail(Status(status));
      }
      context->pool = nullptr;
    }
  }

  void** locate(const Launch& launch, const Index* sizes, void* const* arguments,
                std::byte* arena) const {
    void** operands = take<void*>(launch.operand_count);
    for (int k = 0; k < launch.operand_count; ++k) {
      const auto& [block, offset] = launch.operands[k];
      operands[k] = nullptr;
      if (block < 0) continue;
      const Kind kind = plan_.blocks[block].kind;
      std::byte* start = kind == Kind::kArena ? arena : memory_[block].start;
      if (kind == Kind::kArgument) {
        start = static_cast<std::byte*>(arguments[memory_[block].argument]);
      }
      operands[k] = start + static_cast<Index>(offset.at(sizes));
    }
    return operands;
  }

  static Index scratch_bytes(const Kernel& kernel) {
    return kernel.shared.bytes() + kernel.per_worker.bytes();
  }

  static void execute(const Kernel& kernel, void* const* operands) {
    auto* scratch = static_cast<std::byte*>(granted(context->pool->take(scratch_bytes(kernel))));
    const ParallelFor in_turn = [](Index tasks, int, TaskBody body, const void* closure) {
      for (Index task = 0; task < tasks; ++task) body(closure, task, 0);
    };
    kernel.run({operands, scratch, scratch + kernel.shared.bytes(), kernel.per_worker.bytes(), 1,
                in_turn, [] {}});
  }

  static const double* values_of(const Given& given, const Index* sizes) {
    double* values = take<double>(given.count);
    for (int k = 0; k < given.count; ++k) values[k] = given.numbers[k].at(sizes);
    return values;
  }

  // A launch's kernel for these sizes, in the present pool.
  const Kernel& make(const Prepared& each, const Index* sizes) const {
    Setting* settings = take<Setting>(each.setting_count);
    std::memcpy(settings, each.settings, each.setting_count * sizeof(Setting));
    for (int k = 0; k < each.setting_count; ++k) {
      if (!settings[k].values) settings[k].values = values_of(each.launch->settings[k], sizes);
    }
    const Kernel& kernel = *each.launch->make(Settings(settings, each.setting_count));
    check(kernel, *each.launch, sizes);
    return kernel;
  }

  // Python has run the plan, but perhaps with another instruction set and at other lengths.
  void check(const Kernel& kernel, const Launch& launch, const Index* sizes) const {
    require(Index(kernel.operands.size()) == launch.operand_count, "wrong number of operands");
    for (int k = 0; k < launch.operand_count; ++k) {
      const Operand& operand = kernel.operands[k];
      const auto& [block, offset] = launch.operands[k];
      require(operand.present == (block >= 0), "an operand is missing or not expected");
      if (block < 0 || !memory_[block].bytes) continue;
      const Index first = static_cast<Index>(offset.at(sizes));
      require(first >= 0 && first + operand.count * operand.item_bytes <= memory_[block].bytes,
              "an operand is out of bounds");
    }
  }

  // The values of a setting that depends on the lengths are left null.
  Prepared prepare(const Launch& launch) const {
    static constexpr double kNo = 0, kYes = 1;
    const Setting added[] = {{"workers", &kYes, 1},
                             {"embedded", &kYes, 1},
                             {"any_size", plan_.length_count ? &kYes : &kNo, 1}};
    const int count = launch.setting_count + static_cast<int>(std::size(added));
    Setting* settings = take<Setting>(count);
    bool any_free = false;
    for (int k = 0; k < launch.setting_count; ++k) {
      const Given& given = launch.settings[k];
      const bool is_free = std::any_of(given.numbers, given.numbers + given.count,
                                       [](const Number& number) { return number.is_free(); });
      const double* values = is_free ? nullptr : values_of(given, nullptr);
      new (settings + k) Setting{given.name, values, static_cast<std::size_t>(given.count)};
      any_free |= is_free;
    }
    std::memcpy(settings + launch.setting_count, added, sizeof added);
    return {&launch, settings, count, any_free, nullptr, nullptr};
  }

  // Calls `work` with a pool that is forgotten afterwards, and returns how much it took of that.
  template <class Work>
  static Index in_passing(std::byte* storage, const Work& work) {
    Pool passing(storage, kPassingBytes);
    context->pool = &passing;
    work();
    context->pool = context->lasting;
    return static_cast<Index>(passing.used());
  }

  void load(std::byte* storage) {
    Index *lengths = take<Index>(plan_.length_count), *sizes = take<Index>(plan_.size_count);
    for (int k = 0; k < plan_.length_count; ++k) lengths[k] = plan_.lengths[k].usual;
    require(find_sizes(lengths, sizes), "the usual lengths are not valid");
    find_blocks();
    for (int k = 0; k < plan_.setup_count; ++k) {
      in_passing(storage, [&] { pack(plan_.setup[k], sizes); });
    }
    prepared_ = take<Prepared>(plan_.launch_count);
    Index free_kernels = 0;
    for (int k = 0; k < plan_.launch_count; ++k) {
      Prepared& each = prepared_[k] = prepare(plan_.launches[k]);
      context->parts = nullptr;
      if (each.is_free && each.launch->make) {
        try_out(storage, each, sizes);
        ++free_kernels;
      } else {
        if (each.launch->make) each.kernel = &make(each, sizes);
        reserve(*each.launch, each.kernel ? scratch_bytes(*each.kernel) : 0);
      }
    }
    const Trials trials(plan_, free_kernels);
    for (Index trial = 0; trial < trials.count(); ++trial) {
      for (int k = 0; k < plan_.length_count; ++k) lengths[k] = trials.length(k, trial);
      if (!find_sizes(lengths, sizes)) continue;
      for (Prepared* each = prepared_; each != prepared_ + plan_.launch_count; ++each) {
        if (each->is_free && each->launch->make && each->launch->when.at(sizes) != 0)
          try_out(storage, *each, sizes);
      }
    }
  }

  void find_blocks() {
    memory_ = take<Memory>(plan_.block_count);
    for (int k = 0, arguments = 0; k < plan_.block_count; ++k) {
      const auto& [kind, weights] = plan_.blocks[k];
      memory_[k] = {static_cast<std::byte*>(const_cast<void*>(weights)),
                    kind == Kind::kArena ? plan_.arena_bytes : 0,
                    kind == Kind::kArgument ? arguments++ : -1};
    }
  }

  void pack(const Launch& launch, const Index* sizes) {
    context->parts = nullptr;
    const Kernel& packer = make(prepare(launch), sizes);
    const Operand& packed = packer.operands.back();
    Memory& memory = memory_[launch.operands[launch.operand_count - 1].block];
    memory.bytes = packed.count * packed.item_bytes;
    memory.start = static_cast<std::byte*>(granted(context->lasting->take(memory.bytes)));
    execute(packer, locate(launch, sizes, nullptr, nullptr));
  }

  void try_out(std::byte* storage, Prepared& each, const Index* sizes) {
    Index scratch = 0, numbers = 0;
    context->parts = each.parts;
    const Index made = in_passing(storage, [&] { scratch = scratch_bytes(make(each, sizes)); });
    each.parts = context->parts;
    // A call may meet sizes that want a part which no trial has made.
    for (int k = 0; k < each.setting_count; ++k) numbers += each.settings[k].size;
    reserve(*each.launch, kScratchMargin * (made + scratch) + kBytesPerNumber * numbers);
  }

  void reserve(const Launch& launch, Index bytes) {
    const Index operands = round_up(launch.operand_count * Index{sizeof(void*)}, kCacheLine);
    room_ = std::max(room_, sizes_bytes_ + operands + bytes);
  }

  const Plan plan_;
  const Index arena_bytes_ = round_up(plan_.arena_bytes, kCacheLine);
  const Index sizes_bytes_ = round_up(plan_.size_count * Index{sizeof(Index)}, kCacheLine);
  // What follows the arena in the workspace: the sizes, and a pool for one launch at a time.
  Index room_ = sizes_bytes_;
  Memory* memory_ = nullptr;
  Prepared* prepared_ = nullptr;
  bool loaded_ = false;
};

}  // namespace lamella::embedded
