"""On every rank: several split steps must equal those of one process. Arguments pick the cases."""

import sys
from unittest import mock

import functions
import numpy as np
from derivatives import forces_on_images
from nn import test_every_layer
from support import FLOAT64_TOLERANCE, TOLERANCE, normal

import lamella as lm
from lamella import models, nn, ops
from lamella.autograd.variable import apply_all
from lamella.parallel import planner
from lamella.primitives import expression as ex
from lamella.primitives.expression import Expression
from lamella.primitives.map import Map, Reduction

RANKS = lm.ranks()
P = lm.Parallel


def agree(actual, expected, tolerance, what):
    """A gradient that is zero but for rounding has no norm of its own to be measured by."""
    error = np.linalg.norm(np.asarray(actual, float) - expected)
    assert error <= tolerance * max(np.linalg.norm(expected), 1), f"{what} is off by {error:.3g}"


def check(what, model, x, y, ways, loss="mse", dtype="float64", optimizer=None, **data):
    """In float32, one step shows each op's error before the next steps magnify it."""
    steps, tolerance = (3, FLOAT64_TOLERANCE) if dtype == "float64" else (1, TOLERANCE)
    results = []
    for way in (False, *ways):
        own = model.clone().astype(dtype)
        rule = optimizer() if optimizer else lm.optim.SGD(0.05, momentum=0.5)
        trainer = lm.Trainer(own, loss, rule, parallel=way, plan=lm.PlanOptions(poison=True))
        lm.seed(1 + lm.rank() * bool(way))  # The first rank's keys count.
        try:
            losses = [trainer.step(x, y, **data) for _ in range(steps)]
        except lm.LamellaError as error:
            raise AssertionError(f"{what}, {way}, {dtype}: {error}") from error
        scores = trainer.evaluate(x, y, **data)
        outputs = own.predict(x, mask=data.get("mask"), parallel=way or None)
        results.append({"losses": losses, "outputs": outputs, **scores, **own.state()})
        for name, expected in results[0].items():
            agree(results[-1][name], expected, tolerance, f"{what}, {way}, {dtype}: {name}")


def layouts(axes, pure=False):
    """Each way of splitting over all ranks. On four they are mixed, unless `pure` adds them."""
    ways = [P(), P(channel=RANKS), P(filter=RANKS), P(shard=True)]
    ways += [P(spatial=(1,) * axis + (RANKS,)) for axis in range(axes)]
    if RANKS == 4:
        ways = [
            *(ways if pure else ()),
            P(channel=2),
            P(channel=2, filter=2),
            P(filter=2, shard=True),
        ]
        ways += [P(spatial=(2,)), P(spatial=(2,), channel=2)] * bool(axes)
        ways += [P(spatial=(2, 2))] * (axes > 1)
    return ways


def targets_for(model, x, **options):
    return normal(*model.predict(x, **options).shape, seed=3, dtype=np.float64)


def classifier():
    image = nn.Input((3, 13, 10))
    x = nn.ReLU()(nn.BatchNorm()(nn.Conv(8, 3, padding=1, bias=False)(image)))
    branch = nn.Conv(8, 3, padding="same", groups=4)(nn.Dropout(0.2)(x))
    x = nn.MaxPool(2)(nn.ReLU()(nn.Add()(x, nn.BatchNorm()(branch))))
    x = nn.GroupNorm(2)(nn.Conv(6, 2, stride=2)(x))
    pooled = nn.Concat()(nn.GlobalAvgPool()(x), nn.GlobalMaxPool()(x), nn.Dense(5)(x))
    model = nn.Model(image, nn.Dense(4)(nn.Dropout(0.3)(nn.Tanh()(pooled))))
    x, y = normal(7, 3, 13, 10), np.arange(7) % 4
    ways = layouts(2, pure=True)
    check("classifier", model, x, y, ways, "cross_entropy", weights=normal(7))
    if RANKS < 4:
        check("classifier", model, x, y, ways, "cross_entropy", "float32", weights=normal(7))
    adam = lambda: lm.optim.AdamW(0.01, eps=1e-3, clip_norm=0.5)  # noqa: E731
    check("Adam", model, x, y, [P(), P(shard=True)], "cross_entropy", optimizer=adam)
    # Some ranks have no sample.
    check("one sample", model, x[:1], y[:1], [P()], "cross_entropy")
    own = {"conv_1": P(spatial=(RANKS,)), "conv_2": P(filter=RANKS), "dense_*": P(channel=RANKS)}
    check("per layer", model, x, y, [P(layers=own)], "cross_entropy")


def segmenter():
    model = models.unet((1, 8, 12, 8), 3, width=4, depth=2)
    x = normal(2, 1, 8, 12, 8)
    y = np.random.default_rng(0).integers(3, size=(2, 8, 12, 8))
    ways = [way for way in layouts(3) if way.spatial or RANKS == 2]
    check("U-Net", model, x, y, ways, "cross_entropy")
    space = [P(spatial=(RANKS,))]
    check("U-Net", model, x, y, space, "cross_entropy", "float32")
    check("Dice", model, x, y, space, "dice")
    check("a function", model, x, targets_for(model, x), space, lambda a, b: abs(a - b) ** 3)


def unknown_targets():
    """Only the first rank's cells have any that are unknown."""
    model = nn.Sequential(nn.Input((1, 6, 4)), nn.Conv(3, 3, padding=1))
    x, rng = normal(5, 1, 6, 4), np.random.default_rng(0)
    labels, fields, areas = (
        rng.integers(3, size=(5, 6, 4)),
        normal(5, 3, 6, 4),
        rng.random((5, 6, 4)),
    )
    labels[:2, :3], labels[0], fields[:2, 1:, :2] = 255, 255, np.nan
    both = lm.Objective("dice_cross_entropy", ignore=255, class_weights=[1, 2, 5])
    ways = [P(), P(spatial=(RANKS,))]
    check("ignored", model, x, labels, ways, both, "float32")
    for loss, y, weights in ((both, labels, None), (both, labels, areas), ("mse", fields, areas)):
        check("unknown", model, x, y, ways, loss, weights=weights)
        states = []
        for way, size, parts in ((False, 5, 1), *((way, 2, 3) for way in ways)):
            own = lm.Trainer(model.clone().astype("float64"), loss, lm.optim.SGD(1), parallel=way)
            own.fit(x, y, weights=weights, batch_size=size, accumulate=parts, shuffle=False)
            states.append(own.model.state())
            for name, expected in states[0].items():
                agree(states[-1][name], expected, FLOAT64_TOLERANCE, f"accumulated, {way}: {name}")


def sequences():
    model = nn.Sequential(
        nn.Input((1, None, 6, 6), kind="sequence"),
        *(nn.Conv(4, 3, padding=1), nn.BatchNorm(), nn.ReLU(), nn.Dropout(0.2), nn.MaxPool(2)),
        *(
            nn.Bidirectional(nn.LSTM(3)),
            nn.LayerNorm(),
            nn.Conv(4, 3, padding="causal"),
            nn.Dense(2),
        ),
    )
    x = normal(5, 1, 6, 6, 6)
    mask = np.arange(6) < np.array([[6], [2], [4], [1], [5]])
    check("films", model, x, targets_for(model, x), layouts(2), mask=mask[:, ::-1])
    check("films", model, x, targets_for(model, x), [P(spatial=(RANKS,))])


def sets():
    x, y = normal(5, 4, 6), normal(5, 2, seed=1)
    mask = np.arange(6) < np.array([[6], [2], [0], [1], [5]])
    x, mask = np.where(mask[:, None], x, np.nan)[..., ::-1], mask[:, ::-1]
    for model in (
        models.particle_net(4, 2, widths=(3,), k=3),
        models.particle_transformer(4, 2, four_vectors=range(4), width=4, heads=2, depth=1),
    ):
        check(model.name, model, x, y, [P()], mask=mask)
        check(model.name, model, x, y, [P()], dtype="float32", mask=mask)


def branches():
    image = nn.Input((4, 8, 8), name="image")
    stem = nn.Conv(6, 3, padding=1)(image)
    parts = [
        nn.ReLU()(
            nn.BatchNorm()(
                nn.Conv(4, 3, padding=1, name=f"arm{arm}")(nn.Slice(1, arm, arm + 3)(stem))
            )
        )
        for arm in range(RANKS)
    ]
    model = nn.Model(image, nn.Dense(2)(nn.Concat()(nn.Add()(*parts), parts[0])))
    x = normal(5, 4, 8, 8)
    ways = [P(branches=[f"arm{arm}" for arm in range(RANKS)])]
    if RANKS == 4:
        halves = [["arm0", "arm1"], ["arm[23]"]]
        ways += [
            P(branches=halves),
            P(spatial=(2,), branches=halves),
            P(branches=halves, shard=True),
        ]
    check("branches", model, x, targets_for(model, x), ways)


def pointwise():
    def all_of_them(x):
        a, b = ex.operands([x.dtype] * 2)
        both = Expression.of([a * b, ex.tanh(a)], [x.dtype] * 2)
        y = sum(functions.inside(name)(x) for name in functions.FUNCTIONS) / 9
        for kinds in (("sum", "sum"), ("sum", "max")):
            closings = (Reduction(kinds[0], (1, 2)), Reduction(kinds[1], (2,)))
            y = y + np.multiply(*apply_all(Map(both, closings), x, ops.atan2(x, y))) / 99
        return y

    model = nn.Sequential(nn.Input((4, 6)), nn.Conv(4, 1), functions.Applying(all_of_them))
    x = normal(5, 4, 6)
    check("pointwise", model, x, targets_for(model, x), layouts(1))


def indexing():
    def picked(x):
        samples, ids = np.arange(len(x)), np.array([5, 0, 0, 2, 5, 1])
        values, positions = ops.top_k(x, 3, 2)
        y = ops.roll(x, 2, 2) + x[:, ::-1] + x[:, :, ids] + x[:, [1, 1, 0, 3]] + x[::-1]
        y = y + (values * ops.take_along_axis(y[:, :1], positions, 2))[:, :, 1:2]
        y = y + x[samples, x[:, :, 0].argmax(1), None] + x[samples // 2]
        for reduced in (ops.segment_sum, ops.segment_mean, ops.segment_max):
            y = y + reduced(ops.tanh(y), samples % 3, len(x))
        return y / 20 + ops.normal(x.shape, dtype=x.dtype) * ops.uniform(x.shape, dtype=x.dtype)

    model = nn.Sequential(nn.Input((4, 6)), nn.Conv(4, 1), functions.Applying(picked))
    x = normal(5, 4, 6)
    for dtype in ("float64", "float32"):
        check("indexing", model, x, targets_for(model, x), layouts(1), dtype=dtype)


def attention():
    def attending(x):
        heads, mask = x.reshape(len(x), 2, 2, 6).transpose(0, 1, 3, 2), x[:, 0] > -1
        bias = x[:1, :2, None] * x[:1, 2:, :, None]
        y = ops.attention(heads, heads, heads, mask=mask, bias=bias, dropout=0.2)
        y = ops.attention(y, heads[:, :1], y[:, 1:], bias=x[:, :1, None], causal=True)
        return y.transpose(0, 1, 3, 2).reshape(x.shape)

    model = nn.Sequential(nn.Input((4, 6)), nn.Conv(4, 1), functions.Applying(attending))
    x = normal(5, 4, 6)
    for dtype in ("float64", "float32"):
        check("attention", model, x, targets_for(model, x), layouts(1), dtype=dtype)


def second_derivatives():
    x = normal(5, 2, 8, 6)
    check("forces", forces_on_images(), x, -x, layouts(2))


def random_layer(rng, axes):
    def each(low, high):
        return tuple(rng.integers(low, high + 1, axes).tolist())

    kernel, stride = each(1, 5), each(1, 3)
    padding = [0, "same", "causal", tuple(zip(each(0, 4), each(0, 4), strict=True))][
        rng.integers(4)
    ]
    window = {"stride": stride, "padding": padding}
    conv = window | {"dilation": each(1, 3), "groups": int(rng.choice([1, 2, 4]))}
    mode = str(rng.choice(["zeros", "circular", "reflect", "replicate"]))
    pool = window | {"ceil_mode": bool(rng.integers(2))}
    return [
        lambda: nn.Conv(4, kernel, **conv),
        lambda: nn.Conv(4, kernel, padding_mode=mode, **conv),
        lambda: nn.ConvTranspose(4, kernel, output_padding=[s - 1 for s in stride], **conv),
        lambda: nn.MaxPool(kernel, **pool),
        lambda: nn.AvgPool(kernel, count_padding=bool(rng.integers(2)), **pool),
        lambda: nn.Upsample(stride, str(rng.choice(["nearest", "linear"]))),
        lambda: nn.Pad(each(0, 4), mode),
        lambda: nn.Crop(each(0, 2)),
    ][rng.integers(8)]()


def geometries(count=24):
    rng, done = np.random.default_rng(RANKS), 0
    while done < count:
        axes = int(rng.integers(1, 4))
        shape = (4, *rng.integers(RANKS, (24, 13, 7)[axes - 1], axes).tolist())
        try:
            layers = [random_layer(rng, axes) for _ in range(2)]
            model = nn.Sequential(
                nn.Input(shape),
                nn.Conv(4, 1),
                nn.BatchNorm(),
                nn.ReLU(),
                layers[0],
                nn.Tanh(),
                layers[1],
            )
        except lm.LamellaError:
            continue
        spatial = np.ones(axes, int)
        for factor in (2, 2) if RANKS == 4 else (RANKS,):
            spatial[rng.integers(axes)] *= factor
        x, done = normal(2, *shape), done + 1
        ways, dtype = [P(spatial=spatial.tolist())], "float64" if done % 3 else "float32"
        check(f"{shape} {layers}", model, x, targets_for(model, x), ways, dtype=dtype)


def every_layer():
    for case in test_every_layer.CASES:
        body, x = test_every_layer.built(case)
        source = body.graph.inputs[0]
        # A convolution in front, so that the layer's input is split in every way.
        front = nn.Conv(source.shape[0], 1) if len(source.shape) == 2 else nn.PReLU()
        tokens = source is test_every_layer.TOKENS
        model = nn.Model(source, body(source if tokens else front(source)))
        ways = layouts(min(len(source.shape) - 1, 1))
        ways = [way for way in ways if not (way.shard or way.channel > 1)]
        check(case, model, x, targets_for(model, x), ways)


def norm_groups():
    """Each group normalises as if it were alone, and the gradients of all are summed."""
    model = nn.Sequential(nn.Input((2, 5)), nn.Conv(3, 2), nn.BatchNorm(), nn.ReLU(), nn.Dense(1))
    model.astype("float64")
    x, y, size = (
        normal(3 * RANKS, 2, 5, dtype=np.float64),
        normal(3 * RANKS, 1),
        2 if RANKS == 4 else 1,
    )
    twin, optimizer = model.clone(), lm.optim.SGD(0.1)
    for start in range(0, len(x), 3 * size):
        rows = slice(start, start + 3 * size)
        (((twin(x[rows], training=True) - y[rows]) ** 2).sum() / len(x)).backward()
    optimizer.step(twin.parameters())
    lm.Trainer(model, "mse", lm.optim.SGD(0.1), parallel=P(norm_group=size)).step(x, y)
    for mine, theirs in zip(model.parameters(), twin.parameters(), strict=True):
        agree(mine.numpy(), theirs.numpy(), FLOAT64_TOLERANCE, "a weight")


class Restless(nn.Layer):
    """It brings in a number and an array that change, keeps a value, and assigns to its state."""

    cube = staticmethod(lm.custom_op(lambda x: x**3, lambda delta, y, x: 3 * x**2 * delta))

    def build(self, shape):
        self.gain = lm.Variable(np.ones((shape[0], 1), "float32"), requires_grad=True)
        self.average, self.calls = lm.Variable(np.zeros((shape[0], 1), "float32")), 0

    def forward(self, x, training):
        self.calls += training
        noise = np.random.default_rng(self.calls).normal(size=x.shape[1:]).astype(x.dtype)
        y = lm.ops.tanh(x * self.gain / (1 + self.calls) + noise) - self.average
        if training:
            self.average.assign(0.5 * self.average + 0.5 * y.mean((0, 2))[:, None])
            self.latest = y.detach()
        return self.cube(y)


class Reusing(nn.Layer):
    """It writes to NumPy memory that a Variable shares, after an op has read that."""

    def build(self, shape):
        self.memory = np.ones(shape[-1])
        self.shared = lm.Variable(self.memory)

    def forward(self, x):
        self.memory[...] = 2
        y = x * self.shared
        self.memory[...] = 0
        return y


def own_code():
    model = nn.Sequential(nn.Input((2, 8)), Reusing())
    agree(model.predict(normal(5, 2, 8), parallel=P()), 2 * normal(5, 2, 8), 1e-6, "the output")
    model = nn.Sequential(nn.Input((2, 8)), nn.Conv(4, 3, padding=1), Restless(), nn.Conv(2, 1))
    x, y = normal(5, 2, 8), normal(5, 2, 8, seed=1)
    check("own code", model, x, y, layouts(1), lambda outputs, targets: abs(outputs - targets))
    trainer = lm.Trainer(model, "mse", parallel=P())
    trainer.step(x, y)  # The guard checks `latest` too, once the layer has it.
    with mock.patch.object(planner, "distribute", wraps=planner.distribute) as distribute:
        for _ in range(4):
            trainer.step(x, y)
    assert distribute.call_count == 1


class Attending(nn.Layer):
    """Products with a stack on either side or on both, and slices and transposes between them."""

    def build(self, shape):
        self.left = lm.Variable(normal(6, shape[0]) / 2, requires_grad=True)
        self.right = lm.Variable(normal(3, 2), requires_grad=True)

    def forward(self, x):
        both = self.left @ x
        scores = lm.ops.einsum("bcq,bck->bqk", both[:, :3], both[:, 3:])
        mixed = lm.ops.tanh(scores / 4) @ both[:, ::2].transpose(0, 2, 1)
        return (mixed @ self.right).transpose(0, 2, 1)


def products():
    model = nn.Sequential(nn.Input((2, 8)), nn.Conv(4, 3, padding=1), Attending())
    for dtype in ("float64", "float32"):
        check("products", model, normal(5, 2, 8), normal(5, 2, 8, seed=1), layouts(1), dtype=dtype)


if __name__ == "__main__":
    for case in sys.argv[1:]:
        lm.seed(0)
        name, _, count = case.partition("=")
        globals()[name](*map(int, count.split()))
        if lm.rank() == 0:
            print(f"{name} agree", flush=True)
