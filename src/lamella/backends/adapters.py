"""What the back ends share. An *adapter* answers a request for one type of op with a kernel."""

from collections.abc import Callable, Iterable
from typing import Any

from lamella.core.backend import Kernel, Request
from lamella.core.dtypes import Shape
from lamella.core.layout import element_strides, row_major
from lamella.core.op import Op
from lamella.primitives.dropout import Dropout

Adapter = Callable[[Request, Any], Kernel]


class _DeclinedError(Exception):
    """An adapter has no kernel for this request."""


def require(condition: object) -> None:
    """Unless this holds, the adapter declines: the GPU in favour of the CPU, and that of NumPy."""
    if not condition:
        raise _DeclinedError


class Adapters(dict[type[Op], Adapter]):
    """Those of one back end, by the type of op, or else by its nearest base class."""

    def register(self, *kinds: type) -> Callable[[Adapter], Adapter]:
        def decorate(adapter: Adapter) -> Adapter:
            self.update(dict.fromkeys(kinds, adapter))
            return adapter

        return decorate

    def select(self, request: Request) -> Kernel | None:
        kind = type(request.op)
        adapter = self.get(kind) or next(
            (self[base] for base in kind.__mro__ if base in self), None
        )
        specs = (*request.inputs, *request.outputs)
        if adapter is None or not all(spec.size for spec in specs if spec):
            return None
        try:
            return adapter(request, request.op)
        except _DeclinedError:
            return None


def merged_axes(axes: Iterable[Shape]) -> list[Shape]:
    """The fewest axes that visit the same elements. Each is (extent, *strides), outermost first."""
    merged: list[Shape] = []
    for extent, *strides in axes:
        if extent == 1:
            continue
        if merged and merged[-1][1:] == tuple(stride * extent for stride in strides):
            extent *= merged.pop()[0]
        merged.append((extent, *strides))
    return merged


def broadcast_strides(shape: Shape, strides: Shape, ndim: int) -> Shape:
    """An array's step along each axis of a larger shape, to which it is broadcast."""
    steps = (0 if extent == 1 else step for extent, step in zip(shape, strides, strict=True))
    return (0,) * (ndim - len(shape)) + tuple(steps)


def dropout_counters(op: Dropout, shape: Shape) -> tuple[int, Shape]:
    """The first element's counter, and its step along each axis."""
    # On ranks, an element's counter is its index in the whole array.
    require(all(isinstance(cells, range) for cells in op.part))
    steps = element_strides(op.whole or shape, row_major(len(shape)))
    return sum(cells[0] * step for cells, step in zip(op.part, steps, strict=False)), steps
