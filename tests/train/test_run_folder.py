"""A run's folder loses no file, and keeps nothing of an older model beside a newer one."""

import errno
import fcntl
import os
import shutil
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

import lamella as lm
import lamella.cli
from lamella import nn
from lamella.cli import running
from lamella.core.errors import ArgumentError, FileError
from lamella.train.callbacks import Progress, TensorBoard

X = np.random.default_rng(0).normal(size=(40, 2)).astype("float32")
Y = (X[:, 0] > 0).astype(int)
DATA = '[data]\npath = "d.npz"\nvalidation = 0.25\n'
NET = f'{DATA}[model]\nlayers = [{{ type = "Dense", features = 2 }}]\n[train]\nepochs = 1\n'
DERIVED = {"results.json", "report.html", "model.onnx"}


class CrashError(Exception):
    pass


def crash(*arguments):
    raise CrashError


@pytest.fixture(autouse=True)
def _in_own_folder(tmp_path, monkeypatch):
    def write_report(path, trainer, *arguments, **options):
        path.write_text(str(trainer.model.state()))

    monkeypatch.chdir(tmp_path)
    for module in (running, lm.train.trainer):  # A real one takes seconds.
        monkeypatch.setattr(module, "write_report", write_report)
        monkeypatch.setattr(module, "load_matplotlib", lambda: None)
    np.savez("d.npz", x=X, y=Y)
    Path("net.toml").write_text(NET)


def net():
    return nn.Sequential(nn.Input(2), nn.Dense(2))


def fit(out="run", model=None, **options):
    return lm.Trainer(model or net(), "cross_entropy").fit(X, Y, batch_size=10, out=out, **options)


def train(line):
    with pytest.raises(SystemExit) as end:
        lamella.cli.main(["train", *line.split()])
    return end.value.code or 0


def files(folder):
    """Those of the run in it, without the hidden ones."""
    paths = (path.relative_to(folder) for path in Path(folder).rglob("[!.]*") if path.is_file())
    return {str(p): (folder / p).read_bytes() for p in paths if not str(p).startswith("earlier-")}


def phases(*rates):
    strategy = "|".join(f"LearningRate={rate},BatchSize=10,MaxEpochs=1" for rate in rates)
    options = f"Layout=LINEAR:TrainingStrategy={strategy}"
    Path("tmva.toml").write_text(f'{DATA}[tmva]\noptions = "{options}"\n')
    return "tmva.toml --out run"


def test_a_restart_moves_the_whole_run_and_nothing_else():
    assert not train(f"{phases(0.1, 0.01)} --target onnx")
    before = files("run")
    assert {*DERIVED, "config.toml", "phase-1/model.lamella"} < before.keys()
    mine = dict.fromkeys(["notes.txt", "checkpoints/best.pt", "checkpoints/7.lamella"], b"mine")
    for name, content in mine.items():
        Path("run", name).write_bytes(content)
    assert not train("net.toml --out run --restart --no-report")
    assert files("run/earlier-1") == before
    new = ["checkpoints/000001.lamella", "config.toml", "metrics.jsonl", "model.lamella"]
    assert sorted(files("run")) == sorted([*new, "results.json", *mine])
    assert mine.items() < files("run").items()


def test_python_moves_exports_and_logs_of_the_earlier_run_too():
    pytest.importorskip("tensorboardX")
    fit(model=(model := net()), report=True, callbacks=TensorBoard())
    lm.save(model, "run/model.onnx", external_data=True)
    lm.save(model, "run/model.xml")
    before = files("run")
    fit(resume=False, callbacks=TensorBoard())
    assert files("run/earlier-1") == before
    assert not DERIVED & files("run").keys()
    assert len(list(Path("run/tensorboard").iterdir())) == 1


@pytest.mark.parametrize("options", ["--epochs 2", "--restart --seed 1"])
@pytest.mark.parametrize("killed", [False, True])
def test_a_newer_model_has_no_results_of_the_older_beside_it(options, killed, monkeypatch):
    assert not train("net.toml --out run --target onnx")
    before = files("run")
    if killed:
        monkeypatch.setattr(Progress, "on_end", crash)
    with suppress(CrashError):
        assert not train(f"net.toml --out run --no-report {options}")
    after, moved = files("run"), files("run/earlier-1")
    assert after["model.lamella"] != before["model.lamella"]
    assert after["config.toml"] != before["config.toml"]
    assert DERIVED & after.keys() == (set() if killed else {"results.json"})
    assert all(moved[name] == before[name] for name in DERIVED)


def test_a_finished_run_keeps_its_results_when_it_is_called_again():
    assert not train("net.toml --out run --target onnx")
    before = files("run")
    for options in ("--no-report", "--target onnx"):
        assert not train(f"net.toml --out run {options}")
    assert (files("run"), list(Path("run").glob("earlier-?"))) == (before, [])


def test_a_restart_that_fails_before_its_first_checkpoint_changes_nothing(monkeypatch):
    assert not train("net.toml --out run")
    before = files("run")
    monkeypatch.setattr(Progress, "on_step", crash)
    with pytest.raises(CrashError):
        train("net.toml --out run --restart --seed 1")
    assert (files("run"), list(Path("run").glob("earlier-*"))) == (before, [])


@pytest.mark.parametrize("moves", range(1, 7))
def test_a_restart_that_dies_while_it_moves_loses_nothing(moves, monkeypatch):
    assert not train("net.toml --out run --target onnx")
    before, move, left = files("run"), shutil.move, iter(range(moves))
    with monkeypatch.context() as patch, pytest.raises(CrashError):
        patch.setattr(shutil, "move", lambda *x: crash() if next(left, -1) < 0 else move(*x))
        train("net.toml --out run --restart --seed 1")
    assert not train("net.toml --out run --seed 1 --no-report")
    kept = {path.read_bytes() for path in Path("run").glob("earlier-*/**/*") if path.is_file()}
    assert set(before.values()) == kept
    assert not set(before.values()) & set(files("run").values())


def test_other_phases_are_another_run_and_later_ones_follow_a_longer_first(capsys):
    assert not train("net.toml --out run")
    before = files("run")
    assert train(phases(0.1, 0.01)) == 1
    assert "other phases" in capsys.readouterr().err
    assert files("run") == before
    assert not train(f"{phases(0.1, 0.01)} --restart")
    assert not train("tmva.toml --out run --epochs 2")
    assert not train("tmva.toml --out straight --epochs 2")
    assert files("run")["model.lamella"] == files("straight")["model.lamella"]


def test_a_run_that_died_in_its_first_phase_resumes_from_its_config(monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(CrashError):
        patch.setattr(Progress, "on_end", crash)
        train(phases(0.1, 0.01))
    assert not train("run/config.toml")
    assert "model.lamella" in files("run")


NAMES = [*sorted(DERIVED), "model.lamella", "metrics.jsonl", "config.toml"]


@pytest.mark.parametrize("when", ["before", "between"])
def test_files_of_the_user_make_way_and_are_kept(when):
    Path("run").mkdir()
    if when == "between":
        assert not train("net.toml --out run --target onnx")
    for name in NAMES:
        Path("run", name).write_text(f"my {name}")
    assert not train("net.toml --out run --target onnx")
    found = [path.read_bytes() for path in Path("run").rglob("*") if path.is_file()]
    assert all(f"my {name}".encode() in found for name in NAMES)
    assert not train("net.toml --out clean --target onnx")
    assert files("run") == files("clean")


def test_files_that_are_not_in_the_way_stay():
    mine = dict.fromkeys([*DERIVED, "config.toml"], b"mine")
    for name, content in mine.items():
        Path(name).write_bytes(content)
    fit("phase-1")
    mine |= {f"phase-1/{name}": content for name, content in files("phase-1").items()}
    for options in ({}, {"epochs": 2}, {"resume": False}):
        fit(".", **options)
    assert mine.items() < files(".").items()


def test_models_that_a_callback_saves_among_the_checkpoints_stay():
    model = net()
    Path("run/checkpoints").mkdir(parents=True)

    def save(record):
        for name in (record["epoch"], f"{100 * record['epoch']:06}"):
            lm.save(model, f"run/checkpoints/{name}.lamella")

    for epochs in (3, 4):
        fit(model=model, epochs=epochs, on_epoch=save)
    numbers = sorted(int(path.stem) for path in Path("run/checkpoints").iterdir())
    assert numbers == [1, 2, 3, 4, 100, 200, 201, 300, 301, 400]


def test_a_link_in_the_models_place_is_not_written_through():
    fit()
    Path("run/model.lamella").rename("store.lamella")
    Path("run/model.lamella").symlink_to(Path("store.lamella").absolute())
    stored = Path("store.lamella").read_bytes()
    fit(epochs=2)
    assert Path("store.lamella").read_bytes() == stored != Path("run/model.lamella").read_bytes()


@pytest.mark.parametrize(
    ("name", "options"), [("model.lamella", ""), ("model.onnx", "--target onnx")]
)
def test_a_run_does_not_take_the_place_of_its_pretrained_file(name, options, capsys):
    lm.save(net(), name)
    Path("tune.toml").write_text(f'{DATA}[model]\nfile = "{name}"\n')
    before = files(".")
    assert train(f"tune.toml --out . {options}") == 1
    assert "start from a copy" in capsys.readouterr().err
    assert files(".") == before


def test_a_run_does_not_start_over_in_the_folder_that_it_starts_from(capsys):
    fit()
    Path("tune.toml").write_text(f'{DATA}[model]\nfile = "run"\n')
    assert train("tune.toml --out run --restart") == 1
    assert "start from a copy" in capsys.readouterr().err


def test_a_copy_of_the_result_as_the_pretrained_file_is_another_run(capsys):
    lm.save(net(), "start.lamella")
    Path("tune.toml").write_text(f'{DATA}[model]\nfile = "start.lamella"\n')
    for epochs in (1, 2):
        assert not train(f"tune.toml --out run --epochs {epochs}")
    shutil.copy("run/model.lamella", "start.lamella")
    assert train("tune.toml --out run --epochs 2") == 1
    assert "the starting weights" in capsys.readouterr().err


def test_the_users_own_config_stays():
    Path("config.toml").write_text(NET)
    Path("checkpoints").mkdir()
    assert not train("config.toml")
    assert Path("runs/config/model.lamella").exists()
    for options in ("", "--epochs 2", "--restart --seed 1"):
        assert not train(f"config.toml --out . {options}")
    assert Path("config.toml").read_text() == NET
    assert "seed = 1" in Path("full-config.toml").read_text()


def test_a_model_that_could_not_be_opened_is_refused_before_anything_moves():
    fit()
    before, model = files("run"), nn.Sequential(nn.Input(2), nn.BatchNorm(), nn.Dense(2))
    vars(model[0])["momentum"] = 1.5
    with pytest.raises(ArgumentError, match="would not open"):
        fit(model=model, resume=False, on_step=crash)
    assert files("run") == before


def test_another_programs_lock_file_is_left_alone():
    Path(".lock").write_text("mine")
    with pytest.raises(FileError, match="another program's file"):
        fit(".")
    assert Path(".lock").read_text() == "mine"


def test_the_lock_is_read_only_through_its_own_descriptor(monkeypatch):
    """As on an SMB mount, where any other gets an error while the lock is held."""
    flock, path_open, locked = fcntl.flock, Path.open, []

    def mandatory(path, *arguments, **options):
        if locked and path.name == ".lock":
            raise OSError(errno.EACCES, os.strerror(errno.EACCES))
        return path_open(path, *arguments, **options)

    monkeypatch.setattr(fcntl, "flock", lambda *x: locked.append(flock(*x)))
    monkeypatch.setattr(Path, "open", mandatory)
    assert len(fit(epochs=2)) == 2
    assert locked


def test_a_run_whose_folder_was_made_anew_writes_no_more():
    def replace(record):
        shutil.rmtree("run")
        fit()
        before.update(files("run"))

    before = {}
    with pytest.raises(FileError, match="taken over"):
        fit(epochs=2, on_epoch=replace)
    assert files("run") == before
