"""The callbacks of `Trainer.fit`."""

import numpy as np
import pytest
from commands import logged

import lamella as lm
from lamella import nn
from lamella.core.errors import ArgumentError
from lamella.train.callbacks import Callback, EarlyStopping, KeepBest, Progress, ReduceOnPlateau

X = np.random.default_rng(0).normal(size=(12, 3))
SCORES = [5, 4, 4.5, 3, np.nan, 3, 2.95, 3.5, 3.1, 3.2]


class Scripted(Callback):
    """Reports a score of our choosing, and notes what each epoch had."""

    def __init__(self):
        self.weights, self.rates = [], []

    def on_epoch(self, run, record):
        record["score"] = SCORES[run.epoch - 1]
        self.weights.append(run.model.state())
        self.rates.append(run.optimizer.lr * run.optimizer.lr_scale)


def fit(*callbacks, lr=0.1, epochs=10, **options):
    trainer = lm.Trainer(nn.Sequential(nn.Input(3), nn.Dense(1)), "mse", lm.optim.SGD(lr))
    history = trainer.fit(X, X[:, 0], epochs=epochs, batch_size=4, callbacks=callbacks, **options)
    return trainer.model, history


@pytest.mark.parametrize(
    ("options", "epochs"),
    [
        ({"patience": 1}, 3),
        ({"patience": 2}, 6),
        ({"patience": 3}, 10),
        ({"patience": 3, "min_delta": 0.1}, 7),
        ({"patience": 2, "mode": "max"}, 3),
        ({"patience": 1, "every": 2}, 6),
    ],
)
def test_early_stopping(options, epochs):
    stopper = EarlyStopping(**{"monitor": "score", "mode": "min"} | options)
    for _ in range(2):  # It starts afresh in each fit.
        assert len(fit(Scripted(), stopper)[1]) == epochs


def test_the_best_weights_are_kept_and_saved(tmp_path):
    script = Scripted()
    model, _ = fit(script, KeepBest("score", mode="min"), out=tmp_path)
    np.testing.assert_equal(model.state(), script.weights[6])
    np.testing.assert_equal(lm.load(tmp_path / "model.lamella").state(), script.weights[6])


@pytest.mark.parametrize("lr", [0.1, lambda step: 0.1])
def test_a_plateau_lowers_the_rate(lr):
    script = Scripted()
    fit(script, ReduceOnPlateau(0.5, 2, min_lr=0.03, monitor="score", mode="min"), lr=lr)
    assert script.rates == pytest.approx([0.1] * 6 + [0.05] * 3 + [0.03])


def test_a_monitor_knows_its_metric():
    modes = [KeepBest(name).mode for name in (None, "val_mae", "val_roc_auc", "loss_accuracy")]
    assert modes == ["min", "min", "max", "max"]
    with pytest.raises(ArgumentError, match="give fit validation data"):
        fit(KeepBest("val_loss"))
    with pytest.raises(ArgumentError, match="did you mean 'val_loss'"):
        fit(KeepBest("vall_loss", mode="min"), validation=0.25)


def test_hooks_come_in_order_and_one_can_stop_within_an_epoch():
    told = []

    class Noting(Callback):
        def on_start(self, run):
            told.append("start")

        def on_step(self, run):
            told.append((run.epoch, run.step, run.updates))
            if run.updates == 4:
                run.stop()

        def on_epoch(self, run, record):
            told.append("epoch")

        def on_end(self, run):
            told.append("end")

        def close(self):
            told.append("close")

    fit(Noting())
    steps = [(1, 1, 1), (1, 2, 2), (1, 3, 3), "epoch", (2, 1, 4), "epoch"]
    assert told == ["start", *steps, "end", "close"]
    with pytest.raises(ZeroDivisionError):
        fit(Noting(), on_epoch=lambda record: 1 / 0)
    assert told[-2:] == ["epoch", "close"]


def test_a_log_gets_plain_lines(capsys):
    stopper = EarlyStopping(1, monitor="score", mode="min")
    _, history = fit(Scripted(), stopper, Progress(seconds=0))
    out = capsys.readouterr().out
    assert "epoch 2/10  step 1/3  loss " in out
    assert f"epoch 3/10  loss {history[2]['loss']:.4f}" in out
    assert out.endswith("Stopped after epoch 3: score has not improved since epoch 2.\n")
    assert not set(out) & {"\x1b", "\r"}


def test_state_that_a_checkpoint_would_change_is_refused_before_training(tmp_path):
    class Counting(Scripted):
        def state(self):
            return {"by epoch": {1: 0.5}}

    counting = Counting()
    with pytest.raises(ArgumentError, match="Counting.*keys are text"):
        fit(counting, out=tmp_path)
    assert not counting.weights


def test_the_log_is_valid_json_whatever_a_callback_adds(tmp_path):
    class Adding(Callback):
        def on_epoch(self, run, record):
            record["by_class"] = {"recall": np.array([0.5, np.nan])}

    fit(Adding(), epochs=1, out=tmp_path)
    assert logged(tmp_path)[0]["by_class"] == {"recall": [0.5, None]}


def test_a_callback_may_come_from_no_module():
    namespace = {}
    exec("def on_epoch(self, run, record): record['score'] = run.epoch", namespace)
    assert namespace["on_epoch"].__module__ is None
    adding = type("Adding", (Callback,), {"on_epoch": namespace["on_epoch"]})
    _, history = fit(adding(), EarlyStopping(1, monitor="score"))
    assert history["score"] == [1, 2]
