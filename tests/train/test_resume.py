"""Checkpoints: a run that was broken off ends as one that was not."""

import errno
import fcntl
import json
import os
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import resumable
from resumable import X, Y, fit, new_trainer

import lamella as lm
from lamella import nn
from lamella.core import random
from lamella.core.errors import ArgumentError, FileError, FormatError, StateError
from lamella.nn.signatures import parameters_of
from lamella.train.callbacks import Callback, KeepBest, Progress
from lamella.train.checkpointing import checkpoint


class CrashError(Exception):
    pass


class Crash(Callback):
    def __init__(self, updates=None, action=None):
        self.updates, self.action, self.seen = updates, action, []

    def on_step(self, run):
        self.seen.append(run.updates)
        if run.updates == self.updates:
            if self.action is None:
                raise CrashError
            self.action()


def results(folder):
    return [(folder / name).read_bytes() for name in ("model.lamella", "metrics.jsonl")]


def listing(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {
        path: (path.read_bytes(), path.stat().st_mtime_ns) for path in files if path.name != ".lock"
    }


def newest(folder):
    return max((folder / "checkpoints").glob("*.lamella"))


def broken_off(folder, updates=8, **options):
    lm.seed(0)
    with pytest.raises(CrashError):
        fit(folder, extra=[Crash(updates)], checkpoint_steps=1, **options)
    lm.seed(0)


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    lm.seed(0)
    trainer, history = fit(folder)
    assert 4 < len(history) < 30, "early stopping must take part"
    assert trainer.optimizer.lr_scale < 1
    return folder


@pytest.fixture(scope="module")
def forked():
    """Runs `resumable.fit` in a new process. Gives its count of moments, if any, and its status."""
    command = [sys.executable, resumable.__file__]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    environment = os.environ | {"LAMELLA_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    with subprocess.Popen(command, text=True, env=environment, **pipes) as server:

        def run(out, **job):
            print(json.dumps({"out": str(out), **job}), file=server.stdin, flush=True)
            return [int(word) for word in server.stdout.readline().split()]

        yield run


def test_twenty_runs_killed_at_random_moments_end_alike(tmp_path, unbroken, forked):
    """Half die anywhere in `fit` and half while they write."""
    job = {"seed": 0, "checkpoint_steps": 3}
    totals = {
        kind: forked(tmp_path / kind, die_at=[kind, 0], **job)[0] for kind in ("call", "sync")
    }
    generator, within_epoch, within_write = np.random.default_rng(1), 0, 0
    for number in range(20):
        folder, kind = tmp_path / str(number), "sync" if number % 2 else "call"
        moment = int(generator.integers(1, 0.98 * totals[kind]))
        assert forked(folder, die_at=[kind, moment], **job) == [-signal.SIGKILL]
        within_write += any(folder.rglob("*.tmp"))
        begun = any(folder.glob("checkpoints/*.lamella"))
        within_epoch += begun and checkpoint.read(newest(folder)).step > 0
        assert forked(folder, seed=None if begun else 0)[-1] == 0
        assert results(folder) == results(unbroken)
        assert not [*folder.rglob("*.tmp"), *folder.glob("earlier-*")]
    assert within_epoch >= 3
    assert within_write >= 3


def test_two_epochs_and_two_more_in_a_new_process_are_four(tmp_path, forked):
    _, history = fit(tmp_path / "straight", epochs=4)
    assert forked(tmp_path / "halves", seed=0, epochs=2)[-1] == 0
    assert forked(tmp_path / "halves", epochs=4)[-1] == 0
    assert results(tmp_path / "halves") == results(tmp_path / "straight")
    ends = [checkpoint.read(newest(tmp_path / name)) for name in ("halves", "straight")]
    np.testing.assert_equal(*[(end.weights, end.optimizer, end.random) for end in ends])
    assert len(history) == 4


@pytest.mark.parametrize(("number", "status"), [(signal.SIGTERM, 143), (signal.SIGINT, 130)])
def test_a_signal_ends_the_run_with_a_checkpoint(tmp_path, unbroken, forked, number, status):
    assert forked(tmp_path, seed=0, send=number) == [status]
    watcher = Crash()
    fit(tmp_path, extra=[watcher])
    assert watcher.seen[0] == 8
    assert results(tmp_path) == results(unbroken)


@pytest.mark.parametrize("updates", [7, 10])
def test_sigusr1_saves_and_goes_on_and_handlers_are_put_back(tmp_path, unbroken, updates):
    numbers, saved = (signal.SIGUSR1, signal.SIGTERM, signal.SIGINT), []
    earlier = signal.signal(numbers[0], lambda *_: saved.append(checkpoint.read(newest(tmp_path))))
    try:
        handlers = list(map(signal.getsignal, numbers))
        fit(tmp_path, extra=[Crash(updates, lambda: signal.raise_signal(signal.SIGUSR1))])
        assert list(map(signal.getsignal, numbers)) == handlers
    finally:
        signal.signal(signal.SIGUSR1, earlier)
    assert [(len(item.history), item.step) for item in saved] == [(1, updates - 5)]
    assert results(tmp_path) == results(unbroken)


def test_sigusr1_with_no_handler_does_not_end_the_process(tmp_path, unbroken, forked):
    assert forked(tmp_path, seed=0, send=signal.SIGUSR1)[-1] == 0
    assert results(tmp_path) == results(unbroken)


def test_a_signal_does_not_wait_for_the_validation(tmp_path):
    armed, validated = [], []

    class Signalling(nn.Layer):
        def forward(self, x, training=False):
            if armed and not training:
                validated.append(len(x))
                signal.raise_signal(signal.SIGTERM)
            return x

    trainer = lm.Trainer(nn.Sequential(nn.Input((1, 6)), nn.Dense(1), Signalling()), "mse")
    options = {"batch_size": 10, "validation": (X, Y), "out": tmp_path}
    with pytest.raises(SystemExit, match="143"):
        trainer.fit(X, Y, on_step=lambda *_: armed.append(1), **options)
    armed.clear()
    assert validated == [10]
    assert len(trainer.fit(X, Y, **options)) == 1
    assert trainer.optimizer.steps == 6


def test_it_works_off_the_main_thread(tmp_path, unbroken):
    with ThreadPoolExecutor(1) as pool:
        pool.submit(broken_off, tmp_path).result()
        pool.submit(fit, tmp_path).result()
    assert results(tmp_path) == results(unbroken)


def test_checkpoints_by_time_and_only_two_are_kept(tmp_path):
    with pytest.raises(CrashError):
        fit(tmp_path, extra=[Crash(4)], checkpoint_seconds=0)
    assert [checkpoint.read(path).step for path in sorted(tmp_path.glob("checkpoints/*"))] == [2, 3]


def test_a_finished_run_is_loaded_and_left_alone(tmp_path, caplog):
    first, history = fit(tmp_path)
    keys, before = random.state(), listing(tmp_path)
    lm.seed(0)
    again, same = fit(tmp_path, extra=[Progress()], epochs=50)
    assert (same, random.state(), listing(tmp_path)) == (history, keys, before)
    np.testing.assert_equal(again.model.state(), first.model.state())
    assert "has not improved" in caplog.text


def test_the_same_trainer_goes_on(tmp_path, unbroken):
    trainer, _ = fit(tmp_path, epochs=4)
    fit(tmp_path, trainer)
    assert results(tmp_path) == results(unbroken)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda: {"trainer": new_trainer(width=4)}, "channels of layer 'conv_1': was 8, is now 4"),
        (lambda: {"trainer": new_trainer(lr=0.2)}, "the optimizer"),
        (lambda: {"x": X + 1}, "the training data: was 45 samples"),
        (lambda: {"validation": None}, "the validation data: was 15 samples.*is now none"),
        (lambda: {"batch_size": 5}, "batch_size: was 10, is now 5"),
        (lambda: {"patience": 5}, "patience=4.*patience=5"),
        (lambda: {"metrics": None}, "metrics: was 'accuracy'"),
        (lambda: {"epochs": 1}, "has reached epoch 2"),
        (lambda: lm.seed(1) or {}, "the seed: was 0, is now 1"),
    ],
)
def test_another_run_is_refused(tmp_path, change, message):
    broken_off(tmp_path)
    before = listing(tmp_path)
    with pytest.raises(ArgumentError, match=f"(?s){message}.*resume=False"):
        fit(tmp_path, **change())
    assert listing(tmp_path) == before


class LaterAdam(lm.optim.Adam):
    rule_arguments = (*lm.optim.Adam.rule_arguments, "later")

    def __init__(self, lr, *, later=0.5):
        super().__init__(lr)
        self.later = later


LaterAdam.__name__ = "Adam"


@pytest.mark.parametrize("owner", ["layer", "optimizer"])
def test_a_setting_from_a_later_release_resumes_at_its_default(
    tmp_path, unbroken, monkeypatch, owner
):
    def later_init(self, p=0.5, *, later=0.5, name=None):
        earlier_init(self, p, name=name)
        self.later = later

    def trainer_with(later):
        trainer = new_trainer()
        (trainer.model["dropout_1"] if owner == "layer" else trainer.optimizer).later = later
        return trainer

    broken_off(tmp_path)
    earlier_init, later_init.__module__ = nn.Dropout.__init__, nn.Dropout.__module__
    if owner == "layer":
        monkeypatch.setattr(nn.Dropout, "__init__", later_init)
    else:
        monkeypatch.setattr(lm.optim, "Adam", LaterAdam)
    parameters_of.cache_clear()
    try:
        with pytest.raises(ArgumentError, match=r"(?s)differs.*later.*0\.55"):
            fit(tmp_path, trainer_with(0.55))
        fit(tmp_path, trainer_with(0.5))
    finally:
        parameters_of.cache_clear()
    assert results(tmp_path)[1] == results(unbroken)[1]


def test_phases_resume(tmp_path):
    def phases(folder, crash=(None, None), first_epochs=3):
        lm.seed(0)
        model = new_trainer().model
        for phase, (epochs, lr) in enumerate([(first_epochs, 0.1), (3, 0.01)]):
            trainer = lm.Trainer(model, "cross_entropy", lm.optim.Adam(lr))
            options = {"validation": 0.25, "batch_size": 10, "checkpoint_steps": 6}
            callbacks = [KeepBest("loss"), Crash(crash[phase])]
            trainer.fit(
                X, Y, epochs=epochs, callbacks=callbacks, out=folder / str(phase), **options
            )
        return results(folder / "1")

    for crash in ((7, None), (None, 8)):
        with pytest.raises(CrashError):
            phases(tmp_path / "broken", crash)
    assert phases(tmp_path / "broken") == phases(tmp_path / "straight")
    with pytest.raises(ArgumentError, match="the fit before"):
        phases(tmp_path / "broken", first_epochs=12)


def test_streams_augmentation_accumulation_and_carried_state_resume(tmp_path):
    np.save(tmp_path / "x.npy", X)

    def run(name, crash=None):
        lm.seed(0)
        data = lm.data.Dataset(np.load(tmp_path / "x.npy", mmap_mode="r"), Y).augmented(crop=4)
        layers = nn.LSTM(3, stateful=True), nn.LastStep(), nn.Dense(2)
        trainer = lm.Trainer(
            nn.Sequential(nn.Input((1, 4), kind="sequence"), *layers), "cross_entropy"
        )
        options = {"epochs": 2, "batch_size": 5, "accumulate": 2, "checkpoint_steps": 1}
        validation = (X[:3, :, :4], Y[:3])
        trainer.fit(
            data, validation=validation, callbacks=Crash(crash), out=tmp_path / name, **options
        )
        return results(tmp_path / name)

    with pytest.raises(CrashError):
        run("broken", 9)
    assert run("broken") == run("straight")


@pytest.mark.parametrize(
    "damage",
    [
        lambda content: b"",
        lambda content: content[:-9],
        lambda content: content[:-9] + bytes([content[-9] ^ 1]) + content[-8:],
    ],
)
def test_a_damaged_checkpoint_falls_back_to_the_one_before(tmp_path, unbroken, caplog, damage):
    broken_off(tmp_path, 11)  # The newest one ended an epoch, whose line has been written.
    path = newest(tmp_path)
    path.write_bytes(damaged := damage(path.read_bytes()))
    fit(tmp_path)
    assert f"{path} cannot be read" in caplog.text
    assert "at epoch 2, step 5" in caplog.text
    assert results(tmp_path) == results(unbroken)
    assert path.with_suffix(".damaged-1").read_bytes() == damaged


def test_with_no_sound_checkpoint_it_does_not_start_over_unasked(tmp_path):
    broken_off(tmp_path)
    for path in tmp_path.glob("checkpoints/*"):
        path.write_bytes(b"rubbish")
    before = listing(tmp_path)
    with pytest.raises(FormatError, match="no checkpoint.*resume=False"):
        fit(tmp_path)
    assert listing(tmp_path) == before
    fit(tmp_path, resume=False, epochs=1)
    assert len(list(tmp_path.glob("earlier-1/checkpoints/*"))) == 2


def test_a_checkpoint_from_a_later_release_is_not_taken_for_damage(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(checkpoint, "VERSION", checkpoint.VERSION + 1)
        broken_off(tmp_path)
    with pytest.raises(StateError, match="newer Lamella"):
        fit(tmp_path)


def failing(number):
    def fail(*arguments):
        raise OSError(number, os.strerror(number))

    return fail


def test_a_full_disk_destroys_nothing(tmp_path, unbroken, monkeypatch):
    before = {}
    with monkeypatch.context() as patch:

        def fill():
            before.update(listing(tmp_path))
            patch.setattr(os, "fsync", failing(errno.ENOSPC))

        with pytest.raises(FileError, match="No space left.*resumes"):
            fit(tmp_path, extra=[Crash(12, fill)])
    assert listing(tmp_path) == before
    fit(tmp_path)
    assert results(tmp_path) == results(unbroken)


@pytest.mark.parametrize("locks", [True, False])
def test_a_second_run_is_refused_and_the_first_goes_on(tmp_path, unbroken, monkeypatch, locks):
    if not locks:
        monkeypatch.setattr(fcntl, "flock", failing(errno.ENOLCK))

    def intrude():
        with (
            random.keys_kept(),
            pytest.raises(FileError, match=f"another run .process {os.getpid()}"),
        ):
            fit(tmp_path, resume=False)

    fit(tmp_path, extra=[Crash(7, intrude)])
    assert results(tmp_path) == results(unbroken)


def test_without_locks_a_killed_run_is_taken_over(tmp_path, forked, monkeypatch, caplog):
    assert forked(tmp_path, seed=0, send=signal.SIGKILL) == [-signal.SIGKILL]
    monkeypatch.setattr(fcntl, "flock", failing(errno.ENOSYS))
    fit(tmp_path, epochs=2)
    assert f"on {socket.gethostname()})" in caplog.text


def test_a_run_that_was_taken_over_from_another_node_writes_no_more(tmp_path):
    before = {}

    def take_over():
        (tmp_path / ".lock").write_text("node7 123 abc")
        before.update(listing(tmp_path))

    with pytest.raises(FileError, match="process 123 on node7. has taken over"):
        fit(tmp_path, extra=[Crash(7, take_over)])
    assert listing(tmp_path) == before


@pytest.mark.parametrize(("first", "then"), [(None, 2000), (2000, None), (2000, 5000), (5000, 900)])
def test_a_stream_resumes_in_its_own_order_on_a_node_with_other_memory(tmp_path, first, then):
    x = np.random.default_rng(0).normal(size=(200, 8)).astype("float32")
    lm.data.write(tmp_path / "a.h5", {"x": x, "y": np.arange(200) // 100})

    def train(out, memory, *callbacks):
        lm.seed(0)
        data = lm.data.load(tmp_path / "a.h5", memory=memory)
        assert data.in_memory == (memory is None)
        trainer = lm.Trainer(nn.Sequential(nn.Input(8), nn.Dense(2)), "cross_entropy")
        options = {"epochs": 2, "batch_size": 8, "validation": 0.2, "checkpoint_steps": 3}
        trainer.fit(data, out=tmp_path / out, callbacks=callbacks, **options)
        return results(tmp_path / out)

    with pytest.raises(CrashError):
        train("broken", first, Crash(8))
    assert train("broken", then) == train("unbroken", first) != train("elsewhere", then)
