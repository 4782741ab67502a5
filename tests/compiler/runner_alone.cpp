// Prints relu(x + x), which the runner computes in a program that has nothing of Python.
#include <cstdio>

#include "runtime/runner.h"

int main(int, char** arguments) {
  using namespace lamella;
  float x[] = {-1, -2, 3, 4}, arena[8];
  const Address input{0, 0}, sum{1, 0}, result{1, sizeof x};
  // See csrc/kernels/map/map.cpp. Type 4 is float, and codes 18 and 24 are add and maximum.
  const SettingValues both{{"shape", {4}},      {"reduced", {0}},     {"closings", {0}},
                           {"item_bytes", {4}}, {"coefficients", {}}, {"results", {2}}};
  SettingValues add = both, relu = both;
  add["types"] = {4, 4, 4};
  add["strides"] = {1, 1, 1};
  add["instructions"] = {0, 4, 0, 0, 0, 0, 4, 1, 0, 0, 18, 4, 0, 1, 0};
  relu["types"] = {4, 4};
  relu["strides"] = {1, 1};
  relu["instructions"] = {0, 4, 0, 0, 0, 1, 4, 0, 0, 0, 24, 4, 0, 1, 0};
  const std::vector<Launch> launches{
      {make_kernel(arguments[1], 2, "map", add), {input, input, sum}, {}},
      {make_kernel(arguments[1], 2, "map", relu), {sum, result}, {}},
  };
  Runner(launches, {{x, sizeof x, false}, {arena, sizeof arena, true}}).run();
  for (int i = 4; i < 8; ++i) std::printf("%g\n", arena[i]);
}
