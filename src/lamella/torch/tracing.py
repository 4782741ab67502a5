"""Runs Dynamo's graph on fake tensors of the real shapes, to learn what each node does."""

import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch._subclasses import FakeTensor, FakeTensorMode
from torch.fx.node import map_arg

from lamella.aten import Unsupported
from lamella.aten.links import PATTERNED
from lamella.torch.calls import Recorder, is_plain, is_random
from lamella.torch.floats import float_inputs
from lamella.torch.steps import Step, Trace, Value, leaves, tensors_in, values_in

# The functions of these modules do nothing but call ATen ops. Any other might hold a hook, a
# gradient of its own or a side effect, which its calls would not show.
_PLAIN_MODULES = {
    *("_operator", "builtins", "math", "einops.einops", "einops.packing"),
    *("torch", "torch._tensor", "torch.functional", "torch.nn.functional", "torch.nn.init"),
    *("torch._C._nn", "torch._C._fft", "torch._C._linalg", "torch._C._special"),
}
# Dynamo runs NumPy's functions on tensors, in these.
_NUMPY_WRAPPERS = {"numpy_to_tensor_wrapper", "numpy_method_wrapper", "numpy_operator_wrapper"}
_PLAIN_ATTRIBUTES = {"T", "mT", "H", "mH", "real", "imag", "shape"}
_HIDDEN_EFFECTS = {
    *("requires_grad_", "retain_grad", "register_hook", "detach_", "backward"),
    *("data_ptr", "storage_offset", "untyped_storage", "numpy"),
}
_CHECKS = {"_assert", "_assert_scalar", "_check", "_check_is_size", "_log_api_usage_once"}
_BLOCKS = {"_enter_autocast", "_exit_autocast", "_enter_inference_mode", "_exit_inference_mode"}
# These change the strides of attention's result, and matter to nothing else.
_ATTENTION_SETTINGS = {"_backend_from_string", "_sdpa_kernel"}
_CONSTANTS = (bool, int, float, str, type(None), torch.dtype, torch.device)
_SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)


def trace(module: Any, inputs: Sequence[Any], take_all: bool) -> Trace:
    grad = torch.is_grad_enabled()
    floats = {i: inputs[i].item() for i in float_inputs(module.graph)}
    with torch.inference_mode(), torch.set_grad_enabled(grad):
        return _Tracer(take_all).run(module.graph, inputs, floats)


def target_name(node: Any) -> str:
    return str(getattr(node.target, "__name__", node.target))


def is_ordinary(tensor: Any) -> bool:
    return type(tensor) in (torch.Tensor, torch.nn.Parameter) and is_plain(tensor)


class _Tracer:
    def __init__(self, take_all: bool) -> None:
        self.recorder = Recorder(take_all)
        self.fake_mode = FakeTensorMode(allow_non_fake_inputs=True)
        #: Each node's result, in which a Value stands for whatever there is no fake of.
        self.results: dict[Any, Any] = {}
        #: The real context manager of each block that is open.
        self.blocks: dict[Any, Any] = {}
        self.settings: dict[Any, Any] = {}
        self.symbols: dict[Any, int] = {}
        self.open_transforms = 0

    def run(self, graph: Any, inputs: Sequence[Any], floats: dict[int, float]) -> Trace:
        grad, steps = torch.is_grad_enabled(), []
        given = self._take_inputs(graph.find_nodes(op="placeholder"), inputs, floats)
        try:
            for index, node in enumerate(graph.nodes):
                if node.op == "output":
                    outputs = self._described(node.args[0])
                elif node not in self.results:
                    step = self.recorder.step = Step(index, node, torch.is_grad_enabled())
                    step.args, step.kwargs = self._described((node.args, node.kwargs))
                    self.results[node] = self._run(step)
                    step.result = self.recorder.described(self.results[node])
                    if step.calls or step.reason:
                        steps.append(step)
            return Trace(
                given, steps, outputs, grad, torch.is_grad_enabled(), self.recorder.failures
            )
        finally:
            for block in reversed(self.blocks.values()):
                block.__exit__(None, None, None)

    def _take_inputs(
        self, nodes: list[Any], inputs: Sequence[Any], floats: dict[int, float]
    ) -> list[Any]:
        given, sharing = [], dict[int, Value]()
        for position, (node, real) in enumerate(zip(nodes, inputs, strict=True)):
            example = node.meta.get("example_value")
            if isinstance(real, _CONSTANTS):
                self._bind([example], [real])
                self.results[node] = real
            elif is_ordinary(real):
                self._bind(getattr(example, "shape", ()), real.shape)
                self.results[node] = self._fake(real, real.shape, real.stride())
                value = self.recorder.value_of(self.results[node])
                value.is_parameter = isinstance(real, torch.nn.Parameter)
                value.is_leaf = real.is_leaf
                sharing.setdefault(address_of(real), value).storage.join(value.storage)
            else:
                self.results[node] = self.recorder.unknown()
            if position in floats:
                self.results |= dict.fromkeys(node.users, floats[position])
            given.append(self.recorder.described(self.results[node]))
        return given

    def _bind(self, examples: Sequence[Any], numbers: Sequence[Any]) -> None:
        for example, number in zip(examples, numbers, strict=False):
            if isinstance(example, torch.SymInt) and example.node.expr.is_Symbol:
                self.symbols[example.node.expr] = number

    def _fake(self, like: Any, shape: Sequence[int], strides: Sequence[int]) -> Any:
        meta = torch.empty_strided(shape, strides, dtype=like.dtype, device="meta")
        fake = FakeTensor(self.fake_mode, meta, torch.device("cpu"))
        fake.requires_grad = like.requires_grad
        self.recorder.new_value(fake)
        return fake

    def _described(self, nested: Any) -> Any:
        return self.recorder.described(map_arg(nested, self.results.__getitem__))

    def _run(self, step: Step) -> Any:
        node, name = step.node, target_name(step.node)
        args, kwargs = map_arg((node.args, node.kwargs), self.results.__getitem__)
        if node.op == "get_attr":
            step.reason = "a constant"
            return self._from_example(node.meta.get("example_value"))
        if name == "_set_grad_enabled":
            return node.target(*args)
        if name in _BLOCKS:
            return self._block(step, args)
        if name in _ATTENTION_SETTINGS:
            self.settings[node] = node.target(*map_arg(node.args, self.settings.get), **kwargs)
            step.reason, step.ordered = "it chooses among PyTorch's attention kernels", True
            return self.recorder.unknown()
        if name.endswith(("_increment_nesting", "_enter_dual_level")):
            self.open_transforms += 1
        if self.open_transforms:
            self.open_transforms -= name.endswith(("_decrement_nesting", "_exit_dual_level"))
            return self._opaque(step, "it is inside a torch.func transform")
        if name in _CHECKS and not values_in(step.args) and args[0] is not False:
            return None
        if name in ("getitem", "getattr") and isinstance(args[0], tuple | list):
            return node.target(self.results.get(node.args[0], args[0]), *args[1:])
        if not _is_plain(node):
            step.exposes = name not in ("custom_function", "compiled_body")
            return self._opaque(step, f"Lamella cannot see inside {name}")
        if any(value.shape is None for value in values_in((step.args, step.kwargs))):
            return self._opaque(step, _UNKNOWN_ARGUMENT)
        try:
            with self.fake_mode, self.recorder:
                if node.op == "call_method":
                    result = getattr(args[0], node.target)(*args[1:], **kwargs)
                else:
                    result = node.target(*args, **kwargs)
            self.recorder.described(result)
        except Exception as error:
            torch.set_grad_enabled(step.grad)
            if type(error).__name__.startswith(("DataDependent", "DynamicOutputShape")):
                return self._opaque(step, "its result's size or value is read from the data")
            if "view" in str(error):  # Then a region's strides might make it fail for real.
                raise Unsupported(f"the strides that {name} needs cannot be foreseen") from error
            return self._opaque(step, f"PyTorch cannot trace it ({type(error).__name__})")
        if not all(isinstance(x, (torch.Tensor, *_CONSTANTS)) for x in leaves(result)):
            return self._opaque(step, "its result is no tensor")
        self._sum_up(step, result)
        return result

    def _sum_up(self, step: Step, result: Any) -> None:
        """Works out from its calls what the step does as a whole."""
        calls = step.calls
        step.writes = [value for call in calls for value in (*call.writes, *call.updates)]
        step.ordered = any(call.op.namespace != "aten" or is_random(call) for call in calls)
        read = [x for call in calls for x in call.reads[call.name in PATTERNED :]]
        step.patterns = [
            call.reads[0] for call in calls if call.name in PATTERNED and call.reads[0] not in read
        ]
        if refusal := next((call.refusal for call in calls if call.refusal), ""):
            step.leave(refusal)
        if target_name(step.node) == "_get_data_attr":
            step.leave("`.data` has a version counter of its own")

        results = tensors_in(result)
        reshaped = [x for x in results if self.recorder.value_of(x).shape not in (None, x.shape)]
        if reshaped or any(torch.Tag.inplace_view in call.op.tags for call in calls):
            if any(value in self.recorder.unsure for value in step.writes):
                raise Unsupported("a tensor changes its shape in place")
            for tensor in results:
                self.recorder.new_value(tensor)
            self._stop_at(step, "it changes the shape of a tensor in place", result)

    def _block(self, step: Step, args: Any) -> Any:
        """Really enters or leaves a block, since it changes which ops are called."""
        node, name = step.node, target_name(step.node)
        if name.startswith("_exit"):
            node.target(self.blocks.pop(node.args[0]))
            idle = args[0] is None
        else:
            autocast = "autocast" in name
            was_on = autocast and torch.is_autocast_enabled(args[0])
            self.blocks[node] = node.target(*args)
            # Libraries turn autocast off around delicate parts, whether or not it is on.
            idle = autocast and not was_on and not torch.is_autocast_enabled(args[0])
        if idle:
            return None
        return self._opaque(step, "it starts or ends a block of autocast or inference mode")

    def _opaque(self, step: Step, reason: str) -> Any:
        """For a node that is not run here. It may return any of its arguments, or views of them."""
        step.calls.clear()
        result = self._from_example(step.node.meta.get("example_value"))
        if _writes_in_place(step.node):
            step.writes = values_in((step.args[:1], step.kwargs.get("out")))
        self._stop_at(step, reason, result)
        return result

    def _stop_at(self, step: Step, reason: str, result: Any) -> None:
        step.leave(reason)
        step.barrier, step.patterns = True, []
        touched = values_in((step.args, step.kwargs, self.recorder.described(result)))
        for value in touched:
            touched[0].storage.join(value.storage)

    def _from_example(self, example: Any) -> Any:
        if isinstance(example, tuple | list) and not hasattr(example, "n_fields"):
            return tuple(map(self._from_example, example))
        if type(example) is FakeTensor and is_plain(example):
            shape, strides = self._evaluated(example.shape), self._evaluated(example.stride())
            if shape is not None and strides is not None:
                fake = self._fake(example, shape, strides)
                # The example has the shape that the tensor has at the end of the graph.
                self.recorder.unsure.add(self.recorder.value_of(fake))
                return fake
        return self.recorder.unknown()

    def _evaluated(self, sizes: Sequence[Any]) -> list[int] | None:
        exact = [n if isinstance(n, int) else n.node.expr.subs(self.symbols) for n in sizes]
        return list(map(int, exact)) if all(getattr(n, "is_number", True) for n in exact) else None


_UNKNOWN_ARGUMENT = "an argument is not a plain CPU tensor, or its size is read from the data"


def address_of(tensor: Any) -> int:
    return int(tensor.untyped_storage().data_ptr())


def _is_plain(node: Any) -> bool:
    """Whether all that the node does shows in its ATen calls and its result."""
    name, target = target_name(node), node.target
    if node.op == "call_module" or name in _HIDDEN_EFFECTS or node.kwargs.get("requires_grad"):
        return False
    if target is getattr:
        return node.args[1] in _PLAIN_ATTRIBUTES
    if node.op == "call_method" or hasattr(target, "_schema") or hasattr(target, "overloads"):
        return True
    if type(target).__name__ in _NUMPY_WRAPPERS or name == "_get_data_attr":
        return True
    module = getattr(target, "__module__", None)
    if module not in _PLAIN_MODULES:
        return getattr(target, "__objclass__", None) is torch.Tensor.__base__
    # A function that gives nothing is called for its effect, such as on a setting.
    gives = any(
        isinstance(x, (torch.Tensor, int, float, *_SYMBOLIC))
        for x in leaves(node.meta.get("example_value"))
    )
    return gives or module in ("_operator", "math") or name.startswith("_foreach_")


def _writes_in_place(node: Any) -> bool:
    name = target_name(node).split(".")[0]
    if node.target is operator.setitem or "out" in node.kwargs or node.kwargs.get("inplace"):
        return True
    if getattr(node.target, "__module__", None) == "_operator":
        return name.startswith("i") and hasattr(operator, name[1:].replace("and", "and_"))
    return name.endswith("_") and name not in _HIDDEN_EFFECTS and not name.startswith("__")
