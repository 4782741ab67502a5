"""Convolutions from any box of the input to any box of the output, as on a split sample."""

import numpy as np
import pytest
from support import assert_all_close, normal

from lamella.core.array import Array
from lamella.core.execute import call
from lamella.primitives.conv import Conv, ConvGeometry, ConvTranspose, ConvWeightGradient
from lamella.primitives.window import Window


def random_window(rng, rank, overlapping):
    """It may start inside the input or far before it, and end anywhere."""
    kernel = rng.integers(1, (10, 6, 4)[rank - 1], rank)
    stride, dilation = rng.choice((1, 1, 1, 2, 3), (2, rank))
    if overlapping:
        kernel[-1] = max(kernel[-1], stride[-1] + 1)
    size, output = rng.integers(1, (120, 24, 10)[rank - 1], (2, rank))
    before = rng.integers(-size // 2 - 1, dilation * kernel + 2)
    fields = (size, output, kernel, stride, dilation, before, 0 * before)
    return Window(*(tuple(field.tolist()) for field in fields))


def results(geometry, batch, dtype):
    window = geometry.window
    shapes = (
        (batch, geometry.in_channels, *window.input),
        (batch, geometry.out_channels, *window.output),
        geometry.weight_shape,
        (geometry.out_channels,),
    )
    x, delta, weight, bias = (
        Array.owning(normal(*shape, seed=seed).astype(dtype)) for seed, shape in enumerate(shapes)
    )
    return {
        "value": call(Conv(geometry), x, weight, bias).read(),
        "input gradient": call(ConvTranspose(geometry), delta, weight, None).read(),
        "weight gradient": call(ConvWeightGradient(geometry), x, delta).read(),
    }


@pytest.mark.parametrize("seed", range(36))
@pytest.mark.parametrize("kind", ["auto", "direct", "winograd", "depthwise", "narrow groups"])
def test_any_window_agrees_with_numpy(kind, seed, isa):
    rng = np.random.default_rng([seed, *kind.encode()])
    window = random_window(rng, 1 + seed % 3, overlapping=kind == "winograd")
    inputs, outputs = rng.choice((2, 3, 8, 16, 17, 40), 2).tolist()
    groups, algorithm = int(rng.choice((1, 1, 2))), kind
    if kind == "depthwise":
        groups, inputs, outputs, algorithm = inputs, 1, 1, "native"
    elif kind == "narrow groups":
        groups, inputs, outputs, algorithm = inputs, 1 + seed % 2, 2, "native"
    sizes, batch = (window, inputs * groups, outputs * groups, groups), int(rng.integers(1, 4))
    expected = results(ConvGeometry(*sizes, "im2col"), batch, np.float64)
    actual = results(ConvGeometry(*sizes, algorithm), batch, np.float32)
    assert_all_close(actual, expected, what=str(sizes))
