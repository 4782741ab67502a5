"""Where the axes that are cut into tiles lie in a value, whatever reshapes it has been through."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from lamella.core.dtypes import Shape
from lamella.parallel.placement import Cells, Region

#: A range for each axis.
Box = tuple[range, ...]


def overlap(first: range, second: range) -> range:
    return range(max(first.start, second.start), min(first.stop, second.stop))


class NotLocalError(Exception):
    """An op needs all of a cut axis at once. `cut` is that axis' position among the cut ones."""

    def __init__(self, cut: int) -> None:
        self.cut = cut


class Digit(NamedTuple):
    """A cut axis has `length` cells. They lie within `axis`, after digits of `outer` values."""

    axis: int
    outer: int
    length: int


@dataclass(frozen=True)
class Form:
    """A digit for each cut axis, or None where the value is the same for all tiles along one."""

    shape: Shape
    digits: tuple[Digit | None, ...]

    def is_plain(self, cut: int) -> bool:
        """Whether this cut axis has an axis of the value to itself."""
        digit = self.digits[cut]
        return digit is None or digit.length == self.shape[digit.axis]

    @cached_property
    def plain(self) -> bool:
        return all(map(self.is_plain, range(len(self.digits))))

    @cached_property
    def _unfolding(self) -> tuple[Shape, dict[int, int]]:
        extents: list[int] = []
        places = {}
        for axis, extent in enumerate(self.shape):
            own = sorted((d.outer, d.length, n) for n, d in self.present() if d.axis == axis)
            if not own or own[0][0] > 1:
                extents.append(own[0][0] if own else extent)
            for _, length, cut in own:
                places[cut] = len(extents)
                extents.append(length)
        return tuple(extents), places

    @property
    def unfolded(self) -> Shape:
        """The shape in which each digit is an axis. A tile's part is a box only in this."""
        return self._unfolding[0]

    @property
    def places(self) -> dict[int, int]:
        """For each cut axis that it has, the axis of the unfolded shape."""
        return self._unfolding[1]

    def present(self) -> list[tuple[int, Digit]]:
        return [(cut, digit) for cut, digit in enumerate(self.digits) if digit]

    def box(self, cells: Sequence[range]) -> Box:
        """That of the unfolded shape which has these cells of the cut axes."""
        box = list(map(range, self.unfolded))
        for cut, place in self.places.items():
            box[place] = cells[cut]
        return tuple(box)

    def region(self, cells: Mapping[int, Cells] | Box) -> Region:
        """The same in the value's own axes. An axis that has several digits counts from 0."""
        region: list[Cells] = list(map(range, self.shape))
        for cut, (axis, _, length) in self.present():
            folded = range(len(region[axis]) // length * len(cells[cut]))
            region[axis] = cells[cut] if self.is_plain(cut) else folded
        return tuple(region)

    def reshaped(self, shape: Shape) -> "Form":
        """A digit takes in all that follows it in its new axis, up to the next digit.

        So its length may grow, as in a pixel shuffle, or shrink, as where patches are cut out.
        """
        starts = {n: math.prod(self.shape[: d.axis]) * d.outer for n, d in self.present()}
        edges = [math.prod(shape[:axis]) for axis in range(len(shape) + 1)]
        digits: list[Digit | None] = [None] * len(self.digits)
        for cut, old in self.present():
            start = starts[cut]
            if old.length == 1:
                raise NotLocalError(cut)  # It could lie in any axis of one cell.
            axis = max(axis for axis, edge in enumerate(edges) if edge <= start)
            end = min([edges[axis + 1], *(other for other in starts.values() if other > start)])
            length = end // start
            if start % edges[axis] or end % start or (length % old.length and old.length % length):
                raise NotLocalError(cut)
            digits[cut] = Digit(axis, start // edges[axis], length)
        return Form(shape, tuple(digits))
