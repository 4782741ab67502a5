// Runs launches on blocks that each run takes from the heap when they are first written, and frees
// when they have last been read. It holds no memory between runs, so any number of runners share
// the heap, and any number of runs of one runner may overlap.
#pragma once

#include <functional>
#include <map>

#include "runtime/heap.h"
#include "runtime/runner.h"

namespace lamella {

// Work that is no kernel, on these places. It is told where each lies.
struct Callback {
  std::function<void(const std::vector<void*>&)> call;
  std::vector<Address> operands;
};

struct HeapProgram {
  std::vector<Index> block_bytes;
  std::vector<std::pair<std::optional<Launch>, Callback>> steps;
  // Blocks that lie in the same place in every run, and are only read.
  std::map<std::size_t, void*> fixed;
  // The blocks that a run is given, and those that it hands over.
  std::vector<std::size_t> arguments, results;
  // For a block that can be computed in place of another: that one.
  std::map<std::size_t, std::size_t> replaces;
  // Fills blocks with NaN as they are taken and freed, to expose a read of dead memory.
  bool poison = false;
};

// Where an argument lies. If the run is its `owner` too, it may overwrite and free it.
struct Argument {
  void* data;
  Memory owner;
};

class HeapRunner {
 public:
  // Throws unless every operand lies within its block.
  explicit HeapRunner(HeapProgram program);

  const HeapProgram& program() const { return program_; }
  // The caller vouches that each argument has the size of its block. Before anything has run, it
  // throws std::invalid_argument if one is not aligned, or is written and overlaps another.
  std::vector<Memory> run(std::vector<Argument> arguments) const;

 private:
  void check(const Address& address, Index bytes, Index alignment, bool written);
  void check(const std::vector<Argument>& arguments) const;

  HeapProgram program_;
  std::vector<Index> alignments_;
  std::vector<bool> written_;
  // For each step, the blocks to take before it and to free after it.
  std::vector<std::vector<std::size_t>> born_, dying_;
};

}  // namespace lamella
