"""nnabla's pooling, which slides over the last axes, whatever they mean."""

from typing import Any

from lamella import nn
from lamella.core import checks
from lamella.core.dtypes import Shape
from lamella.core.errors import FormatError
from lamella.formats.composing import fixed_shape, move_axis, reshaped, summed_pool
from lamella.formats.importing import Builder, Converter
from lamella.formats.nnabla.weighted import sizes
from lamella.formats.protobuf import Message


def max_pooling(builder: Builder, arguments: Message, x: nn.Symbol, kernel: Shape) -> nn.Symbol:
    return builder.add(nn.MaxPool(kernel, **_window(arguments, x, kernel)), x)


def sum_pooling(builder: Builder, arguments: Message, x: nn.Symbol, kernel: Shape) -> nn.Symbol:
    return summed_pool(builder, x, kernel, **_window(arguments, x, kernel))


def average_pooling(builder: Builder, arguments: Message, x: nn.Symbol, kernel: Shape) -> nn.Symbol:
    window, counted = _window(arguments, x, kernel), arguments.flag("including_pad")
    if counted and any(after > pad for pad, after in window["padding"]):
        # Declared padding counts and the overhang does not, so the former is made real.
        declared = tuple((pad, min(pad, after)) for pad, after in window["padding"])
        window["padding"] = tuple((0, max(after - pad, 0)) for pad, after in window["padding"])
        x = builder.add(nn.Pad(declared), x) if any(map(any, declared)) else x
        counted = False
    return builder.add(nn.AvgPool(kernel, count_padding=counted, **window), x)


def unpooling(builder: Builder, arguments: Message, x: nn.Symbol, kernel: Shape) -> nn.Symbol:
    return builder.add(nn.Upsample(kernel), x)


def global_average_pooling(builder: Builder, arguments: Message, x: nn.Symbol) -> nn.Symbol:
    means = builder.add(nn.GlobalAvgPool(), x)
    return reshaped(builder, means, (x.shape[0], *(1 for _ in x.shape[1:])))


def over_last_axes(
    pool: Converter, builder: Builder, arguments: Message, x: nn.Symbol
) -> nn.Symbol:
    """nnabla's windows slide over the last axes, whatever they mean."""
    kernel, last = sizes(arguments, "kernel"), arguments.flag("channel_last")
    if not 0 < len(kernel) <= len(x.shape) - last:
        raise FormatError(f"its kernel {kernel} does not fit samples of shape {x.shape}")
    x = move_axis(builder, x, -1, 1) if last else x
    if len(kernel) == len(x.shape):
        y = pool(builder, arguments, reshaped(builder, x, (1, *x.shape)), kernel)
        return reshaped(builder, y, y.shape[1:])
    y = pool(builder, arguments, x, _with_leading(1, kernel, x))
    return move_axis(builder, y, 1, -1) if last else y


def _with_leading(value: int, given: tuple[int, ...], x: nn.Symbol) -> tuple[int, ...]:
    return (value,) * (len(x.shape) - 1 - len(given)) + given


def _window(arguments: Message, x: nn.Symbol, kernel: tuple[int, ...]) -> dict[str, Any]:
    stride = checks.integers("stride", _with_leading(1, sizes(arguments, "stride") or kernel, x), 1)
    before = after = _with_leading(0, sizes(arguments, "pad"), x)
    if len(stride) != len(kernel) or len(before) != len(kernel):
        raise FormatError(f"its stride {stride} and pad {before} do not fit its kernel {kernel}")
    if not arguments.flag("ignore_border"):
        # There is a window for each start before the input's end, which is not the usual ceil mode.
        after = tuple(
            max((n + p - 1) // s * s + k - n - p, 0)
            for n, k, s, p in zip(fixed_shape(x.shape[1:]), kernel, stride, before, strict=True)
        )
    return {"stride": stride, "padding": tuple(zip(before, after, strict=True))}
