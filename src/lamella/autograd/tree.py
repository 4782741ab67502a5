"""Gradients of and for nested tuples, lists and dicts."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from lamella.autograd.gradients import add_gradients, gradients, target_of
from lamella.autograd.tape import Result, Tracked, grad_enabled, new_leaves, view_of
from lamella.autograd.variable import Variable, from_tape
from lamella.core import checks
from lamella.core.array import Array
from lamella.core.dtypes import common_float
from lamella.core.errors import ArgumentError, ArgumentTypeError, StateError
from lamella.core.execute import call
from lamella.primitives.reduce import Broadcast

_ENABLE = "within `lm.enable_grad()` where gradients are off"


def leaves(tree: Any) -> Iterator[Any]:
    if isinstance(tree, Mapping | list | tuple):
        for branch in tree.values() if isinstance(tree, Mapping) else tree:
            yield from leaves(branch)
    else:
        yield tree


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    """The same nesting, with `function` of each leaf."""
    if isinstance(tree, Mapping):
        return {key: map_leaves(function, branch) for key, branch in tree.items()}
    if isinstance(tree, list | tuple):
        branches = [map_leaves(function, branch) for branch in tree]
        return getattr(type(tree), "_make", type(tree))(branches)
    return function(tree)


def backward(outputs: Any, deltas: Any = None, *, wrt: Any = None) -> None:
    """`Variable.backward` for a nest of results, in one walk.

    `deltas` is nested in the same way; a result whose delta is None or left out of a dict sends
    nothing back. With no `deltas` at all, each result sends ones.
    """
    only = None if wrt is None else list(leaves(wrt))
    add_gradients(_seeds(outputs, deltas), only)


def grad(outputs: Any, wrt: Any, deltas: Any = None, *, create_graph: bool = False) -> Any:
    """The gradients for a nest of Variables, as NumPy arrays in that nest. No `grad` changes.

    With `create_graph` they are Variables, which can be differentiated again.
    """
    create_graph = checks.flag("create_graph", create_graph)
    seeds, sources = _seeds(outputs, deltas), list(leaves(wrt))
    _check_reachable([result for result, _ in seeds], sources, create_graph)
    found = gradients(seeds, {target_of(x.edge) for x in sources if x.edge}, create_graph)

    def gradient_of(source: Variable) -> Any:
        edge, shape = source.edge, source.shape
        array = found.get(target_of(edge)) if edge else None
        if create_graph:
            return _variable(source, array)
        if array is None:
            return np.zeros(shape, common_float(source.dtype))
        return array.reshaped(shape).read().copy()

    return map_leaves(gradient_of, wrt)


def _check_reachable(results: list[Variable], sources: list[Any], create_graph: bool) -> None:
    """Refuses where zeros would only mean that the tape was not running."""
    known = new_leaves.get()
    for source in sources:
        if not isinstance(source, Variable):
            raise ArgumentTypeError(f"wrt takes Variables, got {type(source).__name__}")
        if create_graph and not source.requires_grad:
            raise ArgumentError(
                f"wrt holds {source!r}, which carries no gradient; compute the outputs from "
                f"Variable(x, requires_grad=True), and {_ENABLE}"
            )
        older = known is not None and source.is_leaf and source.grad.storage not in known
        if older and source.requires_grad:
            raise StateError(
                f"wrt holds {source!r}, which is not followed while a model only predicts or is "
                "evaluated; compute the outputs and their gradient within `lm.enable_grad()`"
            )
    off = create_graph or not grad_enabled.get()
    if off and results and not any(result.requires_grad for result in results):
        raise StateError(f"the outputs carry no gradient; compute them from `wrt`, and {_ENABLE}")


def _variable(source: Variable, gradient: Array | None) -> Variable:
    if gradient is None:
        gradient = call(Broadcast(source.shape), Array.scalar(0, source.dtype))
    edge = None
    if isinstance(gradient, Tracked):
        edge = gradient.edge
        gradient = gradient.plain
    # A node of its own tells it from an equal gradient, and from a result made with gradients off.
    view = view_of(gradient, edge, source.shape)
    assert isinstance(view.edge, Result)
    variable = from_tape(view.plain, view.edge)
    variable.time_axes = tuple(time._replace(computed=True) for time in source.time_axes)
    return variable


def _seeds(outputs: Any, deltas: Any) -> list[tuple[Variable, Any]]:
    return list(_pair(outputs, map_leaves(lambda _: 1, outputs) if deltas is None else deltas))


def _pair(outputs: Any, deltas: Any) -> Iterator[tuple[Variable, Any]]:
    if deltas is None:
        return
    if isinstance(outputs, Variable):
        yield outputs, deltas
    elif isinstance(outputs, Mapping):
        if not (isinstance(deltas, Mapping) and deltas.keys() <= outputs.keys()):
            raise ArgumentError(f"deltas must be a dict with keys from {list(outputs)}")
        for key, delta in deltas.items():
            yield from _pair(outputs[key], delta)
    elif isinstance(outputs, list | tuple):
        if not (isinstance(deltas, list | tuple) and len(deltas) == len(outputs)):
            raise ArgumentError(f"deltas must be a list or tuple of {len(outputs)} items")
        for branch, delta in zip(outputs, deltas, strict=True):
            yield from _pair(branch, delta)
    else:
        raise ArgumentTypeError(f"expected Variables as results, got {type(outputs).__name__}")
