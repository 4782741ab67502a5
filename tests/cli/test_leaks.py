"""No file, and no volume, is on both sides of a split."""

import os
import shutil
import tomllib
from pathlib import Path

import h5py
import numpy as np
import pytest
import uproot
from commands import results, run
from scipy.ndimage import gaussian_filter
from sklearn.datasets import load_digits

import lamella as lm
from lamella import nn
from lamella.cli.job import configured, prepare

QUICK = "--epochs 1 --no-report --out run"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """Its name looks like a pattern."""
    (tmp_path / "scan[1]").mkdir()
    monkeypatch.chdir(tmp_path / "scan[1]")


def rows(number, count=20):
    """The whole part of `a` tells the file."""
    rng = np.random.default_rng(number)
    return {"a": number + rng.random(count), "label": np.arange(count) % 2}


def files_of_each_part(data):
    Path("c.toml").write_text(f"[data]\n{data}")
    splits = prepare(configured("c.toml", {}, {})).splits
    each = (splits.training, splits.validation, splits.test)
    return [part and sorted(set(np.ravel(part.x).astype(int).tolist())) for part in each]


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        ('path = "z*.csv"\ntest = "z3.csv"\nvalidation = 0', [[1, 2], None, [3]]),
        ('path = "z*.csv"\ntest = "soft.csv"\nvalidation = "hard.csv"', [[1], [2], [3]]),
        ('path = "z*.csv"\ntest = "copy.csv"\nvalidation = "z[3].csv"', [[2], [3], [1]]),
        ('path = "z1.csv"\ntest = "z*.csv"\nvalidation = 0', [[1], None, [2, 3]]),
        ('path = "z[12].csv"\ntest = ["z*.csv"]\nvalidation = 0', [[1, 2], None, [3]]),
    ],
)
def test_a_pattern_leaves_out_the_files_of_another_part(data, expected, caplog):
    for number in (1, 2, 3):
        lm.data.write(f"z{number}.csv", rows(number))
    Path("soft.csv").symlink_to("z3.csv")
    os.link("z2.csv", "hard.csv")
    shutil.copy("z1.csv", "copy.csv")
    assert files_of_each_part(data) == expected
    assert "Left out of the" in caplog.text


def test_patterns_by_class_and_of_label_files():
    for number in (1, 2, 3, 4):
        lm.data.write(f"{'sb'[number % 2]}{number}.csv", {"a": rows(number)["a"]})
        np.save(f"x{number}.npy", rows(number, 10 * number)["a"])
        np.save(f"y{number}.npy", rows(number, 10 * number)["label"])
    by_class = 'classes = { s = "s*.csv", b = "b*.csv" }\ntest = { s = "s4.csv", b = "b1.csv" }'
    assert files_of_each_part(f"{by_class}\nvalidation = 0") == [[2, 3], None, [1, 4]]
    arrays = 'path = "x*.npy"\nlabel = "y*.npy"\ntest = "x2.npy"\ntest_label = "y2.npy"'
    assert files_of_each_part(f"{arrays}\nvalidation = 0") == [[1, 3, 4], None, [2]]


def test_the_written_config_has_the_same_files():
    for number in (1, 2, 3):
        lm.data.write(f"z{number}.csv", rows(number))
    assert "32 samples for training" in run(f"train 'z*.csv' --test z2.csv {QUICK}")
    written = tomllib.loads(Path("run/config.toml").read_text())["data"]
    assert [Path(name).name for name in written["path"]] == ["z1.csv", "z3.csv"]
    run("train run/config.toml --out again")
    assert results("again") == results("run")


@pytest.mark.parametrize(
    "line",
    [
        "z1.csv --test ./z1.csv",
        "z1.csv --test 0.2 --validation link.csv",
        "'z*.csv' --test 'z?.csv'",
        "z2.csv --validation z1.csv --test link.csv",
        "one.root --test one.root:t",
        "--class 0=z1.csv --class 1=z2.csv --features a --test 0=z2.csv",
    ],
)
def test_the_same_file_on_both_sides_is_refused(line):
    for number in (1, 2):
        lm.data.write(f"z{number}.csv", rows(number))
    Path("link.csv").symlink_to("z1.csv")
    lm.data.write("one.root:t", rows(1))
    assert "are both" in run(f"train {line} {QUICK}", status=1)


def test_two_trees_or_groups_of_one_file_are_apart():
    with uproot.recreate("d.root") as file:
        file["a"], file["b"] = rows(1), rows(2)
    with h5py.File("d.h5", "w") as file:
        file.update(rows(1))
        file.create_group("b").update(rows(2))
    for data in ('path = "d.root:a"\ntest = "d.root:b"', 'path = "d.h5"\ntest = "d.h5:b"'):
        named = 'features = "a"\nlabel = "label"\nvalidation = 0'
        assert files_of_each_part(f"{data}\n{named}") == [[1], None, [2]]


def test_a_weight_column_is_no_input_of_the_chosen_net_and_that_is_said_once(caplog):
    lm.data.write("d.csv", rows(1) | {"weight": rows(2)["a"], "label": [-1, 1] * 10})
    run(f"train d.csv {QUICK}")
    assert list(lm.load("run/model.lamella").feature_names.values()) == [["a"]]
    assert sum("weight" in message for message in caplog.messages) == 1


def volume(number, depth=40):
    x = gaussian_filter(np.random.default_rng(number).normal(size=(depth, 12, 12)), 1.5)
    return {"x": number + 0.5 + x / 10, "y": (x > 0).astype("uint8")}


@pytest.mark.parametrize("source", ["v.npz", "v.h5 --memory 20KB", "x.npy --label y.npy"])
def test_one_volume_is_not_split(source):
    np.savez("v.npz", **volume(1))
    with h5py.File("v.h5", "w") as file:
        file.update(volume(1))
    for name, values in volume(1).items():
        np.save(name, values)
    assert "slices of one volume" in run(f"train {source} {QUICK}", status=1)


def test_volumes_are_split_by_file():
    for number in range(1, 6):
        np.savez(f"v{number}.npz", **volume(number, 30 + number))
    found = files_of_each_part('path = "v*.npz"\ntest = 0.2')
    assert list(map(len, found)) == [3, 1, 1]
    assert sorted(np.concatenate(found)) == [1, 2, 3, 4, 5]
    assert files_of_each_part('path = "v1.npz"\nvalidation = "v2.npz"') == [[1], [2], None]
    held = [set(part.x.astype(int).flat) for _, part in lm.data.load("v*.npz").folds(5)]
    assert sorted(map(sorted, held)) == [[1], [2], [3], [4], [5]]


def test_volumes_with_one_label_each_are_split_by_file_and_by_class():
    for number in range(8):
        np.save(f"v{number}.npy", volume(number, 20)["x"])
    data = lm.data.load({"ill": "v[01].npy", "well": "v[2-7].npy"})
    for splits in [*(data.split(0.7, seed=seed) for seed in range(5)), *data.folds(2)]:
        first, second = (set(part.x.astype(int).flat) for part in splits)
        assert first.isdisjoint(second)
        assert all(set(part.y) == {0, 1} for part in splits)
    with pytest.raises(lm.LamellaError, match="one volume in a class"):
        lm.data.load({"ill": "v0.npy", "well": "v[2-7].npy"}).split()
    for label in (None, np.arange(20) // 10):
        with pytest.raises(lm.LamellaError, match="one volume"):
            lm.data.load("v0.npy", label=label).split()
    np.save("digits.npy", load_digits().images[:16])
    assert len(lm.data.load("digits.npy").split(0.75)[1]) == 4


def test_fit_does_not_split_a_volume_whose_labels_alone_show_it():
    z, y, x = np.indices((16, 16, 16))
    ball = (z - 8) ** 2 + (y - 8) ** 2 + (x - 7) ** 2 < 25
    noise = np.random.default_rng(0).normal(size=(16, 1, 16, 16))
    trainer = lm.Trainer(nn.Sequential(nn.Input((1, 16, 16)), nn.Conv(2, 1)), "cross_entropy")
    with pytest.raises(lm.LamellaError, match="one volume"):
        trainer.fit(noise, ball, validation=0.2)


@pytest.mark.parametrize("count", [10, 1797])
@pytest.mark.parametrize("sort", [False, True])
def test_a_stack_of_images_is_split_at_random(count, sort):
    digits = load_digits()
    x = digits.images[np.argsort(digits.target, kind="stable")] if sort else digits.images
    first, _ = lm.data.Dataset(x[:count], x[:count] > 8).split(0.8, seed=0)
    assert len(first) == round(0.8 * count)
