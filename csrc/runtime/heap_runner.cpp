#include "runtime/heap_runner.h"

#include <cstring>

namespace lamella {
namespace {

void fill_with_nan(const Memory& memory) {
  if (memory) std::memset(memory.data(), 0xFF, memory.bytes());
}

}  // namespace

HeapRunner::HeapRunner(HeapProgram program)
    : program_(std::move(program)),
      alignments_(program_.block_bytes.size(), 1),
      written_(program_.block_bytes.size()),
      born_(program_.steps.size()),
      dying_(program_.steps.size()) {
  const std::size_t count = program_.block_bytes.size(), end = program_.steps.size();
  std::vector<bool> exists(count);
  std::vector<std::size_t> last(count, end);
  for (const auto& [block, _] : program_.fixed) exists.at(block) = true;
  for (std::size_t block : program_.arguments) exists.at(block) = true;

  for (std::size_t at = 0; at < end; ++at) {
    const auto use = [&](const Address& address, Index bytes, Index alignment, bool written) {
      check(address, bytes, alignment, written);
      if (!exists[address.block]) born_[at].push_back(address.block);
      exists[address.block] = true;
      last[address.block] = at;
    };
    const auto& [launch, callback] = program_.steps[at];
    for (const Address& address : callback.operands) use(address, 0, 1, false);
    if (!launch) continue;
    const std::vector<Operand>& operands = launch->kernel.kernel->operands;
    require(launch->operands.size() == operands.size(), "wrong number of operands");
    for (std::size_t slot = 0; slot < operands.size(); ++slot) {
      const auto [items, item_bytes, written, present] = operands[slot];
      require(launch->operands[slot].has_value() == present,
              "an operand is missing or not expected");
      if (present) use(*launch->operands[slot], product({items, item_bytes}), item_bytes, written);
    }
  }

  // Memory that has changed hands lasts for as long as either block needs it.
  for (const std::vector<std::size_t>& blocks : born_) {
    for (std::size_t block : blocks) {
      const auto old = program_.replaces.find(block);
      if (old == program_.replaces.end()) continue;
      require(program_.block_bytes.at(old->second) == program_.block_bytes[block],
              "a block replaces one of another size");
      last[block] = std::max(last[block], last[old->second]);
    }
  }
  for (std::size_t block : program_.results) {
    require(exists.at(block), "a result is never written");
    last[block] = end;
  }
  for (std::size_t block = 0; block < count; ++block) {
    if (last[block] < end) dying_[last[block]].push_back(block);
  }
}

void HeapRunner::check(const Address& address, Index bytes, Index alignment, bool written) {
  const auto [block, offset] = address;
  require(block < alignments_.size() && offset >= 0 && offset % alignment == 0 &&
              offset <= program_.block_bytes[block] - bytes &&
              !(written && program_.fixed.count(block)),
          "an operand is out of bounds, not aligned or not writable");
  alignments_[block] = std::max(alignments_[block], alignment);
  if (written) written_[block] = true;
}

void HeapRunner::check(const std::vector<Argument>& arguments) const {
  require(arguments.size() == program_.arguments.size(), "wrong number of arguments");
  std::vector<std::pair<std::uintptr_t, std::size_t>> starts;
  bool writes = false;
  for (std::size_t slot = 0; slot < arguments.size(); ++slot) {
    const std::size_t block = program_.arguments[slot];
    if (!program_.block_bytes[block]) continue;
    const auto start = reinterpret_cast<std::uintptr_t>(arguments[slot].data);
    require(start && start % alignments_[block] == 0, "an input has no memory, or is not aligned");
    starts.emplace_back(start, block);
    writes |= written_[block];
  }
  if (!writes) return;
  std::sort(starts.begin(), starts.end());
  std::uintptr_t used_to = 0, written_to = 0;
  for (const auto& [start, block] : starts) {
    require(start >= (written_[block] ? used_to : written_to),
            "an input that is written shares memory with another");
    const std::uintptr_t end = start + program_.block_bytes[block];
    used_to = std::max(used_to, end);
    if (written_[block]) written_to = end;
  }
}

std::vector<Memory> HeapRunner::run(std::vector<Argument> arguments) const {
  const std::vector<Index>& bytes = program_.block_bytes;
  std::vector<void*> starts(bytes.size()), operands;
  std::vector<Memory> owners(bytes.size());
  for (const auto [block, start] : program_.fixed) starts[block] = start;
  check(arguments);
  for (std::size_t slot = 0; slot < arguments.size(); ++slot) {
    const std::size_t block = program_.arguments[slot];
    starts[block] = arguments[slot].data;
    owners[block] = std::move(arguments[slot].owner);
  }
  const auto locate = [&](const Address& address) {
    return static_cast<std::byte*>(starts[address.block]) + address.offset;
  };

  for (std::size_t at = 0; at < program_.steps.size(); ++at) {
    for (std::size_t block : born_[at]) {
      const auto old = program_.replaces.find(block);
      if (old != program_.replaces.end() && owners[old->second]) {
        owners[block] = std::move(owners[old->second]);
      } else {
        owners[block] = Memory(bytes[block]);
        if (program_.poison) fill_with_nan(owners[block]);
      }
      starts[block] = owners[block].data();
    }
    operands.clear();
    if (const auto& [launch, callback] = program_.steps[at]; launch) {
      for (const auto& address : launch->operands) {
        operands.push_back(address ? locate(*address) : nullptr);
      }
      const Index scratch_bytes = launch->kernel.scratch_bytes();
      const Memory scratch = scratch_bytes ? Memory(scratch_bytes) : Memory();
      if (program_.poison) fill_with_nan(scratch);
      launch->kernel.run(operands.data(), scratch.data());
    } else {
      for (const Address& address : callback.operands) operands.push_back(locate(address));
      callback.call(operands);
    }
    for (std::size_t block : dying_[at]) {
      if (program_.poison) fill_with_nan(owners[block]);
      owners[block].reset();
    }
  }

  std::vector<Memory> results;
  for (std::size_t block : program_.results) results.push_back(std::move(owners[block]));
  return results;
}

}  // namespace lamella
