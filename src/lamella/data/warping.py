"""Resampling an image or a volume through a turn, a scaling and a smooth displacement."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from lamella.backends.cpu import machine, runtime
from lamella.core.dtypes import FLOAT32, Buffer, Shape
from lamella.data.columns import Box

#: The kernel always sees so many axes.
MOST_AXES = 3


@dataclass(frozen=True, eq=False)
class Warp:
    """Cell p of the result comes from the position `matrix @ p + offset + displacement(p)`."""

    shape: Shape
    matrix: Buffer
    offset: Buffer
    #: (axes, *knots): the coefficients of a cubic B-spline over the result, in the source's cells.
    displacement: Buffer | None = None

    def box(self, extents: Shape) -> Box:
        """The part of a source of these extents that it reads. It is never empty."""
        reach = self.matrix * np.subtract(self.shape, 1)
        low, high = self.offset + reach.clip(max=0).sum(1), self.offset + reach.clip(min=0).sum(1)
        if self.displacement is not None:  # A B-spline stays between its coefficients.
            each = self.displacement.reshape(len(low), -1)
            low, high = low + each.min(1), high + each.max(1)
        first = np.clip(np.floor(low), 0, np.subtract(extents, 1)).astype(int)
        end = np.clip(np.ceil(high) + 1, first + 1, extents).astype(int)
        return tuple(map(slice, first.tolist(), end.tolist()))

    def apply(self, values: Buffer, box: Box, *, nearest: bool, fill: float | None) -> Buffer:
        """From (channels, ...) of that box. Interpolation gives float32.

        Outside the source lies `fill` or, if that is None, its nearest cell.
        """
        source = np.ascontiguousarray(
            values, values.dtype.newbyteorder("=") if nearest else FLOAT32
        )
        result = np.empty((len(source), *self.shape), source.dtype)
        absent, (varying, basis) = MOST_AXES - len(self.shape), self._terms
        factors = varying.astype(FLOAT32)
        # Relative to the box, since float32 is too coarse for a position in a large scan.
        start = self.offset - [part.start for part in box]
        factors[:, absent:, 0] = varying[:, absent:, 0] + start
        settings: dict[str, list[int]] = {
            "channels": [len(source)],
            "extents": [1] * absent + list(source.shape[1:]),
            "rows": [len(factors)],
            "terms": [len(basis)],
            "width": [self.shape[-1]],
            "fills": [fill is not None],
        }
        name = f"warp_nearest_{source.itemsize}" if nearest else "warp_linear"
        # Past the cache of kernels, which a new size for each patch would only flush.
        kernel = runtime.make_kernel(*machine.current(), name, settings)
        outside = None if fill is None else np.array([fill], source.dtype)
        kernel.bind([source, factors, basis, outside, result], None)()
        return result

    @cached_property
    def _terms(self) -> tuple[Buffer, Buffer]:
        """(rows, 3, terms) and (terms, width), whose product is the positions less the offset."""
        *outer, width = self.shape
        dims, rows = len(self.shape), int(np.prod(outer))
        basis = [np.ones((1, width)), np.arange(width)[None]]
        # einsum, as a matrix product would wake the threads of NumPy's BLAS.
        starts = np.einsum("ab,br->ra", self.matrix[:, :-1], np.indices(outer).reshape(-1, rows))
        factors = [starts[..., None], np.broadcast_to(self.matrix[:, -1:], (rows, dims, 1))]
        if (field := self.displacement) is not None:
            for axis, extent in enumerate(outer, 1):
                weights = _spline(field.shape[axis], extent)
                field = np.einsum("k...,kn->n...", np.moveaxis(field, axis, 0), weights)
                field = np.moveaxis(field, 0, axis)
            factors.append(field.reshape(dims, rows, -1).swapaxes(0, 1))
            basis.append(_spline(field.shape[-1], width))
        padded = np.zeros((rows, MOST_AXES, sum(map(len, basis))))
        np.concatenate(factors, axis=2, out=padded[:, MOST_AXES - dims :])
        return padded, np.concatenate(basis, dtype=FLOAT32)


def _spline(knots: int, cells: int) -> Buffer:
    """(knots, cells). The cells reach from the second knot to the last but one."""
    distance = abs(np.linspace(1, knots - 2, cells) - np.arange(knots)[:, None])
    weights: Buffer = ((2 - distance).clip(0) ** 3 - 4 * (1 - distance).clip(0) ** 3) / 6
    return weights
