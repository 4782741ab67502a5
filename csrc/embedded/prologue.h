#if !defined(__GNUC__) || __cplusplus < 201703L
#error "This file needs GCC or Clang, with -std=c++17 or later."
#endif
#if defined(__FAST_MATH__) || defined(__ASSOCIATIVE_MATH__) || __FINITE_MATH_ONLY__
#error "These kernels count on exact IEEE arithmetic: compile this file with -fno-fast-math."
#endif

// A network uses only a part of each file that follows.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wunused-function"
#pragma GCC diagnostic ignored "-Wunused-variable"
#pragma GCC diagnostic ignored "-Wnon-virtual-dtor"
#if defined(__clang__)
#pragma clang diagnostic ignored "-Wunused-const-variable"
#pragma clang diagnostic ignored "-Wunused-lambda-capture"
#pragma clang diagnostic ignored "-Wunneeded-internal-declaration"
#else
// GCC guesses at these, differently with each version and level of optimization.
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif
