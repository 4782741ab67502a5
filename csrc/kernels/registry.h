#pragma once

#include "runtime/kernel.h"

namespace lamella {

// A static instance makes a kernel known by name.
struct Registration {
  Registration(const char* name, Factory factory);
};

template <class K>
Shared<Kernel> construct(const Settings& settings) {
  return share<K>(settings);
}

}  // namespace lamella
