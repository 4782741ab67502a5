// Prints relu(x + x), which the runner computes in a program that has nothing of Python.
#include <cstdio>

#include "runtime/runner.h"

int main(int, char** arguments) {
  using namespace lamella;
  float x[] = {-1, -2, 3, 4}, arena[8];
  const Address input{0, 0}, sum{1, 0}, result{1, sizeof x};
  const std::vector<Launch> launches{
      {make_kernel(arguments[1], 2, "add", {{"count", {4}}}), {input, input, sum}, {}},
      {make_kernel(arguments[1], 2, "relu", {{"count", {4}}}), {sum, result}, {}},
  };
  Runner(launches, {{x, sizeof x, false}, {arena, sizeof arena, true}}).run();
  for (int i = 4; i < 8; ++i) std::printf("%g\n", arena[i]);
}
