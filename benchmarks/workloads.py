"""The benchmark networks, described once so that every framework builds the same thing.

A net is a list of steps:
  ("conv", out, kernel, stride, padding, dilation, groups)   no bias
  ("deconv", out, kernel, stride)   ("bn",)   ("relu",)   ("maxpool", kernel, stride, padding)
  ("gap",)   ("flatten",)   ("dense", out)   ("lstm", hidden)   last step of the sequence
  ("res", body, shortcut)   body(x) + shortcut(x)
  ("skip", body)            concatenate(x, body(x)) on channels
"""

BN, RELU, POOL = ("bn",), ("relu",), ("maxpool", 2, 2, 0)


def conv(out, k=3, s=1, d=1, g=1):
    return ("conv", out, k, s, d * (k // 2), d, g)


def cbr(*args, **kwargs):
    return [conv(*args, **kwargs), BN, RELU]


def stages(widths, blocks):
    net = []
    for i, c in enumerate(widths):
        for j in range(blocks):
            s = 2 if i and not j else 1
            shortcut = [conv(c, 1, s), BN] if s == 2 else []
            net += [("res", [*cbr(c, s=s), conv(c), BN], shortcut), RELU]
    return net


def unet(c, depth):
    here = cbr(c) + cbr(c)
    if not depth:
        return here
    return here + [("skip", [POOL, *unet(2 * c, depth - 1), ("deconv", c, 2, 2)])] + here


def separable(plan):
    net = []
    for c_in, c_out, s in plan:
        net += cbr(c_in, s=s, g=c_in) + cbr(c_out, 1)
    return net


def head(classes):
    return [("gap",), ("dense", classes)]


# name: (batch, sample shape, net). Loss: softmax cross-entropy on axis 1. SGD, momentum 0.9.
WORKLOADS = {
    "mlp": (256, (28,), [("dense", 256), BN, RELU] * 4 + [("dense", 2)]),
    "lenet": (
        128,
        (1, 28, 28),
        [*cbr(32), POOL, *cbr(64), POOL, ("flatten",), ("dense", 128), RELU, ("dense", 10)],
    ),
    "resnet20": (128, (3, 32, 32), cbr(16) + stages([16, 32, 64], 3) + head(10)),
    "resnet18": (
        16,
        (3, 224, 224),
        [*cbr(64, 7, 2), ("maxpool", 3, 2, 1)] + stages([64, 128, 256, 512], 2) + head(1000),
    ),
    "mobile": (
        32,
        (3, 96, 96),
        cbr(32, s=2)
        + separable([(32, 64, 1), (64, 128, 2), (128, 128, 1), (128, 256, 2), (256, 256, 1)])
        + head(10),
    ),
    "tcn": (32, (8, 1024), cbr(64) + [("res", cbr(64, d=2**i), []) for i in range(6)] + head(4)),
    "cosmo3d": (
        2,
        (4, 64, 64, 64),
        [s for c in (16, 32, 64, 128) for s in (*cbr(c), POOL)]
        + [("flatten",), ("dense", 128), RELU, ("dense", 4)],
    ),
    "unet3d": (2, (1, 32, 32, 32), unet(16, 2) + [conv(3, 1)]),
    "lstm": (64, (16, 50), [("lstm", 128), ("dense", 2)]),
}

# Ragged channels, 5- and 7-wide kernels and odd sizes, as detectors have.
WORKLOADS |= {
    "calo2d": (
        48,
        (5, 45, 37),
        [*cbr(20, 7), *cbr(20, 5), POOL, *cbr(44, 5), *cbr(52, s=2), *cbr(100), *head(7)],
    ),
    "pulse1d": (
        64,
        (3, 777),
        [*cbr(12, 7), *cbr(28, 7, 2), *cbr(36, 5), POOL, *cbr(70, 5, d=3), *cbr(70, 7), *head(3)],
    ),
    "shower3d": (
        4,
        (1, 25, 51, 51),
        [*cbr(10, 5), POOL, *cbr(18, 5), *cbr(26, s=2)]
        + [("flatten",), ("dense", 100), RELU, ("dense", 2)],
    ),
    "tracks2d": (
        8,
        (2, 95, 71),
        cbr(22, 5)
        + [("res", [*cbr(22, 7, g=22), *cbr(66, 1), conv(22, 1), BN], []), RELU] * 2
        + [*cbr(13, 5), conv(3, 1)],
    ),
}
