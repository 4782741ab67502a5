// The Python module: hands Python's buffers to the runner, and runs it without the GIL.
#include <nanobind/nanobind.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>
#include <pthread.h>

#include <chrono>

#include "python/dlpack.h"
#include "runtime/heap_runner.h"
#include "runtime/interrupt.h"
#include "runtime/isa.h"
#include "runtime/runner.h"
#include "runtime/thread_pool.h"

namespace nb = nanobind;

namespace lamella {
namespace {

// Blocks that are dense buffers of Python objects, which stay alive and in place while they are
// held.
class HeldBlocks {
 public:
  explicit HeldBlocks(std::vector<Block> start = {}) : blocks(std::move(start)) {}

  const Py_buffer& hold(std::size_t number, nb::handle object) {
    Py_buffer& view = *views_.emplace_back(new Py_buffer{});
    if (PyObject_GetBuffer(object.ptr(), &view, PyBUF_C_CONTIGUOUS) != 0) throw nb::python_error();
    if (number >= blocks.size()) blocks.resize(number + 1);
    blocks[number] = {view.buf, view.len, !view.readonly};
    return view;
  }

  void hold(const nb::dict& memory) {
    for (const auto [number, object] : memory) hold(nb::cast<std::uint32_t>(number), object);
  }

  std::vector<Block> blocks;

 private:
  struct Release {
    void operator()(Py_buffer* view) const {
      PyBuffer_Release(view);
      delete view;
    }
  };

  std::vector<std::unique_ptr<Py_buffer, Release>> views_;
};

// The only thread on which Python runs signal handlers.
unsigned long main_thread;

// A run that is shorter than this is never cut off.
constexpr std::chrono::milliseconds kSignalInterval{250};

template <class Work>
void run_without_gil(const Work& work) {
  using Clock = std::chrono::steady_clock;
  Clock::time_point due = Clock::now() + kSignalInterval;
  const InterruptWatch watch([&due, on_main = PyThread_get_thread_ident() == main_thread] {
    if (!on_main || Clock::now() < due) return;
    const nb::gil_scoped_acquire locked;
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
    due = Clock::now() + kSignalInterval;
  });
  const nb::gil_scoped_release unlocked;
  work();
}

// Runs the same launches again and again on the OpenMP team, until they turn out to be serial.
class TeamUser {
 public:
  void run(int threads, const std::function<void()>& work) const {
    run_without_gil([&] {
      if (!on_openmp_team(parallel_ ? threads : 1, work)) parallel_ = false;
    });
  }

 private:
  mutable std::atomic<bool> parallel_{true};
};

class PythonRunner {
 public:
  PythonRunner(std::vector<Launch> launches, HeldBlocks held)
      : launches_(std::move(launches)), held_(std::move(held)), runner_(launches_, held_.blocks) {}
  PythonRunner(const PythonRunner&) = delete;

  void run() { run_alone(runner_); }

  // For this one run, these blocks lie elsewhere.
  void run_on(const nb::dict& memory) {
    HeldBlocks moved(held_.blocks);
    moved.hold(memory);
    run_alone(Runner(launches_, moved.blocks));
  }

 private:
  void run_alone(const Runner& runner) {
    if (std::exchange(running_, true)) throw std::runtime_error("this runner is running already");
    try {
      // A team of another size would have to be made anew for its owner's next op.
      const int threads = launches_.size() > 1 ? launches_[0].kernel.workers : 1;
      team_.run(threads == openmp_threads() ? threads : 1, [&] { runner.run(); });
    } catch (...) {
      running_ = false;
      throw;
    }
    running_ = false;
  }

  std::vector<Launch> launches_;
  HeldBlocks held_;
  Runner runner_;
  TeamUser team_;
  bool running_ = false;  // Guarded by the GIL.
};

using Place = std::optional<std::pair<std::size_t, Index>>;
using LaunchTuple = std::tuple<ThreadedKernel, std::vector<Place>, Place>;

std::optional<Address> address_of(const Place& place) {
  return place ? std::optional(Address{place->first, place->second}) : std::nullopt;
}

void make_runner(PythonRunner* self, const std::vector<LaunchTuple>& given,
                 const nb::dict& memory) {
  std::vector<Launch> launches;
  for (const auto& [kernel, operands, scratch] : given) {
    Launch& launch = launches.emplace_back(Launch{kernel, {}, address_of(scratch)});
    for (const Place& place : operands) launch.operands.push_back(address_of(place));
  }
  HeldBlocks held;
  held.hold(memory);
  new (self) PythonRunner(std::move(launches), std::move(held));
}

// One launch, for eager code. Each buffer is a block, of exactly its operand's size and type.
PythonRunner* bind(const ThreadedKernel& kernel, const nb::list& buffers, nb::handle scratch) {
  const std::vector<Operand>& operands = kernel.kernel->operands;
  const std::size_t count = operands.size();
  require(buffers.size() == count, "wrong number of buffers");
  std::vector<Launch> launches{{kernel, std::vector<std::optional<Address>>(count), {{count, 0}}}};
  HeldBlocks held{std::vector<Block>(count + 1)};
  for (std::size_t slot = 0; slot < count; ++slot) {
    const nb::object object = buffers[slot];
    if (object.is_none()) continue;
    const Py_buffer& view = held.hold(slot, object);
    require(view.itemsize == operands[slot].item_bytes &&
                view.len == operands[slot].count * view.itemsize,
            "a buffer has the wrong size or type");
    launches[0].operands[slot] = {slot, 0};
  }
  if (!scratch.is_none()) held.hold(count, scratch);
  return new PythonRunner(std::move(launches), std::move(held));
}

// The item count and the item size of each operand that is present.
std::vector<std::optional<std::pair<Index, int>>> operands(const ThreadedKernel& kernel) {
  std::vector<std::optional<std::pair<Index, int>>> sizes;
  for (const Operand& operand : kernel.kernel->operands) {
    auto& size = sizes.emplace_back();
    if (operand.present) size = {operand.count, operand.item_bytes};
  }
  return sizes;
}

// Memory of the heap, as a buffer. Once something views it, no run may take it over.
struct PythonMemory {
  Memory memory;
  bool viewed = false;
};

int view_memory(PyObject* object, Py_buffer* view, int flags) {
  PythonMemory& self = *nb::inst_ptr<PythonMemory>(object);
  self.viewed = true;
  return PyBuffer_FillInfo(view, object, self.memory.data(), self.memory.bytes(), 0, flags);
}

const PyType_Slot kMemorySlots[] = {{Py_bf_getbuffer, reinterpret_cast<void*>(view_memory)}, {}};

// A step of Python: a function, and the (block, offset, bytes) of which it is handed views.
using CallbackTuple = std::pair<nb::callable, std::vector<std::tuple<std::size_t, Index, Index>>>;

Callback callback_of(const CallbackTuple& given, const std::vector<Index>& block_bytes) {
  Callback callback;
  for (const auto& [block, offset, bytes] : given.second) {
    require(bytes >= 0 && offset <= block_bytes.at(block) - bytes, "an operand is out of bounds");
    callback.operands.push_back({block, offset});
  }
  callback.call = [given](const std::vector<void*>& starts) {
    const nb::gil_scoped_acquire locked;
    static char nothing;
    nb::list views;
    for (std::size_t slot = 0; slot < starts.size(); ++slot) {
      char* start = starts[slot] ? static_cast<char*>(starts[slot]) : &nothing;
      const Index bytes = std::get<2>(given.second[slot]);
      views.append(nb::steal(PyMemoryView_FromMemory(start, bytes, PyBUF_WRITE)));
    }
    given.first(views);
  };
  return callback;
}

// The shape, the strides, and DLPack's code and number of bits for the type.
using Extents = std::vector<std::int64_t>;
using FormTuple = std::tuple<Extents, Extents, std::uint8_t, std::uint8_t>;

class PythonHeapRunner {
 public:
  PythonHeapRunner(const std::vector<Index>& block_bytes, const nb::list& steps,
                   const nb::dict& fixed, const std::vector<std::size_t>& arguments,
                   const std::vector<std::size_t>& results,
                   const std::map<std::size_t, std::size_t>& replaces, int threads, bool poison)
      : threads_(threads) {
    HeapProgram program{block_bytes, {}, {}, arguments, results, replaces, poison};
    for (const auto [key, object] : fixed) {
      const auto block = nb::cast<std::size_t>(key);
      const Py_buffer& view = held_.hold(block, object);
      require(view.len == block_bytes.at(block), "a buffer has the wrong size");
      program.fixed[block] = view.buf;
    }
    for (const nb::handle step : steps) {
      auto& [launch, callback] = program.steps.emplace_back();
      if (nb::isinstance<ThreadedKernel>(step[0])) {
        launch = Launch{nb::cast<ThreadedKernel>(step[0]), {}, {}};
        for (const Place& place : nb::cast<std::vector<Place>>(step[1])) {
          launch->operands.push_back(address_of(place));
        }
      } else {
        callback = callback_of(nb::cast<CallbackTuple>(step), block_bytes);
      }
    }
    runner_.emplace(std::move(program));
  }
  PythonHeapRunner(const PythonHeapRunner&) = delete;

  // From now on the first results are DLPack capsules of these forms.
  void export_as(const std::vector<FormTuple>& forms) {
    const HeapProgram& program = runner_->program();
    forms_.clear();
    for (const auto& [shape, strides, code, bits] : forms) {
      Index items = 1, last = 0;
      for (std::size_t axis = 0; axis < shape.size(); ++axis) {
        require(shape[axis] >= 0 && strides.at(axis) >= 0, "an extent or a stride is negative");
        items = product({items, shape[axis]});
        last += (shape[axis] - 1) * strides[axis];
      }
      const Index bytes = program.block_bytes[program.results.at(forms_.size())];
      require(!items || (last + 1) * bits / 8 <= bytes, "an array is larger than its block");
      forms_.push_back(std::make_shared<ArrayForm>(ArrayForm{shape, strides, {code, bits, 1}}));
    }
  }

  nb::list run(const nb::list& given, bool consume) const {
    const HeapProgram& program = runner_->program();
    require(given.size() == program.arguments.size(), "wrong number of arguments");
    HeldBlocks buffers;
    std::vector<Argument> arguments;
    arguments.reserve(given.size());
    for (const nb::handle object : given) {
      const Index bytes = program.block_bytes[program.arguments[arguments.size()]];
      if (PyLong_Check(object.ptr())) {
        arguments.push_back({reinterpret_cast<void*>(nb::cast<std::uintptr_t>(object)), {}});
      } else if (nb::isinstance<PythonMemory>(object)) {
        auto& [memory, viewed] = nb::cast<PythonMemory&>(object);
        require(memory && memory.bytes() == bytes, "memory is spent, or has the wrong size");
        arguments.push_back({memory.data(), consume && !viewed ? std::move(memory) : Memory()});
      } else {
        const Py_buffer& view = buffers.hold(0, object);
        require(view.len == bytes, "a buffer has the wrong size");
        arguments.push_back({view.buf, {}});
      }
    }
    std::vector<Memory> made;
    team_.run(threads_, [&] { made = runner_->run(std::move(arguments)); });
    nb::list results;
    for (std::size_t slot = 0; slot < made.size(); ++slot) {
      Memory& memory = made[slot];
      results.append(slot < forms_.size() ? dlpack::capsule_of(std::move(memory), forms_[slot])
                                          : nb::cast(PythonMemory{std::move(memory)}));
    }
    return results;
  }

 private:
  HeldBlocks held_;
  std::optional<HeapRunner> runner_;
  std::vector<std::shared_ptr<ArrayForm>> forms_;
  int threads_;
  TeamUser team_;
};

}  // namespace
}  // namespace lamella

NB_MODULE(runtime, module) {
  using namespace lamella;
  nb::set_leak_warnings(false);  // Caches of kernels live until the process ends.
  const nb::object thread = nb::module_::import_("threading").attr("main_thread")();
  main_thread = nb::cast<unsigned long>(thread.attr("ident"));
  pthread_atfork(nullptr, nullptr, [] { main_thread = PyThread_get_thread_ident(); });

  nb::class_<PythonRunner>(module, "Runner")
      .def("__init__", make_runner)
      .def("__call__", &PythonRunner::run)
      .def("run_on", &PythonRunner::run_on);
  nb::class_<PythonMemory>(module, "Memory", nb::type_slots(kMemorySlots));
  nb::class_<PythonHeapRunner>(module, "HeapRunner")
      .def(nb::init<const std::vector<Index>&, const nb::list&, const nb::dict&,
                    const std::vector<std::size_t>&, const std::vector<std::size_t>&,
                    const std::map<std::size_t, std::size_t>&, int, bool>())
      .def("export_as", &PythonHeapRunner::export_as)
      .def("__call__", &PythonHeapRunner::run);
  nb::class_<ThreadedKernel>(module, "Kernel")
      .def_prop_ro("algorithm", [](const ThreadedKernel& self) { return self.kernel->algorithm; })
      .def_prop_ro("scratch_bytes", &ThreadedKernel::scratch_bytes)
      .def_prop_ro("operands", operands)
      .def_prop_ro("packer", &ThreadedKernel::packer)
      .def("bind", bind, nb::arg("buffers"), nb::arg("scratch").none());

  module.attr("MAX_THREADS") = kMaxWorkers;
  module.def("available_isas", available_isas);
  module.def("find_openmp", find_openmp);
  module.def("heap_use", [] {
    const auto [taken, peak, extent] = heap_use();
    return std::tuple(taken, peak, extent);
  });
  module.def("make_kernel", make_kernel);
}
