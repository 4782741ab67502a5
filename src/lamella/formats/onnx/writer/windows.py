"""Writers of convolutions, dense products and pools."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from lamella.compiler.free_sizes.settings import same_padding
from lamella.compiler.free_sizes.sizes import Extent, is_free, larger
from lamella.core.dtypes import FLOAT32
from lamella.formats.onnx.writer.graph import Graph, Writers
from lamella.formats.onnx.writer.nodes import Tensor
from lamella.formats.refusals import UnsupportedError
from lamella.primitives.conv import Conv, ConvTranspose
from lamella.primitives.movement import Reshape
from lamella.primitives.pool import AvgPool, MaxPool
from lamella.primitives.window import Window


def _padded(
    x: Tensor, before: Sequence[Extent], after: Sequence[Extent], value: float = 0
) -> Tensor:
    pads = [0, 0, *before, 0, 0, *after]
    return x if {*pads} == {0} else x.op("Pad", pads, value)


def _suits_auto_pad(window: Window) -> bool:
    """Whether it has the padding "same", in one of the cases that onnxruntime gets right."""
    same = map(same_padding, window.input, window.reach, window.stride)
    covers = all(k >= s for k, s in zip(window.kernel, window.stride, strict=True))
    sides = zip(window.before, window.after, strict=True)
    return covers and max(window.dilation) == 1 and [*same] == [*sides]


def _sliding(window: Window) -> dict[str, Any]:
    return {"kernel_shape": window.kernel, "strides": window.stride}


def _conv(graph: Graph, op: Conv, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    window, rank = op.geometry.window, len(graph.shape)
    if not window.rank:
        return _dense(op, x, weight, bias, transB=1)
    view = graph.made_by(graph.call["weight"], Reshape)
    # A dense layer on each step has reshaped its matrix.
    if view and op.geometry.pointwise and view.reads[0].spec.shape == op.geometry.weight_shape[:2]:
        y = x.moved(rank, 1, -1) @ graph.of(view.reads[0]).transposed([1, 0])
        return (y + bias if bias else y).moved(rank, -1, 1)
    options = _sliding(window) | {"dilations": window.dilation, "group": op.geometry.groups}
    if not is_free(sides := window.before + window.after):
        return x.op("Conv", weight, bias, pads=sides, **options)
    if _suits_auto_pad(window):
        return x.op("Conv", weight, bias, auto_pad="SAME_UPPER", **options)
    return _padded(x, window.before, window.after).op("Conv", weight, bias, **options)


def _dense(op: Any, x: Tensor, weight: Tensor, bias: Tensor | None, **attributes: int) -> Tensor:
    if op.geometry.groups > 1:
        raise UnsupportedError("a convolution in groups needs a spatial axis")
    return x.op("Gemm", weight, bias, **attributes)


def _conv_transpose(
    graph: Graph, op: ConvTranspose, x: Tensor, weight: Tensor, bias: Tensor | None
) -> Tensor:
    window = op.geometry.window
    if not window.rank:
        return _dense(op, x, weight, bias)
    # Cells beyond the last tap are ONNX's output padding, and cells cut off are its pads.
    cut = _overhang(window)
    grown = [larger(-cells, 0) for cells in cut]
    options = _sliding(window) | {"dilations": window.dilation, "group": op.geometry.groups}
    options["pads"] = [*window.before, *(larger(cells, 0) for cells in cut)]
    if not is_free(grown) and all(n < s for n, s in zip(grown, window.stride, strict=True)):
        return x.op("ConvTranspose", weight, bias, output_padding=grown, **options)
    y = _padded(x.op("ConvTranspose", weight, **options), [0] * window.rank, grown)
    return y + bias.unsqueezed(range(1, window.rank + 1)) if bias else y


def _overhang(window: Window) -> list[Extent]:
    """How far the last window reaches beyond the input."""
    axes = zip(window.output, window.stride, window.reach, window.before, window.input, strict=True)
    return [(count - 1) * stride + reach - before - n for count, stride, reach, before, n in axes]


def _pool(graph: Graph, op: MaxPool | AvgPool, x: Tensor) -> Tensor:
    window, average = op.window, isinstance(op, AvgPool)
    lines = zip(
        window.input, window.kernel, window.before, window.after, window.output, strict=True
    )
    whole = [n for n, (size, *rest) in enumerate(lines) if rest == [size, 0, 0, 1]]
    if len(whole) == window.rank and x.dtype == FLOAT32:
        return x.op("GlobalAveragePool" if average else "GlobalMaxPool")
    if len(whole) == window.rank or is_free(window.kernel):
        x = x.op("ReduceMean" if average else "ReduceMax", [n + 2 for n in whole]) if whole else x
        changed = ("input", "kernel", "stride")
        ones = {
            k: tuple(1 if n in whole else m for n, m in enumerate(getattr(window, k)))
            for k in changed
        }
        window = replace(window, **ones)
        if {*window.kernel, *window.stride} == {1}:
            return x
    counted = isinstance(op, AvgPool) and op.count_padding
    kind, options = "AveragePool" if average else "MaxPool", _sliding(window)
    flag = {"count_include_pad": int(counted)} if average else {}
    if is_free(window.before + window.after) and _suits_auto_pad(window):
        return x.op(kind, auto_pad="SAME_UPPER", **options, **flag)
    after = None if is_free(window.before + window.after) else _fixed_padding(window)
    if after is not None and (after == window.after or not counted):
        return x.op(kind, pads=window.before + after, **options, **flag)
    ends = [
        larger(cells, side) for cells, side in zip(_overhang(window), window.after, strict=True)
    ]
    if not average:
        return _padded(x, window.before, ends, -math.inf).op(kind, **options)
    # The mean with all padding as zeros, over the share of each window that counts.
    sides = zip(window.input, window.before, window.after, ends, strict=True)
    spans = [(n + a + b, 0, end - b) if counted else (n, a, end) for n, a, b, end in sides]
    sizes, *margins = zip(*spans, strict=True)
    counts = _padded(graph.full([1, 1, *sizes], 1, x.dtype), *margins)
    return _padded(x, window.before, ends).op(kind, **options) / counts.op(kind, **options)


def _fixed_padding(window: Window) -> tuple[int, ...] | None:
    """That at the end which gives these outputs. Versions of ONNX disagree on its ceil_mode."""
    found = []
    for axis, (size, kernel) in enumerate(zip(window.input, window.kernel, strict=True)):
        room, stride = size + window.before[axis] - kernel, window.stride[axis]
        choices = range(window.after[axis], kernel)
        found += [n for n in choices if (room + n) // stride + 1 == window.output[axis]][:1]
    return tuple(found) if len(found) == window.rank else None


WRITERS: Writers = {Conv: _conv, ConvTranspose: _conv_transpose, MaxPool: _pool, AvgPool: _pool}
