// Dropout, and the conversions to and from bfloat16.

// As `threefry` in core/random.py.
__device__ inline unsigned threefry(unsigned low, unsigned high, Int counter) {
  const int rotations[8] = {13, 15, 26, 6, 17, 29, 16, 24};
  const unsigned words[3] = {low, high, low ^ high ^ 0x1BD11BDAu};
  unsigned first = unsigned(counter) + low, second = unsigned(counter >> 32) + high;
#pragma unroll
  for (int round = 0; round < 13; ++round) {
    const int rotation = rotations[round % 8], injection = round / 4 + 1;
    first += second;
    second = (second << rotation | second >> (32 - rotation)) ^ first;
    if (round % 4 == 3) {
      first += words[injection % 3];
      second += words[(injection + 1) % 3] + injection;
    }
  }
  return first;
}

extern "C" __global__ void dropout(Int count, const real* x, const double* draw, Int first,
                                   Walk in_whole, real* y) {
  const double probability = draw[0];
  const unsigned low = draw[1], high = draw[2], threshold = probability * (1 << 24);
  const real gain = probability < 1 ? 1 / (1 - probability) : 0;
  FOR_EACH(i, count) {
    y[i] = threefry(low, high, first + in_whole.at(i)) >> 8 >= threshold ? x[i] * gain : real(0);
  }
}

// To the nearest, and at a tie to the even one.
extern "C" __global__ void to_bfloat16(Int count, const real* x, unsigned short* y) {
  FOR_EACH(i, count) {
    const unsigned bits = __float_as_uint(x[i]);
    y[i] = isnan(x[i]) ? 0x7FC0u : (bits + 0x7FFFu + (bits >> 16 & 1)) >> 16;
  }
}

extern "C" __global__ void from_bfloat16(Int count, const unsigned short* x, real* y) {
  FOR_EACH(i, count) y[i] = __uint_as_float(unsigned(x[i]) << 16);
}
