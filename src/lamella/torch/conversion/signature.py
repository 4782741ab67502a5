"""A module's arguments and results, as the flat and named lists of tensors that a Model has."""

import dataclasses
import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from lamella.autograd.variable import Variable
from lamella.core import checks
from lamella.core.errors import ArgumentError, ArgumentTypeError, ShapeError
from lamella.nn.interface import INPUT_DTYPES

Path = tuple[Any, ...]
BatchAxis = int | Mapping[str, int]
_ARRAYS = (torch.Tensor, np.ndarray, Variable)


@dataclasses.dataclass(frozen=True)
class Example:
    name: str
    #: As the model takes it, with the batch first.
    shape: tuple[int, ...]
    dtype: str
    #: Where the module takes the batch.
    batch_axis: int


class Arguments:
    """The arrays among them are the model's inputs. All others are fixed."""

    def __init__(
        self,
        module: Any,
        positional: Sequence[Any],
        named: Mapping[str, Any],
        floats: str,
        batch_axis: BatchAxis,
    ) -> None:
        self._given = tuple(positional), dict(named)
        signature = inspect.signature(module.forward)
        try:
            signature.bind(*positional, **named)
        except TypeError as error:
            raise ArgumentTypeError(
                f"the examples do not fit {type(module).__name__}.forward: {error}"
            ) from None
        kinds = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)
        names = [name for name, item in signature.parameters.items() if item.kind in kinds]
        found = []
        for (_, first, *rest), array in arrays_in(self._given):
            if isinstance(first, int):
                first = names[first] if first < len(names) else f"input_{first + 1}"
            found.append(((first, *rest), array))
        if not found:
            raise ArgumentTypeError(
                "from_torch needs an example of each input, as a tensor or a NumPy array with the "
                "batch on axis 0: from_torch(module, x)"
            )
        arrays = dict(zip(_names([path for path, _ in found]), (x for _, x in found), strict=True))
        axes = _batch_axes(batch_axis, arrays)
        self.examples = [_example(name, x, floats, axes[name]) for name, x in arrays.items()]
        counts = {item.name: item.shape[0] for item in self.examples}
        if len(set(counts.values())) > 1:
            raise ShapeError(
                f"each example must have the batch on axis 0 or on its batch_axis, but their "
                f"lengths there are {counts}; make what all samples share a buffer of the module"
            )

    def with_inputs(self, inputs: Sequence[Any]) -> Any:
        """The positional and the named arguments, with a model's inputs in the examples' place."""
        moved = (
            x.movedim(0, item.batch_axis).contiguous() if item.batch_axis else x
            for x, item in zip(inputs, self.examples, strict=True)
        )
        return _replaced(self._given, moved.__next__)

    def as_tensors(self, device: Any) -> Any:
        """The positional and the named arguments, with copies of the examples as tensors."""
        copies = (
            x.detach().to(device, getattr(torch, item.dtype), copy=True)
            if isinstance(x, torch.Tensor)
            else torch.from_numpy(np.array(x, item.dtype)).to(device)
            for (_, x), item in zip(arrays_in(self._given), self.examples, strict=True)
        )
        return _replaced(self._given, copies.__next__)


def _batch_axes(given: BatchAxis, arrays: Mapping[str, Any]) -> dict[str, int]:
    """One number for all leaves alone what has a single axis, such as the lengths of sequences."""
    if not isinstance(given, Mapping):
        axis = checks.integer("batch_axis", given, 0)
        return {name: axis if x.ndim > 1 else 0 for name, x in arrays.items()}
    for name in given:
        checks.choice("each name in batch_axis", name, tuple(arrays))
    return {name: checks.integer("batch_axis", given.get(name, 0), 0) for name in arrays}


def _example(name: str, array: Any, floats: str, batch_axis: int) -> Example:
    dtype = str(array.dtype).removeprefix("torch.")
    # NumPy's floats are float64 by default, which says nothing of what the module wants.
    if "float" in dtype:
        dtype = floats
    if dtype not in ("float32", "float64", *INPUT_DTYPES):
        raise ArgumentError(f"the example {name!r} is {dtype}, a type that Lamella lacks")
    if not array.ndim or 0 in array.shape:
        raise ShapeError(
            f"the example {name!r} must be a batch of at least one sample, got shape "
            f"{tuple(array.shape)}; give a fixed number as a Python number"
        )
    if batch_axis >= array.ndim:
        raise ShapeError(f"batch_axis is {batch_axis}, but {name!r} has shape {tuple(array.shape)}")
    sample = list(array.shape)
    batch = sample.pop(batch_axis)
    return Example(name, (batch, *sample), dtype, batch_axis)


def namespaces_of(module: Any) -> list[dict[str, Any]]:
    """The globals of each submodule's `forward`, and of the functions that it holds."""
    held = [x for part in module.modules() for x in (part.forward, *vars(part).values())]
    functions = map(inspect.unwrap, filter(inspect.isroutine, held))
    return [x.__globals__ for x in functions if hasattr(x, "__globals__")]


def outputs_of(result: Any) -> dict[str, Any]:
    """The tensors in what a module returned, by name. Caches and the like are left out."""
    found = list(arrays_in(result))
    if not found:
        raise ArgumentError(f"the module must return tensors, got {type(result).__name__}")
    paths = [path if path and isinstance(path[0], str) else ("output", *path) for path, _ in found]
    return dict(zip(_names(paths), (tensor for _, tensor in found), strict=True))


def _names(paths: Sequence[Path]) -> list[str]:
    """Positions count from 1, as in the names of layers."""
    names: list[str] = []
    for path in paths:
        parts = [str(part + 1 if isinstance(part, int) else part) for part in path]
        names.append(unused("_".join(parts).replace(".", "_") or "_", names))
    return names


def unused(name: str, taken: Sequence[str]) -> str:
    while name in taken:
        name += "_"
    return name


def _parts(value: Any) -> list[tuple[Any, Any]]:
    if isinstance(value, Mapping):
        return [(str(key), item) for key, item in value.items()]
    if isinstance(value, list | tuple):
        return list(zip(getattr(value, "_fields", range(len(value))), value, strict=True))
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return [(field.name, getattr(value, field.name)) for field in dataclasses.fields(value)]
    return []


def arrays_in(value: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    if isinstance(value, _ARRAYS):
        yield path, value
    for key, item in _parts(value):
        yield from arrays_in(item, (*path, key))


def _replaced(value: Any, take: Callable[[], Any]) -> Any:
    if isinstance(value, _ARRAYS):
        return take()
    if not any(True for _ in arrays_in(value)):
        return value
    parts = {key: _replaced(item, take) for key, item in _parts(value)}
    if isinstance(value, Mapping):
        return dict(zip(value, parts.values(), strict=True))
    if isinstance(value, list | tuple):
        return getattr(type(value), "_make", type(value))(parts.values())
    return dataclasses.replace(value, **parts)
