"""Whole jobs, as a user would write them: `jobs.py NAME FOLDER [ARGUMENT]`."""

import contextlib
import os
import signal
import sys
from pathlib import Path

import h5py
import numpy as np
from support import FLOAT64_TOLERANCE, assert_all_close, normal

import lamella as lm
from lamella import nn

METRICS = ["accuracy", "roc_auc", "dice"]


def volumes():
    x = normal(9, 8, 6, 6, dtype=np.float64)
    return x, (x + normal(9, 8, 6, 6, seed=1) > 0).astype(np.uint8)


def segmenter():
    return nn.Sequential(
        nn.Input((1, 8, 6, 6)),
        *(
            nn.Conv(4, 3, padding=1),
            nn.BatchNorm(),
            nn.ReLU(),
            nn.Dropout(0.1),
            nn.Conv(2, 3, padding=1),
        ),
    ).astype("float64")


class Counted:
    """An HDF5 data set that notes the most that one read took of one sample."""

    def __init__(self, data):
        self.data, self.shape, self.dtype, self.chunks = data, data.shape, data.dtype, data.chunks
        self.cells = self.largest = 0

    def __len__(self):
        return len(self.data)

    def __getitem__(self, key):
        values = self.data[key]
        self.cells, self.largest = self.cells + values.size, max(self.largest, values[:1].size)
        return values


def fit(folder, way, stop_at=""):
    """Nine samples in batches of four, so that the last leaves ranks without any."""
    lm.seed(0)
    parallel = {
        "sample": None,
        "space": lm.Parallel(spatial=(lm.ranks(),)),
        "shard": lm.Parallel(shard=True),
    }[way]

    def on_step(step, steps, loss):
        # One rank alone is told to stop.
        if stop_at and lm.rank() == lm.ranks() - 1 and trainer.optimizer.steps == int(stop_at):
            os.kill(os.getpid(), signal.SIGTERM)

    with h5py.File(folder.parent / "volumes.h5") as file:
        data = lm.data.Dataset(file["x"], file["y"], normal(9) + 2)
        trainer = lm.Trainer(
            segmenter(),
            "cross_entropy",
            lm.optim.Adam(0.01, eps=1e-3),
            parallel=parallel,
            metrics=METRICS,
        )
        callbacks = [lm.callbacks.Progress(), lm.callbacks.KeepBest()]
        trainer.fit(
            data,
            epochs=3,
            batch_size=4,
            validation=data,
            out=folder,
            on_step=on_step,
            callbacks=callbacks,
        )


def accumulate(folder):
    lm.seed(0)
    model = nn.Sequential(nn.Input(3), nn.Dense(5), nn.BatchNorm(), nn.Tanh(), nn.Dense(1)).astype(
        "float64"
    )
    trainer = lm.Trainer(model, "mse", lm.optim.SGD(0.1), metrics=["r2", "mae"])
    trainer.fit(
        normal(23, 3),
        normal(23) + 5,
        epochs=2,
        batch_size=5,
        accumulate=2,
        out=folder,
        report=lm.ranks() > 1,
    )


def shares(folder):
    """Without a seed, each rank has drawn other weights."""
    model, parallel = segmenter(), lm.Parallel(spatial=(2,))
    with h5py.File(folder / "volumes.h5") as file:
        x, y = Counted(file["x5"]), Counted(file["y"])
        lm.Trainer(model, "cross_entropy", parallel=parallel).step(x, y)
        rows = 4 if lm.rank() > 1 else 5
        assert x.cells == y.cells == rows * 4 * 6 * 6
        assert model.predict(x, parallel=parallel, out=folder / "out.h5", batch_size=4) is None
        assert x.largest == y.largest == 4 * 6 * 6
    shard = model.shards(parallel, 9)["conv_2"]
    assert shard.region[:3] == (
        range(5, 9) if lm.rank() > 1 else range(5),
        range(2),
        range(4 * (lm.rank() % 2), 4 + 4 * (lm.rank() % 2)),
    )
    lm.save(model, folder / f"{lm.rank()}.lamella")


def five_losses(folder):
    model = nn.Sequential(nn.Input(1), nn.Rescale(1))
    assert (
        lm.Trainer(model, "mae").evaluate(np.zeros((5, 1)), [1, 2, 3, 4, 10], batch_size=4)["loss"]
        == 4
    )


def fail(folder, how):
    lm.seed(0)
    if how == "early" and lm.rank() == 1:
        raise OSError("before it has joined the others")
    trainer, (x, y) = lm.Trainer(segmenter(), "cross_entropy"), volumes()
    for step in range(10**6):
        if step == 2 and lm.rank() == 1:
            if how == "label":
                y[:] = 7
            elif how == "error":
                raise ValueError("of its own")
            elif how == "kill":
                os.kill(os.getpid(), signal.SIGKILL)
            else:
                sys.exit(int(how))
        trainer.step(x[:, None], y)


def small_messages(folder):
    """Halos and sums travel in pieces, of which the last is short."""
    from lamella.parallel import values, world

    world.MESSAGE_BYTES, values.BUCKET_BYTES = 40, 1
    (x, y), states = volumes(), []
    for parallel in (False, lm.Parallel(spatial=(2,)), lm.Parallel(shard=True)):
        lm.seed(0)
        trainer = lm.Trainer(segmenter(), "cross_entropy", lm.optim.SGD(0.1), parallel=parallel)
        trainer.step(x[:, None], y)
        trainer.gather()
        states.append(trainer.model.state())
        del states[-1]["conv_1.bias"]  # A norm follows, so its gradient is all rounding.
        assert_all_close(states[-1], states[0], FLOAT64_TOLERANCE)


def failing_callback(folder):
    """The first rank catches the error, and so exits as if all were well."""

    def on_step(*_):
        if lm.rank() == 0:
            raise ValueError

    trainer = lm.Trainer(nn.Sequential(nn.Input(3), nn.Dense(1)), "mse")
    with contextlib.suppress(ValueError):
        trainer.fit(normal(40, 3), normal(40), on_step=on_step)


def unseeded_split(folder):
    training, _ = lm.data.Dataset(normal(40, 3), normal(40)).split(0.5)
    lm.Trainer(nn.Sequential(nn.Input(3), nn.Dense(1)), "mse").fit(training)


def threads(folder):
    lm.Trainer(nn.Sequential(nn.Input(3), nn.Dense(1)), "mse")
    assert lm.get_threads() == max(len(os.sched_getaffinity(0)) // lm.ranks(), 1)


if __name__ == "__main__":
    globals()[sys.argv[1]](Path(sys.argv[2]), *sys.argv[3:])
