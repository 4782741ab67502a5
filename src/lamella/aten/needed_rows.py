"""Finds the steps of each value that can reach a result, in terms of the masks of the graph.

A padded step matters to nothing if all attention hides it as a key, and a mask or a slice drops it
in the end. That is followed backward through the ops that treat each step alone, and that stay
finite on any finite step. So the other steps may be given any finite values.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from lamella.aten.editing import ACTIVATIONS, ATTENTION, RESHAPES
from lamella.aten.graph import Graph, Node, Ref, substituted
from lamella.aten.probing import Tensor
from lamella.aten.rows import Digit, Mask, Rows, Run, in_place
from lamella.core.dtypes import Shape

_COPIES = {"to", "_to_copy", "type_as", "clone", "contiguous", "alias", "detach"}
_POINTWISE = ACTIVATIONS | {"add", "sub", "mul", "neg", "dropout", "masked_fill", "where"}
_PIECES = {"slice", "select", "chunk", "split", "split_with_sizes", "unbind"}

#: The part of a value that is needed. None stands for all of it.
Need = Rows | None


def needed_rows(graph: Graph, known: Mapping[Ref, Any]) -> dict[Ref, Rows]:
    """For the values of which not all is needed."""
    analysis = _Analysis(graph, known)
    needs: dict[Ref, Need] = dict.fromkeys(graph.outputs)
    for node in reversed(graph.nodes):
        for ref, need in list(analysis.needs_of(node, needs)):
            earlier = needs.get(ref, need)
            needs[ref] = earlier and need and earlier.joined(need)
    return {ref: rows for ref, rows in needs.items() if rows}


class _Use(NamedTuple):
    """One operand of a call, and one of its results."""

    name: str
    #: All of the call's arguments, with a `Tensor` for each tensor.
    args: tuple[Any, ...]
    #: Which of the operands it is.
    slot: int
    operand: Shape
    result: Shape


def _through_division(use: _Use, rows: Rows) -> Need:
    """To the numerator, if the quotient is not rounded."""
    return rows if use.operand == use.result and len(use.args) == 2 else None


def _through_cat(use: _Use, rows: Rows) -> Need:
    _, args, slot, operand, result = use
    if len(operand) != len(result):
        return None
    axis = args[1] % len(result)
    start = sum(part.shape[axis] for part in args[0][:slot] if len(part.shape) > axis)
    across = rows.moved(result, operand, in_place(result, but=axis))
    return across or rows.shifted(result, operand, axis, -start)


def _through_permute(use: _Use, rows: Rows) -> Need:
    places = {n: axis % len(use.result) for n, axis in enumerate(use.args[1])}
    return rows.moved(use.result, use.operand, places)


def _through_transpose(use: _Use, rows: Rows) -> Need:
    a, b = (axis % len(use.result) for axis in use.args[1:] or (-2, -1))
    return rows.moved(use.result, use.operand, in_place(use.result) | {a: b, b: a})


def _through_norm(use: _Use, rows: Rows) -> Need:
    if use.args[-1 if use.name == "rms_norm" else 4] == 0:  # Without eps, zeros would give NaN.
        return None
    width = math.prod(use.args[1])
    matrix = math.prod(use.result) // width, width
    return rows.moved(matrix, matrix, {0: 0})


def _through_each_row(use: _Use, rows: Rows) -> Need:
    """Each row of the result comes from that row of the operand, which may have another width."""
    if use.operand[:-1] != use.result[:-1]:
        return None
    count = math.prod(use.result[:-1])
    return rows.moved((count, use.result[-1]), (count, use.operand[-1]), {0: 0})


#: By `Node.name`, from the rows that are needed of a result to those of the operand.
_RULES: dict[str, Callable[[_Use, Rows], Need]] = {
    **dict.fromkeys(RESHAPES | _COPIES, lambda use, rows: rows),
    **dict.fromkeys(["transpose", "mT"], _through_transpose),
    **dict.fromkeys(["layer_norm", "rms_norm"], _through_norm),
    "div": _through_division,
    "cat": _through_cat,
    "permute": _through_permute,
    "linear": _through_each_row,
}


def _through_piece(use: _Use, need: Need) -> Need:
    """A slice leaves steps out, even if all of it is needed."""
    name, args, _, whole, piece = use
    axis = args[1 if name in ("slice", "select", "unbind") else 2] % len(whole)
    if len(piece) < len(whole):
        piece = (*piece[:axis], 1, *piece[axis:])
    if piece == whole:
        return need
    if across := need and need.moved(piece, whole, in_place(whole, but=axis)):
        return across
    if name not in ("slice", "select") or (name == "slice" and args[4] != 1):
        return None
    start = args[2] % whole[axis] if name == "select" else range(whole[axis])[args[2] :].start
    along = need and need.shifted(piece, whole, axis, start)
    return along or Rows(None, Digit.of(whole, axis), frozenset([Run(start, start + piece[axis])]))


class _Analysis:
    """The rules that look beyond one call, for the masks."""

    def __init__(self, graph: Graph, known: Mapping[Ref, Any]) -> None:
        self._known = known
        self._makers = {ref: node for node in graph.nodes for ref in node.outputs if ref}
        #: The biases that are as large as scores. To look at several early would take memory.
        self._large = {
            bias
            for bias in (node.args[3] for node in graph.nodes if node.op in ATTENTION)
            if len(shape := self._shape(bias)) == 4 and 1 not in shape
        }

    def needs_of(self, node: Node, needs: Mapping[Ref, Need]) -> Iterator[tuple[Ref, Need]]:
        """What it needs of each value that it reads, given the `needs` of its results."""
        results = [y for y in node.outputs if y and y in needs]
        operands = self._operands(node) if results else []
        for y in results:
            is_plain = math.prod(self._shape(y)) > 1 and self._known[y].dtype == "float32"
            for slot, x in enumerate(operands):
                is_followed = is_plain and all(self._shape(x))
                yield x, self._of_operand(node, slot, x, y, needs[y]) if is_followed else None
        for other in Counter(node.reads) - Counter(operands):
            yield other, None

    def _shape(self, arg: Any) -> Shape:
        value = self._known.get(arg) if isinstance(arg, Ref) else None
        return value.shape if isinstance(value, Tensor) else ()

    def _operands(self, node: Node) -> list[Ref]:
        """The arguments of which it may need only a part."""
        if node.name == "cat":
            return list(node.args[0])
        count = 3 if node.name in _POINTWISE or node.op in ATTENTION else 1
        return [arg for arg in node.args[:count] if self._shape(arg)]

    def _of_operand(self, node: Node, slot: int, x: Ref, y: Ref, need: Need) -> Need:
        args = substituted(node.args, self._known.__getitem__)
        use = _Use(node.name, args, slot, self._shape(x), self._shape(y))
        if node.op in ATTENTION:  # The first operand is the queries.
            return self._of_keys(node, use) if slot else need and _through_each_row(use, need)
        if use.name in _PIECES:
            return _through_piece(use, need)
        if use.name in _POINTWISE:
            return (self._of_masked(node, x) or need) if use.operand == use.result else None
        return _RULES[use.name](use, need) if need and use.name in _RULES else None

    def _of_keys(self, node: Node, use: _Use) -> Need:
        """Of keys or values, the steps that the attention's bias does not hide."""
        bias, is_causal, keys = node.args[3], node.args[5], use.operand
        shape = self._shape(bias)
        if not len(shape) == len(keys) == len(use.result) == 4:
            return None
        if bias in self._large and len(self._large) > 1:
            return None
        samples, _, steps, _ = keys
        if (shape[0], shape[3]) != (samples, steps) or 1 in (samples, steps):
            return None
        run = Run(0, steps, Mask(bias, "causal bias" if is_causal else "bias"))
        return Rows(Digit.of(keys, 0), Digit.of(keys, 2), frozenset([run]))

    def _of_masked(self, node: Node, x: Ref) -> Need:
        """If the node drops whole steps of x, the others."""
        shape, mask = self._shape(x), _mask_on(node, x)
        if not mask or len(shape) < 3 or 1 in (math.prod(shape[:-2]), shape[-2]):
            return None
        flags = self._source(mask.ref, {"expand", "expand_as", *_COPIES})
        # Floats could have a gradient, which would read the steps that they drop.
        origin = self._source(flags, _COPIES | RESHAPES | {"slice"})
        if self._shape(flags) != (*shape[:-1], 1) or "float" in self._known[origin].dtype:
            return None
        samples = Digit(math.prod(shape[-2:]), math.prod(shape[:-2]))
        run = Run(0, shape[-2], Mask(flags, mask.kind))
        return Rows(samples, Digit.of(shape, len(shape) - 2), frozenset([run]))

    def _source(self, ref: Any, names: set[str]) -> Any:
        """What these ops have made it of. A conversion from floats may change what is zero."""
        while (node := self._makers.get(ref)) and node.name in names:
            source = node.args[0]
            if self._known[ref].dtype not in ("float32", self._known[source].dtype):
                break
            ref = source
        return ref


def _mask_on(node: Node, x: Ref) -> Mask | None:
    """The argument that decides which elements of x get through, if one might."""
    if node.args.count(x) > 1:
        return None
    args: tuple[Any, ...] = (*node.args, None)
    first, second = args[:2]
    if node.name == "mul":
        return Mask(second if first == x else first, "keeps")
    if node.name == "masked_fill" and first == x:
        return Mask(second, "hides")
    if node.name == "where" and first != x:
        return Mask(first, "keeps" if second == x else "hides")
    return None
