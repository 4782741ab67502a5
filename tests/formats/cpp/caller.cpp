// Calls saved models as its standard input says, each on several threads at once.
//
// A request is 64-bit numbers: the model, its ints, and the bytes of its inputs and of its outputs,
// each list after its count. The inputs follow. The answer is the status, how often the calls
// allocated, whether all threads got the same, and the outputs.
#include <atomic>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <thread>
#include <vector>

struct Model {
  size_t (*workspace_bytes)();
  int (*predict)(void* const* arrays, const int64_t* ints, void* workspace);
};
#include "models.h"  // It defines kModels.

namespace {

thread_local bool is_calling = false;
std::atomic<int64_t> allocations{0};

using Bytes = std::vector<char>;

bool read_list(std::vector<int64_t>& list) {
  int64_t count;
  if (std::fread(&count, 8, 1, stdin) != 1) return false;
  list.resize(count);
  return !count || std::fread(list.data(), 8, count, stdin) == size_t(count);
}

struct Call {
  // Each has exactly its size, so that the sanitizer sees an access beyond it.
  std::vector<Bytes> outputs;
  int status = -1;

  void run(const Model& model, std::vector<Bytes>& inputs, const int64_t* ints, int junk) {
    std::vector<void*> arrays;
    for (Bytes& each : inputs) arrays.push_back(each.data());
    for (Bytes& each : outputs) arrays.push_back(each.data());
    Bytes workspace(model.workspace_bytes(), char(junk));
    is_calling = true;
    status = model.predict(arrays.data(), ints, workspace.data());
    is_calling = false;
  }
};

}  // namespace

#ifdef SANITIZED
extern "C" void __sanitizer_malloc_hook(const volatile void*, size_t) { allocations += is_calling; }
#elif defined(__GLIBC__)
extern "C" void* __libc_malloc(size_t);
extern "C" void* malloc(size_t bytes) noexcept {
  allocations += is_calling;
  return __libc_malloc(bytes);
}
#endif

int main(int, char** arguments) {
  const int thread_count = std::atoi(arguments[1]);
  for (std::vector<int64_t> model, ints, given, wanted;
       read_list(model) && read_list(ints) && read_list(given) && read_list(wanted);) {
    std::vector<Bytes> inputs;
    for (int64_t bytes : given) {
      inputs.emplace_back(bytes);
      if (bytes && std::fread(inputs.back().data(), bytes, 1, stdin) != 1) return 1;
    }
    const std::vector<Bytes> before = inputs;
    std::vector<Call> calls(thread_count);
    std::vector<std::thread> threads;
    allocations = 0;
    for (int n = 0; n < thread_count; ++n) {
      const int junk = 0xFF - 0x80 * (n % 2) - n / 2;  // NaN and -1, or huge numbers.
      for (int64_t bytes : wanted) calls[n].outputs.emplace_back(bytes, char(junk));
      threads.emplace_back(
          [&, n, junk] { calls[n].run(kModels[model[0]], inputs, ints.data(), junk); });
    }
    for (std::thread& thread : threads) thread.join();
    bool agree = inputs == before;
    for (const Call& call : calls) {
      agree &= call.status == calls[0].status && (call.status || call.outputs == calls[0].outputs);
    }
    const int64_t answer[] = {calls[0].status, allocations, agree};
    std::fwrite(answer, sizeof answer, 1, stdout);
    for (const Bytes& output : calls[0].outputs) {
      if (!output.empty()) std::fwrite(output.data(), output.size(), 1, stdout);
    }
    std::fflush(stdout);
  }
}
