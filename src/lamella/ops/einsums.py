"""Einstein summation, made of transposes, sums and matrix products."""

import math
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from lamella.autograd.variable import Variable, apply, converted
from lamella.autograd.variable import operands as as_variables
from lamella.core.dtypes import common_float
from lamella.core.errors import ArgumentError
from lamella.ops.subscripts import LETTERS, Labels, parse
from lamella.primitives.matmul import MatMul
from lamella.primitives.movement import Transpose


def einsum(subscripts: Any, *operands: Any) -> Variable:
    """Sums of products as in NumPy, such as `einsum("bqd,bkd->bqk", q, k)`.

    A letter that the output lacks is summed over. Without `->`, the output has the letters that
    occur once, in alphabetical order. Operands are contracted two at a time, the cheapest first.
    """
    if not isinstance(subscripts, str):
        subscripts, operands = _spelled((subscripts, *operands))
    variables = as_variables(*operands)
    equation = parse(subscripts, tuple(x.shape for x in variables))
    if any(x.dtype.kind == "f" for x in variables):
        dtype = common_float(*(x.dtype for x in variables))
        variables = [converted(x, dtype) for x in variables]
    terms = [
        _Term(x, labels).diagonal().summed_to(needed)
        for x, labels, needed in zip(variables, equation.inputs, equation.needed, strict=True)
    ]
    for first, second, kept in equation.contractions:
        right, left = terms.pop(second), terms.pop(first)
        terms.append(_contracted(left, right, kept))
    return terms[0].summed_to(equation.output).arranged(equation.output)


class _Term(NamedTuple):
    value: Variable
    labels: Labels

    def extents(self, labels: Sequence[int]) -> list[int]:
        """A label that it lacks has extent 1."""
        own = dict(zip(self.labels, self.value.shape, strict=True))
        return [own.get(label, 1) for label in labels]

    def arranged(self, labels: Sequence[int]) -> Variable:
        """With these axes, among which are all of its own."""
        axes = tuple(self.labels.index(label) for label in labels if label in self.labels)
        x = self.value if list(axes) == sorted(axes) else apply(Transpose(axes), self.value)
        return x if len(axes) == len(labels) else x.reshape(self.extents(labels))

    def diagonal(self) -> "_Term":
        """With no label twice."""
        x, labels = self
        for second, label in enumerate(labels):
            if (first := labels.index(label)) != second:
                others = [axis for axis in range(x.ndim) if axis not in (first, second)]
                x, extent = apply(Transpose((*others, first, second)), x), x.shape[first]
                x = x.reshape(*x.shape[:-2], extent * extent)[..., :: extent + 1]
                return _Term(x, (*(labels[axis] for axis in others), label)).diagonal()
        return self

    def summed_to(self, kept: Collection[int]) -> "_Term":
        axes = tuple(axis for axis, label in enumerate(self.labels) if label not in kept)
        if not axes:
            return self
        labels = tuple(label for label in self.labels if label in kept)
        if all(self.value.shape[axis] == 1 for axis in axes):
            return _Term(self.value.reshape(self.extents(labels)), labels)
        return _Term(self.value.sum(axes), labels)

    def matrices(self, stack: Labels, rows: Labels, columns: Labels) -> tuple[Variable, bool]:
        """A stack of matrices, and whether they are transposed because that moves less."""
        turned = bool(rows and columns) and self.labels.index(rows[-1]) > self.labels.index(
            columns[-1]
        )
        sides = (columns, rows) if turned else (rows, columns)
        shape = self.extents(stack) + [math.prod(self.extents(side)) for side in sides]
        return self.arranged(stack + sides[0] + sides[1]).reshape(shape), turned


def _contracted(left: _Term, right: _Term, kept: Collection[int]) -> _Term:
    larger = max(left, right, key=lambda term: term.value.size)
    shared = [label for label in larger.labels if label in left.labels and label in right.labels]
    stack = tuple(label for label in shared if label in kept)
    depth = tuple(label for label in shared if label not in kept)
    rows, columns = (tuple(n for n in term.labels if n not in shared) for term in (left, right))
    if not depth or not (rows or columns) or left.value.dtype.kind != "f":
        labels = tuple(dict.fromkeys(larger.labels + left.labels + right.labels))
        return _Term(left.arranged(labels) * right.arranged(labels), labels).summed_to(kept)
    (a, turn_a), (b, turn_b) = (
        left.matrices(stack, rows, depth),
        right.matrices(stack, depth, columns),
    )
    shape = left.extents(stack + rows) + right.extents(columns)
    return _Term(apply(MatMul(turn_a, turn_b), a, b).reshape(shape), stack + rows + columns)


def _spelled(arguments: tuple[Any, ...]) -> tuple[str, tuple[Any, ...]]:
    """The subscripts and operands for the form `einsum(a, [0, 1], b, [1, 2], [0, 2])`."""
    count = len(arguments) // 2
    text = ",".join(map(_letters, arguments[1::2]))
    if len(arguments) % 2:
        text += "->" + _letters(arguments[-1])
    return text, arguments[: 2 * count : 2]


def _letters(numbers: Any) -> str:
    listed = isinstance(numbers, list | tuple | range) and all(
        n is Ellipsis or (isinstance(n, int | np.integer) and 0 <= n < len(LETTERS))
        for n in numbers
    )
    if not listed:
        raise ArgumentError(
            "einsum takes a string of subscripts first, or after each operand a list of numbers "
            f"below {len(LETTERS)}; got a {type(numbers).__name__} that is neither"
        )
    return "".join("..." if n is Ellipsis else LETTERS[n] for n in numbers)
