"""Finds the steps of each value that can reach a result, in terms of the masks of the graph.

A padded step matters to nothing if all attention hides it as a key, and a mask or a slice drops it
in the end. That is followed backward through the ops that treat each step alone, and that stay
finite on any finite step. So the other steps may be given any finite values.
"""

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from lamella.aten.editing import ACTIVATIONS, ATTENTION, RESHAPES
from lamella.aten.graph import Graph, Node, Ref, substituted
from lamella.aten.probing import Tensor
from lamella.core.dtypes import Shape

_COPIES = {"to", "_to_copy", "type_as", "clone", "contiguous", "alias", "detach"}
_POINTWISE = ACTIVATIONS | {"add", "sub", "mul", "neg", "dropout", "masked_fill", "where"}
_PIECES = {"slice", "select", "chunk", "split", "split_with_sizes", "unbind"}


class Digit(NamedTuple):
    """An axis, by its stride in row-major order, so that it stays the same under any reshape."""

    stride: int
    extent: int

    def axis_in(self, shape: Shape) -> int | None:
        """The axis that holds it, perhaps with others."""
        for axis, extent in enumerate(shape):
            stride = _stride(shape, axis)
            if not self.stride % stride and not stride * extent % (self.stride * self.extent):
                return axis
        return None


class Mask(NamedTuple):
    """A tensor that tells which steps of each sample count."""

    ref: Ref
    #: "keeps" or "hides" for flags, and "bias" or "causal bias" for that of an attention.
    kind: str


class Run(NamedTuple):
    """The steps t from `start` up to `stop`, or those of them that a mask keeps at t + offset."""

    start: int
    stop: int
    mask: Mask | None = None
    offset: int = 0


@dataclass(frozen=True)
class Rows:
    """The steps of a value that are in any of the runs."""

    #: None as long as no run has a mask.
    samples: Digit | None
    steps: Digit
    runs: frozenset[Run]

    @property
    def masks(self) -> set[Mask]:
        return {run.mask for run in self.runs if run.mask}

    def joined(self, other: "Rows") -> "Rows | None":
        if self.steps != other.steps or len({self.samples, other.samples} - {None}) > 1:
            return None
        return Rows(self.samples or other.samples, self.steps, self.runs | other.runs)

    def moved(self, after: Shape, before: Shape, axes: Mapping[int, int]) -> "Rows | None":
        """The same in an op's input. `axes` has the input's axis for each that is unchanged."""
        digits: list[Any] = []
        for digit in (self.samples, self.steps):
            if digit is not None:
                if (axis := digit.axis_in(after)) is None or axis not in axes:
                    return None
                within = digit.stride // _stride(after, axis)
                digit = digit._replace(stride=within * _stride(before, axes[axis]))
            digits.append(digit)
        return replace(self, samples=digits[0], steps=digits[1])

    def shifted(self, after: Shape, before: Shape, axis: int, shift: int) -> "Rows | None":
        """As `moved`, where step t of the result is step t + shift of the input."""
        if self.steps != _digit(after, axis) or before[axis] == 1:
            return None
        others = {n: n for n in range(len(after)) if n != axis}
        by_sample = self.samples and Rows(None, self.samples, self.runs).moved(
            after, before, others
        )
        if self.samples and not by_sample:
            return None
        runs = (
            Run(max(start + shift, 0), min(stop + shift, before[axis]), mask, offset - shift)
            for start, stop, mask, offset in self.runs
        )
        samples = by_sample.steps if by_sample else None
        return Rows(samples, _digit(before, axis), frozenset(x for x in runs if x.start < x.stop))


def needed_rows(graph: Graph, known: Mapping[Ref, Any]) -> dict[Ref, Rows]:
    """For the values of which not all is needed."""
    analysis = _Analysis(graph, known)
    needs: dict[Ref, Rows | None] = dict.fromkeys(graph.outputs)
    for node in reversed(graph.nodes):
        asked = list(analysis.asked_by(node, needs))
        whole = Counter(node.reads) - Counter(analysis.operands(node) if asked else ())
        for ref, rows in (*asked, *((ref, None) for ref in whole)):
            earlier = needs.get(ref, rows)
            needs[ref] = earlier and rows and earlier.joined(rows)
    return {ref: rows for ref, rows in needs.items() if rows}


def _stride(shape: Shape, axis: int) -> int:
    return math.prod(shape[axis + 1 :])


def _digit(shape: Shape, axis: int) -> Digit:
    return Digit(_stride(shape, axis), shape[axis])


class _Analysis:
    def __init__(self, graph: Graph, known: Mapping[Ref, Any]) -> None:
        self._known = known
        self._makers = {ref: node for node in graph.nodes for ref in node.outputs if ref}
        #: The biases that are as large as scores. To look at several early would take memory.
        self._large = {
            bias
            for bias in (node.args[3] for node in graph.nodes if node.op in ATTENTION)
            if len(shape := self._shape(bias)) == 4 and 1 not in shape
        }

    def _shape(self, arg: Any) -> Shape:
        value = self._known.get(arg) if isinstance(arg, Ref) else None
        return value.shape if isinstance(value, Tensor) else ()

    def operands(self, node: Node) -> list[Ref]:
        """The arguments of which it may need only a part."""
        name = node.name
        if name == "cat":
            return list(node.args[0])
        count = 3 if name in _POINTWISE or node.op in ATTENTION else 1
        return [arg for arg in node.args[:count] if self._shape(arg)]

    def asked_by(
        self, node: Node, needs: Mapping[Ref, Rows | None]
    ) -> Iterator[tuple[Ref, Rows | None]]:
        """What it needs of its `operands` for each result that is read. None stands for all."""
        for y in (ref for ref in node.outputs if ref and ref in needs):
            is_plain = math.prod(self._shape(y)) > 1 and self._known[y].dtype == "float32"
            for slot, x in enumerate(self.operands(node)):
                is_followed = is_plain and all(self._shape(x))
                yield x, self._of_operand(node, slot, x, y, needs[y]) if is_followed else None

    def _of_operand(self, node: Node, slot: int, x: Ref, y: Ref, rows: Rows | None) -> Rows | None:
        name, before, after = node.name, self._shape(x), self._shape(y)
        args = substituted(node.args, self._known.__getitem__)
        same = {axis: axis for axis in range(len(after))}
        if node.op in ATTENTION and slot:
            return self._of_keys(node, before, after)
        if name in _PIECES:
            return self._of_pieces(name, args, before, after, rows)
        if name in _POINTWISE:
            return (self._of_masked(node, x) or rows) if before == after else None
        if rows is None:
            return None
        if name in RESHAPES | _COPIES:
            return rows
        if name == "div":
            return rows if before == after and len(args) == 2 else None
        if name == "cat" and len(before) == len(after):
            axis = args[1] % len(after)
            first = sum(part.shape[axis] for part in args[0][:slot] if len(part.shape) > axis)
            del same[axis]
            return rows.moved(after, before, same) or rows.shifted(after, before, axis, -first)
        if name == "permute":
            return rows.moved(after, before, {n: old % len(after) for n, old in enumerate(args[1])})
        if name in ("transpose", "mT"):
            first, second = (axis % len(after) for axis in args[1:] or (-2, -1))
            return rows.moved(after, before, same | {first: second, second: first})
        if name in ("layer_norm", "rms_norm") and (args[-1 if name == "rms_norm" else 4] != 0):
            matrix = math.prod(after) // math.prod(args[1]), math.prod(args[1])
            return rows.moved(matrix, matrix, {0: 0})
        if (name == "linear" or node.op in ATTENTION) and before[:-1] == after[:-1]:
            count = math.prod(after[:-1])
            return rows.moved((count, after[-1]), (count, before[-1]), {0: 0})
        return None

    def _of_pieces(
        self, name: str, args: tuple[Any, ...], before: Shape, after: Shape, rows: Rows | None
    ) -> Rows | None:
        axis = args[1 if name in ("slice", "select", "unbind") else 2] % len(before)
        after = (*after[:axis], 1, *after[axis:]) if len(after) < len(before) else after
        if before == after:
            return rows
        others = {n: n for n in range(len(before)) if n != axis}
        if moved := rows and rows.moved(after, before, others):
            return moved
        if name not in ("slice", "select") or (name == "slice" and args[4] != 1):
            return None
        start = args[2] % before[axis] if name == "select" else range(before[axis])[args[2] :].start
        window = frozenset([Run(start, start + after[axis])])
        shifted = rows and rows.shifted(after, before, axis, start)
        return shifted or Rows(None, _digit(before, axis), window)

    def _of_keys(self, node: Node, keys: Shape, result: Shape) -> Rows | None:
        bias, shape = node.args[3], self._shape(node.args[3])
        if not len(shape) == len(keys) == len(result) == 4:
            return None
        if bias in self._large and len(self._large) > 1:
            return None
        if (shape[0], shape[3]) != (keys[0], keys[2]) or 1 in (keys[0], keys[2]):
            return None
        run = Run(0, keys[2], Mask(bias, "causal bias" if node.args[5] else "bias"))
        return Rows(_digit(keys, 0), _digit(keys, 2), frozenset([run]))

    def _of_masked(self, node: Node, x: Ref) -> Rows | None:
        """If the node drops whole steps of x, the others."""
        name, shape = node.name, self._shape(x)
        if node.args.count(x) > 1 or len(shape) < 3 or 1 in (math.prod(shape[:-2]), shape[-2]):
            return None
        if name == "mul":
            flags, kind = node.args[node.args[0] == x], "keeps"
        elif name == "masked_fill" and node.args[0] == x:
            flags, kind = node.args[1], "hides"
        elif name == "where" and node.args[0] != x:
            flags, kind = node.args[0], "keeps" if node.args[1] == x else "hides"
        else:
            return None
        flags = self._source(flags, {"expand", "expand_as", *_COPIES})
        # Floats could have a gradient, which would read the steps that they drop.
        origin = self._source(flags, _COPIES | RESHAPES | {"slice"})
        if self._shape(flags) != (*shape[:-1], 1) or "float" in self._known[origin].dtype:
            return None
        samples = Digit(math.prod(shape[-2:]), math.prod(shape[:-2]))
        run = Run(0, shape[-2], Mask(flags, kind))
        return Rows(samples, _digit(shape, len(shape) - 2), frozenset([run]))

    def _source(self, ref: Any, names: set[str]) -> Any:
        """What these ops have made it of. A conversion from floats may change what is zero."""
        while (node := self._makers.get(ref)) and node.name in names:
            source = node.args[0]
            if self._known[ref].dtype not in ("float32", self._known[source].dtype):
                break
            ref = source
        return ref
