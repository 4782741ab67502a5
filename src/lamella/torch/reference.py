"""Runs an `aten.Graph` in PyTorch, for what a region cannot do, such as a second derivative."""

from functools import cache
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from lamella.aten import Graph, substituted
from lamella.torch.steps import leaves


def run_in_pytorch(graph: Graph, *inputs: Any) -> tuple[Any, ...]:
    values = dict(zip(graph.inputs, inputs, strict=True))
    # Only this kernel for attention has a second derivative.
    with torch.autocast("cpu", enabled=False), sdpa_kernel(SDPBackend.MATH):
        for position, node in enumerate(graph.nodes):
            op, args, kwargs = _op_named(node.op), [], {}
            given = substituted(node.args, values.__getitem__)
            for argument, value in zip(op._schema.arguments, given, strict=True):
                if isinstance(value, str) and "str" not in str(argument.type):
                    value = torch.device(value) if value == "cpu" else getattr(torch, value)
                if argument.kwarg_only:
                    kwargs[argument.name] = value
                else:
                    args.append(value)
            values.update(zip(node.outputs, leaves(op(*args, **kwargs)), strict=True))
            for ref in node.reads:
                if graph.last_reads[ref] == position:
                    values.pop(ref, None)
    return tuple([values[ref] for ref in graph.outputs])


@cache
def _op_named(name: str) -> Any:
    packet, overload = name.split(".")
    return getattr(getattr(torch.ops.aten, packet), overload)
