#pragma once

#include "runtime/kernel.h"

namespace lamella {

using Factory = std::unique_ptr<Kernel> (*)(const Settings&);

// A static instance makes a kernel known by name.
struct Registration {
  Registration(const char* name, Factory factory);
};

template <class K>
std::unique_ptr<Kernel> construct(const Settings& settings) {
  return std::make_unique<K>(settings);
}

}  // namespace lamella
