"""What this release wrote must go on working. Never write these files again: they stand for those
that users hold. `data/run_1` is the folder of `fit` below, stopped in the middle of epoch 2."""

import json
import logging
import shutil
import zipfile

import numpy as np
import old_runs
import pytest
from support import TESTS

import lamella as lm
import lamella.cli
from lamella import nn
from lamella.core.errors import ArgumentError
from lamella.train.checkpointing import checkpoint

RUN = TESTS / "data" / "run_1"
CHECKPOINT = "checkpoints/000002.lamella"


def network():
    frames = nn.Input((1, None, 4, 4), kind="sequence", name="frames")
    scalars = nn.Input(3, name="scalars")
    steps = nn.Bidirectional(nn.LSTM(3, peepholes=True))(nn.ReLU()(nn.Conv(2, 3)(frames)))
    last = nn.LastStep()(nn.RNN(3)(nn.GRU(3)(steps)))
    numbers = nn.BatchNorm()(nn.Dense(4)(nn.PCA()(nn.Standardize()(scalars))))
    joined = nn.Dropout(0.25)(nn.Concat()(last, numbers))
    return nn.Model([frames, scalars], nn.TargetScale(name="energy")(nn.Dense(1)(joined)))


def fit(model, given, out, **options):
    x = {"frames": given["frames"], "scalars": given["scalars"]}
    data = lm.data.Dataset(x, given["y"], given["weights"], mask={"frames": given["mask"]})
    trainer = lm.Trainer(model, "mse", lm.optim.Adam(lm.optim.schedules.Cosine(0.02, 12)))
    return trainer.fit(
        data,
        epochs=3,
        batch_size=8,
        validation=0.2,
        callbacks=[lm.callbacks.EarlyStopping(5), lm.callbacks.KeepBest()],
        out=out,
        **options,
    )


def predictions(model, given):
    x = {"frames": given["frames"], "scalars": given["scalars"]}
    return model.predict(x, mask={"frames": given["mask"]})


@pytest.fixture(scope="module")
def given():
    with np.load(RUN.with_suffix(".npz")) as file:
        return dict(file)


@pytest.mark.parametrize(
    ("name", "answers"), [("model.lamella", "of_model"), (CHECKPOINT, "of_checkpoint")]
)
def test_the_files_open_as_models(given, name, answers):
    np.testing.assert_allclose(predictions(lm.load(RUN / name), given), given[answers], rtol=1e-5)


def test_the_run_resumes_and_ends_as_an_unbroken_one_did(given, tmp_path, caplog):
    model = network()
    with caplog.at_level(logging.INFO, "lamella"):
        history = fit(model, given, shutil.copytree(RUN, tmp_path / "run"))
    assert "Resuming" in caplog.text
    np.testing.assert_allclose(history["loss"], given["losses"], rtol=1e-4)
    np.testing.assert_allclose(predictions(model, given), given["of_unbroken"], rtol=1e-4)


@pytest.fixture
def old(tmp_path):
    with zipfile.ZipFile(RUN.with_name("run_1_settings.zip")) as archive:
        archive.extractall(tmp_path)
    return tmp_path


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("sgd", True, "nesterov=False.*nesterov=True"),
        ("adam", 0.1, "l2=0,.*l2=0.1"),
        ("adagrad", 4, "every=3.*every=4"),
        ("rmsprop", 0.02, "0.01].*0.02]"),
        ("adadelta", 0.2, "the optimizer's schedule"),
        ("subclasses", 0.2, "lr=0.1.*lr=0.2"),
        ("configured", 0.2, "lr_factor=0.1.*lr_factor=0.2"),
        ("callbacks", 5, "patience=9.*patience=5"),
        ("own_code", 3, "factors of layer.*2.5.*is now 1, 3"),
        ("metrics", "confusion", "roc_auc.*confusion"),
        ("two_outputs", 2, "delta=0.5.*delta=2"),
        ("pretrained", 0.25, "the starting weights"),
        ("phase", 2, "the starting weights"),
        ("stateful", False, "shuffle: was True, is now False"),
        ("large", 1, "the training data"),
    ],
)
def test_version_1_resumes_with_any_settings_and_is_told_from_others(old, name, change, message):
    with pytest.raises(ArgumentError, match=f"(?s)differs.*{message}"):
        old_runs.fit(name, old / name, 3, change)
    old_runs.fit(name, old / name, 3)
    with pytest.raises(ArgumentError, match="differs"):  # Its checkpoint now has version 2.
        old_runs.fit(name, old / name, 4, change)
    history = old_runs.fit(name, old / name, 4)
    np.testing.assert_allclose(history["loss"], np.load(old / f"{name}.npy"), rtol=1e-4)
    assert not list(old.glob("*/earlier-*"))


def test_a_model_that_the_user_has_put_into_an_old_folder_is_kept(old):
    lm.save(old_runs.net(), old / "sgd" / "model.lamella")
    mine = (old / "sgd" / "model.lamella").read_bytes()
    old_runs.fit("sgd", old / "sgd", 3)
    assert (old / "sgd" / "earlier-1" / "model.lamella").read_bytes() == mine


@pytest.mark.parametrize("name", ["own_code", "adadelta", "two_outputs", "pretrained"])
def test_version_2_resumes_and_is_told_from_others(name, tmp_path):
    with zipfile.ZipFile(RUN.with_name("run_2.zip")) as archive:
        archive.extractall(tmp_path)
    saved = checkpoint.read(tmp_path / name / CHECKPOINT)
    assert (saved.version, bool(saved.probes)) == (2, name != "pretrained")
    with pytest.raises(ArgumentError, match="differs"):
        old_runs.fit(name, tmp_path / name, 4, 0.75)
    history = old_runs.fit(name, tmp_path / name, 4)
    np.testing.assert_allclose(history["loss"], np.load(tmp_path / f"{name}.npy"), rtol=1e-4)


@pytest.mark.parametrize("name", ["identifiers", "balanced"])
def test_a_run_of_the_command_line_keeps_the_defaults_that_it_began_with(name, tmp_path):
    """The archive has each config, its run after one epoch, and the metrics of three epochs."""
    with zipfile.ZipFile(RUN.with_name("run_1_command_line.zip")) as archive:
        archive.extractall(tmp_path)
    words = ["train", str(tmp_path / f"{name}.toml"), "--out", str(tmp_path / name), "--no-report"]
    for epochs in ("2", "3"):
        with pytest.raises(SystemExit, match="0"):
            lamella.cli.main([*words, "--epochs", epochs])
    found, expected = (
        [json.loads(line)["val_loss"] for line in (tmp_path / file).read_text().splitlines()]
        for file in (f"{name}/metrics.jsonl", f"{name}.jsonl")
    )
    np.testing.assert_allclose(found, expected, rtol=1e-4)
