"""A module's weights as a tree of layers, and the way back."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import torch

from lamella import nn
from lamella.autograd.variable import Variable
from lamella.core.array import Array
from lamella.core.errors import ArgumentError, ArgumentTypeError, ShapeError, StateError

COUNTER = "num_batches_tracked"
_SHOWN = 5


def unwrapped(module: Any) -> Any:
    """Without what torch.compile and the data-parallel wrappers have put around it."""
    if not isinstance(module, torch.nn.Module):
        raise ArgumentTypeError(f"expected a torch.nn.Module, got {type(module).__name__}")
    while True:
        if isinstance(module, torch.nn.DataParallel | torch.nn.parallel.DistributedDataParallel):
            module = module.module
        elif (inner := dict(module.named_children()).get("_orig_mod")) is not None:
            module = inner
        else:
            return module


def state_of(module: Any) -> dict[str, Any]:
    """The very tensors of its `state_dict`."""
    given = module.state_dict(keep_vars=True)
    state = {name: item for name, item in given.items() if isinstance(item, torch.Tensor)}
    if lazy := [name for name, item in state.items() if torch.nn.parameter.is_lazy(item)]:
        raise StateError(f"{lazy[0]} has no shape yet; call the module on an example first")
    if empty := [name for name, item in state.items() if item.is_meta]:
        raise StateError(f"{empty[0]} is on the meta device, and so has no values")
    return state


def values_of(name: str, tensor: Any) -> Any:
    """A copy, as a NumPy array."""
    if tensor.is_complex() or tensor.is_quantized or tensor.layout != torch.strided:
        raise ArgumentError(f"{name} is a complex, quantised or sparse tensor, which Lamella lacks")
    if tensor.is_floating_point() and tensor.element_size() < 4:
        raise ArgumentError(f"{name} is {tensor.dtype}; convert the module by module.float()")
    return np.array(tensor.numpy(force=True), order="C")


def is_cumulative(module: Any) -> bool:
    """Whether it is a batch norm whose statistics depend on its count of batches."""
    norms = (torch.nn.BatchNorm1d, torch.nn.BatchNorm2d, torch.nn.BatchNorm3d)
    is_norm = isinstance(module, (*norms, torch.nn.SyncBatchNorm))
    return is_norm and module.momentum is None and module.track_running_stats


def memory_of(tensor: Any) -> tuple[Any, ...]:
    """Equal for tensors that are one weight."""
    if not tensor.numel() or tensor.layout != torch.strided:
        return (id(tensor),)
    return tensor.data_ptr(), tensor.dtype, tuple(tensor.shape), tensor.stride()


class Weights:
    """Copies of a module's state, by its names. Tied tensors have one Variable."""

    def __init__(self, module: Any) -> None:
        self._module = module
        self.tensors = state_of(module)
        self.variables: dict[str, Variable] = {}
        self._first: dict[tuple[Any, ...], str] = {}
        starts: dict[Any, str] = {}
        for name, tensor in self.tensors.items():
            first = self._first.setdefault(memory_of(tensor), name)
            if starts.setdefault(memory_of(tensor)[0], first) != first:
                raise ArgumentError(
                    f"{name} and {starts[memory_of(tensor)[0]]} are different views of one tensor; "
                    "tie them by using one parameter in both places"
                )
            if first == name:
                values = values_of(name, tensor)
                is_weight = isinstance(tensor, torch.nn.Parameter) and tensor.is_floating_point()
                variable = Variable(Array.owning(values), is_weight, dtype=values.dtype)
            self.variables[name] = variable if first == name else self.variables[first]
        #: For the running mean of each norm that averages over all batches, the count of those.
        self.counters = {
            self.name_of(norm.running_mean): self.name_of(norm.num_batches_tracked)
            for norm in filter(is_cumulative, module.modules())
        }
        floats = [x.dtype.name for x in self.variables.values() if x.requires_grad]
        #: The type in which the module computes, if it has any parameters to tell.
        self.dtype = max(sorted(set(floats)), key=floats.count, default=None)

    def name_of(self, tensor: Any) -> str | None:
        """The first of its names, if it is part of the state."""
        return self._first.get(memory_of(tensor))

    def members(self, read: Iterable[str]) -> dict[str, Any]:
        """Those of the outermost module. Batch counters are left out unless they are `read`."""
        needed = {id(self.variables[name]) for name in read}
        modules = dict(self._module.named_modules(remove_duplicate=False))
        tree: dict[str, Any] = {}

        def branch(names: Iterable[str]) -> dict[str, Any]:
            found = tree
            for name in names:
                found = found.setdefault(name, {})
            return found

        for path in filter(None, modules):
            branch(path.split("."))
        for path, variable in self.variables.items():
            *outer, name = path.split(".")
            if name != COUNTER or id(variable) in needed:
                branch(outer)[name] = variable

        def layers(members: dict[str, Any], prefix: str) -> dict[str, Any]:
            for name, item in members.items():
                if isinstance(item, dict):
                    kind = kind_of(modules.get(prefix + name))
                    members[name] = nn.TorchModule(kind, layers(item, f"{prefix}{name}."))
            return members

        return layers(tree, "")

    def stop_frozen_ones(self) -> None:
        """Once layers hold them, and so know them for parameters."""
        for name, variable in self.variables.items():
            if variable.requires_grad and not self.tensors[name].requires_grad:
                variable.requires_grad = False


def kind_of(module: Any) -> str:
    return "Module" if module is None else type(module).__name__


def copy_back(model: Any, module: Any) -> None:
    """Checks everything before it writes anything."""
    if not isinstance(model, nn.Layer):
        raise ArgumentTypeError(
            f"to_torch takes a Lamella model and then a module, got {type(model).__name__} first"
        )
    tensors = state_of(unwrapped(module))
    roots = [layer for _, layer in model.walk() if isinstance(layer, nn.TorchGraph)]
    if len(roots) > 1:
        raise ArgumentError("the model holds several modules; pass the part that one of them gave")
    state = (roots[0] if roots else model).state()
    missing, unknown = (
        [name for name in names if name not in others and name.rpartition(".")[2] != COUNTER]
        for names, others in ((tensors, state), (state, tensors))
    )
    if missing or unknown:
        sides = {"the model lacks": missing, "the module lacks": unknown}
        listed = "; ".join(f"{side} {_listed(names)}" for side, names in sides.items() if names)
        raise ArgumentError(f"the weights do not match: {listed}")
    shared = [name for name in tensors if name in state]
    if wrong := [name for name in shared if state[name].shape != tuple(tensors[name].shape)]:
        each = [f"{n} is {state[n].shape}, not {tuple(tensors[n].shape)}" for n in wrong]
        raise ShapeError(f"the model's weights do not fit the module's: {_listed(each)}")
    first: dict[tuple[Any, ...], str] = {}
    for name in shared:
        other = first.setdefault(memory_of(tensors[name]), name)
        if other != name and not np.array_equal(state[name], state[other], equal_nan=True):
            raise ArgumentError(
                f"{name} and {other} are tied in the module, but differ in the model"
            )
        if (state[name].dtype.kind == "f") != tensors[name].is_floating_point():
            raise ArgumentError(f"{name} is {state[name].dtype}, not {tensors[name].dtype}")
        if tensors[name].is_inference() and not torch.is_inference_mode_enabled():
            raise StateError(f"{name} was made in inference mode, and so cannot be written")
    with torch.no_grad():
        for name in first.values():
            tensors[name].copy_(torch.from_numpy(state[name]))


def _listed(items: list[str]) -> str:
    more = f" and {len(items) - _SHOWN} more" if len(items) > _SHOWN else ""
    return ", ".join(items[:_SHOWN]) + more
