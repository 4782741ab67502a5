"""The reader of Resize, and of the Upsample of old."""

from typing import Any

import numpy as np

from lamella import nn
from lamella.formats.onnx.reader.net import Net, Readers
from lamella.formats.onnx.reader.operation import Operation
from lamella.formats.onnx.reader.sizes import TRIALS, as_sizes, fixed
from lamella.formats.onnx.reader.tensors import Tensor
from lamella.formats.refusals import UnsupportedError, needs_fixed_lengths
from lamella.onnx.operators.resizing import POSITIONS, ROUNDINGS


def _resize(net: Net, op: Operation) -> Tensor:
    x: Tensor = op.inputs[0]
    old = op.kind == "Upsample" or op.opset < 11
    mode = op.choice("mode", "nearest", "linear")
    rule = "asymmetric" if old else op.choice("coordinate_transformation_mode", *POSITIONS)
    rounding = "floor" if old else op.choice("nearest_mode", *ROUNDINGS)
    op.choice("antialias", 0)
    op.choice("keep_aspect_ratio_policy", "stretch")
    op.skip("cubic_coeff_a", "exclude_outside", "extrapolation_value")
    scales, sizes = _resize_targets(op, x, old)
    if not scales:
        return x
    x, places = net.exposed_as_space(x, list(scales))
    settings: list[Any] = [1.0] * (len(x.layout) - 1) if sizes is None else [*x.symbol.shape[1:]]
    for axis, place in places.items():
        settings[place - 2] = scales[axis][0] if sizes is None else sizes[axis]
    if None in settings:
        raise needs_fixed_lengths("it resizes only some free lengths to a fixed size")
    target: dict[str, Any] = {"scale" if sizes is None else "size": tuple(settings)}
    corners = rule == "align_corners" and mode == "linear"
    layer = nn.Upsample(mode=mode, align_corners=corners, **target)
    y = net.apply_resizing(layer, x, places)
    # There are many conventions, some of which coincide for some scales. So the cells are compared.
    free = None in x.symbol.shape
    for trial in range(TRIALS if free else 1):
        given = [1] * len(settings)
        for axis, place in places.items():
            given[place - 2] = x.sizes[axis][trial]
        maps: Any = layer.index_maps(tuple(given))
        for axis, place in places.items():
            ours = maps[place - 2]
            net.budget.charge(ours.length / TRIALS if free else ours.length)
            at = POSITIONS[rule](
                np.arange(ours.length), scales[axis][trial], ours.size, ours.length
            )
            at = np.clip(
                np.floor(at + ROUNDINGS[rounding]) if mode == "nearest" else at, 0, ours.size - 1
            )
            found = ours.sources() if mode == "nearest" else np.add(*ours.neighbours()[::2])
            if not np.allclose(found, at, 0, 1e-5):
                how = f"{rule} and {rounding}" if mode == "nearest" else rule
                reason = f"{mode} resizing by {how} is not supported at this scale"
                raise needs_fixed_lengths(reason) if free else UnsupportedError(reason)
    return y


def _resize_targets(op: Operation, x: Tensor, old: bool) -> tuple[dict[int, Any], Any]:
    """For each axis that changes: its scale in each trial, and its size if that is what counts."""
    axes = op.axes(len(op.inputs), x.rank) or range(x.rank)
    if old or op.input(3) is None:
        given = op.weight(1 if old else 2, "scales").tolist()
        return {a: [n] * TRIALS for a, n in zip(axes, given, strict=True) if n != 1}, None
    sizes = {a: n for a, n in zip(axes, as_sizes(op.inputs[3]), strict=True) if n != x.sizes[a]}
    scales = {axis: np.divide(size, x.sizes[axis]).tolist() for axis, size in sizes.items()}
    if all(len(set(scale)) == 1 and scale[0] % 1 == 0 for scale in scales.values()):
        return scales, None
    if any(fixed(size) is None for size in sizes.values()):
        raise needs_fixed_lengths("the size that it resizes to depends on a free length")
    return scales, {axis: size[0] for axis, size in sizes.items()}


READERS: Readers = {"Resize": _resize, "Upsample": _resize}
