"""Predictions, read back with each format's own library."""

import csv
import io
import tempfile

import h5py
import numpy as np
import pyarrow.parquet
import pytest
import uproot

import lamella as lm
from lamella.data import write, writing

COLUMNS = {
    "p(\u03bc)": np.random.default_rng(0).random(50, "f4"),
    "cells": np.arange(200.0).reshape(50, 2, 2) / 3,
    "class": np.array(["e"] * 45 + ["a, longer \u03bc"] * 5),
    "row": np.arange(50),
}


def from_csv(path):
    header, *rows = csv.reader(
        io.StringIO(path.read_text("utf-8")), delimiter=",\t"["tsv" in path.name]
    )
    assert header == [
        "p(\u03bc)",
        "cells_0_0",
        "cells_0_1",
        "cells_1_0",
        "cells_1_1",
        "class",
        "row",
    ]
    cells = np.array(rows).reshape(-1, 7)
    parts = cells[:, 0], cells[:, 1:5].reshape(-1, 2, 2), cells[:, 5], cells[:, 6]
    return {
        name: part.astype(COLUMNS[name].dtype) for name, part in zip(COLUMNS, parts, strict=True)
    }


def from_hdf5(path):
    with h5py.File(path) as file:
        return {name: (item.asstr() if name == "class" else item)[:] for name, item in file.items()}


def from_root(path):
    with uproot.open(path) as file:
        assert file.classnames() == {"predictions;1": "TTree"}
        return file["predictions"].arrays(library="np")


def from_npz(path):
    with np.load(path) as archive:
        return dict(archive)


READERS = {
    ".csv": from_csv,
    ".tsv": from_csv,
    ".parquet": lambda path: pyarrow.parquet.read_table(path).to_pydict(),
    ".h5": from_hdf5,
    ".root": from_root,
    ".npy": lambda path: {name: np.load(path)[name] for name in np.load(path).dtype.names},
    ".npz": from_npz,
}


def batches(count=50):
    for start in range(0, max(count, 1), 8):
        batch = {name: values[:count][start : start + 8] for name, values in COLUMNS.items()}
        yield batch | {"class": np.array(batch["class"].tolist(), "U")}


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(writing, "PIECE_BYTES", 600)


@pytest.mark.parametrize("count", [50, 0])
@pytest.mark.parametrize("suffix", READERS)
def test_names_order_and_bits_are_kept(tmp_path, suffix, count):
    write(tmp_path / f"out{suffix}", batches(count))
    found = READERS[suffix](tmp_path / f"out{suffix}")
    assert list(found) == list(COLUMNS)
    for name, values in COLUMNS.items():
        assert np.asarray(found[name]).tolist() == values[:count].tolist()


@pytest.mark.parametrize("suffix", READERS)
def test_a_failure_leaves_the_old_file_and_nothing_else(tmp_path, suffix):
    path = tmp_path / f"out{suffix}"
    write(path, batches(3))
    old = path.read_bytes()
    with pytest.raises(lm.LamellaError, match="but the first held"):
        write(path, [*batches(), {"other": [1]}])
    assert (list(tmp_path.iterdir()), path.read_bytes()) == ([path], old)


def test_one_column_is_a_plain_npy_and_a_tree_can_be_named(tmp_path):
    write(tmp_path / "a.npy", {"cells": COLUMNS["cells"]})
    np.testing.assert_equal(np.load(tmp_path / "a.npy"), COLUMNS["cells"])
    write(f"{tmp_path}/a.root:scores", {"e/mu": [0.5]})
    with uproot.open(tmp_path / "a.root") as file:
        assert file["scores/e_mu"].array().tolist() == [0.5]


def test_names_stay_text_in_a_spreadsheet(capsys):
    write("-", {"=1+1": ["@SUM(A1)", " -x", "a;=b", "-1", "+cmd"], "n": [-1.5, 2, 3, 4, 5]})
    lines = ["'=1+1,n", "'@SUM(A1),-1.5", "' -x,2", '"a;=b",3', "-1,4", "'+cmd,5"]
    assert capsys.readouterr().out.splitlines() == lines


def test_rows_are_written_before_the_last_batch_is_made():
    stream = io.StringIO()

    def watched():
        yield from batches()
        assert stream.getvalue().count("\n") > 20

    write(stream, watched())
    assert stream.getvalue().count("\n") == 51


@pytest.mark.parametrize(("mode", "expected"), [("w+", "a\n1\n"), ("w+b", b"a\n1\n")])
def test_a_wrapped_stream_gets_text_or_bytes_by_its_mode(mode, expected, tmp_path):
    with tempfile.NamedTemporaryFile(mode, dir=tmp_path) as stream:
        write(stream, {"a": [1]})
        stream.seek(0)
        assert stream.read() == expected


def test_rows_of_different_lengths_are_refused():
    with pytest.raises(lm.LamellaError, match="rows of 'hits' must have one shape"):
        write(io.StringIO(), {"hits": [[1], [2, 3]]})
