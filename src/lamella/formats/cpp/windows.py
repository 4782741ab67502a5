"""Convolutions and pools as plain loops, for float64 and for more than three spatial axes."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from lamella.formats.cpp.nests import Nest, View
from lamella.primitives.conv import Conv, ConvGeometry, ConvTranspose
from lamella.primitives.pool import AvgPool, MaxPool
from lamella.primitives.window import Window


def conv(nest: Nest, op: Conv, x: View, weight: View, bias: View | None, y: View) -> None:
    with nest.over(*y.shape) as (sample, channel, *cell):
        total = nest.define("double", bias[(channel,)] if bias else "0")
        with _terms(nest, op.geometry, weight, channel, cell) as (factor, source):
            nest.add(f"{total} += {factor} * {x[sample, *source]};")
        nest.add(f"{y[sample, channel, *cell]} = {total};")


def conv_transpose(
    nest: Nest, op: ConvTranspose, x: View, weight: View, bias: View | None, y: View
) -> None:
    with nest.over(*y.shape) as at:
        nest.add(f"{y[at]} = {bias[(at[1],)] if bias else 0};")
    with (
        nest.over(*x.shape) as (sample, channel, *cell),
        _terms(nest, op.geometry, weight, channel, cell) as (factor, target),
    ):
        nest.add(f"{y[sample, *target]} += {factor} * {x[sample, channel, *cell]};")


def max_pool(nest: Nest, op: MaxPool, x: View, y: View, winners: View) -> None:
    """Only a gradient would read the winners."""
    with nest.over(*y.shape) as at:
        best = nest.define(y.type, "-INFINITY")
        with _taps(nest, op.window, at[2:]) as (_, cell):
            nest.add(f"{best} = maximum({best}, {x[*at[:2], *cell]});")
        nest.add(f"{y[at]} = {best};")


def avg_pool(nest: Nest, op: AvgPool, x: View, y: View) -> None:
    window, text = op.window, nest.text
    with nest.over(*y.shape) as at:
        total = nest.define("double", "0")
        with _taps(nest, window, at[2:]) as (_, cell):
            nest.add(f"{total} += {x[*at[:2], *cell]};")
        for axis, index in enumerate(at[2:]):
            before, low, high = text(window.before[axis]), "0", text(window.input[axis])
            if op.count_padding:
                low, high = f"-({before})", f"{high} + {text(window.after[axis])}"
            start = f"{index} * {text(window.stride[axis])} - ({before})"
            stop = f"minimum<Index>({start} + {text(window.kernel[axis])}, {high})"
            nest.add(f"{total} /= double({stop} - maximum<Index>({start}, {low}));")
        nest.add(f"{y[at]} = {total};")


@contextmanager
def _terms(
    nest: Nest, geometry: ConvGeometry, weight: View, channel: str, cell: Sequence[str]
) -> Iterator[tuple[str, list[str]]]:
    """For an output of a convolution: each weight, and the channel and cell that it multiplies."""
    inputs, outputs = weight.shape[1], geometry.out_channels // geometry.groups
    with _taps(nest, geometry.window, cell) as (tap, source), nest.over(inputs) as (i,):
        yield weight[channel, i, *tap], [f"{channel} / {outputs} * {inputs} + {i}", *source]


@contextmanager
def _taps(nest: Nest, window: Window, cell: Sequence[str]) -> Iterator[tuple[list[str], list[str]]]:
    """Each tap of an output that is not padding, and the cell that it reads."""
    with nest.over(*window.kernel) as tap:
        source = []
        for axis in range(window.rank):
            settings = (window.stride, window.dilation, window.before, window.input)
            stride, dilation, before, extent = (nest.text(each[axis]) for each in settings)
            position = f"{cell[axis]} * {stride} + {tap[axis]} * {dilation} - ({before})"
            source.append(nest.define("const Index", position))
            nest.add(f"if ({source[-1]} < 0 || {source[-1]} >= {extent}) continue;")
        yield tap, source
