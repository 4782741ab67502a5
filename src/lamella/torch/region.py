"""Runs one graph of ATen ops on PyTorch's tensors, with a plan for each form of its inputs."""

import os
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence
from contextvars import Context
from functools import partial
from typing import Any

import torch
from torch import Tensor

from lamella import aten
from lamella.aten.links import links_of
from lamella.aten.rewriting import values_of
from lamella.autograd.variable import Variable
from lamella.backends.cpu.runtime import find_openmp
from lamella.compiler.halves import Strided
from lamella.core.dtypes import Shape
from lamella.torch.region_plan import REFUSED, Computation, RegionPlan, form_of
from lamella.torch.region_saving import kept_by_pytorch

_MOST_PLANS = 64

# From here on, plans with as many threads as PyTorch has run on its workers.
find_openmp(torch._C.__file__)


class Compiling:
    """One thread compiles at a time."""

    lock = threading.RLock()


class Region:
    """Takes tensors and numbers for the graph's inputs, and gives a tuple of new tensors.

    Each output has its axes in the order of its `strides`. `original` is the same graph in
    PyTorch, for whatever we cannot do.
    """

    def __init__(
        self,
        graph: aten.Graph,
        strides: Sequence[Shape | None],
        original: Callable[..., Sequence[Tensor]],
    ) -> None:
        self.graph, self._strides, self._original = graph, strides, original
        #: What went wrong in the calls that ran in PyTorch, and why others did so by choice.
        self.failures: list[str] = []
        self._choices: list[str] = []
        self._plans: OrderedDict[Hashable, RegionPlan | None] = OrderedDict()
        # As in PyTorch, a norm's update of its statistics raises no version.
        copied = {node.args[0] for node in graph.nodes if node.op.startswith("copy_.")}
        self._copied = [n for n, ref in enumerate(graph.inputs) if ref in copied]

    @property
    def refusals(self) -> list[str]:
        """Why some calls ran in PyTorch."""
        return self.failures + self._choices

    def __call__(self, *arguments: Any) -> tuple[Tensor, ...]:
        tensors: Sequence[Tensor] = arguments
        try:
            key = form_of(tensors)
        except TypeError:
            tensors = [x for x in arguments if isinstance(x, Tensor)]
            key = form_of(tensors), repr([x for x in arguments if not isinstance(x, Tensor)])
        plan = self._plans.get(key) or self._compile(key, arguments, tensors)
        if plan and plan.is_futile():
            _note(self._choices, aten.Unsupported("most backward passes have create_graph=True"))
            plan = None
        if not plan:
            return tuple(self._original(*arguments))
        try:
            outputs: tuple[Tensor, ...] = plan(tensors)
        except REFUSED as error:
            # For a bad index this raises PyTorch's own error.
            outputs = tuple(self._original(*arguments))
            _note(self.failures, error)
            return outputs
        for n in self._copied:
            torch.autograd.graph.increment_version(arguments[n])
        return outputs

    def explain(self) -> str:
        """The kernels of the latest plan."""
        plan = next(filter(None, reversed(self._plans.values())), None)
        return plan.halves.explain() if plan else ""

    def _compile(
        self, key: Hashable, arguments: Sequence[Any], tensors: Sequence[Tensor]
    ) -> RegionPlan | None:
        with Compiling.lock:
            if key not in self._plans:
                if len(self._plans) >= _MOST_PLANS:
                    self._plans.popitem(last=False)
                self._plans[key] = self._plan_for(arguments, tensors)
            return self._plans[key]

    def _plan_for(self, arguments: Sequence[Any], tensors: Sequence[Tensor]) -> RegionPlan | None:
        numbers = {n: x for n, x in enumerate(arguments) if not isinstance(x, Tensor)}
        refs = tuple(ref for n, ref in enumerate(self.graph.inputs) if n not in numbers)
        computation = Computation(
            partial(_interpret, self.graph, numbers),
            partial(_call_with, self._original, numbers),
            self._strides,
            partial(_links, self.graph, numbers),
            kept_by_pytorch(self.graph, refs),
            partial(_note, self.failures),
        )
        try:
            return Context().run(RegionPlan, computation, tensors)
        except Exception as error:
            computation.report(error)
            return None


def _with_numbers(values: Sequence[Any], numbers: dict[int, Any]) -> list[Any]:
    others = iter(values)
    return [numbers[n] if n in numbers else next(others) for n in range(len(values) + len(numbers))]


def _interpret(graph: aten.Graph, numbers: dict[int, Any], inputs: list[Variable]) -> list[Any]:
    return aten.run(graph, _with_numbers(inputs, numbers))


def _links(
    graph: aten.Graph, numbers: dict[int, Any], inputs: Sequence[Strided], wanted: Sequence[bool]
) -> list[set[int]]:
    tensors = [aten.Tensor(x.shape, x.dtype.name) for x in inputs]
    refs = [ref for n, ref in enumerate(graph.inputs) if n not in numbers]
    known = values_of(graph, _with_numbers(tensors, numbers))
    return links_of(graph, known, {ref: n for n, ref in enumerate(refs) if wanted[n]})


def _call_with(function: Callable[..., Any], numbers: dict[int, Any], *tensors: Tensor) -> Any:
    return function(*_with_numbers(tensors, numbers))


def _note(refusals: list[str], error: Exception) -> None:
    reason = (
        str(error) if isinstance(error, aten.Unsupported) else f"{type(error).__name__}: {error}"
    )
    if reason not in refusals and len(refusals) < _MOST_PLANS:
        refusals.append(reason)


# A thread that held the lock during a fork does not exist in the child to release it.
os.register_at_fork(after_in_child=lambda: setattr(Compiling, "lock", threading.RLock()))
