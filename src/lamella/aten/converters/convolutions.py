"""Convolutions."""

from typing import Any

from lamella import ops
from lamella.aten.table import converts
from lamella.autograd.variable import Variable


@converts("conv1d", "conv2d", "conv3d")
def _conv(
    x: Variable, w: Variable, b: Any, stride: Any, padding: Any, dilation: Any, groups: int
) -> Variable:
    return ops.conv(x, w, b, stride=stride, padding=padding, dilation=dilation, groups=groups)
