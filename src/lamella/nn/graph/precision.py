"""The part of a float32 graph that computes in float64, so that values are scaled before rounding.

float32 holds a time stamp only to the nearest two minutes. A transform that was fitted to such
values says that it `needs_float64`, and so do the layers without weights that lead to it.
"""

from collections.abc import Sequence, Set

from lamella.autograd.variable import Variable, converted
from lamella.core.dtypes import FLOAT32, FLOAT64, DType
from lamella.nn.symbol import Symbol


class Float64Part:
    def __init__(self, calls: Sequence[Symbol]) -> None:
        self._calls = calls
        self._transforms = [
            (call, layer)
            for call in calls
            for _, layer in call.layer.walk()
            if hasattr(type(layer), "needs_float64")
        ]
        self._found: tuple[list[Symbol], frozenset[Symbol]] = ([], frozenset())

    def symbols(self) -> frozenset[Symbol]:
        """Its inputs and calls, for the transforms as they are fitted now."""
        starts = [call for call, layer in self._transforms if layer.needs_float64]
        if starts != self._found[0]:
            self._found = starts, self._leading_to(starts)
        return self._found[1]

    def _leading_to(self, starts: Sequence[Symbol]) -> frozenset[Symbol]:
        found = set(starts)
        for call in reversed(self._calls):
            if call in found:
                found.update(
                    p for p in call.parents if not (p.layer and p.layer.existing_parameters())
                )
        return frozenset(found)


def dtype_of(symbol: Symbol, part: Set[Symbol], usual: DType = FLOAT32) -> DType:
    return FLOAT64 if symbol in part else usual


def in_dtype_of(symbol: Symbol, part: Set[Symbol], x: Variable) -> Variable:
    return converted(x, dtype_of(symbol, part)) if x.dtype.kind == "f" else x
