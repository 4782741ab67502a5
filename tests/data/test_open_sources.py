"""What uproot has open, and awkward arrays, are sources as their files are."""

import io

import awkward as ak
import datafiles
import numpy as np
import pytest
import uproot

import lamella as lm
from lamella.data import load

ROWS = np.arange(30)
COLUMNS = {"n": ROWS * 1.0, "hits": [[float(n)] * (n % 3) for n in ROWS], "label": ROWS % 2}


@pytest.mark.parametrize("write", [datafiles.tree, datafiles.rntuple])
def test_an_open_tree_is_its_file(tmp_path, write):
    write(path := tmp_path / "a.root", COLUMNS, 10)
    named = load(path, features=["n", "hits"])
    with uproot.open(path) as file:
        sources = [file, file["events"], [file["events"]]]
        each = [load(source, features=["n", "hits"], memory=1) for source in sources]
    for data in each:  # They stream on, though the file has been closed.
        assert data.fingerprint() == named.fingerprint() and "30 rows" in data.shared_rows(named)
    remote = uproot.open(io.BytesIO(path.read_bytes()))["events"]
    assert load(remote, features=["n", "hits"]).fingerprint() == named.fingerprint()


def test_trees_by_class_and_in_folders(tmp_path):
    datafiles.tree(tmp_path / "a.root", COLUMNS, name="ana/s")
    datafiles.tree(tmp_path / "a.root", {"n": -ROWS[:5]}, name="b")
    with uproot.open(tmp_path / "a.root") as file:
        data = load({"s": file["ana"], "b": file["b"]}, features="n")
        assert data.x[:, 0].tolist() == [*ROWS, *-ROWS[:5]] and data.classes == ("s", "b")
        with pytest.raises(lm.LamellaError, match="is in the class 's' and"):
            load({"s": file["ana/s"], "b": file["ana"]["s"]}, features="n")


def test_awkward_records():
    jets = ak.zip({"pt": COLUMNS["hits"], "p4": ak.zip({"m": ak.Array(COLUMNS["hits"]) / 2})})
    events = ak.zip(
        {"Jet": jets, "MET": ak.zip({"pt": ROWS / 2}), "id": ROWS + 2**60}, depth_limit=1
    )
    data = load(events, label="id % 3", cut="len(Jet) > 0")
    assert data.feature_names == {
        "scalars": ["MET.pt"],
        "Jet.pt": ["Jet.pt"],
        "Jet.p4.m": ["Jet.p4.m"],
    }
    assert data.collections == {"Jet": ["Jet.pt", "Jet.p4.m"]}
    assert data.y.tolist() == [(n + 2**60) % 3 for n in ROWS if n % 3]
    total = load(events, features="sum(Jet_pt)").x
    for source, text in ((jets, "sum(pt)"), ({"Jet": jets, "Mu": jets[::-1]}, "sum(Jet.pt)")):
        np.testing.assert_equal(load(source, features=text).x, total)
    np.testing.assert_equal(load([events[:7], events[7:]], features="sum(Jet_pt)").x, total)
    assert load({"s": events[:7], "b": events[7:]}, features="MET.pt").y.sum() == 23
    # Lists stay lists, even where they happen to be equally long.
    assert load(events[1::3], features="Jet.pt").shapes == load(jets.pt).shapes == (1, None)
    with pytest.raises(lm.LamellaError, match="row 0, column 'MET.pt': the value is missing"):
        load(ak.mask(events, ROWS > 0), features="MET.pt")
    with pytest.raises(lm.LamellaError, match="single awkward record"):
        load(events[0])


def test_awkward_arrays_and_branches_as_single_columns(tmp_path):
    datafiles.tree(tmp_path / "a.root", COLUMNS)
    expected = load(COLUMNS, features="hits")
    with uproot.open({tmp_path / "a.root": "events"}) as tree:
        events = tree.arrays()
        sources = [(events.hits, events.label), (events[["hits"]], events.label)]
        sources += [{"hits": tree["hits"], "label": tree["label"]}]
        for data in (*map(load, sources), load(tree["hits"], label=events.label)):
            np.testing.assert_equal((data.x, data.y), (expected.x, expected.y))
        with pytest.raises(lm.LamellaError, match="give the files or the trees"):
            load(tree.iterate(step_size=7))


def test_the_events_of_nanoaod_need_no_name(tmp_path):
    for name, count in (("Runs", 1), ("Events", 30), ("LuminosityBlocks", 2)):
        datafiles.tree(tmp_path / "a.root", {"n": ROWS[:count] / 2}, name=name)
    assert len(load(tmp_path / "a.root")) == 30
