// The scores of a panel of queries against a block of keys, less the keys that cannot matter.
#pragma once

#include "kernels/attention/problem.h"

namespace lamella::attention {

// A tile of a block's keys has room for this many rows.
constexpr Index kTileRows = kBlockKeys + kLanes;

// Packed keys, with the rows that a product may run over.
inline Index packed_rows(const Problem& problem) { return problem.key_blocks.size + kRowGranule; }
// How far apart packed rows of this many floats lie. They end in zeros, up to a whole vector.
constexpr Index packed_step(Index floats) { return odd_lines(floats); }
constexpr Index tile_floats(Index rows) { return round_up(rows, kLanes) * kPanel; }

// A panel's queries, ready for any block of keys.
struct Queries {
  // The sum of the magnitudes of each one's scaled features, if there is a bias.
  alignas(kCacheLine) float norms[kPanel];
  // Each one's largest score: so far in the forward pass, and of all in the backward pass.
  alignas(kCacheLine) float largest[kPanel];
  alignas(kCacheLine) std::uint32_t noise[2][kPanel];
  Range range;
  // The tile of their features, times the scale.
  float* features;

  void pack(const Problem& problem, const Head& head, Range own, float* tile);
};

// The keys of a block that are not masked, with their values, packed side by side.
class Keys {
 public:
  // Where it works, in a thread's scratch memory.
  struct Areas {
    Areas(Scratch& scratch, const Problem& problem);
    Area<float> k, v, scores, bias;
  };

  Keys(const Problem& problem, const Areas& areas, std::byte* scratch);

  void pack(const Head& head, Range block);

  // Chooses a run of the packed keys, outside which all weights of these queries are 0. Row t of
  // `scores` is then for key t of the run, with -inf in the rows up to a whole kRowGranule.
  // `final` says that the queries know their largest scores.
  Range score(const Head& head, const Queries& queries, bool final);

  // Zeroes the elements of a tile for this run that dropout drops.
  void drop(float* tile, const Queries& queries, Range run) const;
  // Zeroes those whose score the bias has replaced.
  void clear_filled(float* tile, const Queries& queries, Range run) const;

  Index count() const { return count_; }
  // Which of all keys a packed one is.
  Index place(Index packed) const { return block_.first + places_[packed]; }

  const Rows<float> k, v;
  float* const scores;

 private:
  bool is_padding(const Head& head, Index key) const;
  // How many of the packed keys come no later than this query.
  Index count_up_to(Index query) const;
  void load_bias(const Head& head, const Queries& queries, Index count);
  Range trimmed(const Queries& queries, Index count, bool final) const;
  const float* bias_of(Index packed) const { return bias_ + places_[packed] * kPanel; }

  const Problem& problem_;
  // A tile with a row for each key of the block, masked or not.
  float* const bias_;
  Range block_{};
  Index count_ = 0;
  bool biased_ = false;
  // The largest magnitude among the keys' features, or NaN unless keys and values are all finite.
  float bound_ = 0;
  std::int32_t places_[kBlockKeys];
  std::uint32_t noise_[kBlockKeys][2];
};

}  // namespace lamella::attention
