"""What layers with a sliding window share: free lengths, their geometry, and padded samples."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

from lamella.autograd.variable import Variable, apply
from lamella.core import checks
from lamella.core.dtypes import Shape
from lamella.core.errors import ShapeError, StateError
from lamella.nn.masks import Mask
from lamella.nn.signatures import is_built_in
from lamella.nn.symbol import SampleShape
from lamella.primitives.steps import PaddedSources, TakeSteps, WindowMask
from lamella.primitives.window import Padding, Window, padding_setting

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
    x: Variable,
    mask: Mask,
    window: Window,
    padding: Padding,
    mode: str = "constant",
    fill: float = 0,
) -> tuple[Variable, Padding]:
    """Pads time at each sample's own ends, by a mode of `np.pad`, whose constant is `fill`.

    Also gives the padding that is left to do, on the other axes.
    """
    stride, reach = window.stride[0], window.reach[0]
    length = (window.output[0] - 1) * stride + reach
    if padding_setting(padding) == "same":
        op = PaddedSources(length, mode, (reach - 1) // 2, reach // 2, stride)
    else:
        op = PaddedSources(length, mode, window.before[0], window.after[0])
    padded = apply(TakeSteps(mask.axis, fill), x, apply(op, mask.values))
    return padded, ((0, 0), *Geometry.of(window).padding[1:])


def follows_window(layer: Any, mask: Mask) -> bool:
    """Whether a layer's window alone decides its mask, as it may not in a subclass."""
    return mask.values.ndim == 2 and is_built_in(layer.forward) and is_built_in(layer.output_shape)


def sliding_mask(layer: Any, mask: Mask, window: Window, ceil_mode: bool = False) -> Mask:
    """The mask of a window's results, of which each sample has as many as it would alone."""
    stride, reach, padding = window.stride[0], window.reach[0], padding_setting(layer.padding)
    plus, exact = stride - 1, padding == "strict"
    if padding != "same":
        plus = window.before[0] + window.after[0] - reach + stride
        if ceil_mode and not exact:  # A window may run over the end, but none starts beyond it.
            plus = min(plus, window.before[0]) + stride - 1
    fault = f"the kernel {window.kernel} with padding {layer.padding!r} is larger than that"
    if exact:
        fault += f", or with stride {window.stride} would leave some unread"
    fault += "; use more padding, a smaller kernel or a larger input"
    return resized_mask(layer, mask, WindowMask(window.output[0], 1, plus, stride, exact, fault))


def transposed_mask(layer: Any, mask: Mask, window: Window) -> Mask:
    """The same for a transposed convolution."""
    stride, length = window.stride[0], window.input[0]
    fault = f"padding {layer.padding!r} leaves no output for kernel {window.kernel}"
    plus = length - window.output[0] * stride
    return resized_mask(layer, mask, WindowMask(length, stride, plus, 1, False, fault))


def resized_mask(layer: Any, mask: Mask, op: WindowMask) -> Mask:
    """Puts the layer and the sample in front of the op's complaint."""
    if mask.packed and (op.times, op.plus, op.per) == (1, 0, 1):
        return mask.active()
    label = f"layer {layer.name!r} ({type(layer).__name__})" if layer.name else f"layer {layer!r}"
    op = replace(op, complaint=f"{label}: a sample has {{}} real step(s): {op.complaint}")
    return mask.replace(values=apply(op, mask.values)).active()
