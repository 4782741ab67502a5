#include "runtime/isa.h"

#include <dlfcn.h>
#include <unistd.h>

#include <map>

namespace lamella {
namespace {

std::vector<std::string> supported_isas() {
  std::vector<std::string> names;
#if defined(__x86_64__)
  if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512vl") &&
      __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq")) {
    names.push_back("avx512");
  }
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) names.push_back("avx2");
#elif defined(__aarch64__)
  names.push_back("neon");
#endif
  names.push_back("portable");
  names.push_back("avx512-emulated");
  return names;
}

// The kernel libraries lie beside the module or the program that holds this code.
std::string library_path(const std::string& isa) {
  Dl_info info{};
  dladdr(reinterpret_cast<void*>(&supported_isas), &info);
  const std::string module = info.dli_fname ? info.dli_fname : "";
  return module.substr(0, module.rfind('/') + 1) + "kernels-" + isa + ".so";
}

}  // namespace

std::vector<std::string> available_isas() {
  std::vector<std::string> names;
  for (const std::string& isa : supported_isas()) {
    if (access(library_path(isa).c_str(), R_OK) == 0) names.push_back(isa);
  }
  return names;
}

FindKernel kernel_library(const std::string& isa) {
  static std::map<std::string, FindKernel> loaded;  // Callers take turns, as under Python's lock.
  if (!loaded.count(isa)) {
    const std::vector<std::string> names = available_isas();
    require(std::count(names.begin(), names.end(), isa), "that instruction set is not available");
    void* library = dlopen(library_path(isa).c_str(), RTLD_NOW | RTLD_LOCAL);
    void* entry = library ? dlsym(library, "lamella_find_kernel") : nullptr;
    if (!entry) throw std::runtime_error(dlerror());
    loaded[isa] = reinterpret_cast<FindKernel>(entry);
  }
  return loaded[isa];
}

}  // namespace lamella
