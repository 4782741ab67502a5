// The tables in which a written file describes its network.
#pragma once

#include "runtime/kernel.h"

namespace lamella::embedded {

using lamella::Index;

// `value`, or else the size with this number among those that `Plan::sizes` computes.
struct Number {
  double value;
  int size = -1;

  bool is_free() const { return size >= 0; }
  double at(const Index* sizes) const { return is_free() ? double(sizes[size]) : value; }
};

// One setting of a kernel.
struct Given {
  const char* name;
  const Number* numbers;
  int count;
};

// An operand: its block, or -1 if it is absent, and an offset in bytes.
struct Place {
  int block;
  Number offset;
};

// A step that is printed and has no kernel. It returns a `Status`.
using Loop = int (*)(void* const* operands, const Index* sizes);

struct Launch {
  Factory make;  // Either this or the loop is null.
  Loop loop;
  const Given* settings;
  int setting_count;
  const Place* operands;
  int operand_count;
  Number when;  // The launch is left out where this is 0.
};

enum class Kind { kArgument, kArena, kWeights, kPacked };

struct Block {
  Kind kind;
  const void* weights;
};

// A free length. It is `least` plus a multiple of `step`, or 0 if it may be empty.
struct Length {
  Index least, step, most, usual;
  bool may_be_empty;

  bool allows(Index length) const {
    if (length == 0 && may_be_empty) return true;
    return length >= least && length <= most && (length - least) % step == 0;
  }
};

struct Plan {
  const Block* blocks;
  int block_count;
  // They run once, at the usual lengths, and write the packed blocks.
  const Launch* setup;
  int setup_count;
  const Launch* launches;
  int launch_count;
  Index arena_bytes;
  const Length* lengths;
  int length_count;
  // Returns whether the lengths go together. It may be null if there are no sizes.
  bool (*sizes)(const Index* lengths, Index* sizes);
  int size_count;
};

// A factory for the kernel that packs the weights of another.
template <Factory make>
Shared<Kernel> packer_of(const Settings& settings) {
  const Shared<const Kernel> packer = make(settings)->packer;
  require(bool(packer), "this kernel takes its weights as they are");
  return const_cast<Kernel*>(packer.get());
}

}  // namespace lamella::embedded
