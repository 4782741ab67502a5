"""Picking elements by indices, and adding them back. Each is the other's gradient."""

import enum
import math
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from lamella.core.array import Array, Spec
from lamella.core.dtypes import FLOAT64, INT64, Buffer, Shape
from lamella.core.errors import IndexingError
from lamella.core.execute import call
from lamella.core.op import Backward, Gradients, Op, Outputs
from lamella.primitives.segments import OverCount, Reaches, WhereReached


class Role(enum.IntEnum):
    """What the numbers that pick are to the user. Native kernels know them by these values."""

    #: From the end, if negative.
    INDEX = 0
    EMBEDDING_ID = 1
    SEGMENT_ID = 2
    #: An index that may not be negative.
    POSITION = 3

    def refusal(self, value: object, extent: int, sample: int) -> IndexingError:
        if self in (Role.INDEX, Role.POSITION):
            return IndexingError(f"index {value} is out of range for an axis of extent {extent}")
        wanted = f"whole numbers from 0 to {extent - 1} as ids, got {value!s}"
        if self is Role.SEGMENT_ID:
            return IndexingError(f"{extent} segments take {wanted}")
        return IndexingError(
            f"an embedding of {extent} rows takes {wanted} in sample {sample} of the batch; "
            "ids must not be rescaled, and the count must be above the largest"
        )

    def positions(self, indices: Buffer, extent: int) -> Buffer:
        """The indices as int64 from 0 up to `extent`, or the refusal of the first bad one."""
        values = indices.astype(FLOAT64) if indices.dtype.kind == "f" else indices
        valid = (values >= (-extent if self is Role.INDEX else 0)) & (values < extent)
        if indices.dtype.kind == "f":
            valid &= values == np.floor(values)
        if not valid.all():
            place = np.unravel_index(np.argmin(valid), indices.shape)
            raise self.refusal(indices[place], extent, int(place[0]) if place else 0)
        positions = indices.astype(INT64)
        return np.where(positions < 0, positions + extent, positions)


@dataclass(frozen=True)
class Gather(Op):
    """(x, *indices): each element of the result is one of x.

    Each axis of x either runs along an axis of the result, or has an array of indices that picks
    a position on it. Whatever lies on one axis of the result broadcasts. Indices may be floats,
    as all of a model's inputs are, and get no gradient.
    """

    #: For each axis of x, the result's axis that it runs along, or None if it is picked on.
    axes: tuple[int | None, ...]
    #: The result's axes that the indices run along, in rising order. An array of indices with
    #: fewer axes has the last of them.
    along: tuple[int, ...]
    role: Role = Role.INDEX
    can_refuse = True

    @classmethod
    def along_axis(cls, ndim: int, axis: int, role: Role = Role.INDEX) -> "Gather":
        """As `np.take_along_axis`."""
        return cls(tuple(None if n == axis else n for n in range(ndim)), tuple(range(ndim)), role)

    @classmethod
    def of_rows(cls, ndim: int, index_ndim: int, role: Role = Role.INDEX) -> "Gather":
        """As `x[indices]`."""
        rest = range(index_ndim, index_ndim + ndim - 1)
        return cls((None, *rest), tuple(range(index_ndim)), role)

    @property
    def ndim(self) -> int:
        """That of the result."""
        return len({*self.axes, *self.along} - {None})

    @property
    def picked(self) -> list[int]:
        """The axis of x that each array of indices picks on."""
        return [axis for axis, target in enumerate(self.axes) if target is None]

    @property
    def needs_inputs(self) -> Mapping[int, tuple[int, ...]]:  # type: ignore[override]
        return {0: tuple(range(1, 1 + self.axes.count(None)))}

    def spread(self, index_shape: Shape) -> Shape:
        """The shape of an array of indices, with as many axes as the result has."""
        shape = [1] * self.ndim
        for axis, extent in zip(self.along[::-1], index_shape[::-1], strict=False):
            shape[axis] = extent
        return tuple(shape)

    def infer(self, x: Spec, *indices: Spec) -> Sequence[Spec]:
        shape = [1] * self.ndim
        extents = [*zip(self.axes, x.shape, strict=True)]
        for index in indices:
            extents += zip(self.along[::-1], index.shape[::-1], strict=False)
        for axis, extent in extents:
            if axis is None or extent == 1:
                continue
            if shape[axis] not in (1, extent):
                found = " and ".join(str(index.shape) for index in indices)
                raise IndexingError(
                    f"cannot index shape {x.shape}: indices of shape {found} do not broadcast"
                )
            shape[axis] = extent
        return [Spec(tuple(shape), x.dtype)]

    def key(self, shape: Shape, indices: Sequence[Buffer]) -> tuple[Buffer, ...]:
        """The checked NumPy key that does the same to an array of this shape."""
        given, parts = iter(indices), []
        for target, extent in zip(self.axes, shape, strict=True):
            if target is None:
                index = next(given)
                parts.append(self.role.positions(index, extent).reshape(self.spread(index.shape)))
            else:
                line = [extent if axis == target else 1 for axis in range(self.ndim)]
                parts.append(np.arange(extent).reshape(line))
        return tuple(parts)

    def compute(self, out: Outputs, x: Buffer, *indices: Buffer) -> None:
        if all(index.size for index in indices):
            out[0][...] = x[self.key(x.shape, indices)]

    def kept_axis(self, operand: int, axis: int, before: Shape, after: Shape) -> int | None:
        if operand:
            return self.along[axis - len(before)]
        # Along one axis, the picks take the place of what they are picked from.
        return axis if len(self.along) == len(before) and axis not in self.axes else self.axes[axis]

    def gradient(self, step: Backward) -> Gradients:
        if not step.wanted[0]:
            return []
        return [call(ScatterAdd(self, step.specs[0].shape), step.grad, *_indices(step))]


@dataclass(frozen=True)
class Scatter(Op):
    """(values, *indices): each value goes to where `gather` would take it from in this shape."""

    gather: Gather
    shape: Shape
    can_refuse = True

    def infer(self, values: Spec, *indices: Spec) -> Sequence[Spec]:
        return [Spec(self.shape, values.dtype)]

    @abstractmethod
    def combined(self, places: Buffer, values: Buffer, count: int) -> Buffer:
        """The flat result, of `count` elements, from flat values and the place of each."""

    def compute(self, out: Outputs, values: Buffer, *indices: Buffer) -> None:
        if not all(index.size for index in indices):
            return out[0].fill(0)
        key = self.gather.key(self.shape, indices)
        flat = sum(part * math.prod(self.shape[axis + 1 :]) for axis, part in enumerate(key))
        places = np.broadcast_to(flat, values.shape).ravel()
        out[0][...] = self.combined(places, values.ravel(), out[0].size).reshape(self.shape)

    def kept_axis(self, operand: int, axis: int, before: Shape, after: Shape) -> int | None:
        own = self.gather.along[axis - len(before)] if operand else axis
        return self.gather.axes.index(own) if own in self.gather.axes else None


class ScatterAdd(Scatter):
    """The sum of the values that meet in each place."""

    @property
    def needs_inputs(self) -> Mapping[int, tuple[int, ...]]:  # type: ignore[override]
        return self.gather.needs_inputs

    def combined(self, places: Buffer, values: Buffer, count: int) -> Buffer:
        if values.dtype.kind == "f":
            return np.bincount(places, values, count)
        result = np.zeros(count, values.dtype)  # `bincount` would round large integers.
        np.add.at(result, places, values)
        return result

    def gradient(self, step: Backward) -> Gradients:
        return [call(self.gather, step.grad, *_indices(step))] if step.wanted[0] else []


class ScatterMax(Scatter):
    """The largest of the values that meet in each place, or 0. Ties share the gradient equally."""

    needs_outputs = (0,)

    @property
    def needs_inputs(self) -> Mapping[int, tuple[int, ...]]:  # type: ignore[override]
        return {0: (0, *self.gather.needs_inputs[0])}

    def combined(self, places: Buffer, values: Buffer, count: int) -> Buffer:
        result = np.zeros(count, values.dtype)
        result[places] = -np.inf
        np.maximum.at(result, places, values)
        return result

    def gradient(self, step: Backward) -> Gradients:
        if not step.wanted[0]:
            return []
        indices = _indices(step)
        reached = call(Reaches(), step.inputs[0], call(self.gather, step.outputs[0], *indices))
        ties = call(ScatterAdd(self.gather, self.shape), reached, *indices)
        shares = call(self.gather, call(OverCount(), step.grad, ties), *indices)
        return [call(WhereReached(), reached, shares)]


def _indices(step: Backward) -> list[Array]:
    return [step.inputs[slot] for slot in range(1, len(step.specs))]
