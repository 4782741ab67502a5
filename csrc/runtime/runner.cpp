#include "runtime/runner.h"

#include "runtime/interrupt.h"
#include "runtime/isa.h"
#include "runtime/thread_pool.h"
#include "runtime/worker_scratch.h"

namespace lamella {
namespace {

// Null unless there is room at the address, with this alignment and access.
std::byte* locate(const std::optional<Address>& address, const std::vector<Block>& blocks,
                  Index bytes, Index alignment, bool written) {
  if (!address || address->block >= blocks.size()) return nullptr;
  const Block& block = blocks[address->block];
  if (address->offset < 0 || address->offset > block.bytes - bytes) return nullptr;
  std::byte* start = static_cast<std::byte*>(block.data) + address->offset;
  const bool aligned = reinterpret_cast<std::uintptr_t>(start) % alignment == 0;
  return aligned && (block.writable || !written) ? start : nullptr;
}

bool has_worker_scratch(const ThreadedKernel& threaded) {
  const Index bytes = threaded.kernel->per_worker.bytes();
  return threaded.workers > 1 && bytes > 0 && bytes <= WorkerScratch::kMostBytes;
}

}  // namespace

Index ThreadedKernel::scratch_bytes() const {
  const Index each = has_worker_scratch(*this) ? 0 : kernel->per_worker.bytes();
  return kernel->shared.bytes() + product({workers, each});
}

void ThreadedKernel::run(void* const* operands, std::byte* scratch) const {
  const auto run_with = [&](std::byte* per_worker, Index stride) {
    kernel->run({operands, scratch, per_worker, stride, workers, parallel_for, check_interrupt});
  };
  const Index each = kernel->per_worker.bytes();
  if (!has_worker_scratch(*this)) return run_with(scratch + kernel->shared.bytes(), each);
  const WorkerScratch own(workers, each);
  run_with(own.data(), own.stride());
}

std::optional<ThreadedKernel> ThreadedKernel::packer() const {
  if (!kernel->packer) return std::nullopt;
  return ThreadedKernel{kernel->packer, workers};
}

ThreadedKernel make_kernel(const std::string& isa, int workers, const std::string& name,
                           SettingValues settings) {
  require(workers >= 1 && workers <= kMaxWorkers, "the thread count is out of range");
  settings["workers"] = {static_cast<double>(workers)};
  std::vector<Setting> views;
  for (const auto& [key, values] : settings) {
    views.push_back({key.c_str(), values.data(), values.size()});
  }
  const Factory make = kernel_library(isa)(name.c_str());
  require(make, "there is no kernel of that name");
  return {make(Settings(views.data(), views.size())), workers};
}

Runner::Runner(const std::vector<Launch>& launches, const std::vector<Block>& blocks) {
  launches_.reserve(launches.size());
  for (const Launch& launch : launches) launches_.push_back(bind(launch, blocks));
}

Runner::Bound Runner::bind(const Launch& launch, const std::vector<Block>& blocks) {
  const std::vector<Operand>& operands = launch.kernel.kernel->operands;
  require(launch.operands.size() == operands.size(), "wrong number of operands");
  Bound bound{launch.kernel, std::vector<void*>(operands.size())};
  const Index scratch_bytes = launch.kernel.scratch_bytes();
  if (scratch_bytes > 0) {
    bound.scratch = locate(launch.scratch, blocks, scratch_bytes, kCacheLine, true);
    require(bound.scratch, "the scratch memory is too small or not aligned");
  }
  for (std::size_t slot = 0; slot < operands.size(); ++slot) {
    const Operand& operand = operands[slot];
    require(launch.operands[slot].has_value() == operand.present,
            "an operand is missing or not expected");
    if (!operand.present) continue;
    const Index bytes = product({operand.count, operand.item_bytes});
    std::byte* start =
        locate(launch.operands[slot], blocks, bytes, operand.item_bytes, operand.written);
    require(start, "an operand is out of bounds, not aligned or not writable");
    require(start >= bound.scratch + scratch_bytes || bound.scratch >= start + bytes,
            "the scratch memory overlaps an operand");
    bound.operands[slot] = start;
  }
  return bound;
}

void Runner::run() const {
  for (const auto& [threaded, operands, scratch] : launches_)
    threaded.run(operands.data(), scratch);
}

}  // namespace lamella
