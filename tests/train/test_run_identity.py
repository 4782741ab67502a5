"""Another run is never taken for the one in the folder, and the same run always is."""

import inspect
import os
import subprocess
import sys
import time
from pathlib import Path

import h5py
import numpy as np
import pytest
from support import TESTS

import lamella as lm
from lamella import nn, ops, optim
from lamella.core.errors import ArgumentError
from lamella.data import fingerprint
from lamella.data.ragged import Ragged
from lamella.parallel.world import Communicator
from lamella.train.callbacks import Callback, EarlyStopping
from lamella.train.checkpointing import checkpoint
from lamella.train.metrics import Metric

X = np.random.default_rng(0).normal(size=(40, 3)).astype("float32")
Y = X[:, :1] - X[:, 1:2]


@pytest.fixture(autouse=True)
def _in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def net(*layers, **options):
    """Each call draws other weights, as each process of a script without a seed does."""
    return nn.Sequential(nn.Input(3), nn.Dense(4, name="body", **options), *layers, nn.Dense(1))


def fit(model=None, loss="mse", optimizer=None, x=X, y=Y, out="run", **options):
    trainer = lm.Trainer(model or net(), loss, optimizer)
    return trainer.fit(x, y, batch_size=10, out=out, **options)


def check_told_apart(run, first, second, message):
    """`run(first)` is extended by the same call, and not by `run(second)`."""
    begun = run(first, epochs=1)
    with pytest.raises(ArgumentError, match=f"(?s)differs.*{message}.*resume=False"):
        run(second, epochs=2)
    assert run(first, epochs=2)[0] == begun[0]


class Table(nn.Layer):
    def __init__(self, path=None):
        super().__init__()
        self.path = path

    def build(self, shape):
        values = np.load(self.path) if self.path else np.random.default_rng().normal(size=shape)
        self.gain = lm.Variable(values.astype("float32"), requires_grad=True)

    def forward(self, x):
        return x * self.gain


def filled(value):
    model = net()
    model.load_state({name: np.full_like(x, value) for name, x in model.state().items()})
    return model


def from_file(value, suffix):
    lm.save(filled(value), f"start{suffix}")
    return lm.load(f"start{suffix}")


def assigned(value):
    model = net()
    model["body"].weight.assign(np.full((4, 3), value))
    return model


def with_table(value):
    np.save("table.npy", np.full(4, value))
    return net(Table("table.npy"))


STARTS = {
    "load_state": filled,
    "file": lambda value: from_file(value, ".lamella"),
    "onnx": lambda value: from_file(value, ".onnx"),
    "assign": assigned,
    "converted": lambda value: assigned(value).clone().astype("float64"),
    "init array": lambda value: net(init=np.full((4, 3), value)),
    "init function": lambda value: net(init=lambda shape: np.full(shape, value)),
    "array argument": lambda value: net(nn.Affine(np.full(4, value))),
    "read in build": with_table,
    "random first": lambda value: net() if value == 0.25 else assigned(value),
    "random then": lambda value: net() if value == 0.5 else assigned(value),
}


@pytest.mark.parametrize("start", STARTS.values(), ids=STARTS)
def test_other_starting_weights_are_another_run(start):
    check_told_apart(lambda x, **o: fit(start(x), **o), 0.25, 0.5, "the starting weights")


def drawn_again():
    model = filled(1)
    model.reinitialize()
    return model


def warmed_up(epochs=1):
    model = net()
    fit(model, out=None, epochs=epochs)
    return model


def with_new_head():
    """The frozen body is drawn in one process, and loaded from the first phase in the next."""
    model = net()
    model["body"].freeze()
    fit(model, out="first")
    return nn.Sequential(nn.Input(3), model["body"], nn.Dense(1))


def tied():
    model = net(nn.Dense(4, name="first"), nn.Dense(4, name="second"))
    model["second"].share_weights(model["first"])
    return model


def scaled(factor=0.1):
    model = nn.Sequential(nn.Input(3), nn.Dense(16), nn.Dense(1))
    model[0].weight.assign(model[0].weight * factor)
    return model


RANDOM_STARTS = {
    "tied": tied,
    "scaled": scaled,
    "own layer": lambda: net(Table()),
    "init function": lambda: net(init=lambda shape: np.random.normal(size=shape)),
    "converted": lambda: net(nn.BatchNorm(), nn.Standardize()).clone().astype("float64"),
    "reinitialized": drawn_again,
    "built by fit": lambda: nn.Dense(1),
    "warmed up": warmed_up,
    "new head": with_new_head,
}


@pytest.mark.parametrize("start", RANDOM_STARTS.values(), ids=RANDOM_STARTS)
def test_random_starting_weights_resume(start):
    first = fit(start())
    assert fit(start(), epochs=2)[0] == first[0]


def test_under_one_seed_another_scale_of_the_draws_is_another_run():
    def run(factor, **options):
        lm.seed(0)
        return fit(scaled(factor), **options)

    check_told_apart(run, 0.1, 0.2, "the starting weights")


def test_another_fit_before_it_is_another_run():
    check_told_apart(lambda n, **o: fit(warmed_up(n), **o), 1, 2, "the fit before")

    def seeded(x, **options):
        lm.seed(0)
        model = net()
        fit(model, x=x, out=None)
        return fit(model, out="seeded", **options)

    check_told_apart(seeded, X, 2 * X, "the fit before")


def test_a_run_goes_on_from_its_own_weights_but_not_from_others_in_the_same_model():
    model = net()
    fit(model, callbacks=lm.callbacks.KeepBest())
    fit(model, out="second phase")
    fit(model, epochs=2, callbacks=lm.callbacks.KeepBest())
    history = fit(lm.load("run/model.lamella"), epochs=3, callbacks=lm.callbacks.KeepBest())
    assert history["epoch"] == [1, 2, 3]
    model.load_state(filled(1).state())
    with pytest.raises(ArgumentError, match="the starting weights"):
        fit(model, epochs=4, callbacks=lm.callbacks.KeepBest())


def test_a_model_does_not_take_a_later_run_in_its_folder_for_its_own():
    model = net()
    fit(model)
    fit(loss="mae", resume=False)
    with pytest.raises(ArgumentError, match="the loss: was mae, is now mse"):
        fit(model)


def layer_with(**methods):
    return type("Own", (nn.Layer,), methods)()


def decaying(rate):
    def build(self, shape):
        self.level = lm.Variable(np.ones(shape, "float32"))

    return layer_with(
        build=build,
        forward=lambda self, x: x * self.level,
        update=lambda self: self.level.assign(self.level.numpy() * rate),
    )


def gated(function):
    """At its starting weights, the function makes no difference."""

    def build(self, shape):
        self.gate = lm.Variable(np.zeros(shape, "float32"), requires_grad=True)

    return layer_with(build=build, forward=lambda self, x: x + self.gate * function(x))


LAYERS = {
    "far threshold": lambda n: layer_with(forward=lambda self, x: ops.clip(x, 0, 6 * n)),
    "training only": lambda n: layer_with(
        forward=lambda self, x, training=False: x * n if training else x
    ),
    "inference only": lambda n: layer_with(
        forward=lambda self, x, training=False: x if training else x * n
    ),
    "gradient only": lambda n: layer_with(forward=lambda self, x: x + n * (x - x.detach())),
    "dropout": lambda n: layer_with(forward=lambda self, x: nn.Dropout(0.2 * n)(x)),
    "numpy's noise": lambda n: layer_with(
        forward=lambda self, x: x + n * np.random.normal(size=x.shape).astype("float32")
    ),
    "positive inputs": lambda n: nn.Sequential(
        nn.Sigmoid(), layer_with(forward=lambda self, x: ops.log(x + n * 1e-2))
    ),
    "update hook": lambda n: decaying(1 - n / 100),
    "closed gate": lambda n: gated(ops.tanh if n == 1 else ops.relu),
}


@pytest.mark.parametrize("layer", LAYERS.values(), ids=LAYERS)
def test_an_edited_layer_is_another_run(layer):
    check_told_apart(lambda n, **o: fit(net(layer(n)), **o), 1, 2, "layer '.*own_1': it computes")


def test_an_edit_is_noticed_in_large_samples_and_behind_a_mask():
    def run(fill, **options):
        def forward(self, x, mask=None):
            return (x if mask is None else mask.apply(x, fill)).mean(2)

        start = nn.Input((2, 5000), kind="sequence")
        layer = layer_with(forward=forward, output_shape=lambda self, shape: shape[:1])
        return fit(nn.Sequential(start, layer, nn.Dense(1)), x=np.ones((40, 2, 5000)), **options)

    check_told_apart(run, 0, 1, "layer 'own_1'")


class Largest(Metric):
    name = "largest"

    def __init__(self, power):
        self.power = power

    def add(self, seen):
        self.accumulate(total=(abs(seen.outputs) ** self.power).max())

    def result(self):
        return float(self.sums["total"])


def by_class(weight):
    labels = np.zeros(40, int)
    labels[-1] = 2
    weights = np.array([1, 1, weight], "float32")
    return {"y": labels, "loss": lambda y, t: y**2 * weights[t.numpy().astype(int)]}


def penalised(strength):
    model = net()
    weight = model["body"].weight
    return {"model": model, "loss": lambda y, t: (y - t) ** 2 + strength * (weight**2).sum()}


def with_kept_term(strength):
    """As a variational autoencoder's loss reads what its encoder has kept."""

    def forward(self, x):
        self._term = (x**2).mean(1, keepdims=True)
        return x

    layer = layer_with(forward=forward)
    return {"model": net(layer), "loss": lambda y, t: (y - t) ** 2 + strength * layer._term}


def only_the_bias(n):
    model = net()
    chosen = model["body"].bias if n == 1 else model["body"].weight
    return {"model": model, "optimizer": optim.Adam().configure(chosen, lr_factor=0)}


FUNCTIONS = {
    "loss": (lambda n: {"loss": lambda y, t: abs(y - t) ** (1 + n / 1000)}, "the loss"),
    "small term": (lambda n: {"loss": lambda y, t: ops.sqrt((y - t) ** 2 + n * 1e-7)}, "the loss"),
    "weak penalty": (lambda n: penalised(n * 1e-7), "the loss"),
    "margin": (
        lambda n: {"y": Y + 1000, "loss": lambda y, t: ops.maximum(abs(y - t), n / 10)},
        "the loss near the targets",
    ),
    "rare class": (by_class, "the loss"),
    "penalty": (penalised, "the loss"),
    "kept term": (with_kept_term, "the loss"),
    "metric": (lambda n: {"metrics": ["mae", lambda y, t: abs(y - t) < n]}, "your metric 1"),
    "Metric": (lambda n: {"metrics": Largest(n)}, "your metric 1"),
    "schedule": (lambda n: {"optimizer": optim.SGD(lambda step: 0.1 / n**step)}, "schedule"),
    "inner schedule": (
        lambda n: {"optimizer": optim.SGD(optim.schedules.Warmup(lambda s: 0.1 / n**s, 2))},
        "schedule",
    ),
    "configure": (only_the_bias, "configure"),
}


@pytest.mark.parametrize(("options", "message"), FUNCTIONS.values(), ids=FUNCTIONS)
def test_an_edited_function_is_another_run(options, message):
    check_told_apart(lambda n, **o: fit(**options(n), **o), 1, 2, message)


def jittered(size):
    def forward(self, x):
        return x + size * np.random.default_rng().normal(size=x.shape).astype("float32")

    return {"model": net(layer_with(forward=forward))}


def in_float32(factor):
    def forward(self, x):
        assert x.dtype == np.float32
        return x * factor

    return {"model": net(layer_with(forward=forward))}


class Decay(Callback):
    def __init__(self, factor):
        self._by, self.epochs = factor, 0

    def on_epoch(self, run, record):
        self.epochs += 1
        run.optimizer.lr_scale *= self._by


class Limit(Callback):
    def __init__(self, updates):
        self.updates = updates

    def on_step(self, run):
        if run.updates == self.updates:
            run.stop()


def hook(body, option="on_epoch"):
    """As a script has it, before and after an edit."""
    scope = {"model": net(nn.Dropout()), "optimizer": optim.SGD(0.1), "time": time}
    scope["start"] = time.time()
    exec(f"def hook(*told):\n    {body}", scope)
    return {"model": scope["model"], "optimizer": scope["optimizer"], option: scope["hook"]}


NOT_TRIED = {
    "own generator": (jittered, "code of layer 'own_1'"),
    "faint noise": (lambda n: jittered(n * 1e-8), "code of layer 'own_1'"),
    "refused input": (in_float32, "code of layer 'own_1'"),
    "argument": (lambda n: {"callbacks": Decay(1 / n)}, "code of the callback Decay"),
    "added": (lambda n: {"callbacks": [Decay(0.5)][: n - 1]}, "Decay: was absent"),
    "removed": (lambda n: {"callbacks": [Decay(0.5)][n - 1 :]}, "Decay: was present"),
    "stopped": (lambda n: {"callbacks": Limit(n)}, "code of the callback Limit"),
    "operator": (lambda n: hook(f"optimizer.lr {'*/'[n - 1]}= 0.5"), "code of on_epoch"),
    "layer": (lambda n: hook(f"model[1].p = 0.{n}", "on_step"), "code of on_step"),
    "frozen": (lambda n: hook(f"model[{2 * n - 2}].freeze(); time.time() - start"), "on_epoch"),
}


@pytest.mark.parametrize(("options", "message"), NOT_TRIED.values(), ids=NOT_TRIED)
def test_code_that_cannot_be_tried_out_is_compared_itself(options, message):
    check_told_apart(lambda n, **o: fit(**options(n), **o), 1, 2, message)


def test_code_that_does_not_steer_may_change_and_so_may_comments():
    class Counter(Callback):
        steps = lr = 0

        def on_step(self, run):
            self.steps += 1
            self.lr = run.optimizer.lr

    decay = Decay(0.5)
    first = fit(callbacks=[decay, Counter(), Limit(100)], **hook("optimizer.lr /= 2"))
    again = hook("'Halves it.'\n    optimizer.lr /= 2  # As before.")
    history = fit(callbacks=[decay, Limit(200)], epochs=2, on_step=print, **again)
    assert (len(history), history[0]) == (2, first[0])


class Restless(nn.Layer):
    """It counts, draws from a generator of its own, and keeps a list."""

    def __init__(self, seed=None):
        super().__init__()
        self.calls, self.sizes, self.generator = 0, [], np.random.default_rng(seed)

    def forward(self, x, training=False):
        if not training:
            return x
        self.calls += 1
        self.sizes.append(len(x))
        noise = self.generator.normal(size=x.shape) + np.random.normal()
        return x + noise.astype("float32") / self.calls


def test_code_that_does_not_repeat_resumes_and_trains_as_without_a_folder():
    first = fit(net(Restless()))
    assert fit(net(Restless()), epochs=2)[0] == first[0]
    ends = []
    for out in (None, "seeded"):
        lm.seed(0)
        model = net(layer := Restless(0), nn.BatchNorm(), nn.Dropout())
        np.random.seed(0)
        ends.append((fit(model, out=out, epochs=2), model.state(), layer.sizes, layer.calls))
    np.testing.assert_equal(*ends)


def test_what_a_callback_has_changed_does_not_stop_the_same_model():
    strength, model = [1.0], net(nn.Dropout(0.5))

    def anneal(record):
        strength[0] /= 2
        model["dropout_1"].p /= 2

    for epochs in (1, 2):
        history = fit(
            model, lambda y, t: strength[0] * (y - t) ** 2, epochs=epochs, on_epoch=anneal
        )
    assert (len(history), strength) == (2, [0.25])
    with pytest.raises(ArgumentError, match="the loss"):
        fit(model, lambda y, t: abs(y - t), epochs=3, on_epoch=anneal)


def in_another_process():
    def build(self, shape):
        self.body = nn.Sequential(
            nn.Conv(4, 3), nn.BatchNorm(), nn.ReLU(), nn.LSTM(4), nn.Dropout()
        )

    layer = layer_with(build=build, forward=lambda self, x: self.body(x))
    model = nn.Sequential(nn.Input((1, 200), kind="sequence"), layer, nn.LastStep(), nn.Dense(1))
    return fit(model, lambda y, t: ops.exp(ops.tanh(y - t)), x=np.ones((40, 1, 200)), epochs=1)


def test_a_run_with_code_of_its_own_resumes_on_another_instruction_set():
    history = in_another_process()
    probes = checkpoint.read(max(Path("run/checkpoints").iterdir())).probes
    assert all(np.isfinite(probes[name]).all() for name in ("the loss", "layer 'own_1'"))
    script = "import test_run_identity as t; print(t.in_another_process())"
    path = f"{TESTS}{os.pathsep}{TESTS / 'train'}"
    environment = os.environ | {"LAMELLA_ISA": "portable", "PYTHONPATH": path}
    printed = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    assert printed.strip() == str(history)


@pytest.mark.parametrize("kind", [optim.schedules.Step, EarlyStopping])
def test_an_argument_from_a_later_release_resumes_at_its_default(kind, monkeypatch):
    def run(later=None, **options):
        schedule, callback = optim.schedules.Step(0.1, 3), EarlyStopping(4)
        if later is not None:
            (schedule if isinstance(schedule, kind) else callback).later = later
        return fit(optimizer=optim.SGD(schedule), callbacks=callback, **options)

    first, earlier_init = run(), kind.__init__

    def later_init(self, *arguments, later=0.5):
        earlier_init(self, *arguments)

    signature = inspect.signature(earlier_init)
    added = inspect.signature(later_init).parameters["later"]
    later_init.__signature__ = signature.replace(parameters=[*signature.parameters.values(), added])
    monkeypatch.setattr(kind, "__init__", later_init)
    with pytest.raises(ArgumentError, match=r"later=0\.7"):
        run(0.7)
    assert run(0.5, epochs=2)[0] == first[0]


@pytest.fixture
def small_blocks(monkeypatch):
    """Sizes at which a few cells take the paths of large data."""
    sizes = {"_CELLS_IN_A_BLOCK": 16, "_LARGE_SAMPLE": 8, "_CELLS_AT_ONCE": 20}
    for name, size in (sizes | {"_MOST_CELLS_OF_A_SAMPLE_AT_ONCE": 10}).items():
        monkeypatch.setattr(fingerprint, name, size)


class OneOfSeveral(Communicator):
    """Ranks that take turns. Only the last one hears from all."""

    def __init__(self, rank, size, shares):
        self.rank, self.size, self.shares = rank, size, shares

    def allgather(self, value):
        self.shares.append(value)
        return self.shares


@pytest.mark.parametrize("shape", [(50,), (21, 3), (5, 2, 3, 4)])
def test_each_cell_counts_however_it_is_stored_or_shared(small_blocks, shape, monkeypatch):
    x = np.arange(np.prod(shape), dtype="float32").reshape(shape)
    digests = {whole := lm.data.Dataset(x).fingerprint()}
    for index in np.ndindex(shape):
        changed = x.copy()
        changed[index] += 0.5
        digests.add(lm.data.Dataset(changed).fingerprint())
    assert len(digests) == x.size + 1
    assert lm.data.Dataset(x[::-1]).fingerprint() != whole
    assert lm.data.Dataset(np.asfortranarray(x)).fingerprint() == whole

    read, counts = h5py.Dataset.__getitem__, []

    def counted(data, key):
        counts.append((values := read(data, key)).size)
        return values

    monkeypatch.setattr(h5py.Dataset, "__getitem__", counted)
    with h5py.File("x.h5", "w") as file:
        stream = lm.data.Dataset(file.create_dataset("x", data=x, chunks=(3, *shape[1:])))
        for size in (1, 3, 7):
            shares = []
            counts.clear()
            found = [stream.digest(comm=OneOfSeveral(n, size, shares)) for n in range(size)]
            assert (found[-1], sum(counts)) == (whole, x.size)


def test_each_step_of_a_sequence_counts(small_blocks):
    lengths = np.arange(12) % 5
    steps = np.arange(lengths.sum(), dtype="float32")
    changed = [steps + (steps == step) / 2 for step in (-1, *steps)]
    assert len({lm.data.Dataset(Ragged(x, lengths)).fingerprint() for x in changed}) == len(changed)


def test_a_changed_row_of_a_large_stream_is_another_run():
    def run(value, **options):
        x = np.lib.format.open_memmap("x.npy", "w+", "uint8", (40, 1, 2**19))
        x[2, 0, 12345] = value
        model = nn.Sequential(nn.Input((1, 2**19)), nn.GlobalMaxPool(), nn.Dense(1))
        return fit(model, x=x, **options)

    check_told_apart(run, 1, 2, "the training data")
