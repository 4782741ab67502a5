"""What a function with `static=True` returns, as a template for the results of its plan."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

from lamella.autograd.tape import Node, Result
from lamella.autograd.time_axes import TimeAxes
from lamella.autograd.tree import leaves, map_leaves
from lamella.autograd.variable import Variable, from_tape
from lamella.compiler.arguments import PLAIN
from lamella.core.array import Array
from lamella.core.dtypes import Buffer, Shape
from lamella.core.errors import StateError
from lamella.core.op import Backward, Op
from lamella.core.storage import Storage


@dataclass(frozen=True)
class _NoTape(Op):
    """Stands between a replayed result and the weights that it came from."""

    def gradient(self, step: Backward) -> NoReturn:
        raise StateError(
            "a function with static=True has run backward through this result, and has not kept "
            "its tape; detach the result, or compile without static=True"
        )

    def compute(self, *_: object) -> None:
        """It is never called."""


@dataclass(frozen=True, eq=False)
class _Computed:
    slot: int
    shape: Shape
    time_axes: TimeAxes
    edge: Result | None

    def variable(self, storage: Storage) -> Variable:
        array = Array(storage, self.shape)
        variable = from_tape(array, self.edge) if self.edge else Variable(array)
        variable.time_axes = self.time_axes
        return variable


class Template:
    def __init__(self, result: Any, slots: Mapping[Storage, int]) -> None:
        """`slots` has the place among the plan's results of each array that a call makes anew."""
        variables = {x: x.data.storage for x in leaves(result) if isinstance(x, Variable)}
        computed = {x: _computed(x, slots[own]) for x, own in variables.items() if own in slots}
        self._computed = list(computed.values())
        self._nest = map_leaves(lambda item: computed.get(item, item), result)

    def filled_in(self, results: Sequence[Buffer]) -> Any:
        """What was one Variable or shared memory does so again."""
        storages: dict[int, Storage] = {}
        variables: dict[Any, Variable] = {}
        for each in self._computed:
            if each.slot not in storages:
                storage = storages[each.slot] = Array.owning(results[each.slot]).storage
                storage.transient = True
            variables[each] = each.variable(storages[each.slot])
        return map_leaves(lambda item: variables.get(item, item), self._nest)


def _computed(variable: Variable, slot: int) -> _Computed:
    edge = None
    if isinstance(own := variable.edge, Result):
        weights = {x.storage: x for node in _upstream([variable]) for x in _leaf_edges(node)}
        node = Node(_NoTape(), list(weights.values()), [None] * len(weights), [variable.data])
        node.spent, edge = own.node.spent, Result(node, 0)
    time_axes = tuple(time._replace(masks=()) for time in variable.time_axes)
    return _Computed(slot, variable.shape, time_axes, edge)


def can_be_rebuilt(result: Any) -> bool:
    """Whether it is a plain nest, with no mask, and with no backward pass still to come."""
    if isinstance(result, Variable):
        if result.closed or any(time.stride and time.masks for time in result.time_axes):
            return False
        return not any(_leaf_edges(node) for node in _upstream([result], passed=False))
    if type(result) is dict:
        return all(map(can_be_rebuilt, result.values()))
    if isinstance(result, list | tuple):
        return all(map(can_be_rebuilt, result))
    return isinstance(result, PLAIN)


def held_by(variables: Collection[Variable]) -> set[Storage]:
    """Their values, and all that their tapes have saved."""
    nodes = _upstream(variables)
    saved = (each for node in nodes for each in (*node.inputs.values(), *node.outputs.values()))
    return {x.data.storage for x in variables} | {each[0].storage for each in saved if each}


def _leaf_edges(node: Node) -> list[Array]:
    return [edge for edge in node.edges if isinstance(edge, Array)]


def _upstream(variables: Iterable[Variable], *, passed: bool = True) -> Iterator[Node]:
    """Without `passed`, it stops where a backward pass has come through."""
    stack: list[Any] = [variable.edge for variable in variables]
    seen: set[Node] = set()
    while stack:
        edge = stack.pop()
        if isinstance(edge, Result) and edge.node not in seen and (passed or not edge.node.passed):
            seen.add(edge.node)
            stack += edge.node.edges
            yield edge.node
