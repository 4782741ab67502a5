"""Runs an `aten.Graph` in PyTorch, for what a region cannot do, such as a second derivative."""

import contextlib
import operator
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from lamella.aten import Graph, Node, substituted

# A value may lie otherwise in memory than it did before the writes were taken out.
_ANY_STRIDES = dict.fromkeys(["view.default", "_unsafe_view.default"], "reshape.default")


class Reference:
    """Its outputs have these strides."""

    def __init__(self, graph: Graph, strides: Sequence[Sequence[int]]) -> None:
        self._graph, self._strides = graph, strides
        self._attends = any("attention" in node.op for node in graph.nodes)

    def __call__(self, *inputs: Any) -> tuple[Any, ...]:
        with contextlib.ExitStack() as settings:
            if torch.is_autocast_enabled("cpu"):
                settings.enter_context(torch.autocast("cpu", enabled=False))
            if self._attends:  # Only this kernel has a second derivative.
                settings.enter_context(sdpa_kernel(SDPBackend.MATH))
            return tuple(map(_laid_out, self._function(*inputs), self._strides))

    @cached_property
    def _function(self) -> Callable[..., Any]:
        """Written out as Python, since a loop of second derivatives runs it at every step."""
        code = torch.fx.Graph()
        values = {ref: code.placeholder(f"input_{ref.number}") for ref in self._graph.inputs}
        for node in self._graph.nodes:
            result = _call(code, node, substituted(node.args, values.__getitem__))
            returns = _op_named(node.op)._schema.returns
            several = len(returns) > 1 or "List" in str(returns[0].type)
            for position, ref in enumerate(node.outputs):
                if ref is not None:
                    item = operator.getitem, (result, position)
                    values[ref] = code.call_function(*item) if several else result
        code.output(tuple([values[ref] for ref in self._graph.outputs]))
        function: Callable[..., Any] = torch.fx.GraphModule({}, code).forward
        return function


def _call(code: Any, node: Node, given: tuple[Any, ...]) -> Any:
    if node.op == "copy.default":  # PyTorch has no gradient for this form.
        return code.call_method("copy_", (code.call_method("clone", given[:1]), given[1]))
    op, args, kwargs = _op_named(_ANY_STRIDES.get(node.op, node.op)), [], {}
    for argument, value in zip(op._schema.arguments, given, strict=False):
        if isinstance(value, str) and "str" not in str(argument.type):
            value = torch.device(value) if value == "cpu" else getattr(torch, value)
        if argument.kwarg_only:
            kwargs[argument.name] = value
        else:
            args.append(value)
    return code.call_function(op, tuple(args), kwargs)


def _op_named(name: str) -> Any:
    packet, overload = name.split(".")
    return getattr(getattr(torch.ops.aten, packet), overload)


def _laid_out(tensor: Any, strides: Sequence[int]) -> Any:
    if tensor.stride() == strides and tensor._base is None:
        return tensor
    return tensor.new_empty_strided(tensor.shape, strides).copy_(tensor)
