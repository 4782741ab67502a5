"""Convolution, transposed convolution and the dense product."""

from contextlib import AbstractContextManager
from contextvars import ContextVar
from typing import Any

from lamella.autograd.variable import Variable, apply
from lamella.core import checks
from lamella.core.checks import Ints
from lamella.core.errors import ShapeError
from lamella.core.scoped import Scope
from lamella.ops.arrays import as_float, as_floats
from lamella.ops.resample import pad
from lamella.primitives.conv import ALGORITHMS, Conv, ConvGeometry, ConvTranspose
from lamella.primitives.resample import PADDING_MODES
from lamella.primitives.window import Padding, Window, sliding_window, transposed_window

_precision = ContextVar("lamella_precision", default="float32")


def products_in(precision: str) -> AbstractContextManager[None]:
    """Marks the convolutions that are made within. Their gradients follow the mark."""
    return Scope(_precision, precision)


def conv(
    x: Any,
    w: Any,
    b: Any = None,
    *,
    stride: Ints = 1,
    padding: Padding = 0,
    dilation: Ints = 1,
    groups: int = 1,
    padding_mode: str = "zeros",
    algorithm: str = "auto",
) -> Variable:
    """Cross-correlates x (batch, in, *space) with w (out, in / groups, *kernel), and adds b (out,).

    Each axis of size n gives (n + before + after - dilation * (kernel - 1) - 1) // stride + 1.
    """
    x, w, b = _operands("conv", x, w, b)
    groups = check_groups(x.shape[1], w.shape[0], groups)
    if x.shape[1] != w.shape[1] * groups:
        raise ShapeError(
            f"conv: weights {w.shape} in {groups} group(s) want {w.shape[1] * groups} "
            f"input channels, got {x.shape[1]} in shape {x.shape}"
        )
    window = sliding_window(x.shape[2:], w.shape[2:], stride, padding, dilation)
    if checks.choice("padding_mode", padding_mode, PADDING_MODES) != "zeros":
        x = pad(x, list(zip(window.before, window.after, strict=True)), padding_mode)
        window = sliding_window(x.shape[2:], w.shape[2:], stride, 0, dilation)
    _check_bias("conv", b, w.shape[0])
    return apply(Conv(_geometry(window, x.shape[1], w.shape[0], groups, algorithm)), x, w, b)


def conv_transpose(
    x: Any,
    w: Any,
    b: Any = None,
    *,
    stride: Ints = 1,
    padding: Padding = 0,
    dilation: Ints = 1,
    groups: int = 1,
    output_padding: Ints = 0,
    algorithm: str = "auto",
) -> Variable:
    """The adjoint of `conv`, for x (batch, in, *space) and w (in, out / groups, *kernel).

    Each axis of size n gives (n - 1) * stride + dilation * (kernel - 1) + 1 - before - after
    + output_padding. Padding "same" and "causal" give n * stride.
    """
    x, w, b = _operands("conv_transpose", x, w, b)
    if x.shape[1] != w.shape[0]:
        raise ShapeError(
            f"conv_transpose: weights {w.shape} want {w.shape[0]} input channels, "
            f"got {x.shape[1]} in shape {x.shape}"
        )
    channels = w.shape[1] * checks.integer("groups", groups, 1)
    groups = check_groups(x.shape[1], channels, groups)
    window = transposed_window(x.shape[2:], w.shape[2:], stride, padding, dilation, output_padding)
    _check_bias("conv_transpose", b, channels)
    return apply(ConvTranspose(_geometry(window, channels, x.shape[1], groups, algorithm)), x, w, b)


def dense(x: Any, w: Any, b: Any = None) -> Variable:
    """x (batch, in, *steps) times w (out, in), plus b (out,): (batch, out, *steps)."""
    x, w = as_float(x), as_float(w)
    if x.ndim < 2 or w.ndim != 2 or x.shape[1] != w.shape[1]:
        raise ShapeError(
            f"dense wants x (batch, in, ...) and weights (out, in), got {x.shape} and {w.shape}"
        )
    return conv(x, w if x.ndim == 2 else w.reshape(w.shape + (1,) * (x.ndim - 2)), b)


def check_groups(in_channels: int, out_channels: int, groups: Any) -> int:
    count = checks.integer("groups", groups, 1)
    if in_channels % count or out_channels % count:
        raise ShapeError(
            f"groups={count} must divide both the {in_channels} input channels "
            f"and the {out_channels} output channels"
        )
    return count


def _operands(name: str, x: Any, w: Any, b: Any) -> list[Any]:
    x, w = as_float(x), as_float(w)
    if x.ndim < 2 or w.ndim != x.ndim:
        raise ShapeError(
            f"{name} wants x (batch, channels, *space) and weights with as many axes, "
            f"got shapes {x.shape} and {w.shape}"
        )
    if not w.size:
        raise ShapeError(f"{name}: the weights {w.shape} are empty")
    return as_floats(x, w, b)


def _check_bias(name: str, bias: Variable | None, channels: int) -> None:
    if bias is not None and bias.shape != (channels,):
        raise ShapeError(f"{name} wants a bias of shape ({channels},), got {bias.shape}")


def _geometry(window: Window, inputs: int, outputs: int, groups: int, name: str) -> ConvGeometry:
    algorithm = checks.choice("algorithm", name, ALGORITHMS)
    return ConvGeometry(window, inputs, outputs, groups, algorithm, _precision.get())
