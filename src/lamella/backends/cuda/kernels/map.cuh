// The instructions of primitives/expression.py that C++ lacks, or defines otherwise than NumPy.
// backends/printing.py writes the code that uses them, for CUDA and for models saved as C++.

// These keep a NaN, which fmax and fmin would drop.
template <class T>
__device__ inline T minimum(T a, T b) {
  return a < b || a != a ? a : b;
}

template <class T>
__device__ inline T maximum(T a, T b) {
  return a > b || a != a ? a : b;
}

template <class T>
__device__ inline T logistic(T x) {
  const T decay = exp(-fabs(x));
  return (x >= 0 ? T(1) : decay) / (1 + decay);
}

// Integers wrap round, which C++ promises only of unsigned ones.
typedef unsigned long long Word;

// Division rounds down, so a remainder has the divisor's sign. An integer over zero gives zero.
__device__ inline Word floor_quotient(Word a, Word b) { return b ? a / b : 0; }
__device__ inline Word floor_remainder(Word a, Word b) { return b ? a % b : 0; }

__device__ inline Int floor_quotient(Int a, Int b) {
  if (b == 0 || b == -1) return Int(Word(a) * Word(b));
  return a / b - (a % b != 0 && (a < 0) != (b < 0));
}

__device__ inline Int floor_remainder(Int a, Int b) {
  return b ? Int(Word(a) - Word(floor_quotient(a, b)) * Word(b)) : 0;
}

template <class T>
__device__ inline T floor_remainder(T a, T b) {
  const T rest = fmod(a, b);
  if (rest == 0) return copysign(rest, b);
  return (rest < 0) != (b < 0) ? rest + b : rest;
}

template <class T>
__device__ inline T floor_quotient(T a, T b) {
  if (b == 0) return a / b;
  const T rest = fmod(a, b);
  return copysign(rint((a - rest) / b) - T(rest != 0 && (rest < 0) != (b < 0)), a / b);
}
