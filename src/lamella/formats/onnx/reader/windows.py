"""Readers of convolutions, pools and padding."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from lamella import nn
from lamella.formats.onnx.conventions import PAD_MODES
from lamella.formats.onnx.reader.dense import dense
from lamella.formats.onnx.reader.movement import sliced
from lamella.formats.onnx.reader.net import Net, Readers, resized
from lamella.formats.onnx.reader.operation import Operation
from lamella.formats.onnx.reader.sizes import Size, as_sizes, constant_size, fixed
from lamella.formats.onnx.reader.tensors import Tensor, without_batch
from lamella.formats.refusals import UnsupportedError, needs_fixed_lengths
from lamella.onnx.operators.windows import Window

_MODES = {theirs: ours for ours, theirs in PAD_MODES.items()}
_ZERO = constant_size(0)


class _PaddedByLength(NamedTuple):
    """Padding that depends on a free length. It can only become the padding "same"."""

    source: Tensor
    pairs: list[tuple[Size, Size]]
    mode: str
    value: float


class _Window(Window):
    """A node's window, and its input laid out for a layer.

    Axes of size 1 that the window leaves alone are dropped, and steps that ONNX has merged into
    the batch become a first spatial axis, along which the kernel is 1.
    """

    def __init__(self, op: Operation, kernel: Sequence[int]) -> None:
        self.x: Tensor = op.inputs[0]
        super().__init__(op, kernel, self.x.shape)
        self.same, self.mode = False, "zeros"

    def resolve_padding(self, net: Net, fill: float | None) -> bool:
        """Settles `pairs` or `same`. True if it took over a Pad with this fill that came before."""
        origin = net.origins.get(self.x)
        if isinstance(origin, _PaddedByLength) and self.auto_pad in ("NOTSET", "VALID"):
            wanted = [(_ZERO, _ZERO)] * 2 + self._same_pairs(origin.source)
            suits = origin.value == fill if origin.mode == "zeros" else fill == 0
            if origin.pairs == wanted and suits and not np.any(self.pairs):
                self.x, self.same, self.mode = origin.source, True, origin.mode
                return True
        if self.auto_pad == "SAME_UPPER":
            self.same = True
        elif self.auto_pad == "SAME_LOWER":
            pairs: Any = [(fixed(end), fixed(start)) for start, end in self._same_pairs(self.x)]
            if any(None in pair for pair in pairs):
                raise needs_fixed_lengths("SAME_LOWER with a stride needs a fixed length")
            self.pairs = pairs
        return False

    def lay_out(self, net: Net, needed: Sequence[Any] = ()) -> None:
        x = self.x
        self.kept = [
            n
            for n, group in enumerate(x.axes[2:])
            if group or self.kernel[n] > 1 or any(self.pairs[n]) or (needed and needed[n])
        ]
        rows = [group for group in [without_batch(x.axes[0])] if group]
        self.rows = len(rows)
        self.places = {1: 1} | {n + 2: 2 + self.rows + at for at, n in enumerate(self.kept)}
        if self.kept or rows:
            self.x = net.laid_out(x, [x.axes[1], *rows, *(x.axes[n + 2] for n in self.kept)])

    def each(self, values: Sequence[Any], neutral: Any) -> tuple[Any, ...]:
        """A setting for each axis of the layer."""
        return (*[neutral] * self.rows, *(values[n] for n in self.kept))

    def options(self) -> dict[str, Any]:
        padding = "same" if self.same else self.each(self.pairs, (0, 0))
        return {"stride": self.each(self.stride, 1), "padding": padding}

    def _same_pairs(self, x: Tensor) -> list[tuple[Size, Size]]:
        pairs = []
        for size, reach, stride in zip(x.sizes[2:], self.reach, self.stride, strict=True):
            totals = [max(reach - 1 - (n - 1) % stride, 0) for n in size]
            pairs.append((tuple(n // 2 for n in totals), tuple(n - n // 2 for n in totals)))
        return pairs


def _convolved(net: Net, op: Operation, window: _Window, kind: Any, **options: Any) -> Tensor:
    weight, bias, groups = op.weight(1, "weight"), op.constant(2, "bias"), op.get("group", 1)
    if not window.kept and not window.rows:
        if groups == 1:
            matrix = weight.reshape(weight.shape[:2])
            x = window.x.transposed([0, *range(2, window.x.rank), 1])
            y = dense(net, x, (weight, bias), matrix if kind is nn.Conv else matrix.T, bias)
            return y.transposed([0, y.rank - 1, *range(1, y.rank - 1)])
        window.lay_out(net, [True] * len(window.kernel))
    kernel = window.each(window.kernel, 1)
    channels = weight.shape[0] if kind is nn.Conv else weight.shape[1] * groups
    options |= window.options() | {"dilation": window.each(window.dilation, 1), "groups": groups}
    layer = net.shared(kind(channels, kernel, bias=bias is not None, **options), (weight, bias))
    values = weight.reshape(*weight.shape[:2], *kernel)
    y = net.apply_resizing(layer, window.x, window.places, weight=values, bias=bias)
    return net.tied(y, weight)


def _conv(net: Net, op: Operation) -> Tensor:
    window = _Window(op, op.weight(1, "weight").shape[2:])
    window.resolve_padding(net, 0.0)
    window.lay_out(net)
    return _convolved(net, op, window, nn.Conv, padding_mode=window.mode)


def _conv_transpose(net: Net, op: Operation) -> Tensor:
    window = _Window(op, op.weight(1, "weight").shape[2:])
    if op.get("output_shape") and None in window.x.shape[2:]:
        raise needs_fixed_lengths("its output_shape needs a fixed length")
    extra = window.settle_transposed(op, [size or 0 for size in window.x.shape[2:]])
    window.lay_out(net, extra)
    options = {"output_padding": window.each(extra, 0)} if any(extra) else {}
    return _convolved(net, op, window, nn.ConvTranspose, **options)


def _pool(net: Net, op: Operation) -> Tensor:
    window, average = _Window(op, op.get("kernel_shape", ())), op.kind == "AveragePool"
    op.skip("storage_order")
    if any(k > 1 and d > 1 for k, d in zip(window.kernel, window.dilation, strict=True)):
        raise UnsupportedError("pooling with dilation is not supported")
    options: dict[str, Any] = {
        "ceil_mode": bool(op.get("ceil_mode")) and window.auto_pad == "NOTSET"
    }
    original = window.x
    took_pad = window.resolve_padding(net, 0.0 if average else -math.inf)
    if window.mode != "zeros" or (took_pad and options["ceil_mode"]):
        window.x, window.same, took_pad = original, False, False
    if average:
        options["count_padding"] = bool(op.get("count_include_pad")) or took_pad
    window.lay_out(net)
    if not window.kept:
        return window.x
    kernel = window.each(window.kernel, 1)
    layer = (nn.AvgPool if average else nn.MaxPool)(kernel, **window.options(), **options)
    return net.apply_resizing(layer, window.x, window.places)


def _pad(net: Net, op: Operation) -> Tensor:
    x: Tensor = op.inputs[0]
    pads, mode = as_sizes(op.argument(1, "pads")), _MODES[op.choice("mode", *_MODES)]
    fill = op.constant(2, "value", 0.0)
    value = float(fill.item()) if mode == "zeros" and fill.size else 0.0
    axes = op.axes(3, x.rank) or range(x.rank)
    given = dict(zip(axes, zip(pads[: len(axes)], pads[len(axes) :], strict=True), strict=True))
    pairs = {axis: pair for axis, pair in given.items() if pair != (_ZERO, _ZERO)}
    if not pairs:
        return x
    amounts: Any = {axis: (fixed(start), fixed(end)) for axis, (start, end) in pairs.items()}
    if any(None in pair for pair in amounts.values()):
        y, places = net.exposed(x, list(pairs))
        sizes = [tuple(map(sum, zip(x.sizes[axis], *pairs[axis], strict=True))) for axis in pairs]
        reason = needs_fixed_lengths('padding by a free length is read only if it is "same"')
        y = net.unresolved(op, reason, resized(y, places, sizes))
        everywhere = [pairs.get(axis, (_ZERO, _ZERO)) for axis in range(x.rank)]
        net.origins[y] = _PaddedByLength(x, everywhere, mode, value)
        return y
    for axis, (start, end) in amounts.items():
        x = sliced(net, x, axis, max(-start, 0), min(end, 0) or None)
    x, places = net.exposed_as_space(x, list(pairs))
    sides = [(0, 0)] * (len(x.layout) - 1)
    for axis, (start, end) in amounts.items():
        sides[places[axis] - 2] = (max(start, 0), max(end, 0))
    return net.apply_resizing(nn.Pad(sides, mode, value), x, places)


READERS: Readers = {
    "AveragePool": _pool,
    "Conv": _conv,
    "ConvTranspose": _conv_transpose,
    "MaxPool": _pool,
    "Pad": _pad,
}
