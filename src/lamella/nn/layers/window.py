"""What layers with a sliding window share: free lengths, their geometry, and padded samples."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from lamella.autograd.variable import Variable
from lamella.core import checks
from lamella.core.dtypes import Buffer, Shape
from lamella.core.errors import ShapeError, StateError
from lamella.nn.masks import Mask
from lamella.nn.symbol import SampleShape
from lamella.primitives.window import Padding, Window

# Stands for a free length. It is longer than any kernel can be.
_LONG = 2**62


def check_spatial(shape: SampleShape) -> int:
    """The channels of a sample that has spatial axes."""
    if len(shape) < 2 or not shape[0]:
        raise ShapeError(
            f"it wants samples of shape (channels, *space), got {shape}; "
            "a signal with one channel has shape (1, length)"
        )
    return shape[0]


def infer_sizes(
    sizes: SampleShape, rule: Callable[[Shape, Padding], Shape], padding: Padding
) -> SampleShape:
    """Applies a size rule. What a free length must satisfy is checked when it is known."""
    if None in sizes and isinstance(padding, str) and padding == "strict":
        padding = "valid"
    try:
        result = rule(tuple(_LONG if size is None else size for size in sizes), padding)
    except ShapeError as error:
        raise ShapeError(str(error).replace(str(_LONG), "None")) from None
    return tuple(None if size is None else new for size, new in zip(sizes, result, strict=True))


class Geometry(NamedTuple):
    """A layer's window, with a value for each spatial axis. `padding` holds (before, after)."""

    kernel: Shape
    stride: Shape
    dilation: Shape
    padding: tuple[tuple[int, int], ...]

    @classmethod
    def of(cls, window: Window) -> "Geometry":
        pairs = tuple(zip(window.before, window.after, strict=True))
        return cls(window.kernel, window.stride, window.dilation, pairs)


def built_sizes(layer: Any) -> Shape:
    """The spatial sizes that a layer was built for. A free one is a multiple of every stride."""
    if not layer.built:
        raise StateError(f"{layer!r} has no geometry until it is built by a call")
    whole = math.prod(checks.integers("stride", layer.stride)) * 2**20
    return tuple(size or whole for size in layer.input_shapes[0][1:])


def pad_each_sample(
    x: Variable, mask: Mask, window_at: Callable[[Shape], Window], mode: Any = None, fill: float = 0
) -> tuple[Variable, Padding]:
    """Pads time at each sample's own ends, by a mode of `np.pad` or with `fill`.

    Also gives the padding that is left to do, on the other axes.
    """

    def sources(count: int) -> Buffer:
        own = window_at((count, *x.shape[3:]))
        sides = (own.before[0], own.after[0])
        steps = np.arange(count)
        return np.pad(steps, sides, mode) if mode else np.pad(steps, sides, constant_values=-1)

    window = window_at(x.shape[2:])
    length = (window.output[0] - 1) * window.stride[0] + window.reach[0]
    return mask.take_steps(x, sources, length, fill), ((0, 0), *Geometry.of(window).padding[1:])
