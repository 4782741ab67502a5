"""Nets whose results depend only on nearby cells, with every kind of op that tiles must follow."""

import numpy as np

import lamella as lm
from lamella import nn, ops


class Function(nn.Layer):
    input_count = None

    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *inputs):
        return self.function(*inputs)


def free(rank, channels=2, **options):
    return nn.Input((channels, *[None] * rank), **options)


def chain(rank, *layers):
    return nn.Sequential(free(rank), *layers)


def unet(rank, norm=nn.BatchNorm, shape=None, depth=2, width=4, classes=3):
    def block(x, channels):
        return nn.ReLU()(norm()(nn.Conv(channels, 3, padding=1, init="he_normal")(x)))

    def level(x, channels, left):
        x = block(x, channels)
        if not left:
            return x
        coarse = level(nn.MaxPool(2)(x), 2 * channels, left - 1)
        return block(nn.Concat()(nn.ConvTranspose(channels, 2, stride=2)(coarse), x), channels)

    x = nn.Input(shape) if shape else free(rank)
    return nn.Model(x, nn.Conv(classes, 1, name="head")(level(x, width, depth)))


def instance_norm():
    return nn.GroupNorm(4)


def around(function):
    """Convolutions before and after a hand-written layer."""
    after = nn.Conv(2, 3, padding=1)
    return nn.Sequential(nn.Conv(4, 3, padding=1), Function(function), after)


def pixel_shuffle(x):
    n, c, h, w = x.shape
    return x.reshape(n, c // 4, 2, 2, h, w).transpose(0, 1, 4, 2, 5, 3).reshape(n, -1, 2 * h, 2 * w)


def space_to_depth(x):
    n, c, h, w = x.shape
    cut = x.reshape(n, c, h // 2, 2, w // 2, 2)
    return cut.transpose(0, 1, 3, 5, 2, 4).reshape(n, 4 * c, h // 2, w // 2)


def cells_as_rows(x):
    n, c, h, w = x.shape
    rows = x.transpose(0, 2, 3, 1).reshape(-1, c) @ np.tri(c, dtype=x.dtype)
    return ops.softmax(rows).reshape(n, h, w, c).transpose(0, 3, 1, 2)


def attention_in_windows(x):
    n, c, h, w = x.shape
    cut = x.reshape(n, c, h // 4, 4, w // 4, 4).transpose(0, 2, 4, 3, 5, 1).reshape(-1, 1, 16, c)
    mixed = ops.attention(cut, cut, cut).reshape(n, h // 4, w // 4, 4, 4, c)
    return mixed.transpose(0, 5, 1, 3, 2, 4).reshape(n, c, h, w)


def with_positions(x):
    n, _, h, w = x.shape
    rows = ops.broadcast_to(np.linspace(0, 1, h, dtype=x.dtype)[:, None], (n, 1, h, w))
    return ops.concat([x * np.linspace(1, 2, w, dtype=x.dtype), rows], 1)


def several():
    fine, coarse, settings = free(2, name="fine"), free(2, name="coarse"), nn.Input(3, name="knobs")
    x = nn.Concat()(nn.Conv(3, 3, padding=1, stride=2)(fine), nn.Conv(3, 5, padding=2)(coarse))
    x = Function(lambda x, gains: x * gains[:, :, None, None])(x, nn.Dense(6)(settings))
    outputs = [
        nn.Conv(1, 3, stride=2, name="low")(x),
        nn.ConvTranspose(2, 4, stride=2, name="up")(x),
    ]
    return nn.Model([fine, coarse, settings], outputs)


def padded(mode):
    def conv(**options):
        return nn.Conv(3, 3, padding_mode=mode, **options)

    return chain(
        2, conv(padding=1), nn.Tanh(), conv(padding=2, dilation=2), conv(padding=1, stride=2)
    )


def resized(scale, mode, **options):
    return chain(2, nn.Conv(3, 3), nn.Upsample(scale, mode, **options), nn.Conv(2, 3, padding=1))


#: Each with the spatial size of a sample.
NETS = {
    "unet 1": (lambda: unet(1), (200,)),
    "unet 2": (lambda: unet(2), (44, 36)),
    "unet 3": (lambda: unet(3, depth=1), (14, 10, 12)),
    "tcn": (
        lambda: chain(1, *(nn.Conv(3, 3, dilation=d, padding="causal") for d in (1, 4, 16))),
        (150,),
    ),
    "valid": (
        lambda: chain(2, nn.Conv(3, 4), nn.MaxPool(2), nn.Conv(2, (3, 1), stride=(3, 1))),
        (41, 30),
    ),
    "thin": (lambda: chain(2, nn.Conv(3, (7, 3)), nn.Conv(2, 3, padding=1)), (7, 30)),
    "only padding": (lambda: chain(1, nn.Conv(2, 2, padding=14), nn.Pad(15, value=2.0)), (40,)),
    "transposed": (
        lambda: chain(
            2,
            nn.ConvTranspose(3, 5, stride=2, padding=1, output_padding=1),
            nn.ConvTranspose(2, 2, stride=(3, 1), dilation=(1, 3)),
        ),
        (13, 17),
    ),
    "pools": (
        lambda: chain(
            2,
            nn.AvgPool(3, stride=2, padding=1, count_padding=True, ceil_mode=True),
            nn.MaxPool(3, stride=1, padding=1),
            nn.AvgPool(3, stride=1, padding=1),
        ),
        (34, 29),
    ),
    "separable": (
        lambda: chain(2, nn.Conv(2, 5, padding=2, groups=2), nn.ReLU(), nn.Conv(4, 1)),
        (30, 20),
    ),
    "layer norm": (lambda: around(nn.LayerNorm()), (20, 24)),
    **{
        mode: (lambda mode=mode: padded(mode), (90, 23))
        for mode in ("reflect", "replicate", "circular")
    },
    "nearest": (lambda: resized(1.5, "nearest"), (22, 19)),
    "linear": (lambda: resized((2, 0.6), "linear"), (22, 31)),
    "corners": (lambda: resized(2, "linear", align_corners=True), (16, 19)),
    "crop": (lambda: chain(2, nn.Conv(2, 3), nn.Crop(((9, 2), (0, 7)))), (30, 24)),
    "pixel shuffle": (lambda: around(pixel_shuffle), (15, 18)),
    "space to depth": (lambda: around(space_to_depth), (24, 20)),
    "rows": (lambda: around(cells_as_rows), (15, 18)),
    "windows": (lambda: around(attention_in_windows), (24, 16)),
    "positions": (lambda: around(with_positions), (20, 18)),
    "slices": (lambda: around(lambda x: x[:, 1:, 1::2, 2:] - x[:, :-1, :-1:2, :-2]), (30, 20)),
    "flip": (lambda: around(lambda x: x + x[..., ::-1]), (16, 22)),
    "roll": (lambda: around(lambda x: ops.roll(x, 3, 2)), (26, 16)),
    "joined in space": (
        lambda: around(lambda x: ops.concat([x[..., -2:], x, x[..., :2]], 3)),
        (14, 26),
    ),
    "swapped axes": (lambda: around(lambda x: x.transpose(0, 1, 3, 2)), (26, 16)),
    "channels last": (
        lambda: nn.Sequential(nn.Input((None, None, 2), channels_last=True), nn.Conv(3, 3)),
        (20, 18),
    ),
}


def case(name):
    """The model, and a batch for it."""
    lm.seed(1)
    make, size = NETS[name]
    x = np.random.default_rng(0).normal(size=(2, 2, *size)).astype("f4")
    return make(), np.moveaxis(x, 1, -1) if name == "channels last" else x
