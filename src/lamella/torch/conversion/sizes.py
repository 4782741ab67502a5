"""Which sizes an exported graph leaves free, and what it assumes of them.

PyTorch's own guards say too much: most are about memory layouts, and refuse sizes of 1. So a
program keeps the equations among them, the branches that the module's own code took, and the
length of each slice, which is the only size that has more than one formula.
"""

import functools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import torch
from sympy import sympify

from lamella.nn.interface import OF_OPS, SampleShape, holds

Expression = Any
_SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)
_OPEN_END = 2**63 - 1
_SEARCHED = 64
_TRIED_BATCHES = (*range(2, 10), 1031)

#: The functions of a condition, each with the names of its classes in SymPy and in PyTorch.
_CLASSES = {
    "+": "Add", "*": "Mul", "/": "IntTrueDiv FloatTrueDiv", "//": "FloorDiv CleanDiv",
    "%": "Mod PythonMod", "pow": "Pow PowByNatural FloatPow",
    "==": "Equality", "!=": "Unequality", "<": "StrictLessThan", "<=": "LessThan",
    ">": "StrictGreaterThan", ">=": "GreaterThan", "and": "And", "or": "Or", "not": "Not",
    "abs": "Abs", "max": "Max", "min": "Min", "float": "ToFloat", "int": "TruncToInt",
    "floor": "floor FloorToInt", "ceil": "ceiling CeilToInt", "round": "RoundToInt",
}  # fmt: skip
_FUNCTIONS = {kind: name for name, kinds in _CLASSES.items() for kind in kinds.split()}
_BATCH = ("size", 0, 0)


class UnstatedError(Exception):
    """An assumption has no form as a condition, so the sizes must be fixed."""


class Sizes:
    def __init__(self, inputs: Sequence[Any]) -> None:
        """`inputs` are the graph's symbolic tensors."""
        self._inputs = inputs
        self._places: dict[Any, Expression] = {}
        for slot, axis, size in self._axes():
            if (expression := _formula(size)).is_Symbol:
                self._places.setdefault(expression, ("size", slot, axis) if axis else _BATCH)
        self._batches = {_formula(x.shape[0]) for x in inputs}

    def _axes(self) -> Iterator[tuple[int, int, Any]]:
        for slot, tensor in enumerate(self._inputs):
            for axis, size in enumerate(tensor.shape):
                yield slot, axis, size

    @property
    def has_free_batch(self) -> bool:
        return all(size.is_Symbol for size in self._batches)

    def is_batch(self, size: Any) -> bool:
        """By trial, as PyTorch does not simplify the (2 * batch + 1) // 2 that chunk gives."""
        formula = _formula(size)
        return all(
            formula.subs(dict.fromkeys(self._batches, batch)) == batch for batch in _TRIED_BATCHES
        )

    def depends_on_batch(self, size: Any) -> bool:
        return bool(_formula(size).free_symbols & self._batches)

    def fixed(self, size: Any) -> int | None:
        return int(formula) if (formula := _formula(size)).is_Number else None

    def conditions(self, branches: Iterable[Any], nodes: Iterable[Any]) -> tuple[Expression, ...]:
        found: list[Expression] = [
            ("==", ("size", slot, axis), self._stated(size))
            for slot, axis, size in self._axes()
            if axis
        ]
        symbolic = next((n for _, _, n in self._axes() if isinstance(n, torch.SymInt)), None)
        if symbolic is not None:
            sizes = symbolic.node.shape_env
            equations = [item.expr for item in sizes.guards if item.expr.is_Equality]
            for own, marked in ((equations, True), (branches, False)):
                stated = [self._stated(x) for x in map(sizes.replace, own) if x.free_symbols]
                found += [(OF_OPS, x) if marked and not _is_plain(x) else x for x in stated]
        found += [self._of_slice(n) for n in nodes if n.target is torch.ops.aten.slice.Tensor]
        return tuple(dict.fromkeys(item for item in found if item and not _is_plain(item)))

    def _of_slice(self, node: Any) -> Expression:
        x, *given = (getattr(arg, "meta", {"val": arg})["val"] for arg in node.args)
        dim, start, stop, step = given + [0, None, None, 1][len(given) :]
        bounds = (
            x.shape[dim],
            0 if start is None else start,
            _OPEN_END if stop is None else stop,
            step,
        )
        _, start, stop, step = stated = [self._stated(bound) for bound in bounds]
        if (start, stop, step) == (0, _OPEN_END, 1) or not any(type(n) is tuple for n in stated):
            return None
        return "==", ("sliced", *stated), self._stated(node.meta["val"].shape[dim])

    def _stated(self, value: Any) -> Expression:
        formula = _formula(value)
        if formula.is_Symbol and formula in self._places:
            return self._places[formula]
        if formula.is_Number:
            return int(formula) if formula.is_Integer else float(formula)
        if (name := _FUNCTIONS.get(type(formula).__name__)) is None:
            raise UnstatedError(str(formula))
        first, *others = map(self._stated, formula.args)
        if not others:
            return name, first
        return functools.reduce(lambda left, right: (name, left, right), others, first)


def _formula(value: Any) -> Any:
    return value.node.expr if isinstance(value, _SYMBOLIC) else sympify(value)


def _is_plain(condition: Expression) -> bool:
    return bool(condition[0] == "==" and condition[1] == condition[2])


def free_shapes(
    conditions: Sequence[Expression], examples: Sequence[tuple[int, ...]]
) -> list[SampleShape]:
    """Each input's sample shape, with None where the conditions let the size grow by half or more.

    So the size of an image that must give a certain number of patches counts as fixed.
    """
    kept = [item for item in conditions if holds(item, examples)]

    def is_free(slot: int, axis: int) -> bool:
        size = examples[slot][axis]
        alike = [(s, a) for s, x in enumerate(examples) for a in range(1, len(x)) if x[a] == size]
        tied = [place for place in alike if _are_tied(kept, (slot, axis), place)]
        others = (2 * size, size // 2, *range(size + (size + 1) // 2, 2 * size)[:_SEARCHED])
        return any(
            all(holds(item, _resized(examples, places, other)) for item in kept)
            for places in (tied, alike)
            for other in filter(None, others)
        )

    return [
        tuple(None if is_free(slot, axis) else shape[axis] for axis in range(1, len(shape)))
        for slot, shape in enumerate(examples)
    ]


def _are_tied(conditions: Sequence[Expression], *places: tuple[int, int]) -> bool:
    """Whether the conditions make the two sizes equal to the same one."""
    equal = {item[1]: item[2] for item in conditions if item[0] == "==" and _is_size(item[2])}
    return len({equal.get(("size", *place), ("size", *place)) for place in places}) == 1


def _is_size(expression: Expression) -> bool:
    return isinstance(expression, tuple) and expression[0] == "size"


def _resized(
    shapes: Sequence[tuple[int, ...]], places: Sequence[tuple[int, int]], size: int
) -> list[tuple[int, ...]]:
    return [
        tuple(size if (slot, axis) in places else old for axis, old in enumerate(shape))
        for slot, shape in enumerate(shapes)
    ]
