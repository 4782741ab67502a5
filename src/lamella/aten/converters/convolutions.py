"""Convolutions and their transposes."""

from typing import Any

from lamella import ops
from lamella.aten.converters.windows import on_batch
from lamella.aten.recipes import Bordered, recipe_of
from lamella.aten.table import converts
from lamella.aten.values import require_floats
from lamella.autograd.variable import Variable
from lamella.core.checks import Ints
from lamella.primitives.window import per_axis


@converts(*(f"conv{rank}d.{overload}" for rank in (1, 2, 3) for overload in ("default", "padding")))
def _conv(
    x: Variable, w: Variable, b: Any, stride: Ints, padding: Any, dilation: Ints, groups: int
) -> Variable:
    require_floats(x, w, b)
    rank, padding = w.ndim - 2, 0 if padding == "valid" else padding
    if isinstance(recipe := recipe_of(x), Bordered) and not isinstance(padding, str):
        source, sides = recipe
        given = zip(sides[-rank:], per_axis("padding", padding, rank, 0), strict=True)
        if not any(map(any, sides[:-rank])) and source.size:
            x, padding = source, [(before + own, after + own) for (before, after), own in given]
    settings: Any = {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}
    return on_batch(x, rank, lambda batch: ops.conv(batch, w, b, **settings))


@converts("conv_transpose1d", "conv_transpose2d.input", "conv_transpose3d.input")
def _conv_transpose(x: Variable, w: Variable, b: Variable | None, *given: Any) -> Variable:
    require_floats(x, w, b)
    names = ("stride", "padding", "output_padding", "groups", "dilation")
    settings = dict(zip(names, given, strict=True))
    return on_batch(x, w.ndim - 2, lambda batch: ops.conv_transpose(batch, w, b, **settings))


@converts("convolution")
def _either(x: Variable, w: Variable, b: Variable | None, *given: Any) -> Variable:
    stride, padding, dilation, transposed, output_padding, groups = given
    if transposed:
        return _conv_transpose(x, w, b, stride, padding, output_padding, groups, dilation)
    return _conv(x, w, b, stride, padding, dilation, groups)
