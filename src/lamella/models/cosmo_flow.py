"""CosmoFlow (Mathuriya and others, 2018), in the form that LBANN trains."""

from collections.abc import Sequence

from lamella import nn
from lamella.core import checks
from lamella.core.errors import ShapeError


def cosmoflow(
    shape: Sequence[int] = (4, 128, 128, 128), outputs: int = 4, *, batch_norm: bool = False
) -> nn.Sequential:
    """Regresses parameters, scaled to [-1, 1], from a volume of matter.

    Each block halves the size, until it is at most 4. A flatten and three dense layers follow.
    """
    volume = nn.Input(shape, name="volume")
    sizes = [size or 0 for size in volume.shape[1:]]
    if not sizes or not all(sizes):
        raise ShapeError(f"CosmoFlow wants (channels, *space) with fixed sizes, got {shape}")
    normed = checks.flag("batch_norm", batch_norm)
    layers: list[nn.Layer] = []
    for block in range((max(sizes) - 1).bit_length() - 2):
        layers += [
            nn.Conv(min(16 * 2**block, 256), 3, padding=1, bias=not normed, init="he_normal"),
            *([nn.BatchNorm(momentum=0.99)] if normed else []),
            nn.LeakyReLU(0.3),
            nn.AvgPool(3, stride=2, padding=1, count_padding=True),
        ]
    for features in (2048, 256):
        layers += [nn.Dense(features, init="he_normal"), nn.LeakyReLU(0.3), nn.Dropout(0.5)]
    # The factor lets the tanh reach -1 and 1 while it still has a slope.
    head = nn.Dense(outputs, init="zeros", name="head"), nn.Tanh(), nn.Rescale(1.2)
    return nn.Sequential(volume, *layers, *head, name="cosmoflow")
