"""Records the ATen calls that a node makes on fake tensors, and asks whether Lamella has them."""

import itertools
from functools import cache
from typing import Any

import torch
from torch.fx.node import map_aggregate
from torch.utils._python_dispatch import TorchDispatchMode

from lamella import aten
from lamella.aten.links import PATTERNED
from lamella.torch.nodes import name_of, node_of, without_mutation
from lamella.torch.steps import Call, Memory, Step, Value, tensors_in, values_in
from lamella.torch.strides import with_real_strides

_COMPOSITE = torch.DispatchKey.CompositeImplicitAutograd

# The arguments of each go on with a running mean, a running variance and whether to update them.
_NORMS = {"batch_norm", "instance_norm", "native_batch_norm", "_native_batch_norm_legit"}

# These never return a view, so the fake tensors' cache may answer for them whole.
_FRESH = {"linear", "layer_norm", "group_norm", "batch_norm", "conv1d", "conv2d", "conv3d"}


class Recorder(TorchDispatchMode):  # type: ignore[misc]
    """Used in inference mode, in which ops such as `linear` arrive whole."""

    def __init__(self, take_all: bool) -> None:
        super().__init__()
        self.take_all = take_all
        self.step: Step | None = None
        self.failures: list[str] = []
        #: Values for which a change of shape in place could not be followed.
        self.unsure: set[Value] = set()
        self._numbers = itertools.count()
        # Each holds its object too, so that no id is used again.
        self._values: dict[int, tuple[Any, Value]] = {}
        self._storages: dict[int, tuple[Any, Memory]] = {}

    def unknown(self) -> Value:
        return Value(next(self._numbers), self.step)

    def new_value(self, tensor: Any) -> Value:
        value = self.unknown()
        if is_plain(tensor):
            storage = tensor.untyped_storage()
            value.storage = self._storages.setdefault(id(storage), (storage, value.storage))[1]
            value.shape, value.strides = tuple(tensor.shape), tensor.stride()
            value.offset, value.dtype = tensor.storage_offset(), tensor.dtype
            value.tracked = tensor.requires_grad
        self._values[id(tensor)] = tensor, value
        return value

    def value_of(self, tensor: Any) -> Value:
        return self._values[id(tensor)][1]

    def described(self, nested: Any) -> Any:
        """The same nesting, with a Value for each tensor."""
        return map_aggregate(
            nested, lambda x: self.value_of(x) if isinstance(x, torch.Tensor) else x
        )

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if op.namespace == "prim":
            return op(*args, **kwargs)
        if op is torch.ops.aten.lift_fresh.default:
            # Python's numbers have just been made a tensor, as the list in `x[[0, 2]]` is.
            constant = self.new_value(args[0])
            constant.step, constant.constant = None, args[0]
            return self._record(torch.ops.aten.clone.default, args, {}, op(*args))
        if op is torch.ops.aten.detach.default and self._just_created(args[0]):
            # Python's wrappers of functions such as `zeros` add this, and drop the original.
            result = op(*args)
            self._values[id(result)] = result, self.value_of(args[0])
            return result
        if op is torch.ops.aten.detach_.default and not self.value_of(args[0]).requires_grad:
            return args[0]  # The last thing that `torch.tensor` does.
        if _is_composite(op) and op.overloadpacket.__name__ not in _FRESH:
            # The cache would forget that the result of an op such as einsum can be a view.
            result = op._op_dk(_COMPOSITE, *args, **kwargs)
        else:
            result = op(*args, **kwargs)
        result = with_real_strides(op, args, result)
        if op is torch.ops.aten.contiguous.default and result is args[0]:
            return self._still_contiguous(args, kwargs)
        return self._record(op, args, kwargs, result)

    def _still_contiguous(self, args: Any, kwargs: Any) -> Any:
        """The call is kept, as a view, in case the real strides are not those of the fakes."""
        value = self.value_of(args[0])
        if not value.root.step or (value.requires_grad and not torch.is_grad_enabled()):
            return args[0]
        alias = torch.ops.aten.alias.default(args[0])
        result = self._record(torch.ops.aten.contiguous.default, args, kwargs, alias)
        self.unsure.update((value, self.value_of(result)))
        return result

    def _just_created(self, tensor: Any) -> bool:
        assert self.step is not None
        return any(
            call.outputs == [self.value_of(tensor)]
            and (call.name in PATTERNED or not call.reads or call.reads[0].constant is not None)
            for call in self.step.calls[-1:]
        )

    def _record(self, op: Any, args: Any, kwargs: Any, result: Any) -> Any:
        assert self.step is not None
        given = self.described((args, kwargs))
        call = Call(op, given[0], dict(given[1]), values_in(given), torch.is_grad_enabled())
        if call.name in _NORMS and len(args) > 5 and args[5] is True:
            call.updates = values_in(call.args[3:5])
        elif op._schema.is_mutable:
            call.writes = _written(call)
        results = tensors_in(result)
        new = [id(tensor) not in self._values for tensor in results]
        idle = not call.writes or (0 in (call.writes[0].shape or ()) and _pure_form(op))
        if results and not any(new) and idle:
            return result  # Such as `float` of what is so already, or a write of nothing.
        call.outputs = [
            self.new_value(tensor) if fresh else self.value_of(tensor)
            for tensor, fresh in zip(results, new, strict=True)
        ]
        try:
            self._convert(call, args, kwargs)
        except aten.Unsupported as refusal:
            call.refusal = str(refusal)
        except Exception as error:
            call.refusal = f"Lamella failed on {name_of(op)}: {error!r}"
            self.failures.append(call.refusal)
        _note_gradients(call, results)

        calls = self.step.calls
        if call.refusal and _is_composite(op):
            start = len(calls)
            with self:
                result = op._op_dk(_COMPOSITE, *args, **kwargs)
            for part in calls[start:]:
                part.refusal = part.refusal and call.refusal
                part.updates = part.updates or (call.updates if part.refusal else [])
            if call.updates:  # Its parts may update copies of the statistics.
                calls.append(call)
        else:
            calls.append(call)
        return result

    def _convert(self, call: Call, args: Any, kwargs: Any) -> None:
        """Gives the call its node, or raises Unsupported."""
        for value in (*call.reads, *call.outputs):
            if value.shape is None:
                raise aten.Unsupported("a tensor is not a dense one on the CPU")
            real = value.dtype.is_floating_point or value.dtype.is_complex
            allowed = value.dtype == torch.float32 or (
                self.take_all and value.dtype == torch.float64
            )
            if real and not allowed:
                raise aten.Unsupported(f"a tensor is {_spec(value).dtype}, not float32")
        if is_random(call) and not any(word in call.name for word in ("dropout", "attention")):
            raise aten.Unsupported("random numbers are drawn by PyTorch's generator")
        op = _pure_form(call.op) if call.writes else call.op
        if op is None or not aten.knows(name_of(op)):
            raise aten.Unsupported(f"Lamella has no {name_of(call.op).removesuffix('.default')}")
        memories = {value.memory for value in call.reads}
        if not call.writes and any(value.memory in memories for value in call.outputs):
            if len(call.reads) > 1:
                raise aten.Unsupported(f"{call.name} gives a view, and reads several tensors")
            call.is_view = True

        outputs = [aten.Ref(value.number) for value in call.outputs]
        node = node_of(op, args, kwargs, lambda x: aten.Ref(self.value_of(x).number), outputs)
        specs = {aten.Ref(value.number): _spec(value) for value in call.reads}
        if aten.probe(node, specs, native=not self.take_all) != list(map(_spec, call.outputs)):
            raise aten.Unsupported(f"Lamella's {call.name} gives another shape or type here")
        call.node = node
        if call.is_view:
            for value in call.outputs:
                value.view = call


def is_plain(tensor: Any) -> bool:
    return bool(
        tensor.device.type == "cpu"
        and tensor.layout == torch.strided
        and not (tensor.is_nested or tensor.is_quantized or tensor.is_neg())
    )


def is_random(call: Call) -> bool:
    return torch.Tag.nondeterministic_seeded in call.op.tags


def _spec(value: Value) -> aten.Tensor:
    return aten.Tensor(value.shape or (), str(value.dtype).removeprefix("torch."))


def _note_gradients(call: Call, results: list[Any]) -> None:
    """Autograd is off, but some ops choose their layout by whether a tensor needs a gradient."""
    if not call.grad or call.name == "detach" or call.name in PATTERNED:
        return
    if any(value.requires_grad for value in call.reads):
        for value, tensor in zip(call.outputs, results, strict=True):
            if tensor.is_floating_point() or tensor.is_complex():
                tensor.requires_grad = True
                for ancestor in value.lineage():
                    ancestor.tracked = True


def _written(call: Call) -> list[Value]:
    arguments = call.op._schema.arguments
    given = dict(zip([argument.name for argument in arguments], call.args, strict=False))
    given |= call.kwargs
    return values_in(
        [given.get(a.name) for a in arguments if a.alias_info and a.alias_info.is_write]
    )


@cache
def _is_composite(op: Any) -> bool:
    """Whether PyTorch itself defines the op, and so its gradient, by other ops."""
    has_kernel = torch._C._dispatch_has_kernel_for_dispatch_key
    return bool(
        op.namespace == "aten"
        and torch._C._dispatch_has_kernel(op.name())
        and has_kernel(op.name(), _COMPOSITE)
        and not has_kernel(op.name(), torch.DispatchKey.CPU)
    )


def _pure_form(op: Any) -> Any:
    """None for an op that writes more than the values of its first argument."""
    in_place = op.overloadpacket.__name__.endswith("_") and torch.Tag.inplace_view not in op.tags
    return without_mutation(op) if in_place else None
