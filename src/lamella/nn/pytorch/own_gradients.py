"""A `torch.autograd.Function`, whose backward is recorded among the calls of the forward pass.

Two ops mark it. `gradient_of(y)` stands for the gradient that y will get, and what follows from it
waits for the backward pass. `with_gradients(results, their gradients, inputs, their gradients)`
gives the results again, with those calls as their way back to the inputs.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

from lamella import aten
from lamella.autograd.tape import Tracked, grad_mode
from lamella.autograd.variable import Variable, taped
from lamella.core.array import Array, Spec
from lamella.core.errors import ArgumentError, StateError
from lamella.core.op import Backward, Gradients, Op

GRADIENT_OF, WITH_GRADIENTS = "lamella.gradient_of", "lamella.with_gradients"
_FOLDED = "lamella.own_gradient"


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


@aten.converts(_FOLDED)
def _with_gradients(results: Any, inputs: Any, saved: Any, backward: aten.Graph) -> list[Variable]:
    arrays = [y.data for y in results]
    return taped(_OwnGradient(backward, [y.spec for y in arrays], saved), inputs, arrays)


def folded(graph: aten.Graph) -> aten.Graph:
    """With the calls of each backward taken out, as a graph among the arguments of one call."""
    nodes, waiting, later = [], list[aten.Node](), set[Any]()
    for node in graph.nodes:
        if node.op == WITH_GRADIENTS:
            nodes.append(_folded_call(node, waiting))
        elif node.op == GRADIENT_OF or not later.isdisjoint(node.reads):
            waiting.append(node)
            later.update(filter(None, node.outputs))
        else:
            nodes.append(node)
    if not later.isdisjoint([*graph.outputs, *(ref for node in nodes for ref in node.reads)]):
        raise ArgumentError("the forward pass reads a gradient")
    return aten.Graph(graph.inputs, tuple(nodes), graph.outputs)


def _folded_call(node: aten.Node, waiting: list[aten.Node]) -> aten.Node:
    """It takes the calls that have waited since the last such one."""
    match node.args:
        case (tuple(results), tuple(seeds), tuple(inputs), tuple(gradients)) if len(
            node.reads
        ) == 2 * len(results) + 2 * len(inputs) and (len(seeds), len(gradients)) == (
            len(results),
            len(inputs),
        ):
            calls = tuple(call for call in waiting if call.op != GRADIENT_OF)
        case _:
            raise ArgumentError(f"{node.op} needs a gradient for each result and each input")
    waiting.clear()
    made = {*seeds, *(ref for call in calls for ref in call.outputs)}
    read = [*(ref for call in calls for ref in call.reads), *gradients]
    saved = tuple(dict.fromkeys(ref for ref in read if ref not in made))
    backward = aten.Graph((*seeds, *saved), calls, gradients)
    return aten.Node(_FOLDED, (results, inputs, saved, backward), node.outputs)
