"""Runs an `aten.Graph` in PyTorch, for what a region cannot do, such as a second derivative."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from lamella.aten import Graph, substituted
from lamella.torch.steps import leaves

_ANY_STRIDES = dict.fromkeys(["view.default", "_unsafe_view.default"], "reshape.default")


def run_in_pytorch(graph: Graph, strides: Sequence[Sequence[int]], *inputs: Any) -> tuple[Any, ...]:
    """The outputs have these strides."""
    values: dict[Any, Any] = dict(zip(graph.inputs, inputs, strict=True))
    # Only this kernel for attention has a second derivative.
    with torch.autocast("cpu", enabled=False), sdpa_kernel(SDPBackend.MATH):
        for position, node in enumerate(graph.nodes):
            # A value may lie otherwise in memory than it did before the writes were taken out.
            op, args, kwargs = _op_named(_ANY_STRIDES.get(node.op, node.op)), [], {}
            given = substituted(node.args, values.__getitem__)
            for argument, value in zip(op._schema.arguments, given, strict=True):
                if isinstance(value, str) and "str" not in str(argument.type):
                    value = torch.device(value) if value == "cpu" else getattr(torch, value)
                if argument.kwarg_only:
                    kwargs[argument.name] = value
                else:
                    args.append(value)
            if node.op == "copy.default":  # PyTorch has no gradient for this form.
                result = args[0].clone().copy_(args[1])
            else:
                result = op(*args, **kwargs)
            values.update(zip(node.outputs, leaves(result), strict=True))
            for ref in node.reads:
                if graph.last_reads[ref] == position:
                    values.pop(ref, None)
    return tuple(map(_laid_out, [values[ref] for ref in graph.outputs], strides))


def _laid_out(tensor: Any, strides: Sequence[int]) -> Any:
    if tensor.stride() == strides and tensor._base is None:
        return tensor
    return tensor.new_empty_strided(tensor.shape, strides).copy_(tensor)


@cache
def _op_named(name: str) -> Any:
    packet, overload = name.split(".")
    return getattr(getattr(torch.ops.aten, packet), overload)
