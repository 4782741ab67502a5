"""Gradients of and for nested tuples, lists and dicts."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from lamella.autograd.gradients import add_gradients, leaf_gradients
from lamella.autograd.variable import Variable
from lamella.core.errors import ArgumentError, ArgumentTypeError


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


def grad(outputs: Any, wrt: Any, deltas: Any = None) -> Any:
    """The gradients for a nest of leaves, as NumPy arrays in that nest. No `grad` changes."""
    found = leaf_gradients(_seeds(outputs, deltas), list(leaves(wrt)))

    def gradient_of(leaf: Variable) -> Any:
        array = found.get(leaf.grad.storage)
        if array is None:
            return np.zeros(leaf.shape, leaf.grad.dtype)
        return array.reshaped(leaf.shape).read().copy()

    return map_leaves(gradient_of, wrt)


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
