import lamella as lm
from benchmarks.frameworks import MOMENTUM, RATE
from lamella import nn


def build(shape, net):
    first = nn.Input(shape, kind="sequence" if net[0][0] == "lstm" else None)
    return nn.Model(first, _chain(net, first))


def _chain(net, x):
    for kind, *arguments in net:
        if kind == "res":
            x = nn.Add()(_chain(arguments[0], x), _chain(arguments[1], x))
        elif kind == "skip":
            x = nn.Concat()(x, _chain(arguments[0], x))
        elif kind == "lstm":
            x = nn.LastStep()(nn.LSTM(*arguments)(x))
        else:
            x = _LAYERS[kind](*arguments)(x)
    return x


_LAYERS = {
    "conv": lambda out, k, s, p, d, g: nn.Conv(
        out, k, stride=s, padding=p, dilation=d, groups=g, bias=False
    ),
    "deconv": lambda out, k, s: nn.ConvTranspose(out, k, stride=s, bias=False),
    "bn": nn.BatchNorm,
    "relu": nn.ReLU,
    "maxpool": lambda k, s, p: nn.MaxPool(k, stride=s, padding=p),
    "gap": nn.GlobalAvgPool,
    "flatten": nn.Flatten,
    "dense": nn.Dense,
}


def prepare(task, variant):
    """The variant is a precision."""
    lm.seed(0)
    lm.set_threads(task.threads)
    lm.configure_cuda(deterministic=False)  # As PyTorch is by default.
    if task.training:
        trainer, x, y = training(task, variant or "float32")
        return lambda: trainer.step(x, y)
    model, x = build(task.shape, task.net), task.inputs()
    return lambda: model.predict(x, raw=True, batch_size=task.batch)


def training(task, precision="float32"):
    model = build(task.shape, task.net)
    optimizer = lm.optim.SGD(RATE, momentum=MOMENTUM)
    y = task.labels((task.batch, *model.graph.outputs[0].shape))
    parallel = lm.Parallel(spatial=[task.ranks] * task.by_space)
    trainer = lm.Trainer(
        model,
        "cross_entropy",
        optimizer,
        device=task.device,
        precision=precision,
        parallel=parallel,
    )
    return trainer, task.inputs(), y
