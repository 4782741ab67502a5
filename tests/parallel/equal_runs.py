"""On every rank: whatever is done with Trainers must give what it gives on one process."""

import errno
import sys
import tracemalloc
from pathlib import Path
from unittest import mock

import h5py
import numpy as np
import pytest
from equal_steps import agree
from support import FLOAT64_TOLERANCE, normal

import lamella as lm
from lamella import nn
from lamella.data.ragged import Ragged

P, RANK, FOLDER = lm.Parallel, lm.rank(), Path(sys.argv[1])
SAMPLE, SPACE, SHARD = P(), P(spatial=(lm.ranks(),)), P(shard=True)
X, Y = normal(7, 2, 6, 4), normal(7, 2, 6, 4, seed=1)


def split_by(*ways):
    """Runs a case at once. It gives a model and some numbers, which must not depend on the way."""

    def compare(case):
        results = []
        for way in (False, *ways):
            lm.seed(0)
            model, numbers = case(way)
            results.append({"numbers": np.hstack(numbers), **model.state()})
            for name, expected in results[0].items():
                what = f"{case.__name__}, {way}: {name}"
                agree(results[-1][name], expected, FLOAT64_TOLERANCE, what)

    return compare


def chain(*layers):
    return nn.Sequential(*layers).astype("float64")


def net(*middle, shape=(2, 6, 4), **options):
    return chain(nn.Input(shape, **options), nn.Conv(3, 3, padding=1), *middle, nn.Conv(2, 1))


def trainer_of(model, way, optimizer=None, **options):
    optimizer = optimizer or lm.optim.SGD(0.05, momentum=0.5)
    return lm.Trainer(model, "mse", optimizer, parallel=way, **options)


def trained(model, way, *data, **options):
    trainer, data = trainer_of(model, way), data or (X, Y)
    loss = trainer.fit(*data, batch_size=4, **options)[-1]["loss"]
    return model, [loss, trainer.step(*data), trainer.evaluate(*data)["loss"]]


@split_by(SAMPLE, SPACE, SHARD)
def a_scalar_loss_without_targets(way):
    model = net(nn.Tanh())
    weights = {model.graph.output_names[0]: 0.5}
    arguments = (model, lambda y: y.var(), lm.optim.SGD(0.05))
    trainer = lm.Trainer(*arguments, loss_weights=weights, metrics=[abs], parallel=way)
    record = trainer.fit(X, batch_size=4, validation=X[:2])[-1]
    loss = trainer.step(X)
    trainer.gather()
    return model, [*record.values(), loss]


@split_by(SPACE)
def no_input(way):
    return trained(chain(nn.Conv(2, 3, padding=1)), way)


@split_by(SPACE)
def channels_last(way):
    return trained(net(shape=(6, 4, 2), channels_last=True), way, X.transpose(0, 2, 3, 1), Y)


@split_by(SPACE)
def flat_rows(way):
    return trained(net(flat=True), way, X.reshape(7, -1), Y)


@split_by(SPACE)
def thin_axes(way):
    return trained(net(shape=(2, 2, 1)), way, X[:, :, :2, :1], Y[:, :, :2, :1])


@split_by(SPACE, SHARD)
def several_inputs_and_outputs(way):
    image, row = nn.Input((2, 6, 4), name="image"), nn.Input(3, name="row")
    cells = nn.Conv(2, 3, padding=1, name="cells")(image)
    number = nn.Dense(1, name="number")(nn.Concat()(nn.GlobalAvgPool()(cells), row))
    model = nn.Model([image, row], [cells, number]).astype("float64")
    x, y = {"image": X, "row": normal(7, 3)}, {"cells": Y, "number": normal(7)}
    return trained(model, way, x, y, metrics=["mae"], validation=0.3)


@split_by(SPACE, SHARD)
def shared_frozen_and_recomputed(way):
    twice = nn.Conv(3, 3, padding=1)
    twice.recompute = True
    model = net(twice, nn.Tanh(), twice)
    model.layers[-1].freeze()
    return trained(model, way, accumulate=2)


@split_by(SPACE)
def transforms(way):
    model = chain(nn.Input((2, 6, 4)), nn.Standardize(), nn.Dense(2), nn.TargetScale())
    return trained(model, way, X, normal(7, 2) * 5 + 3)


@split_by(SPACE)
def augmented(way):
    return trained(net(), way, lm.data.Dataset(X, Y).augmented(flip=(2, 3)))


@split_by(SAMPLE, SPACE)
def ragged(way):
    steps = Ragged(normal(24, 2), np.array([3, 9, 2, 4, 6]))
    model = chain(nn.Input((2, None), kind="sequence"), nn.GRU(3), nn.LastStep(), nn.Dense(1))
    return trained(model, way, lm.data.Dataset(steps, normal(5)))


@split_by(SAMPLE)
def stateful(way):
    model = chain(nn.Input((1, 2), kind="sequence"), nn.GRU(1, stateful=True))
    x = normal(1025 * lm.ranks(), 1, 2)  # More than a batch of predictions.
    trainer = trainer_of(model, way)
    losses = [trainer.step(x, x), trainer.step(x, x)]
    return model, [*losses, model.predict(x, parallel=way or None).ravel()]


@split_by(SHARD)
def small_eager_batches(way):
    trainer = trainer_of(net(), way, plan=False)
    losses = [trainer.step(X[:count], Y[:count]) for count in (7, 0, 1)]
    outputs = [trainer.model.predict(x, parallel=way or None).ravel() for x in (X[:0], X)]
    return trainer.model, losses + outputs


class Decaying(nn.Conv):
    def update(self):
        self.weight.assign(self.weight.numpy() * 0.9)


class Gated(nn.Layer):
    def forward(self, x):
        return x * lm.ops.sigmoid(x.mean(2, keepdims=True))


@split_by(SPACE, SHARD)
def hooks_and_own_layers(way):
    return trained(net(Decaying(3, 1), Gated()), way)


@split_by(SHARD)
def stopped_early_and_fitted_again(way):
    trainer = trainer_of(net(), way)
    callbacks = [lm.callbacks.EarlyStopping(1, mode="max"), lm.callbacks.KeepBest(mode="max")]
    epochs = len(trainer.fit(X, Y, epochs=9, callbacks=callbacks))
    return trainer.model, [epochs, trainer.fit(X, Y)[-1]["loss"]]


@split_by(SHARD)
def trainers_in_turn(way):
    """They share the weights and the optimizer, and the last does not shard."""
    model, optimizer = net(), lm.optim.SGD(0.05, momentum=0.5)
    trainers = [trainer_of(model, own, optimizer) for own in (way, way, way and SAMPLE)]
    trainers[0].fit(X, Y)
    losses = [trainers[turn].step(X, Y) for turn in (1, 0, 2, 1, 2, 0)]
    trainers[2].gather()
    return model, losses


@split_by(SAMPLE, SHARD)
def changed_on_the_first_rank(way):
    trainer = trainer_of(net(), way)
    trainer.fit(X, Y)
    if RANK == 0 or not way:
        trainer.model.layers[-1].bias.assign([3, 4])
    return trainer.model, [trainer.fit(X, Y)[-1]["loss"]]


class Crops:
    """Each item is three random crops, which the ranks' shares cut through."""

    def __len__(self):
        return 5

    def __getitem__(self, row):
        return [(X[row + n] + np.random.rand(), Y[row + n]) for n in range(3)]


def batches_from(first):
    """Only those of the first rank may count. They differ in shape."""
    return [(X[n:, :, :rows], Y[n:, :, :rows]) for n, rows in ((first, 3), (5, 6), (6, 3))]


@split_by(SAMPLE, SPACE)
def data_that_is_made_in_each_epoch(way):
    trainer, losses = trainer_of(net(shape=(2, None, 4)), way), []
    patches = lm.data.Patches(X, Y, size=(6, 4), count=7).augmented(chance=0.5)
    for data in (Crops(), patches, batches_from(RANK if way else 0)):
        for options in ({"validation": Crops()}, {"accumulate": 2}):
            losses += trainer.fit(data, batch_size=2, **options)[-1].values()
        losses.append(trainer.evaluate(data)["loss"])
    return trainer.model, losses


@split_by(SAMPLE, SPACE)
def predictions_into_an_array(way):
    model, out = net(), np.zeros(Y.shape)
    model.predict(X, parallel=way or None, out=out)
    return model, [out.ravel()]


@split_by(SAMPLE, SPACE)
def errors_reach_every_rank(way):
    """Each rank finds a fault in its own share alone, and the program goes on after it."""
    trainer, spoilt = trainer_of(net(), way), X.copy()
    spoilt[6, 1, 5, 0] = np.nan
    for call in (trainer.fit, trainer.evaluate, trainer_of(net(), way).step):
        with pytest.raises(lm.LamellaError, match="is nan in sample 6"):
            call(spoilt, Y)
    labels = np.zeros((7, 6, 4), int)
    labels[6, 5, 0] = 9
    with pytest.raises(lm.LamellaError, match="got 9"):
        lm.Trainer(net(), "cross_entropy", parallel=way).step(X, labels)
    return trainer.model, [trainer.step(X, Y)]


def other_data_is_refused():
    trainer, x, y = trainer_of(net(), SAMPLE), X[:RANK], Y[:RANK]
    for call in (
        lambda: trainer.step(x, y),
        lambda: trainer.evaluate(X[RANK:], Y[RANK:]),
        lambda: trainer.model.predict(x, parallel=SAMPLE),
    ):
        with pytest.raises(lm.LamellaError, match="the ranks were given different data"):
            call()


def a_full_disk_reaches_every_rank():
    model, full = net(), OSError(errno.ENOSPC, "No space left on device")
    for name, failing in (("y.h5", "h5py.Dataset.__setitem__"), ("y.npy", "os.fsync")):
        with (
            mock.patch(failing, side_effect=full),
            pytest.raises(lm.LamellaError, match="No space"),
        ):
            model.predict(X, parallel=SPACE, out=FOLDER / name)
    assert RANK or not [*FOLDER.glob("*y.*"), *FOLDER.glob(".lamella-*.tmp")]


def no_whole_sample_is_read():
    """A folder's fingerprint reads large samples in slabs."""
    shape, read, reads = (1, 48, 48, 48), h5py.Dataset.__getitem__, []

    def counted(data, key):
        reads.append(read(data, key))
        return reads[-1]

    with h5py.File(FOLDER / f"{RANK}.h5", "w") as file:
        file["x"] = normal(2, *shape)
        x = file["x"]
        for call in (
            lambda trainer: trainer.fit(x, x, validation=0.5),
            lambda trainer: trainer.fit(x, x, out=FOLDER / "run"),
            lambda trainer: trainer.evaluate(x, x),
            lambda trainer: trainer.step(lm.data.Dataset(x, x)),
            lambda trainer: trainer.model.predict(x, parallel=SPACE, out=FOLDER / "z.npy"),
        ):
            with mock.patch("h5py.Dataset.__getitem__", counted):
                call(trainer_of(nn.Sequential(nn.Conv(1, 1)), SPACE))
            assert max(values[0].size for values in reads) <= 48**3 / lm.ranks()


def a_memory_map_is_not_copied():
    path, shape = FOLDER / f"{RANK}.npy", (1, 1, 48, 48, 48)
    np.save(path, normal(*shape, dtype=np.float64))
    x, trainer = (
        np.load(path, "r"),
        trainer_of(nn.Sequential(nn.Conv(1, 1), nn.GlobalAvgPool()), SPACE),
    )
    for call in (trainer.step, trainer.evaluate, trainer.fit):
        call(x, [0])
        tracemalloc.start()
        call(x, [0])
        assert tracemalloc.get_traced_memory()[1] < x.nbytes, call
        tracemalloc.stop()


no_whole_sample_is_read()
a_memory_map_is_not_copied()
other_data_is_refused()
a_full_disk_reaches_every_rank()
