"""Which cells on one side of a sliding window meet which on the other."""

from dataclasses import astuple, replace

from lamella.core.dtypes import Shape
from lamella.parallel.placement import SPACE, Grid, Region, Split
from lamella.primitives.window import Window


def inputs_read(window: Window, outputs: Region) -> Region:
    """Along each spatial axis, the span of the inputs that these outputs read."""
    return tuple(
        range(max(cells[0] * stride - before, 0), min(cells[-1] * stride - before + reach, size))
        for cells, stride, before, reach, size in zip(
            outputs, window.stride, window.before, window.reach, window.input, strict=True
        )
    )


def outputs_reading(window: Window, inputs: Region) -> Region:
    """Along each spatial axis, the outputs whose windows span any of these inputs."""
    return tuple(
        range(
            max((cells[0] + before - reach) // stride + 1, 0),
            min((cells[-1] + before) // stride + 1, size),
        )
        for cells, stride, before, reach, size in zip(
            inputs, window.stride, window.before, window.reach, window.output, strict=True
        )
    )


def window_between(window: Window, inputs: Region, outputs: Region) -> Window:
    """The window from just these inputs to just these outputs. All else counts as padding."""
    before = tuple(
        padding + source[0] - target[0] * stride
        for padding, source, target, stride in zip(
            window.before, inputs, outputs, window.stride, strict=True
        )
    )
    after = tuple(
        padding if source[-1] == size - 1 else 0
        for padding, source, size in zip(window.after, inputs, window.input, strict=True)
    )
    return replace(
        window,
        input=tuple(map(len, inputs)),
        output=tuple(map(len, outputs)),
        before=before,
        after=after,
    )


def along(window: Window, axis: int) -> Window:
    """The window of one spatial axis alone."""
    return Window(*(each[axis : axis + 1] for each in astuple(window)))


def space_splits(grid: Grid, *sizes: Shape) -> tuple[Split | None, ...]:
    """An axis with fewer cells than ranks is too small to split."""
    smallest = [min(extents) for extents in zip(*sizes, strict=True)]
    return tuple(
        Split(SPACE[axis]) if axis < len(SPACE) and extent >= grid.extents[SPACE[axis]] else None
        for axis, extent in enumerate(smallest)
    )
