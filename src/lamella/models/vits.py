"""The vision transformer (after Dosovitskiy and others, 2021)."""

from collections.abc import Sequence

from lamella import nn
from lamella.core import checks
from lamella.core.errors import ArgumentError


def vit(
    shape: Sequence[int],
    classes: int,
    *,
    patch: checks.Ints | None = None,
    width: int = 192,
    heads: int = 3,
    depth: int = 6,
    dropout: float = 0.0,
) -> nn.Model:
    """Transformer blocks on the patches of a signal, an image or a volume, (channels, *space).

    `patch` is their size. By default there are at most 8 along each axis. The end of an axis is
    filled up with zeros to a whole patch. The result is (classes,), from the patches' mean.
    """
    image = nn.Input(shape, name="image")
    space = [extent or 0 for extent in image.shape[1:]]
    if not space or not all(space):
        raise ArgumentError(f"vit wants a fixed shape, (channels, *space), got {shape!r}")
    sizes = [-(-n // 8) for n in space] if patch is None else checks.integers("patch", patch, 1)
    sizes = list(sizes) * len(space) if len(sizes) == 1 else list(sizes)
    padding = [(0, -n % size) for n, size in zip(space, sizes, strict=False)]
    x = nn.Conv(width, sizes, stride=sizes, padding=padding, name="patches")(image)
    x = nn.PositionEmbedding(init="lecun_normal")(nn.Reshape((width, -1))(x))
    for _ in range(checks.integer("depth", depth, 1)):
        x = nn.TransformerBlock(heads, dropout=dropout)(x)
    x = nn.GlobalAvgPool(name="pool")(nn.LayerNorm()(x))
    return nn.Model(image, nn.Dense(classes, name="head")(x), name="vit")
