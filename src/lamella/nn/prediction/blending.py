"""Overlapping windows, whose results are averaged with Gaussian weights, as in MONAI and nnU-Net.

It serves nets in which each result depends on the whole input, for which tiles cannot be exact.
"""

import functools
import itertools
import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from lamella.core.array import Spec
from lamella.core.dtypes import Buffer, Shape
from lamella.nn.prediction.sizes import Course, Sizes
from lamella.parallel.tiles.running import Reader, Share

_OVERLAP = 0.25
#: The Gaussian's width, as a share of the window, and its least weight.
_SIGMA, _LEAST_WEIGHT = 0.125, 1e-3


class _Line(NamedTuple):
    """Where the windows start along one axis of an output, and their length there."""

    axis: int
    starts: list[int]
    length: int


class Blending:
    """`specs` are those of the whole outputs for one sample, if they are known already."""

    def __init__(self, sizes: Sizes, window: Shape, specs: Sequence[Spec] | None) -> None:
        self._sizes, self._window = sizes, window
        self._parts = sizes.results(window)
        self.specs = list(specs or map(self._whole, self._parts, sizes.courses))
        self._starts = [self._starts_along(axis) for axis in range(len(window))]
        # The sums wait along the whole cross-section, so the axis with most windows is outermost.
        axes = [axis for axis, starts in enumerate(self._starts) if len(starts) > 1]
        self._axes = sorted(axes, key=lambda axis: -len(self._starts[axis]))
        self._lines = [
            [self._line(axis, part, courses[axis]) for axis in self._axes]
            for part, courses in zip(self._parts, sizes.courses, strict=True)
        ]

    def run(
        self, read: Reader, activate: Callable[[int, Buffer], Buffer], memory: int, batch: int
    ) -> Iterator[Share]:
        """The sums that wait for later windows take `memory` at most, if that can be done."""
        sections = list(itertools.product(*self._sections(memory)))
        runs = [[self._reaching(*each) for each in enumerate(own)] for own in sections]
        total, done = sum(math.prod(map(len, own)) for own in runs), 0
        weights = list(map(_weights, self._parts, self._sizes.courses))
        for section, own in zip(sections, runs, strict=True):
            sums = [(_Sums(lines, section), _Sums(lines, section)) for lines in self._lines]
            for place, results in self._windows(itertools.product(*own), read, batch):
                done += 1
                for slot, (values, (of_values, of_weights)) in enumerate(
                    zip(results, sums, strict=True)
                ):
                    values *= weights[slot]
                    block = of_values.add(place, values)
                    divisor = of_weights.add(place, weights[slot].copy())
                    if block is not None and divisor is not None:
                        region = list(map(range, block.shape))
                        for (axis, starts, _), at in zip(self._lines[slot], place, strict=True):
                            region[axis] = range(starts[at], starts[at] + block.shape[axis])
                        yield slot, tuple(region), activate(slot, block / divisor), done / total

    def _windows(
        self, places: Iterator[Shape], read: Reader, batch: int
    ) -> Iterator[tuple[Shape, list[Buffer]]]:
        shapes = self._sizes.shapes_at(self._window)
        while some := list(itertools.islice(places, batch)):
            inputs = [
                np.concatenate([read(slot, self._box(slot, shape, place)) for place in some])
                for slot, shape in enumerate(shapes)
            ]
            results = self._sizes.run(inputs, raw=True)
            for row, place in enumerate(some):
                yield place, [values[row : row + 1] for values in results]

    def _box(self, slot: int, shape: Shape, place: Shape) -> tuple[range, ...]:
        box = list(map(range, shape))
        if courses := self._sizes.inputs.get(slot):
            for axis, at in zip(self._axes, place, strict=True):
                own, scale = courses[axis]
                start = int(self._starts[axis][at] * scale)
                box[own] = range(start, start + shape[own])
        return tuple(box)

    def _whole(self, part: Spec, courses: Sequence[Course | None]) -> Spec:
        shape = list(part.shape)
        for course, length, window in zip(courses, self._sizes.size, self._window, strict=True):
            if course:
                shape[course.axis] += math.ceil((length - window) * course.scale)
        return Spec(tuple(shape), part.dtype)

    def _starts_along(self, axis: int) -> list[int]:
        """They fall on whole cells of every input and output, and the last ends with the sample."""
        outputs = [
            (course.scale, part.shape[course.axis], spec.shape[course.axis])
            for part, spec, courses in zip(
                self._parts, self.specs, self._sizes.courses, strict=True
            )
            if (course := courses[axis])
        ]
        scales = [own[axis].scale for own in self._sizes.inputs.values()]
        grain = math.lcm(*(x.denominator for x in (*scales, *(scale for scale, *_ in outputs))))
        last = max((math.ceil((whole - own) / scale) for scale, own, whole in outputs), default=0)
        if last <= 0:
            return [0]
        interval = int(min(own / scale for scale, own, _ in outputs) * (1 - _OVERLAP))
        last += -last % grain
        return [*range(0, last, max(interval - interval % grain, grain)), last]

    def _line(self, axis: int, part: Spec, course: Course | None) -> _Line:
        assert course is not None
        starts = [int(start * course.scale) for start in self._starts[axis]]
        return _Line(course.axis, starts, part.shape[course.axis])

    def _sections(self, memory: int) -> list[list[range]]:
        """For each axis, runs of windows. Those at a section's lower edge are run again for it."""
        counts = [len(self._starts[axis]) for axis in self._axes]
        lengths = list(counts)
        # A window's worth for each window across: the last may overlap nearly all of its neighbour.
        each = sum(part.nbytes * (1 + 1 / part.shape[1]) for part in self._parts)
        while len(counts) > 1 and max(lengths[1:]) > 1 and each * math.prod(lengths[1:]) > memory:
            longest = lengths.index(max(lengths[1:]), 1)
            lengths[longest] = -(-lengths[longest] // 2)
        return [
            [range(start, min(start + length, count)) for start in range(0, count, length)]
            for count, length in zip(counts, lengths, strict=True)
        ]

    def _reaching(self, position: int, section: range) -> range:
        """The windows that reach into a section's share of the outputs."""
        starts, length = self._starts[self._axes[position]], self._window[self._axes[position]]
        edge = starts[section.start]
        return range(next(n for n, x in enumerate(starts) if x + length > edge), section.stop)


class _Sums:
    """Adds windows up, one axis after another, and holds only what later windows overlap."""

    def __init__(self, lines: Sequence[_Line], section: Sequence[range]) -> None:
        self._lines, self._section = lines, section
        self._waiting: dict[Hashable, Buffer] = {}

    def add(self, place: Shape, values: Buffer) -> Buffer | None:
        """The finished sums, from this window's start to the next ones'. It writes to `values`."""
        for position, (axis, starts, length) in reversed(list(enumerate(self._lines))):
            at, before = place[position], (slice(None),) * axis
            if (earlier := self._waiting.pop((position, place), None)) is not None:
                values[*before, : earlier.shape[axis]] += earlier
            own = starts[at + 1] - starts[at] if at + 1 < len(starts) else length
            if at + 1 < self._section[position].stop:
                following = (*place[:position], at + 1, *place[position + 1 :])
                self._waiting[position, following] = values[*before, own:].copy()
            if at < self._section[position].start:
                return None
            values = values[*before, :own]
        return values


def _weights(part: Spec, courses: Sequence[Course | None]) -> Buffer:
    bells = [np.ones((1,) * len(part.shape))]
    for axis, _ in filter(None, courses):
        length = part.shape[axis]
        distances = (np.arange(length) - (length - 1) / 2) / (_SIGMA * length)
        bells.append(np.exp(-(distances**2) / 2).reshape(-1, *(1,) * (len(part.shape) - axis - 1)))
    weights: Buffer = np.maximum(functools.reduce(np.multiply, bells), _LEAST_WEIGHT)
    return weights.astype(part.dtype)
