"""Turns a call in one of PyTorch's graphs into a `Node`."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any

import torch

from lamella.aten import Node, Ref, Unsupported
from lamella.torch.releases import RELEASE, has_changed

_ENUMS = (torch.dtype, torch.memory_format, torch.layout)
_CLAMPS = {"clamp", "clamp_min", "clamp_max", "clip"}


def name_of(target: Any) -> str:
    """Such as "add.Tensor" for an ATen op, and "python.add" for a function of numbers."""
    if not hasattr(target, "_schema"):
        return f"python.{getattr(target, '__name__', target)}"
    return str(target).removeprefix("aten.")


def node_of(
    target: Any,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    ref_of: Callable[[Any], Any],
    outputs: Sequence[Ref | None],
) -> Node:
    """`ref_of` is asked about each `torch.fx.Node`, tensor and symbolic number among the arguments.

    An argument that has no plain form, such as a generator, raises `Unsupported`.
    """
    if hasattr(target, "_schema") and has_changed(name_of(target)):
        raise Unsupported(f"PyTorch {torch.__version__} has changed this op, or one like it")
    given = list(args)
    if (schema := getattr(target, "_schema", None)) is not None:
        given += [_given(argument, kwargs) for argument in schema.arguments[len(args) :]]
    elif kwargs:
        raise Unsupported(f"{name_of(target)} has keyword arguments")
    if name_of(target).partition(".")[0] in _CLAMPS and RELEASE >= (2, 14):
        given.append(True)  # The converter's `strict`. In the node, it stays with a saved model.
    return Node(name_of(target), _plain(given, ref_of), tuple(outputs))


@cache
def without_mutation(op: Any) -> Any:
    """`add` for `add_` and for `add(out=)`. None if there is no such op."""
    name = op.overloadpacket.__name__
    name = f"__{name[3:]}" if name.startswith("__i") else name.removesuffix("_")
    name = "normal_functional" if op is torch.ops.aten.normal_.default else name
    packet = getattr(torch.ops.aten, name, None) if op.namespace == "aten" else None

    def signature(overload: Any) -> list[str]:
        return [
            str(argument.type) for argument in overload._schema.arguments if not argument.is_out
        ]

    overloads = [getattr(packet, overload) for overload in packet.overloads()] if packet else []
    pure = (other for other in overloads if not other._schema.is_mutable)
    return next((other for other in pure if signature(other) == signature(op)), None)


def _given(argument: Any, kwargs: Mapping[str, Any]) -> Any:
    if argument.name in kwargs:
        return kwargs[argument.name]
    # A schema holds the default of an enum as its number.
    default, kind = argument.default_value, str(argument.real_type)
    if default is not None and "MemoryFormat" in kind:
        return ("contiguous_format", "preserve_format")[default]
    if default is not None and "ScalarType" in kind:
        return {4: "int64", 6: "float32"}.get(default, f"type {default}")
    return default


def _plain(value: Any, ref_of: Callable[[Any], Any]) -> Any:
    if value is None or type(value) in (bool, int, float, str, Ref):
        return value
    if isinstance(value, list | tuple):
        return tuple([_plain(item, ref_of) for item in value])
    if isinstance(value, _ENUMS):
        return str(value).removeprefix("torch.")
    if isinstance(value, torch.device):
        return value.type
    if isinstance(
        value, torch.fx.Node | torch.Tensor | torch.SymInt | torch.SymFloat | torch.SymBool
    ):
        return ref_of(value)
    if isinstance(value, int | float):  # Such as a member of an IntEnum, or NumPy's float64.
        return int(value) if isinstance(value, int) else float(value)
    raise Unsupported(f"Lamella takes no argument of type {type(value).__name__}")
