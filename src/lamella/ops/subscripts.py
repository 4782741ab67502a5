"""Reads the subscripts of `einsum`, checks them against shapes, and orders the contractions."""

import itertools
import math
import string
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from lamella.core.dtypes import Shape
from lamella.core.errors import ArgumentError, ShapeError

#: In the order in which an implicit output has them.
LETTERS = string.ascii_uppercase + string.ascii_lowercase
#: A label for each axis: a letter's place in `LETTERS`, or for an ellipsis -1 at its last axis.
Labels = tuple[int, ...]


class Contraction(NamedTuple):
    """Two of the operands that are left give way to their product, which goes to the end."""

    first: int
    second: int
    kept: frozenset[int]


class Equation(NamedTuple):
    inputs: tuple[Labels, ...]
    output: Labels
    #: For each operand, the labels that another one or the output needs of it.
    needed: tuple[frozenset[int], ...]
    contractions: tuple[Contraction, ...]


@lru_cache(maxsize=1024)
def parse(subscripts: str, shapes: tuple[Shape, ...]) -> Equation:
    given, arrow, wanted = subscripts.replace(" ", "").partition("->")
    terms = given.split(",")
    if len(terms) != len(shapes):
        raise ArgumentError(
            f"einsum: {subscripts!r} is for {len(terms)} operand(s), got {len(shapes)}"
        )
    inputs = tuple(map(_input_labels, terms, shapes))
    extents = _extents(inputs, shapes)
    output = _output_labels(wanted if arrow else None, inputs)
    # An axis that is broadcast counts as absent.
    own = [
        frozenset(label for label, n in zip(*pair, strict=True) if n == extents[label])
        for pair in zip(inputs, shapes, strict=True)
    ]
    needed = tuple(labels & _wanted(own, output, slot) for slot, labels in enumerate(own))
    return Equation(inputs, output, needed, _contractions(list(needed), output, extents))


def _split(term: str) -> tuple[Labels, bool, Labels]:
    """The labels before and after an ellipsis, and whether there is one."""
    before, dots, after = term.partition("...")
    for sign in before + after:
        if sign not in LETTERS:
            raise ArgumentError(
                f"einsum: {term!r} has {sign!r}, but takes only letters and at most one '...'"
            )
    return tuple(map(LETTERS.index, before)), bool(dots), tuple(map(LETTERS.index, after))


def _input_labels(term: str, shape: Shape) -> Labels:
    before, dots, after = _split(term)
    others = len(shape) - len(before) - len(after)
    if others < 0 or (others and not dots):
        raise ShapeError(
            f"einsum: {term!r} names {len(shape) - others} axes, but its operand has shape {shape}"
        )
    return (*before, *range(-others, 0), *after)


def _output_labels(term: str | None, inputs: Sequence[Labels]) -> Labels:
    counts = Counter(itertools.chain(*inputs))
    unnamed = sorted(label for label in counts if label < 0)
    if term is None:
        return (*unnamed, *sorted(label for label, n in counts.items() if label >= 0 and n == 1))
    before, dots, after = _split(term)
    if unnamed and not dots:
        raise ArgumentError(
            f"einsum: the output {term!r} needs a '...' for the axes with no letter"
        )
    output = (*before, *unnamed, *after)
    for label in output:
        if label not in counts:
            raise ArgumentError(f"einsum: the output has {_name(label)}, which no operand has")
        if output.count(label) > 1:
            raise ArgumentError(f"einsum: the output has {_name(label)} more than once")
    return output


def _extents(inputs: Sequence[Labels], shapes: Sequence[Shape]) -> dict[int, int]:
    extents: dict[int, int] = {}
    for labels, shape in zip(inputs, shapes, strict=True):
        for label, extent in zip(labels, shape, strict=True):
            if extent != shape[labels.index(label)]:
                raise ShapeError(
                    f"einsum: the axes {_name(label)} of shape {shape} differ, so have no diagonal"
                )
            if extents.get(label, 1) == 1:
                extents[label] = extent
            elif extent not in (1, extents[label]):
                raise ShapeError(
                    f"einsum: {_name(label)} has extents {extents[label]} and {extent} "
                    f"in shapes {', '.join(map(str, shapes))}"
                )
    return extents


def _name(label: int) -> str:
    return repr(LETTERS[label]) if label >= 0 else "an axis of '...'"


def _wanted(operands: Sequence[frozenset[int]], output: Labels, *but: int) -> frozenset[int]:
    return frozenset(output).union(*(x for slot, x in enumerate(operands) if slot not in but))


def _contractions(
    operands: list[frozenset[int]], output: Labels, extents: Mapping[int, int]
) -> tuple[Contraction, ...]:
    """Always the cheapest product next, and outer products last."""

    def cost(pair: tuple[int, int]) -> tuple[bool, int]:
        first, second = (operands[slot] for slot in pair)
        outer = bool(first and second) and first.isdisjoint(second)
        return outer, math.prod(extents[label] for label in first | second)

    found = []
    while len(operands) > 1:
        pair = min(itertools.combinations(range(len(operands)), 2), key=cost)
        kept = (operands[pair[0]] | operands[pair[1]]) & _wanted(operands, output, *pair)
        found.append(Contraction(*pair, kept))
        operands = [x for slot, x in enumerate(operands) if slot not in pair] + [kept]
    return tuple(found)
