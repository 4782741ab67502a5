"""Resize, the Upsample of old, and sampling on a grid."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from lamella import aten
from lamella.core.dtypes import FLOAT64, INT64
from lamella.core.errors import FormatError, ShapeError
from lamella.onnx.calls import Call, operator
from lamella.onnx.values import Value, stacked_alike
from lamella.ops.resample import resampled
from lamella.primitives.resample import AxisMap, Cubic, Linear, Nearest

#: Where in the input each cell of the result lies. The cells may be NumPy's or a Value.
POSITIONS: dict[str, Any] = {
    "half_pixel": lambda cells, scale, size, length: (cells + 0.5) / scale - 0.5,
    "half_pixel_symmetric": lambda cells, scale, size, length: (
        (cells + 0.5) / scale + (size - length / scale - 1) / 2
    ),
    "pytorch_half_pixel": lambda cells, scale, size, length: (
        (cells + 0.5) / scale - 0.5 if length > 1 else 0.0 * cells
    ),
    "asymmetric": lambda cells, scale, size, length: cells / scale,
    "tf_half_pixel_for_nn": lambda cells, scale, size, length: (cells + 0.5) / scale,
    "align_corners": lambda cells, scale, size, length: cells * (size - 1) / max(length - 1, 1),
}
#: The nearest cell is the floor of the position plus this.
ROUNDINGS = {
    "round_prefer_floor": 0.5 - 1e-9,
    "round_prefer_ceil": 0.5 + 1e-9,
    "floor": 1e-9,
    "ceil": 1 - 1e-9,
}
_MAPS: dict[str, Callable[..., AxisMap]] = {"nearest": Nearest, "linear": Linear, "cubic": Cubic}


@aten.converts("lamella.resample")
def _resample(x: Any, first: int, mode: str, *axes: tuple[Any, ...]) -> Any:
    each = zip(x.shape[first:], axes, strict=True)
    return resampled(x, first, [_MAPS[mode](size, *settings) for size, settings in each])


class _Method(NamedTuple):
    mode: str
    placing: str
    rounding: str
    sharpness: float
    antialias: bool
    only_inside: bool


class _Target(NamedTuple):
    length: int
    #: None if it is the ratio of the lengths.
    scale: float | None


@operator("Resize", "Upsample")
def _resize(call: Call, x: Value, *_: Any) -> Value:
    old = call.kind == "Upsample" or call.opset < 11
    method = _Method(
        call.choice("mode", *_MAPS),
        "asymmetric" if old else call.choice("coordinate_transformation_mode", *POSITIONS),
        "floor" if old else call.choice("nearest_mode", *ROUNDINGS),
        call.get("cubic_coeff_a", -0.75),
        bool(call.get("antialias")),
        bool(call.get("exclude_outside")),
    )
    call.skip("extrapolation_value")
    targets = _targets(call, x, old)
    if any(target.length < 1 or not x.shape[axis] for axis, target in targets.items()):
        raise ShapeError(f"it cannot resize {x.shape} to {[t.length for t in targets.values()]}")
    # Lengths that happen to stay count too, so that all sizes make the same calls.
    space = {axis: targets.get(axis, _Target(x.shape[axis], None)) for axis in range(2, x.ndim)}
    if space and x.dtype.kind == "f" and _has_kernel(method, x, space):
        corners = [method.placing == "align_corners"] * (method.mode != "nearest")
        settings = [(*target, *corners) for target in space.values()]
        x = call.builder.call("lamella.resample", x, x.place(2), method.mode, *settings)
        targets = {axis: target for axis, target in targets.items() if axis < 2}
    for axis, target in targets.items():
        if target.length != x.shape[axis] or target.scale not in (None, 1):
            x = _along(x, axis, target, method)
    return x


def _targets(call: Call, x: Value, old: bool) -> dict[int, _Target]:
    axes = call.axes(len(call.inputs), x.ndim) or range(x.ndim)
    policy = call.choice("keep_aspect_ratio_policy", "stretch", "not_larger", "not_smaller")
    if old or call.input(3) is None:
        scales = call.weight(1 if old else 2, "scales")
        # Runtimes multiply in float32, in which 10 times 0.7 is 7.
        lengths = scales.astype(np.float32) * np.array([x.shape[n] for n in axes], np.float32)
        return dict(zip(axes, map(_Target, map(int, lengths), scales.tolist()), strict=True))
    sizes = dict(zip(axes, call.integers(3, "sizes"), strict=True))
    if policy == "stretch":
        return {axis: _Target(length, None) for axis, length in sizes.items()}
    scale = (min if policy == "not_larger" else max)(n / x.shape[axis] for axis, n in sizes.items())
    return {axis: _Target(int(x.shape[axis] * scale + 0.5), scale) for axis in axes}


def _has_kernel(method: _Method, x: Value, targets: dict[int, _Target]) -> bool:
    if method.mode == "nearest":
        return (method.placing, method.rounding) == ("asymmetric", "floor")
    if (
        method.antialias
        or method.only_inside
        or (method.mode == "cubic" and method.sharpness != -0.75)
    ):
        return False
    if method.placing == "pytorch_half_pixel":
        return all(t.length > 1 or x.shape[axis] == 1 for axis, t in targets.items())
    return method.placing in ("half_pixel", "align_corners")


def _along(x: Value, axis: int, target: _Target, method: _Method) -> Value:
    size, (length, scale) = x.shape[axis], target
    scale = scale or length / size
    cells = x.builder.arange(length).astype(FLOAT64)
    at = POSITIONS[method.placing](cells, scale, size, length)
    if method.mode == "nearest":
        return x.take(axis, _held((at + ROUNDINGS[method.rounding]).each("floor"), size))
    if x.dtype.kind != "f":
        raise FormatError("it can interpolate only floats")
    width = min(scale, 1) if method.antialias else 1
    reach = math.ceil((1 if method.mode == "linear" else 2) / width)
    taps = at.each("floor").unsqueeze(1) + (x.builder.arange(2 * reach) + 1 - reach)
    gap = (taps - at.unsqueeze(1)).each("abs") * width
    weights = (1 - gap).maximum(0) if method.mode == "linear" else _cubic(gap, method.sharpness)
    if method.only_inside:
        weights = ((taps >= 0) & (taps < size)).where(weights, 0)
    weights = (weights / weights.sum([1], True)).astype(x.dtype)
    terms = x.take(axis, _held(taps, size))
    return (terms * weights.reshape(*weights.shape, *[1] * (x.ndim - axis - 1))).sum([axis + 1])


def _held(cells: Value, size: int) -> Value:
    return cells.astype(INT64).maximum(0).minimum(size - 1)


def _cubic(gap: Value, a: float) -> Value:
    """Keys' kernel."""
    near, far = (gap * (a + 2) - (a + 3)) * gap**2 + 1, (gap - 1) * (gap - 2) ** 2 * a
    return (gap <= 1).where(near, (gap < 2).where(far, 0))


@operator("GridSample")
def _grid_sample(call: Call, x: Value, grid: Value) -> Value:
    nearest = call.choice("mode", "linear", "bilinear", "nearest") == "nearest"
    paddings = "zeros", "border", "reflection"
    padding, corners = call.choice("padding_mode", *paddings), bool(call.get("align_corners"))
    x, grid = stacked_alike([x, grid.astype(x.dtype)])
    points = grid.unstacked() if grid.stack else grid
    return x.on_batch(
        "grid_sampler.default", points, int(nearest), paddings.index(padding), corners
    )


@operator("AffineGrid")
def _affine_grid(call: Call, matrices: Value, _: Value) -> Value:
    size = call.integers(1, "size")
    call.builder.budget.charge(math.prod(size[2:]) * len(size))
    size[0] *= matrices.stack or 1
    return matrices.on_batch("affine_grid_generator.default", size, bool(call.get("align_corners")))
