"""No file is read twice, is in two classes, or is on both sides of a split unnoticed."""

import gzip
import shutil
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest

import lamella as lm
from lamella.data import load, provenance, write
from lamella.data.files import located

A = np.arange(20) / 2
TABLE = {"a": A, "label": np.arange(20) % 2}


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write("d.csv", TABLE)
    write("e.csv", TABLE | {"a": A[::-1]})
    Path("soft.csv").symlink_to("d.csv")
    Path("hard.csv").hardlink_to("d.csv")


def test_a_file_is_read_once_under_any_name():
    data = load(["d.csv", "*.csv", Path("d.csv").absolute()])
    assert data.x[:, 0].tolist() == [*A, *A[::-1]]
    assert provenance.without(located("*.csv"), located("soft.csv")) == [(Path("e.csv"), None)]


def test_a_repeated_array_keeps_the_labels_of_the_others_in_step():
    for name, values in {"x1": A, "x2": -A, "y1": A + 1, "y2": 1 - A}.items():
        np.save(name, values)
    data = load(["x1.npy", "x1.npy", "x2.npy"], label=["y1.npy", "y1.npy", "y2.npy"])
    assert data.x.tolist() == (data.y - 1).tolist() == [*A, *-A]


@pytest.mark.parametrize("other", ["d.csv", "soft.csv", "hard.csv", "[de].csv", "copy.csv"])
def test_a_file_in_two_classes_is_refused(other):
    shutil.copy("d.csv", "copy.csv")
    with pytest.raises(lm.LamellaError, match="d.csv is in the class 'p' and.* in 'q'"):
        load({"p": "d.csv", "q": other})


def test_copies_and_one_frame_in_two_classes_are_refused():
    shutil.copy("d.csv", "d (1).csv")
    with pytest.raises(lm.LamellaError, match=r"is a copy of d \(1\).csv"):
        load("d*.csv")
    with pytest.raises(lm.LamellaError, match="both classes 'p' and 'q'"):
        load(dict.fromkeys("pq", pd.DataFrame(TABLE)))


def test_a_gzipped_file_is_a_copy_too():
    Path("d.csv.gz").write_bytes(gzip.compress(Path("d.csv").read_bytes()))
    assert "20 rows of d.csv" in load("d.csv").shared_rows(load("d.csv.gz"))
    assert load("e.csv").shared_rows(load("d.csv.gz")) is None


def test_large_files_that_differ_in_one_cell_are_no_copies():
    values = np.zeros((20, 5000))
    np.save("p", values)
    values[0, 1000] = 1
    np.save("q", values)
    assert len(load(["p.npy", "q.npy"])) == 40


def test_trees_are_told_apart_however_they_are_named():
    write("one.root:events", TABLE)
    assert len(load(["one.root", "one.root:events", "one.root:/events;1"])) == 20
    with pytest.importorskip("uproot").recreate("two.root") as file:
        file["p"], file["q"] = {"a": A}, {"a": -A}
    assert len(load({"p": "two.root:p", "q": "two.root:q"})) == 40
    assert load("two.root:p").shared_rows(load("two.root:q")) is None


def test_arrays_in_one_file_are_told_apart_however_they_are_named():
    np.savez("a.npz", x_train=A, x_test=-A)
    assert load("a.npz", features="x_train").shared_rows(load("a.npz", features="x_test")) is None
    with h5py.File("a.h5", "w") as file:
        file["train/x"], file["test/x"] = A, -A
    training = load("a.h5:train")
    assert training.shared_rows(load("a.h5:test")) is None
    with h5py.File("a.h5") as file:
        for same in (load("a.h5", features="train/x"), load("a.h5:train/x"), load(file["train"])):
            assert training.shared_rows(same).startswith("20 rows of a.h5")


def virtual(path, *parts):
    """Of these rows of x in a.h5."""
    shown = [h5py.VirtualSource("a.h5", "x", (20, 2))[rows] for rows in parts]
    ends = np.cumsum([0, *(each.shape[0] for each in shown)])
    layout = h5py.VirtualLayout((ends[-1], 2), float)
    for each, start, stop in zip(shown, ends, ends[1:], strict=False):
        layout[start:stop] = each
    with h5py.File(path, "w") as file:
        file.create_virtual_dataset("x", layout)
    return load(path)


def test_rows_are_followed_through_links_and_virtual_data_sets():
    with h5py.File("a.h5", "w") as file, h5py.File("link.h5", "w") as link:
        file["x"], file["other"] = np.c_[A, A], np.c_[-A, A]
        link["x"] = h5py.ExternalLink("a.h5", "x")
    source, ends = load("a.h5:x"), virtual("ends.h5", np.s_[15:], np.s_[:5])
    assert load("link.h5").shared_rows(source) == "20 rows of link.h5 (which is also a.h5)"
    assert ends.shared_rows(source).startswith("10 rows")
    assert ends.shared_rows(load("link.h5")).startswith("10 rows")
    assert ends.shared_rows(load("a.h5:other")) is None
    assert ends.shared_rows(virtual("middle.h5", np.s_[5:15])) is None
    assert ends.shared_rows(virtual("even.h5", np.s_[::2])).startswith("5 rows")
    assert ends.shared_rows(virtual("picked.h5", [3, 4, 9, 19])).startswith("3 rows")
    assert ends.shared_rows(virtual("all.h5", ...)).startswith("10 rows")
    assert ends.split(0.5, shuffle=False)[0].shared_rows(load("a.h5:x", cut="x[0] < 7")) is None
    assert len(load(["ends.h5", "middle.h5"])) == 20
    for other in ("link.h5", "ends.h5"):
        with pytest.raises(lm.LamellaError, match="come twice, through a link or a virtual"):
            load(["a.h5:x", other])


@pytest.mark.parametrize("memory", [None, 50])
def test_rows_are_followed_through_cuts_splits_and_balancing(memory):
    data = load(["d.csv", "e.csv"], memory=memory)
    training, test = data.split(0.75, seed=0)
    assert training.balanced("oversample").shared_rows(test.balanced("weights")) is None
    assert all(kept.shared_rows(held) is None for kept, held in data.folds(3))
    assert data.split(0.6, shuffle=False)[0].shared_rows(load("e.csv")) == "4 rows of e.csv"
    low = load("d.csv", cut="a < 6", memory=memory)
    assert low.shared_rows(load("d.csv", cut="a >= 6")) is None
    shared = low.shared_rows(load("soft.csv", cut="a >= 5"))
    assert shared == "2 rows of d.csv (which is also soft.csv)"


def test_a_file_that_was_written_anew_is_another():
    before = load("d.csv")
    Path("d.csv").write_text("a,label\n1,0\n")
    assert before.shared_rows(load("d.csv")) is None
