"""Convolutions and pools."""

import math
from collections.abc import Sequence
from typing import Any

from lamella import aten, ops
from lamella.core.dtypes import FLOAT32
from lamella.core.errors import FormatError, ShapeError
from lamella.onnx.calls import Call, operator
from lamella.onnx.operation import Operation
from lamella.onnx.operators.movement import padded
from lamella.onnx.operators.reductions import extreme
from lamella.onnx.values import Value
from lamella.primitives.window import per_axis, sliding_window

Pairs = list[tuple[int, int]]


# ATen's own ops pad both ends of an axis alike.
@aten.converts("lamella.conv")
def _conv(x: Any, w: Any, b: Any, stride: Any, padding: Any, dilation: Any, groups: int) -> Any:
    return ops.conv(x, w, b, stride=stride, padding=padding, dilation=dilation, groups=groups)


@aten.converts("lamella.pool")
def _pool(x: Any, kernel: Any, stride: Any, padding: Any, ceil: bool, counts: bool | None) -> Any:
    """`counts` is None for the maximum, and else tells whether a mean counts the padding."""
    if counts is None:
        return ops.max_pool(x, kernel, stride=stride, padding=padding, ceil_mode=ceil)
    settings: Any = {"stride": stride, "padding": padding, "ceil_mode": ceil}
    return ops.avg_pool(x, kernel, count_padding=counts, **settings)


class Window:
    """The attributes that describe a window, for an input of this shape."""

    def __init__(self, op: Operation, kernel: Sequence[int], shape: Sequence[Any]) -> None:
        rank = len(shape) - 2
        if rank < 1 or len(kernel) != rank or op.get("kernel_shape", [*kernel]) != [*kernel]:
            raise ShapeError(f"a kernel {tuple(kernel)} does not fit an input {shape}")
        self.kernel = per_axis("kernel_shape", kernel, rank, 1)
        self.stride = per_axis("strides", op.get("strides", 1), rank, 1)
        self.dilation = per_axis("dilations", op.get("dilations", 1), rank, 1)
        self.reach = [d * (k - 1) + 1 for k, d in zip(self.kernel, self.dilation, strict=True)]
        self.auto_pad = op.choice("auto_pad", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")
        pads = op.get("pads", [0] * 2 * rank)
        self.pairs: Pairs = list(zip(pads[:rank], pads[rank:], strict=True))

    def padding(self, sizes: Sequence[int]) -> Pairs:
        if not self.auto_pad.startswith("SAME"):
            return self.pairs
        each = zip(sizes, self.reach, self.stride, strict=True)
        return [self._halves(max(reach - 1 - (n - 1) % stride, 0)) for n, reach, stride in each]

    def settle_transposed(self, op: Operation, sizes: Sequence[int]) -> list[int]:
        """Sets `pairs` for a transposed convolution, and gives its output padding."""
        rank, wanted = len(self.kernel), op.get("output_shape")
        extra = list(per_axis("output_padding", op.get("output_padding", 0), rank, 0))
        if wanted or self.auto_pad.startswith("SAME"):
            for n, (size, stride) in enumerate(zip(sizes, self.stride, strict=True)):
                grown = (wanted[n - rank] - size * stride) if wanted else 0
                total = self.reach[n] - stride + extra[n] - grown
                self.pairs[n] = self._halves(max(total, 0))
                extra[n] += max(-total, 0)
        return extra

    def _halves(self, total: int) -> tuple[int, int]:
        start = total // 2 if self.auto_pad == "SAME_UPPER" else total - total // 2
        return start, total - start


@operator("Conv")
def _convolution(call: Call, x: Value, weight: Value, bias: Value | None = None) -> Value:
    window = Window(call, weight.shape[2:], x.shape)
    settings = window.stride, window.padding(x.shape[2:]), window.dilation, call.get("group", 1)
    y = x.on_batch("lamella.conv", weight, bias, *settings)
    return call.builder.count_work(y, math.prod(weight.shape[1:]))


@operator("ConvTranspose")
def _transposed(call: Call, x: Value, weight: Value, bias: Value | None = None) -> Value:
    window = Window(call, weight.shape[2:], x.shape)
    extra = window.settle_transposed(call, x.shape[2:])
    settings = window.stride, window.pairs, window.dilation, True, extra, call.get("group", 1)
    y = x.on_batch("convolution.default", weight, bias, *settings)
    return call.builder.count_work(y, weight.size / weight.shape[1])


@operator("MaxPool", "AveragePool", "LpPool")
def _pooled(call: Call, given: Value) -> Value:
    x = given if given.dtype.kind == "f" else given.astype(FLOAT32)
    window = Window(call, call.get("kernel_shape", ()), x.shape)
    pairs, taps = window.padding(x.shape[2:]), math.prod(window.kernel)
    ceil = bool(call.get("ceil_mode")) and window.auto_pad == "NOTSET"
    call.skip("storage_order")
    if call.kind == "LpPool":
        degree = float(call.get("p", 2))
        return _over_taps(x.each("abs") ** degree, window, pairs, ceil, 0, 0) ** (1 / degree)
    counts = None if call.kind == "MaxPool" else bool(call.get("count_include_pad"))
    if window.reach == [*window.kernel]:
        y = x.on_batch("lamella.pool", window.kernel, window.stride, pairs, ceil, counts)
    elif counts is None:
        y = _over_taps(x, window, pairs, ceil, -math.inf, -math.inf)
    elif counts and ceil:
        raise FormatError("runtimes disagree on dilation with ceil_mode and count_include_pad")
    else:
        ones = call.builder.constant(1, x.dtype).broadcast_to((1, 1, *x.shape[2:]))
        sums = _over_taps(x, window, pairs, ceil, 0, 0)
        y = sums / _over_taps(ones, window, pairs, ceil, int(counts), 0)
    return call.builder.count_work(y, taps).astype(given.dtype)


def _over_taps(
    x: Value, window: Window, pairs: Pairs, ceil: bool, fill: float, rest: float
) -> Value:
    """For windows with no kernel. `rest` lies beyond the padding: 0 for a sum, -inf for a max."""
    counts = sliding_window(x.shape[2:], window.reach, window.stride, pairs, ceil_mode=ceil).output
    for axis, pair in enumerate(pairs, 2):
        x = padded(x, axis, pair, fill)
    each = zip(counts, window.kernel, window.stride, window.dilation, strict=True)
    for axis, (count, kernel, stride, dilation) in enumerate(each, 2):
        x = padded(x, axis, (0, stride * ceil), rest)
        cells = x.builder.arange(count, 0, 2) * stride + x.builder.arange(kernel) * dilation
        taps = x.take(axis, cells)
        x = extreme(True, taps, [axis + 1]).squeeze(axis + 1) if rest else taps.sum([axis + 1])
    return x
