"""The writer of `Resample`: padding, cropping and interpolation."""

import math
from functools import partial, reduce
from typing import Any

import numpy as np

from lamella.compiler.free_sizes.sizes import Extent, is_free, smaller, values_of
from lamella.core.dtypes import FLOAT32, FLOAT64, INT64
from lamella.formats.onnx.conventions import PAD_MODES
from lamella.formats.onnx.writer.graph import Graph, Writers
from lamella.formats.onnx.writer.movement import sliced, taken
from lamella.formats.onnx.writer.nodes import Tensor
from lamella.formats.refusals import UnsupportedError
from lamella.primitives.resample import (
    PADDING_MODES,
    AxisMap,
    Cubic,
    Linear,
    Nearest,
    Padded,
    Resample,
    RoundedNearest,
    Selection,
    Shares,
    Sliced,
)


def padded_cells(positions: Tensor, size: Tensor, mode: str) -> Tensor:
    """The cells that positions beyond the ends stand for, by a mode of `np.pad`, or else -1."""
    if mode == "constant":
        return ((positions >= 0) & (positions < size)).where(positions, -1)
    if mode == "edge":
        return positions.op("Max", 0).op("Min", size - 1)
    period = (size if mode == "wrap" else 2 * size - 2).op("Max", 1)
    cells = positions % period
    return cells if mode == "wrap" else cells.op("Min", period - cells)


def nearest_cells(rule: Nearest, cells: Tensor, size: Tensor, length: Tensor) -> Tensor:
    if rule.scale is None:
        return cells * size / length.op("Max", 1)
    return (cells.astype(FLOAT64) / rule.scale).astype(INT64).op("Min", size - 1)


def linear_neighbours(rule: Linear, cells: Tensor, size: Tensor, length: Tensor) -> list[Tensor]:
    """As `Linear.neighbours`."""
    last = size - 1
    positions = _positions(rule, cells, size, length).op("Max", 0).op("Min", last.astype(FLOAT64))
    below = positions.astype(INT64)
    return [below, (below + 1).op("Min", last), positions - below.astype(FLOAT64)]


def _positions(rule: Linear | Cubic, *whole: Tensor) -> Tensor:
    cells, size, length = (x.astype(FLOAT64) for x in whole)
    if rule.align_corners:
        return cells * (size - 1) / (length - 1).op("Max", 1)
    return (cells + 0.5) / (rule.scale or length / size) - 0.5


def _resample(graph: Graph, op: Resample, x: Tensor) -> Tensor:
    maps: dict[int, Any] = {axis: rule for axis, rule in enumerate(op.maps) if rule is not None}
    rules, rank = list(maps.values()), len(op.maps)
    if all(isinstance(rule, Sliced) for rule in rules):
        starts, steps = (
            [getattr(m, k, n) for m in op.maps] for k, n in (("start", 0), ("step", 1))
        )
        return sliced(x, graph.shape, starts, steps, graph.result_shape)
    if all(isinstance(rule, Padded) for rule in rules) and len({m.mode for m in rules}) == 1:
        return _padded(graph, x, maps, op.fill)
    if x.dtype == FLOAT32 and min(maps) > 1 and rank <= 5:
        if y := _resized(graph, {axis: _exact(rule) for axis, rule in maps.items()}, x):
            return y
        kernel = [_even_share(maps.get(axis)) for axis in range(2, rank)]
        if all(kernel):
            return x.op("AveragePool", kernel_shape=kernel, strides=kernel)
    return _by_axis(graph, x, maps, op.fill)


def _by_axis(graph: Graph, x: Tensor, maps: dict[int, Any], fill: float) -> Tensor:
    for axis, rule in maps.items():
        x = _along(graph, x, axis, rule, fill)
    return x


def _padded(graph: Graph, x: Tensor, maps: dict[int, Any], fill: float) -> Tensor:
    """onnxruntime's Pad goes round an axis only once, so a short one is gathered, which is slow."""
    sides = {axis: (m.before, m.length - m.size - m.before) for axis, m in maps.items()}
    pads = [sides.get(axis, (0, 0))[end] for end in (0, 1) for axis in range(len(graph.shape))]
    if {*pads} == {0}:
        return x
    mode = next(iter(maps.values())).mode
    room: Extent = 0
    if mode in ("circular", "reflect"):
        spare = (maps[axis].size - side for axis in maps for side in sides[axis])
        room = reduce(smaller, spare) - int(mode == "reflect")
    pad = partial(x.op, "Pad", pads, fill, mode=PAD_MODES[mode])
    gather = partial(_by_axis, graph, x, maps, fill)
    if min(values_of(room)) >= 0:
        return pad()
    return graph.either(graph.size(room) >= 0, pad, gather) if is_free(room) else gather()


def _even_share(rule: AxisMap | None) -> int | None:
    if not isinstance(rule, Shares) or is_free(rule) or rule.size % rule.length:
        return None
    return rule.size // rule.length


def _exact(rule: AxisMap) -> AxisMap:
    """Float32 divides by a power of two without rounding."""
    if not isinstance(rule, RoundedNearest) or not (ratio := _whole_ratio(rule)):
        return rule
    plain = ratio.bit_count() == 1 and rule.scale in (None, ratio)
    return Nearest(rule.size, rule.length, ratio) if plain else rule


def _resized(graph: Graph, maps: dict[int, Any], x: Tensor) -> Tensor | None:
    """One Resize, if that takes the same cells however a runtime rounds in float32."""
    rules = list(maps.values())
    first = rules[0]
    kinds = {(type(rule), getattr(rule, "align_corners", False)) for rule in rules}
    if len(kinds) > 1 or not isinstance(first, Nearest | Linear):
        return None
    if isinstance(first, Nearest):
        options = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    else:
        placing = "align_corners" if first.align_corners else "half_pixel"
        options = {"coordinate_transformation_mode": placing, "mode": "linear"}
    scales = {axis: rule.scale or _whole_ratio(rule) for axis, rule in maps.items()}
    if all(_gives_length(maps[axis], scale) for axis, scale in scales.items()):
        every = np.array([scales.get(axis, 1) for axis in range(len(graph.shape))])
        return x.op("Resize", None, every, **options)
    if isinstance(first, Linear) and (first.align_corners or not any(rule.scale for rule in rules)):
        return x.op("Resize", None, None, [*graph.result_shape], **options)
    return None


def _whole_ratio(rule: AxisMap) -> int | None:
    ratio = rule.length // rule.size
    return None if is_free(ratio) or ratio * rule.size != rule.length else ratio


def _gives_length(rule: Any, scale: float | None) -> bool:
    if not scale or scale % 2**-8 or (scale % 1 and getattr(rule, "align_corners", False)):
        return False
    # A runtime copies an axis whose length does not change.
    count = max(len(values_of(rule.size)), len(values_of(rule.length)))
    pairs = zip(values_of(rule.size, count), values_of(rule.length, count), strict=True)
    return all(m == math.floor(n * scale) and (m != n or 1 in (n, scale)) for n, m in pairs)


def _along(graph: Graph, x: Tensor, axis: int, rule: AxisMap, fill: float) -> Tensor:
    rank = len(graph.shape)
    if isinstance(rule, Selection) and not is_free(rule):
        listed = rule.sources()
        return taken(x, rank, axis, graph.tensor(listed), fill if (listed < 0).any() else None)
    cells, size, length = graph.range(rule.length), graph.size(rule.size), graph.size(rule.length)

    def weighted(sources: Tensor, weights: Tensor) -> Tensor:
        spread = weights.astype(x.dtype).unsqueezed(range(1, rank - axis))
        return taken(x, rank, axis, sources) * spread

    match rule:
        case Sliced():
            return taken(x, rank, axis, cells * rule.step + rule.start)
        case Padded():
            sources = padded_cells(cells - rule.before, size, PADDING_MODES[rule.mode])
            return taken(x, rank, axis, sources, fill if rule.mode == "zeros" else None)
        case Nearest():
            return taken(x, rank, axis, nearest_cells(rule, cells, size, length))
        case RoundedNearest():
            step = 1 / rule.scale if rule.scale else size.astype(FLOAT32) / length.astype(FLOAT32)
            sources = ((cells.astype(FLOAT32) + rule.centre) * step).astype(INT64)
            return taken(x, rank, axis, sources.op("Min", size - 1))
        case Linear():
            below, above, share = linear_neighbours(rule, cells, size, length)
            return weighted(below, 1 - share) + weighted(above, share)
        case Cubic():
            positions, terms = _positions(rule, cells, size, length), []
            for offset in range(-1, 3):
                sources = positions.op("Floor") + offset
                gap = (positions - sources).op("Abs")
                near, far = (
                    (1.25 * gap - 2.25) * gap * gap + 1,
                    -0.75 * (gap - 1) * (gap - 2) * (gap - 2),
                )
                sources = padded_cells(sources.astype(INT64), size, "edge")
                terms.append(weighted(sources, near if offset in (0, 1) else far))
            return graph.op("Sum", *terms)
    return (x.moved(rank, axis, -1) @ _matrix(graph, rule).astype(x.dtype)).moved(rank, -1, axis)


def _matrix(graph: Graph, rule: AxisMap) -> Tensor:
    """(size, length)."""
    if not is_free(rule):
        matrix, taps = np.zeros((rule.size, rule.length)), rule.taps()
        np.add.at(matrix, (taps.sources, taps.targets), taps.weights)
        return graph.constant(matrix.astype(graph.call.outputs[0].spec.dtype))
    if not isinstance(rule, Shares):
        raise UnsupportedError(f"{type(rule).__name__} needs a fixed length")
    sources, targets = graph.range(rule.size).unsqueezed([1]), graph.range(rule.length)
    touched = ((sources + 1) * rule.length > targets * rule.size) & (
        sources * rule.length < (targets + 1) * rule.size
    )
    return touched.astype(FLOAT64) / touched.astype(FLOAT64).op("ReduceSum", [0])


WRITERS: Writers = {Resample: _resample}
