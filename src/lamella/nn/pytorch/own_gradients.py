"""A `torch.autograd.Function`, whose backward is recorded among the calls of the forward pass.

Two ops mark it. `gradient_of(y)` stands for the gradient that y will get, and what follows from it
waits for the backward pass. `with_gradients(results, their gradients, inputs, their gradients)`
gives the results again, with those calls as their way back to the inputs.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

from lamella import aten
from lamella.autograd.tape import Tracked, grad_mode
from lamella.autograd.variable import Variable, taped
from lamella.core.array import Array, Spec
from lamella.core.errors import ArgumentError, StateError
from lamella.core.op import Backward, Gradients, Op

GRADIENT_OF, WITH_GRADIENTS = "lamella.gradient_of", "lamella.with_gradients"


@dataclass(frozen=True, eq=False)
class _OwnGradient(Op):
    """It is only ever on the tape: its results have been computed by other ops."""

    #: From the results' gradients and the saved values to the inputs' gradients.
    backward: aten.Graph
    results: Sequence[Spec]
    saved: Sequence[Any]

    def compute(self, *args: Any) -> NoReturn:
        raise AssertionError

    def gradient(self, step: Backward) -> Gradients:
        if any(isinstance(grad, Tracked) for grad in step.grads):
            raise StateError("the backward of a torch.autograd.Function has no derivative here")
        pairs = zip(step.grads, self.results, strict=True)
        grads = [Variable(Array.zeros(*spec) if grad is None else grad) for grad, spec in pairs]
        with grad_mode(False):
            return [grad.data for grad in aten.run(self.backward, [*grads, *self.saved])]


class Waiting:
    """The calls of one run of a program that wait for a gradient."""

    def __init__(self) -> None:
        self._nodes: list[aten.Node] = []
        self._refs: set[Any] = set()
        self._saved: dict[aten.Ref, Any] = {}

    def takes(self, node: aten.Node) -> bool:
        return node.op in (GRADIENT_OF, WITH_GRADIENTS) or not self._refs.isdisjoint(node.reads)

    def results(self, node: aten.Node, values: Mapping[aten.Ref, Any]) -> list[Any]:
        """None for each that waits."""
        self._saved |= {ref: values[ref] for ref in node.reads if ref not in self._refs}
        if node.op != WITH_GRADIENTS:
            self._nodes += [node] * (node.op != GRADIENT_OF)
            self._refs.update(node.outputs)
            return [None] * len(node.outputs)
        results, seeds, inputs, gradients = node.args
        nodes, needed = [], set(gradients)
        for waiting in reversed(self._nodes):
            if not needed.isdisjoint(waiting.outputs):
                nodes.append(waiting)
                needed.update(waiting.reads)
        made = {*seeds, *(ref for waiting in nodes for ref in waiting.outputs)}
        if (
            len(inputs) != len(gradients)
            or len(results) != len(seeds)
            or needed & self._refs - made
        ):
            raise ArgumentError("its gradients do not match its inputs and its results")
        saved = {ref: value for ref, value in self._saved.items() if ref in needed}
        arrays = [values[ref].data for ref in results]
        backward = aten.Graph((*seeds, *saved), tuple(reversed(nodes)), gradients)
        op = _OwnGradient(backward, [array.spec for array in arrays], list(saved.values()))
        return taped(op, [values[ref] for ref in inputs], arrays)
