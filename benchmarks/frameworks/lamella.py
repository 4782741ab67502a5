import lamella as lm
from benchmarks.frameworks import MOMENTUM, RATE
from lamella import nn, ops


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
    """The variant is a precision for the Trainer, or in its place a "loop" or a "static" one."""
    lm.seed(0)
    lm.set_threads(task.threads)
    lm.configure_cuda(deterministic=False)  # As PyTorch is by default.
    if variant in ("loop", "static"):
        trainer, *batch = training(task)
        model = trainer.model

        def loss(x, y):
            return ops.cross_entropy(model(x, training=True), y)

        static = variant == "static"
        return compiled_loop(loss, model.parameters(), trainer.optimizer, batch, static=static)
    if task.training:
        trainer, x, y = training(task, variant or "float32")
        return lambda: trainer.step(x, y)
    model, x = build(task.shape, task.net), task.inputs()
    return lambda: model.predict(x, raw=True, batch_size=task.batch)


def compiled_loop(loss_of, parameters, optimizer, batch, *, static):
    """The step of a loop of one's own. Its `explain` gives the table of its kernels."""

    def train(*batch):
        loss = loss_of(*batch)
        loss.backward(wrt=parameters)
        optimizer.step(parameters)
        optimizer.zero_grad(parameters)
        return loss

    compiled = lm.compile(train, static=static)

    def step():
        return float(compiled(*batch))

    step.explain = lambda: compiled.explain(*batch)
    return step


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
