"""A PyTorch program as plain data."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any


@dataclass(frozen=True, slots=True)
class Ref:
    """A value of a graph: a tensor, or a Python number such as a size."""

    number: int

    def __repr__(self) -> str:
        return f"%{self.number}"


def refs_in(args: tuple[Any, ...]) -> Iterator[Ref]:
    for arg in args:
        if isinstance(arg, Ref):
            yield arg
        elif isinstance(arg, tuple):
            yield from refs_in(arg)


def substituted(args: tuple[Any, ...], value_of: Callable[[Ref], Any]) -> tuple[Any, ...]:
    """The same nesting, with something else in the place of each Ref."""
    return tuple(
        [
            value_of(arg)
            if isinstance(arg, Ref)
            else substituted(arg, value_of)
            if isinstance(arg, tuple)
            else arg
            for arg in args
        ]
    )


@dataclass(frozen=True, eq=False)
class Node:
    """One call of an ATen op, such as "add.Tensor"."""

    op: str
    #: All of the schema's arguments, in its order: Refs, numbers, None, text, and tuples of those.
    args: tuple[Any, ...]
    #: One for each result, with lists of tensors spread out. None is a result that nothing reads.
    outputs: tuple[Ref | None, ...]

    @property
    def name(self) -> str:
        """The op without its overload, such as "add"."""
        return self.op.partition(".")[0]

    @cached_property
    def reads(self) -> tuple[Ref, ...]:
        return tuple(refs_in(self.args))

    @cached_property
    def _text(self) -> str:
        results = ", ".join("_" if ref is None else repr(ref) for ref in self.outputs)
        return f"{results or '_'} = {self.op}({', '.join(map(repr, self.args))})"

    def __str__(self) -> str:
        return self._text

    # Compared as text, in which 1, 1.0 and True differ, as their results' types do.
    def __eq__(self, other: object) -> bool:
        return isinstance(other, Node) and self._text == other._text

    def __hash__(self) -> int:
        return hash(self._text)


def needed_nodes(nodes: Sequence[Node], outputs: Sequence[Ref]) -> dict[Node, None]:
    """In their order, the nodes that lead to these outputs or may write an input."""
    read, needed = set(outputs), []
    for node in reversed(nodes):
        may_write = any(name in node.op for name in ("batch_norm", "instance_norm", "copy_."))
        if may_write or not read.isdisjoint(node.outputs):
            needed.append(node)
            read.update(node.reads)
    return dict.fromkeys(reversed(needed))


@dataclass(frozen=True)
class Graph:
    """Nodes in the order in which they run.

    No value changes, except that a norm updates its running statistics and `copy_` writes an input.
    """

    inputs: tuple[Ref, ...]
    nodes: tuple[Node, ...]
    outputs: tuple[Ref, ...]

    @cached_property
    def last_reads(self) -> dict[Ref, int]:
        """For each value that is read, the position of the last node to do so, or of the end."""
        last = {ref: position for position, node in enumerate(self.nodes) for ref in node.reads}
        return last | dict.fromkeys(self.outputs, len(self.nodes))

    def __str__(self) -> str:
        lines = [f"graph{self.inputs!r}", *map(str, self.nodes), f"return {self.outputs!r}"]
        return "\n  ".join(lines)
