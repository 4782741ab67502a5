"""Residual networks (He, Zhang, Ren and Sun, 2015)."""

from collections.abc import Sequence
from typing import Any

from lamella import nn
from lamella.core import checks
from lamella.core.errors import ArgumentError

# For each depth: the blocks of each stage, and the first stage's width.
_STAGES = {
    18: ((2, 2, 2, 2), 64),
    34: ((3, 4, 6, 3), 64),
    50: ((3, 4, 6, 3), 64),
    20: ((3, 3, 3), 16),
}
_THEIR_NAMES = {"running_variance": "running_var", "batches": "num_batches_tracked"}


def resnet(
    depth: int = 18, classes: int = 1000, shape: Sequence[int | None] = (3, None, None)
) -> nn.Model:
    """ResNet-18, -34 or -50, or the ResNet-20 for small images. It gives logits.

    `shape` may have one, two or three spatial axes. The last two layers are "pool" and "fc".
    """
    if checks.integer("depth", depth) not in _STAGES:
        raise ArgumentError(f"depth must be one of {sorted(_STAGES)}, got {depth}")
    stages, width = _STAGES[depth]
    image = nn.Input(shape, name="image")
    if depth == 20:
        x = nn.ReLU()(_conv_norm(image, width, 3, 1, "conv1", "bn1"))
    else:
        x = nn.ReLU()(_conv_norm(image, width, 7, 2, "conv1", "bn1"))
        x = nn.MaxPool(3, stride=2, padding=1)(x)
    for stage, blocks in enumerate(stages):
        for block in range(blocks):
            channels, stride = width * 2**stage, 2 if stage and not block else 1
            basic = [(channels, 3, stride), (channels, 3, 1)]
            bottleneck = [(channels, 1, 1), (channels, 3, stride), (4 * channels, 1, 1)]
            x = _block(x, bottleneck if depth == 50 else basic, stride, f"layer{stage + 1}_{block}")
    logits = nn.Dense(classes, name="fc")(nn.GlobalAvgPool(name="pool")(x))
    return nn.Model(image, logits, name=f"resnet{depth}")


def resnet_names(name: str) -> str:
    """What timm and torchvision call a weight of `resnet`; for `load_weights`."""
    layer, _, own = name.rpartition(".")
    return f"{layer.replace('_', '.')}.{_THEIR_NAMES.get(own, own)}"


def _block(x: Any, convs: list[tuple[int, int, int]], stride: int, name: str) -> Any:
    """`convs` holds the channels, kernel and stride of each convolution."""
    y = x
    for number, conv in enumerate(convs, 1):
        y = _conv_norm(y, *conv, f"{name}_conv{number}", f"{name}_bn{number}")
        if number < len(convs):
            y = nn.ReLU()(y)
    if stride > 1 or x.shape[0] != y.shape[0]:
        x = _conv_norm(x, y.shape[0], 1, stride, f"{name}_downsample_0", f"{name}_downsample_1")
    return nn.ReLU(name=name)(nn.Add()(y, x))


def _conv_norm(x: Any, channels: int, kernel: int, stride: int, conv: str, norm: str) -> Any:
    layer = nn.Conv(
        channels,
        kernel,
        stride=stride,
        padding=kernel // 2,
        bias=False,
        init="he_normal",
        name=conv,
    )
    return nn.BatchNorm(name=norm)(layer(x))
