"""The command line under a launcher."""

from pathlib import Path

import h5py
import numpy as np
import pytest
from commands import logged, results, run, table
from parallel.launch import mpiexec

CONFIG = """
[data]
path = "d.h5"
validation = 0.25
[model]
input = [1, 8, 8]
layers = [
    { type = "Standardize" },
    { type = "Conv", channels = 4, kernel = 3, padding = "same" },
    { type = "ReLU" },
    { type = "Conv", channels = 2, kernel = 1, name = "head" },
]
[train]
epochs = 2
batch_size = 4
precision = "float64"
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("net.toml").write_text(CONFIG)
    x = np.random.default_rng(0).normal(size=(40, 8, 8))
    with h5py.File("d.h5", "w") as file:
        file.update(x=x, y=(x > 0).astype("uint8"))


def on_two(line, check=True):
    return mpiexec(2, "-m", "lamella", *line.split(), check=check)


def test_two_ranks_train_and_predict_as_one_process_does():
    run("train net.toml --out one --no-report")
    layout = "[parallel]\nlayers = { head = { channel = 2 } }\n"
    Path("split.toml").write_text(CONFIG + layout)
    printed = on_two("train split.toml --spatial 2 --out two --target onnx").stdout
    assert printed.count("epoch 2/2") == printed.count("samples for training") == 1
    assert logged("two")[1] == pytest.approx(logged("one")[1], rel=1e-10)
    assert results("two")["validation"] == pytest.approx(results("one")["validation"], rel=1e-10)
    assert "spatial = [2]" in Path("two/config.toml").read_text()
    assert {"report.html", "model.onnx"} <= {path.name for path in Path("two").iterdir()}

    run("predict one d.h5 -o one.h5")
    on_two("predict two d.h5 -o two.h5 --spatial 1x2 --memory 8KB")
    with h5py.File("one.h5") as one, h5py.File("two.h5") as two:
        np.testing.assert_allclose(two["probability"], one["probability"], atol=1e-10)
    printed = on_two("predict two d.h5").stdout
    np.testing.assert_allclose(table(printed), table(run("predict one d.h5")), atol=1e-6)


def test_ranks_choose_the_same_net():
    line = "train d.h5 --epochs 1 --no-report --out"
    with h5py.File("d.h5", "a") as file:
        file["image"], file["event"] = file.pop("x")[:], np.arange(40)
    run(f"{line} one")
    assert on_two(f"{line} two").stderr.count("Left out of the features") == 1
    assert Path("two/config.toml").read_text() == Path("one/config.toml").read_text()
    assert logged("two")[0]["loss"] == pytest.approx(logged("one")[0]["loss"], rel=0.01)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("train net.toml --spatial 3", "needs a multiple of 3 ranks"),
        ("predict one d.h5 -o absent/p.csv", "cannot write"),  # On the first rank alone.
    ],
)
def test_an_error_ends_the_job_with_its_message(line, message):
    run("train net.toml --out one --no-report")
    done = on_two(line, check=False)
    assert done.returncode
    assert message in done.stderr
    assert "Traceback" not in done.stderr
