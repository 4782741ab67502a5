// Hands memory of the heap to another library as a DLPack tensor, in the form without a version.
//
// The tensor owns the memory, and frees it on any thread without Python's lock.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <memory>
#include <vector>

#include "runtime/heap.h"

namespace lamella {

// How an array lies in its memory. Strides count elements.
struct ArrayForm {
  std::vector<std::int64_t> shape, strides;
  nanobind::dlpack::dtype dtype;
};

namespace dlpack {

// A consumer renames the capsule when it takes the tensor over.
constexpr const char* kUnclaimed = "dltensor";

// It begins with the members of the standard's DLManagedTensor.
struct Managed {
  nanobind::dlpack::dltensor tensor;
  void* context;
  void (*deleter)(Managed*);
  std::shared_ptr<ArrayForm> form;
  Memory memory;
};

inline void free_unclaimed(PyObject* capsule) {
  if (!PyCapsule_IsValid(capsule, kUnclaimed)) return;
  delete static_cast<Managed*>(PyCapsule_GetPointer(capsule, kUnclaimed));
}

// The caller vouches that the form fits the memory.
inline nanobind::object capsule_of(Memory memory, const std::shared_ptr<ArrayForm>& form) {
  std::unique_ptr<Managed> managed(
      new Managed{{}, nullptr, [](Managed* self) { delete self; }, form, std::move(memory)});
  nanobind::dlpack::dltensor& tensor = managed->tensor;
  tensor.data = managed->memory.data();
  tensor.device = {nanobind::device::cpu::value, 0};
  tensor.ndim = static_cast<std::int32_t>(form->shape.size());
  tensor.dtype = form->dtype;
  tensor.shape = form->shape.data();
  tensor.strides = form->strides.data();
  PyObject* capsule = PyCapsule_New(managed.get(), kUnclaimed, free_unclaimed);
  if (!capsule) throw nanobind::python_error();
  managed.release();
  return nanobind::steal(capsule);
}

}  // namespace dlpack
}  // namespace lamella
