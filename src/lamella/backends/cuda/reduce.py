"""Sums and extrema, and the partial sums that other adapters share."""

import math
from collections.abc import Sequence
from typing import Any

from lamella.backends.cuda.binding import adapts, launch, offer, real_type
from lamella.backends.cuda.memory import Scratch, strides_of
from lamella.backends.cuda.structs import Struct, walk
from lamella.core.backend import BoundLaunch, Kernel, Request
from lamella.core.dtypes import FLOAT64, Buffer, DType, Shape
from lamella.core.op import Copy
from lamella.primitives.reduce import Extremum, Sum
from lamella.primitives.update import AddSquares

# Enough items to fill a GPU, and the most parts that one item adds up.
_ITEMS, _FAN_IN = 2**17, 64


class Partials:
    """Sums over `rows` for each of `columns`, in `lanes` kinds: see `Cut` in kernels/common.cuh.

    The cut depends on the shape alone, so the bits do too. An item takes at least `grain` rows.
    """

    def __init__(
        self, scratch: Scratch, real: DType, rows: int, columns: int, lanes: int = 1, grain: int = 8
    ) -> None:
        self.parts = max(min(rows // grain, _ITEMS // columns), 1)
        self._real, self._rows, self._columns, self._width = real, rows, columns, lanes * columns
        self.sums = scratch.take((self.parts * self._width,), FLOAT64)

    def cut(self, parts: int) -> Struct:
        return parts, self._rows, self._columns

    def gathering(self, name: str, memory: Any, *arguments: Any) -> BoundLaunch:
        """The kernel that makes the parts."""
        count, cut = self.parts * self._columns, self.cut(self.parts)
        return launch(name, self._real, count, cut, self.sums(memory), *arguments)

    def folding(self, memory: Any, most: int) -> tuple[list[BoundLaunch], int]:
        """The launches that leave at most so many parts, and how many they leave."""
        parts, launches = self.parts, []
        while parts > most:
            total, parts = parts * self._width, -(-parts // _FAN_IN)
            count = parts * self._width
            launches.append(launch("fold_parts", self._real, count, total, self.sums(memory)))
        return launches, parts

    def finishing(self, name: str, memory: Any, *arguments: Any) -> list[BoundLaunch]:
        """Ends in the kernel that adds up the last parts, with an item for each column."""
        launches, parts = self.folding(memory, _FAN_IN)
        cut, sums = self.cut(parts), self.sums(memory)
        return [*launches, launch(name, self._real, self._columns, cut, sums, *arguments)]


def rows_and_columns(shape: Shape, axes: Sequence[int]) -> tuple[int, int]:
    rows = math.prod(shape[axis] for axis in axes)
    return rows, math.prod(shape) // rows


def kept_and_summed(
    shape: Sequence[int], strides: Sequence[int], axes: Sequence[int]
) -> tuple[Struct, Struct]:
    """The walks over the other axes in row-major order, and over these in the order of memory."""
    others = [axis for axis in range(len(shape)) if axis not in axes]
    in_order = sorted(axes, key=lambda axis: -strides[axis])
    return walk(shape, strides, others), walk(shape, strides, in_order)


def summing(
    partials: Partials, memory: Any, x: Buffer, axes: Sequence[int], sums: Buffer
) -> list[BoundLaunch]:
    walks = kept_and_summed(x.shape, strides_of(x), axes)
    return [
        partials.gathering("sum_parts", memory, x, *walks, False),
        *partials.finishing("finish_sums", memory, sums, None),
    ]


def extremum(x: Buffer, axes: Sequence[int], largest: bool, result: Buffer) -> BoundLaunch:
    rows, columns = rows_and_columns(x.shape, axes)
    walks = kept_and_summed(x.shape, strides_of(x), axes)
    return launch("extremum", x.dtype, columns, rows, largest, x, *walks, result)


@adapts(Sum)
def _sum(request: Request, op: Sum) -> Kernel:
    x, real, scratch = request.inputs[0], real_type(*request.outputs), Scratch()
    partials = Partials(scratch, real, *rows_and_columns(x.shape, op.axes))

    def bind(inputs: Any, outputs: Any, memory: Any) -> list[BoundLaunch]:
        return summing(partials, memory, inputs[0], op.axes, outputs[0])

    return offer(request, bind, {0: None if x.dtype == real else Copy(real)}, scratch=scratch)


@adapts(AddSquares)
def _add_squares(request: Request, op: AddSquares) -> Kernel:
    x, scratch = request.inputs[0], Scratch()
    partials = Partials(scratch, real_type(x), x.size, 1)

    def bind(inputs: Any, outputs: Any, memory: Any) -> list[BoundLaunch]:
        walks = kept_and_summed(x.shape, strides_of(inputs[0]), range(len(x.shape)))
        return [
            partials.gathering("sum_parts", memory, inputs[0], *walks, True),
            *partials.finishing("add_to_total", memory, inputs[1], outputs[0]),
        ]

    return offer(request, bind, {0: None}, scratch=scratch)


@adapts(Extremum)
def _extremum(request: Request, op: Extremum) -> Kernel:
    real_type(*request.inputs)

    def bind(inputs: Any, outputs: Any, _: Any) -> list[BoundLaunch]:
        return [extremum(inputs[0], op.axes, op.largest, outputs[0])]

    return offer(request, bind, {0: None})
