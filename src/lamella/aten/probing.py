"""Finds out, from shapes and types alone, whether a node converts and what it gives."""

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from lamella.aten.graph import Node, Ref, substituted
from lamella.aten.interpreter import converted
from lamella.aten.table import Unsupported
from lamella.aten.values import dtype_named
from lamella.autograd.variable import Variable
from lamella.core.array import Array, Spec
from lamella.core.errors import ArgumentError
from lamella.core.op import Op
from lamella.core.recording import active_recorder
from lamella.core.scoped import Scope


class Tensor(NamedTuple):
    """What stands for a tensor whose values are not known."""

    shape: tuple[int, ...]
    #: PyTorch's name for it, such as "float32".
    dtype: str


def probe(node: Node, values: Mapping[Ref, Any], *, native: bool = False) -> list[Any]:
    """A `Tensor` or a number for each output, given one for each Ref that the node reads.

    It raises `Unsupported` if the node does not convert. With `native`, it also does so if a plan
    would spend its time in NumPy.
    """
    # Renumbered, so that the equal layers of a net are probed once.
    refs = {ref: Ref(number) for number, ref in enumerate(dict.fromkeys(node.reads))}
    outputs = tuple([ref and Ref(-1) for ref in node.outputs])
    plain = Node(node.op, substituted(node.args, refs.__getitem__), outputs)
    answer = _answer(plain, native, *[values[ref] for ref in refs])
    if isinstance(answer, str):
        raise Unsupported(answer)
    return list(answer)


@lru_cache(maxsize=4096, typed=True)
def _answer(node: Node, native: bool, *values: Any) -> tuple[Any, ...] | str:
    recorder = _Shapes()
    try:
        given = [_placeholder(x) if isinstance(x, Tensor) else x for x in values]
        with Scope(active_recorder, recorder):
            results = converted(node, lambda ref: given[ref.number], list(map(bool, node.outputs)))
    except (Unsupported, ArgumentError) as error:
        return str(error)
    return tuple(Tensor(x.shape, x.dtype.name) if isinstance(x, Variable) else x for x in results)


def _placeholder(tensor: Tensor) -> Variable:
    dtype = dtype_named(tensor.dtype)
    return Variable(Array.zeros(tuple(tensor.shape), dtype), dtype=dtype)


class _Shapes:
    """A recorder that runs nothing, and only notes which ops were called on what."""

    replayed = promised = True

    def __init__(self) -> None:
        self.calls: list[tuple[Op, tuple[Spec | None, ...], tuple[Spec, ...]]] = []

    def call(self, op: Op, inputs: Sequence[Array | None], specs: Sequence[Spec]) -> list[Array]:
        self.calls.append((op, tuple([x and x.spec for x in inputs]), tuple(specs)))
        return [Array.zeros(*spec) for spec in specs]

    def feed(self, spec: Spec, source: Callable[[], Any]) -> Array:
        return Array.zeros(*spec)

    def update(self, *_: object) -> None:
        pass

    assign = fill = update

    def observe(self, action: str, *_: object, **__: object) -> None:
        raise Unsupported(f"it would have to {action}")
