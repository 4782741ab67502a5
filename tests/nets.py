"""Small networks and optimizers, described once and trained against every oracle."""

import numpy as np
from support import laid_out, normal

import lamella as lm
from lamella import nn


def _mlp():
    layers = [nn.Dense(33, bias=False), nn.BatchNorm(momentum=None), nn.ReLU(), nn.Dense(3)]
    return nn.Sequential(nn.Input(13), *layers), "mse"


def _lenet():
    return nn.Sequential(
        nn.Input((1, 14, 14)),
        *(nn.Conv(6, 5, padding="same"), nn.ReLU(), nn.MaxPool(2)),
        *(nn.Conv(17, 3, bias=False), nn.BatchNorm(), nn.ReLU(), nn.MaxPool(2, ceil_mode=True)),
        *(nn.Dense(20), nn.ReLU(), nn.Dense(10)),
    ), "cross_entropy"


def _residual():
    image = nn.Input((3, 9, 10))
    stem = nn.ReLU()(nn.BatchNorm()(nn.Conv(16, 3, padding=1, bias=False)(image)))
    shared = nn.Conv(16, 3, padding=1, bias=False)
    branch = nn.BatchNorm()(shared(nn.ReLU()(shared(stem))))
    x = nn.ReLU()(nn.Add()(stem, branch))
    x = nn.Conv(20, 1)(nn.Conv(16, 3, stride=2, padding=1, groups=16)(x))
    return nn.Model(image, nn.Dense(4)(nn.GlobalAvgPool()(nn.ReLU()(x)))), "cross_entropy"


def _temporal():
    return nn.Sequential(
        nn.Input((5, 31)),
        *(nn.Conv(12, 3, padding="causal"), nn.ReLU()),
        *(nn.Conv(18, 3, padding="causal", dilation=2, groups=3), nn.ReLU()),
        *(nn.AvgPool(3, stride=2, padding=1), nn.Dense(1)),
    ), "binary_cross_entropy"


def _unet():
    volume = nn.Input((2, 4, 6, 8))
    skip = nn.ReLU()(nn.Conv(5, 3, padding="same")(volume))
    low = nn.Conv(9, 3, padding=1, bias=False)(nn.MaxPool(2)(skip))
    up = nn.ConvTranspose(4, 2, stride=2)(nn.ReLU()(nn.BatchNorm()(low)))
    return nn.Model(volume, nn.Conv(3, 1)(nn.Concat()(skip, up))), "cross_entropy"


#: Each gives a new model and the name of its loss.
NETS = {
    "mlp": _mlp,
    "lenet": _lenet,
    "residual": _residual,
    "temporal": _temporal,
    "unet": _unet,
}

#: The class name and the settings, which PyTorch spells in the same way.
OPTIMIZERS = {
    "sgd": ("SGD", {"lr": 0.05}),
    "momentum": ("SGD", {"lr": 0.02, "momentum": 0.9}),
    "adam": ("Adam", {"lr": 0.01}),
    "tuned_adam": ("Adam", {"lr": 0.02, "betas": (0.5, 0.9), "eps": 1e-3}),
}

PARAMETER_SHAPES = ((), (1,), (17,), (5, 3, 3, 3), (33, 7, 2), (257, 515))


def build(name, dtype):
    lm.seed(3)
    model, loss = NETS[name]()
    return model.astype(dtype), loss


def optimizer(name, module=lm.optim, *arguments):
    kind, settings = OPTIMIZERS[name]
    return getattr(module, kind)(*arguments, **settings)


def batches(model, loss, sizes=(8, 8, 8, 5)):
    """(x, y, weights) for each step, exact in float32."""
    rng = np.random.default_rng(0)
    shape = model.graph.outputs[0].shape
    for size in sizes:
        x = rng.normal(size=(size, *model.input_shapes[0])).astype(np.float32)
        if loss == "cross_entropy":
            y = rng.integers(shape[0], size=(size, *shape[1:]))
        else:
            y = rng.random((size, *shape), np.float32)
        yield x, y, rng.uniform(-0.5, 2, size).astype(np.float32)


def updates(shape):
    """A parameter's first value, and the gradient of each step."""
    return normal(*shape) / 8, [normal(*shape, seed=step) + 1 for step in range(1, 6)]


def optimized(name, shape, dtype, layout="plain"):
    """The parameter after `updates`."""
    start, gradients = updates(shape)
    parameter = lm.Variable(laid_out(np.asarray(start, dtype), layout), requires_grad=True)
    chosen = optimizer(name)
    for gradient in gradients:
        parameter.grad.assign(gradient)
        chosen.step([parameter])
    return parameter.numpy()


def random_net(seed):
    """A graph of the patterns that are fused, and of near misses: values that have two readers."""
    rng = np.random.default_rng(seed)
    lm.seed(seed)
    rank, channels = 1 + seed % 3, int(rng.choice((3, 8, 20)))
    first = nn.Input((channels, *[(41, 13, 7)[rank - 1]] * rank))
    shared = nn.BatchNorm(momentum=None)

    def conv(x):
        kind = nn.ConvTranspose if rng.random() < 0.2 else nn.Conv
        options = {"bias": bool(rng.integers(2)), "groups": int(rng.choice((1, 1, channels)))}
        return kind(channels, int(rng.choice((1, 3))), padding="same", **options)(x)

    def norm(x):
        layer = (shared, nn.BatchNorm().freeze(), nn.BatchNorm(axis=(1, 2)), nn.BatchNorm())
        return layer[min(rng.integers(8), 3)](x)

    def earlier():
        alike = [symbol for symbol in made if symbol.shape == made[-1].shape]
        return alike[rng.integers(len(alike))]

    blocks = [
        lambda x: nn.ReLU()(keep(norm(keep(conv(x))))),
        lambda x: nn.ReLU()(nn.Add()(norm(conv(x)), earlier())),
        lambda x: nn.ReLU()(nn.Add()(norm(conv(x)), norm(conv(x)))),
        lambda x: nn.MaxPool(2, ceil_mode=True)(keep(nn.ReLU()(norm(conv(x))))),
        lambda x: nn.MaxPool(3, stride=1, padding=1)(keep(nn.ReLU()(norm(x)))),
        lambda x: nn.ReLU()(nn.Add()(earlier(), keep(conv(x)))),
        lambda x: nn.MaxPool(3, stride=2, padding=1)(keep(nn.ReLU()(conv(x)))),
        lambda x: conv(nn.Concat()(nn.Add()(x, x), nn.Dropout(0.2)(earlier()))),
        lambda x: nn.ReLU()(conv(x)),
    ]

    def keep(symbol):
        if rng.random() < 0.25:
            extras.append(symbol)
        return symbol

    made, extras = [first], []
    for _ in range(5):
        made.append(blocks[rng.integers(len(blocks))](made[-1]))
    features = nn.Concat()(nn.Flatten()(made[-1]), *(nn.GlobalAvgPool()(x) for x in extras))
    model = nn.Model(first, nn.Dense(3)(nn.ReLU()(nn.BatchNorm()(nn.Dense(9)(features)))))
    if seed % 4 == 0:
        model.layers[int(rng.integers(len(model.layers)))].freeze()
    model.recompute = seed % 5 == 0
    return model, "cross_entropy"
