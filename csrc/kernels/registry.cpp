#include "kernels/registry.h"

namespace lamella {
namespace {

std::map<std::string, Factory>& factories() {
  static std::map<std::string, Factory> table;
  return table;
}

}  // namespace

Registration::Registration(const char* name, Factory factory) { factories()[name] = factory; }

extern "C" __attribute__((visibility("default"))) Kernel* lamella_make_kernel(
    const std::string& name, const Settings& settings) {
  require(factories().count(name), "there is no kernel of that name");
  return factories()[name](settings).release();
}

}  // namespace lamella
