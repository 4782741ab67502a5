"""What this release wrote must go on working. Never write these files again: they stand for those
that users hold. `data/run_1` is the folder of `fit` below, stopped in the middle of epoch 2."""

import logging
import shutil
from pathlib import Path

import numpy as np
import pytest

import lamella as lm
from lamella import nn

RUN = Path(__file__).parent / "data" / "run_1"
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
