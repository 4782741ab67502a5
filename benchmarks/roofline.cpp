// Prints this machine's float32 multiply-add peak in GFLOP/s and its copy bandwidth in GB/s.
#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <thread>
#include <vector>

#if defined(__AVX512F__)
constexpr int kLanes = 16;
#elif defined(__AVX2__)
constexpr int kLanes = 8;
#else
constexpr int kLanes = 4;
#endif
typedef float Vec __attribute__((vector_size(kLanes * 4)));

constexpr int kChains = 12, kRounds = 20'000'000;
constexpr std::size_t kCopyBytes = 256 << 20;
volatile float seed = 1e-9f;

void multiply_add() {
  const Vec factor = Vec{} + (1 - seed), term = Vec{} + seed;
  Vec sums[kChains];
  for (Vec& sum : sums) sum = Vec{} + seed;
  for (int round = 0; round < kRounds; ++round) {
#pragma GCC unroll 16
    for (Vec& sum : sums) sum = sum * factor + term;
  }
  Vec total{};
  for (Vec& sum : sums) total += sum;
  for (int lane = 0; lane < kLanes; ++lane) {
    if (total[lane] < 0) std::abort();
  }
}

// The best of several times that `threads` threads take for one call each.
template <class Work>
double best_seconds(int threads, const Work& work) {
  double best = 1e9;
  for (int attempt = 0; attempt < 7; ++attempt) {
    const auto start = std::chrono::steady_clock::now();
    std::vector<std::thread> team;
    for (int i = 0; i < threads; ++i) team.emplace_back(work, i);
    for (std::thread& thread : team) thread.join();
    const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
    best = std::min(best, taken.count());
  }
  return best;
}

int main(int, char** arguments) {
  const int threads = std::atoi(arguments[1]);
  const double flops = 2.0 * kLanes * kChains * kRounds * threads;
  const double peak = flops / best_seconds(threads, [](int) { multiply_add(); });
  std::vector<char> from(kCopyBytes, 1), to(kCopyBytes);
  const std::size_t share = kCopyBytes / threads;
  const double copying =
      best_seconds(threads, [&](int i) { std::memcpy(&to[i * share], &from[i * share], share); });
  std::printf("%.1f %.1f\n", peak / 1e9, 2 * kCopyBytes / copying / 1e9);
}
