// What the printed loops call, beside the functions of expressions.

// Where an index points on an axis, or -1 if it is out of range or not whole.
[[maybe_unused]] inline Index position(double index, Index extent, bool from_the_end) {
  const double least = from_the_end ? -double(extent) : 0;
  if (!(index >= least && index < double(extent) && index == floor(index))) return -1;
  return Index(index) + (index < 0 ? extent : 0);
}

// The order of `top_k`: NaN is above all, and a tie goes to the first.
template <class T>
bool ranks_before(T a, Index at_a, T b, Index at_b) {
  if (a != a || b != b) return a != a && (b == b || at_a < at_b);
  return a > b || (a == b && at_a < at_b);
}

// Whether `a` takes the place of the largest or the smallest so far. The first NaN stays.
template <class T>
bool beats(T a, T best, bool largest) {
  return best == best && (a != a || (largest ? a > best : a < best));
}
