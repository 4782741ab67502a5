#include "kernels/conv/rounding.h"

#include "kernels/conv/pieces.h"

namespace lamella {
namespace {

// The errors of activations and gradients add up from layer to layer, and a weight gradient's do
// not.
constexpr double kMaxError = 2.6e-6, kMaxGradientError = 4e-6;

// The root mean square by which the transforms of one axis multiply errors that are independent.
double growth(const AxisScheme& axis) {
  constexpr double by_points[] = {1.3, 1.65, 2.2, 3.1, 4.5, 6.8, 10.4};
  static_assert(std::size(by_points) == kMostPoints - kFewestPoints + 1);
  return axis.plain() ? 1 : by_points[axis.points - kFewestPoints];
}

// Roundings add up like a random walk. The transforms' own count as some more additions.
double error(const Scheme& scheme, double additions) {
  constexpr double kRounding = 1.8e-8, kTransformAdditions = 40;
  const auto& [z, y, x] = scheme.axes;
  return growth(z) * growth(y) * growth(x) * kRounding * std::sqrt(kTransformAdditions + additions);
}

// The additions that a term goes through, in a sum that is made of chains.
double additions(double terms, double chain) { return std::min(terms, chain) + terms / chain; }

}  // namespace

bool exact_enough(const Conv& conv, Direction direction, const Tiling& tiling) {
  const Scheme& scheme = tiling.scheme;
  if (scheme.points() == 1) return true;
  if (direction == Direction::kForward) {
    const Index pieces = Pieces(conv, scheme).count();
    const Index chain = std::min(kLongestChain, pieces * tiling.sources.largest());
    return error(scheme, additions(1.0 * pieces * conv.source_channels, chain)) <= kMaxError;
  }
  const double tiles = volume(scheme.tiles_for(tiling.box));
  const double boxes = ceil_div(conv.box_count(tiling.box), tiling.slots);
  return error(scheme, additions(tiles * boxes, tiles) + tiling.slots) <= kMaxGradientError;
}

bool may_be_exact_enough(const Scheme& scheme, Direction direction) {
  return error(scheme, 0) <= (direction == Direction::kForward ? kMaxError : kMaxGradientError);
}

}  // namespace lamella
