#include "kernels/registry.h"

#include <map>

namespace lamella {
namespace {

std::map<std::string, Factory>& factories() {
  static std::map<std::string, Factory> table;
  return table;
}

}  // namespace

Registration::Registration(const char* name, Factory factory) { factories()[name] = factory; }

extern "C" __attribute__((visibility("default"))) Factory lamella_find_kernel(const char* name) {
  const auto found = factories().find(name);
  return found == factories().end() ? nullptr : found->second;
}

}  // namespace lamella
