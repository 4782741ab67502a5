"""A small run with all that a checkpoint must hold, and a warm process that forks to run it.

As a script it reads one JSON job from each line, forks a child for it, and answers with the child's
exit status. Each child is a new process with a model of its own, at no cost for importing.
"""

import json
import os
import signal
import sys
import tempfile
import traceback

import numpy as np

import lamella as lm
from lamella import nn
from lamella.core.random import keys_kept
from lamella.train.callbacks import EarlyStopping, KeepBest, ReduceOnPlateau

_generator = np.random.default_rng(0)
X = _generator.normal(3, 2, size=(60, 1, 6)).astype("float32")
Y = (X[:, 0, 0] + 2 * _generator.normal(size=60) > 3).astype(int)


def new_trainer(width=8, lr=0.1):
    layers = nn.Conv(width, 3), nn.BatchNorm(), nn.ReLU(), nn.Dropout(0.3), nn.Dense(2)
    model = nn.Sequential(nn.Input((1, 6)), nn.Standardize(), *layers)
    return lm.Trainer(model, "cross_entropy", lm.optim.Adam(lambda step: lr * 0.99**step))


def fit(out, trainer=None, *, x=X, patience=4, extra=(), **changes):
    """An epoch has 5 steps."""
    trainer = trainer or new_trainer()
    callbacks = [EarlyStopping(patience), KeepBest(), ReduceOnPlateau(0.5, 2), *extra]
    options = {"epochs": 30, "batch_size": 10, "validation": 0.25, "callbacks": callbacks}
    options |= {"metrics": ["accuracy", "roc_auc"], "out": out}
    return trainer, trainer.fit(x, Y, **options | changes)


def _child(out, seed=None, die_at=(None, 0), send=None, **options):
    """It is killed at the nth "call" of a function or the nth "sync"; 0 only counts them."""
    if seed is not None:
        lm.seed(seed)
    trainer, moments, fsync = new_trainer(), 0, os.fsync

    def count(*_):
        nonlocal moments
        moments += 1
        if moments == die_at[1]:
            os.kill(os.getpid(), signal.SIGKILL)

    def on_step(step, steps, loss):
        if send and trainer.optimizer.steps == 7:
            os.kill(os.getpid(), send)

    if die_at[0] == "sync":
        os.fsync = lambda descriptor: count() or fsync(descriptor)
    sys.settrace(count if die_at[0] == "call" else None)
    fit(out, trainer, on_step=on_step, **options)
    return moments


def _serve():
    with tempfile.TemporaryDirectory() as folder, keys_kept():
        fit(folder, epochs=1)  # Imports what `fit` imports on first use.
    for line in sys.stdin:
        if not (child := os.fork()):
            status = 1
            try:
                print(_child(**json.loads(line)), end=" ", flush=True)
                status = 0
            except SystemExit as leaving:
                status = leaving.code
            except KeyboardInterrupt:
                status = 130
            except BaseException:
                traceback.print_exc()
            finally:
                os._exit(status)
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job inherits SIG_IGN.
    _serve()
