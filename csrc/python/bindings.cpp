// The Python module: makes kernels, checks buffers against them, and runs them without the GIL.
#include <nanobind/nanobind.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>
#include <pthread.h>

#include <chrono>

#include "runtime/interrupt.h"
#include "runtime/isa.h"
#include "runtime/kernel.h"
#include "runtime/thread_pool.h"

namespace nb = nanobind;

namespace lamella {
namespace {

// Holds a dense buffer of a Python object, which keeps the object alive and its memory in place.
class HeldBuffer {
 public:
  HeldBuffer(nb::handle object, bool writable) {
    const int flags = PyBUF_C_CONTIGUOUS | (writable ? PyBUF_WRITABLE : 0);
    if (PyObject_GetBuffer(object.ptr(), &view_, flags) != 0) throw nb::python_error();
  }
  HeldBuffer(const HeldBuffer&) = delete;
  ~HeldBuffer() { PyBuffer_Release(&view_); }

  std::byte* data() const { return static_cast<std::byte*>(view_.buf); }
  Index bytes() const { return view_.len; }
  Index item_bytes() const { return view_.itemsize; }
  bool aligned_to(Index step) const { return reinterpret_cast<std::uintptr_t>(data()) % step == 0; }

  bool overlaps(const HeldBuffer& other) const {
    return data() < other.data() + other.bytes() && other.data() < data() + bytes();
  }

 private:
  Py_buffer view_;
};

struct KernelHandle {
  std::shared_ptr<const Kernel> kernel;
  int workers;

  Index scratch_bytes() const {
    return kernel->shared.bytes() + product({workers, kernel->per_worker.bytes()});
  }
};

// A kernel with all of its buffers.
class BoundKernel {
 public:
  BoundKernel(const KernelHandle& handle, const nb::list& buffers, nb::handle scratch)
      : kernel_(handle.kernel), workers_(handle.workers) {
    require(buffers.size() == kernel_->operands.size(), "wrong number of buffers");
    for (std::size_t slot = 0; slot < kernel_->operands.size(); ++slot) {
      const Operand& operand = kernel_->operands[slot];
      const nb::object object = buffers[slot];
      require(object.is_none() != operand.present, "a buffer is missing or not expected");
      pointers_.push_back(operand.present ? hold(object, operand) : nullptr);
    }
    if (handle.scratch_bytes() > 0) hold_scratch(scratch, handle.scratch_bytes());
  }

  void run() const {
    // Scratch memory holds offsets, so two runs at once could take each other out of bounds.
    if (running_.exchange(true)) throw std::runtime_error("this launch is running already");
    try {
      kernel_->run({pointers_.data(), scratch_, scratch_ + kernel_->shared.bytes(),
                    kernel_->per_worker.bytes(), workers_, parallel_for, check_interrupt});
    } catch (...) {
      running_ = false;
      throw;
    }
    running_ = false;
  }

 private:
  void* hold(nb::handle object, const Operand& operand) {
    const HeldBuffer& buffer =
        *held_.emplace_back(std::make_unique<HeldBuffer>(object, operand.written));
    require(buffer.item_bytes() == operand.item_bytes &&
                buffer.bytes() == operand.count * operand.item_bytes &&
                buffer.aligned_to(operand.item_bytes),
            "a buffer has the wrong size, type or alignment");
    return buffer.data();
  }

  void hold_scratch(nb::handle object, Index bytes) {
    auto scratch = std::make_unique<HeldBuffer>(object, true);
    require(scratch->bytes() >= bytes && scratch->aligned_to(kCacheLine),
            "the scratch memory is too small or not aligned");
    for (const auto& buffer : held_) {
      require(!buffer->overlaps(*scratch), "the scratch memory overlaps a buffer");
    }
    scratch_ = scratch->data();
    held_.push_back(std::move(scratch));
  }

  std::shared_ptr<const Kernel> kernel_;
  int workers_;
  std::vector<std::unique_ptr<HeldBuffer>> held_;
  std::vector<void*> pointers_;
  std::byte* scratch_ = nullptr;
  mutable std::atomic<bool> running_{false};
};

// Any number of bound kernels, run in order by one call.
struct Launch {
  std::vector<std::shared_ptr<const BoundKernel>> kernels;
};

KernelHandle make_kernel(const std::string& isa, int workers, const std::string& name,
                         Settings::Values settings) {
  require(workers >= 1 && workers <= kMaxWorkers, "the thread count is out of range");
  settings["workers"] = {static_cast<double>(workers)};
  const Settings checked(std::move(settings));
  return {std::shared_ptr<const Kernel>(kernel_library(isa)(name, checked)), workers};
}

Launch bind(const KernelHandle& handle, const nb::list& buffers, nb::handle scratch) {
  return {{std::make_shared<const BoundKernel>(handle, buffers, scratch)}};
}

Launch join(const std::vector<Launch>& launches) {
  Launch all;
  for (const Launch& launch : launches) {
    all.kernels.insert(all.kernels.end(), launch.kernels.begin(), launch.kernels.end());
  }
  return all;
}

// The only thread on which Python runs signal handlers.
unsigned long main_thread;

// A launch that is shorter than this is never cut off.
constexpr std::chrono::milliseconds kSignalInterval{250};

void run(const Launch& launch) {
  using Clock = std::chrono::steady_clock;
  Clock::time_point due = Clock::now() + kSignalInterval;
  const InterruptWatch watch([&due, on_main = PyThread_get_thread_ident() == main_thread] {
    if (!on_main || Clock::now() < due) return;
    const nb::gil_scoped_acquire locked;
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
    due = Clock::now() + kSignalInterval;
  });
  const nb::gil_scoped_release unlocked;
  for (const auto& kernel : launch.kernels) kernel->run();
}

std::optional<KernelHandle> packer(const KernelHandle& handle) {
  if (!handle.kernel->packer) return std::nullopt;
  return KernelHandle{handle.kernel->packer, handle.workers};
}

// The item count and the item size of each operand that is present.
std::vector<std::optional<std::pair<Index, int>>> operands(const KernelHandle& handle) {
  std::vector<std::optional<std::pair<Index, int>>> sizes;
  for (const Operand& operand : handle.kernel->operands) {
    auto& size = sizes.emplace_back();
    if (operand.present) size = {operand.count, operand.item_bytes};
  }
  return sizes;
}

}  // namespace
}  // namespace lamella

NB_MODULE(_native, module) {
  using namespace lamella;
  nb::set_leak_warnings(false);  // Caches of kernels live until the process ends.
  const nb::object thread = nb::module_::import_("threading").attr("main_thread")();
  main_thread = nb::cast<unsigned long>(thread.attr("ident"));
  pthread_atfork(nullptr, nullptr, [] { main_thread = PyThread_get_thread_ident(); });

  nb::class_<Launch>(module, "Launch").def("__call__", run);
  nb::class_<KernelHandle>(module, "Kernel")
      .def_prop_ro("algorithm", [](const KernelHandle& handle) { return handle.kernel->algorithm; })
      .def_prop_ro("scratch_bytes", &KernelHandle::scratch_bytes)
      .def_prop_ro("operands", operands)
      .def_prop_ro("packer", packer)
      .def("bind", bind, nb::arg("buffers"), nb::arg("scratch").none());

  module.attr("MAX_THREADS") = kMaxWorkers;
  module.def("available_isas", available_isas);
  module.def("make_kernel", make_kernel);
  module.def("join", join);
}
