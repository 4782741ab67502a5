"""The U-Net (Ronneberger, Fischer and Brox, 2015; in 3-D, Çiçek and others, 2016)."""

from collections.abc import Sequence
from typing import Any

from lamella import nn
from lamella.core import checks
from lamella.core.errors import ShapeError


def unet(shape: Sequence[int | None], classes: int, *, width: int = 32, depth: int = 3) -> nn.Model:
    """Logits for each cell of an image or a volume: (channels, *space) to (classes, *space).

    It halves the size and doubles the `width` channels `depth` times, and comes back.
    """
    image = nn.Input(shape, name="image")
    step = 2 ** checks.integer("depth", depth, 0, 30)
    if any(size and size % step for size in image.shape[1:]):
        raise ShapeError(
            f"a U-Net of depth {depth} wants sizes that {step} divides, got {image.shape[1:]}; "
            "pad the data, or lower the depth"
        )
    features = _level(image, checks.integer("width", width, 1), depth)
    return nn.Model(image, nn.Conv(classes, 1, name="head")(features), name="unet")


def _level(x: Any, channels: int, depth: int) -> Any:
    x = _block(x, channels)
    if not depth:
        return x
    coarse = _level(nn.MaxPool(2)(x), 2 * channels, depth - 1)
    return _block(nn.Concat()(nn.ConvTranspose(channels, 2, stride=2)(coarse), x), channels)


def _block(x: Any, channels: int) -> Any:
    for _ in range(2):
        x = nn.Conv(channels, 3, padding=1, bias=False, init="he_normal")(x)
        x = nn.ReLU()(nn.BatchNorm()(x))
    return x
