// Lets the C++ compiler build CUDA kernels that have no barriers, and runs their threads in turn.

#include <math.h>
#include <string.h>

#include <type_traits>
#include <utility>

#define __global__
#define __device__

static struct {
  unsigned x;
} blockIdx, blockDim, threadIdx, gridDim;

static unsigned __float_as_uint(float x) {
  unsigned bits;
  memcpy(&bits, &x, sizeof bits);
  return bits;
}

static float __uint_as_float(unsigned bits) {
  float x;
  memcpy(&x, &bits, sizeof x);
  return x;
}

template <class T>
static char numpy_kind() {
  if (std::is_same_v<T, bool>) return 'b';
  if (std::is_floating_point_v<T>) return 'f';
  if (std::is_integral_v<T>) return std::is_signed_v<T> ? 'i' : 'u';
  return 'V';
}

// Three numbers for each parameter: whether it is a pointer, and its element's kind and size.
template <class... Parameters>
static int describe(void (*)(Parameters...), int* numbers) {
  ((*numbers++ = std::is_pointer_v<Parameters>,
    *numbers++ = numpy_kind<std::remove_cv_t<std::remove_pointer_t<Parameters>>>(),
    *numbers++ = sizeof(std::remove_pointer_t<Parameters>)),
   ...);
  return sizeof...(Parameters);
}

template <class... Parameters, size_t... slots>
static void call(void (*kernel)(Parameters...), void** arguments, std::index_sequence<slots...>) {
  kernel(*static_cast<Parameters*>(arguments[slots])...);
}

// Takes its arguments as cuLaunchKernel does.
template <class... Parameters>
static void run(void (*kernel)(Parameters...), unsigned blocks, unsigned threads, bool backwards,
                void** arguments) {
  gridDim.x = blocks;
  blockDim.x = threads;
  for (unsigned turn = 0; turn < blocks * threads; ++turn) {
    const unsigned thread = backwards ? blocks * threads - 1 - turn : turn;
    blockIdx.x = thread / threads;
    threadIdx.x = thread % threads;
    call(kernel, arguments, std::index_sequence_for<Parameters...>());
  }
}

#define EXPORT(name)                                                                         \
  extern "C" int describe_##name(int* numbers) { return describe(name, numbers); }           \
  extern "C" void run_##name(unsigned blocks, unsigned threads, int backwards, void** all) { \
    run(name, blocks, threads, backwards, all);                                              \
  }
