"""`predict --keep` and `--friend`, read back by other people's code."""

import csv
import tracemalloc
from pathlib import Path

import awkward as ak
import h5py
import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
import uproot
from commands import run

import lamella as lm
from lamella import nn
from lamella.data import joining

COUNT = 40


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(joining, "_MOST_ENTRIES", 7)  # So that there are several blocks.
    lm.save(doubling(), "net.lamella")


def doubling(target="score"):
    model = nn.Sequential(nn.Input(1, name="x"), nn.Dense(1, bias=False, init=2))
    model.feature_names, model.metadata["target_names"] = {"x": ["pt"]}, [target]
    return model


def events(first=0, count=COUNT):
    index = np.arange(first, first + count)
    lengths = index % 4
    return {
        "pt": index.astype("f4"),
        "event": np.uint64(2**64 - 1) - index.astype("u8"),
        "offset": index - (2**53 + 1001),
        "tiny": (index - 20).astype("i1"),
        "flag": index % 3 == 0,
        "name": ak.Array([f'é "{n}", ok' for n in index]),
        "Jet_id": ak.unflatten(np.arange(lengths.sum(), dtype="u8") + np.uint64(2**63), lengths),
        "Jet_ok": ak.unflatten(np.arange(lengths.sum()) % 2 == 0, lengths),
    }


def tree(path, columns, baskets=3):
    array = ak.Array(columns)
    with uproot.recreate(path) as file:
        file.mktree("Events", {name: array[name].type.content for name in columns})
        for rows in np.array_split(np.arange(len(array)), baskets):
            file["Events"].extend({name: ak.to_packed(array[name][rows]) for name in columns})
    return columns


def read(path):
    """Each column as a list, and its type."""
    match Path(path).suffix:
        case ".root":
            with uproot.open(path) as file:
                assert file.classnames() == {"predictions;1": "TTree"}
                found = file["predictions"].arrays(how=dict)
        case ".parquet":
            table = pq.read_table(path)
            found = {name: ak.from_arrow(table[name]) for name in table.column_names}
        case ".h5":
            with h5py.File(path) as file:
                found = {name: from_hdf5(values) for name, values in file.items()}
        case ".npz":
            with np.load(path) as file:
                found = dict(file)
        case ".npy":
            records = np.load(path)
            found = {name: records[name].copy() for name in records.dtype.names}
    return {name: described(values) for name, values in found.items()}


def from_hdf5(values):
    if h5py.check_string_dtype(values.dtype):
        return list(values.asstr())
    if not h5py.check_vlen_dtype(values.dtype):
        return values[:]
    return ak.unflatten(np.concatenate(values[:]), list(map(len, values[:])))


def described(values):
    array = ak.Array(values)
    kind = str(array.type.content).replace("?", "").replace("option[", "").rstrip("]")
    return repr(array.tolist()), kind  # As text, in which NaN equals NaN.


@pytest.mark.parametrize("friend", [False, True])
@pytest.mark.parametrize("suffix", ["root", "parquet", "h5", "npz", "npy"])
def test_columns_are_copied_exactly(suffix, friend):
    columns = tree("in.root", events())
    names = [name for name in columns if not (suffix[:2] == "np" and name.startswith("Jet"))]
    keep = "pt,event --keep offset,t*,flag,name" + ",Jet_*" * ("Jet_id" in names)
    options = f"--keep {keep} --cut 'pt > 9 && flag' -o out.{suffix}" + " --friend" * friend
    for _ in range(2):  # It replaces its own file.
        run(f"predict net.lamella in.root {options}")
    passing = (columns["pt"] > 9) & columns["flag"]
    rows = np.ones(COUNT, bool) if friend else passing
    expected = {name: columns[name][rows] for name in names}
    expected["score"] = np.where(passing, 2 * columns["pt"], np.float32("nan"))[rows]
    found = {name: item for name, item in read(f"out.{suffix}").items() if name[:4] != "nJet"}
    assert found == {name: described(values) for name, values in expected.items()}


@pytest.mark.parametrize("suffix", ["h5", "npz"])
def test_old_event_numbers_never_stay_beside_new_scores(suffix):
    np.savez("one.npz", pt=[1.0], event=[7])
    np.savez("two.npz", pt=[2.0], event=[8])
    line = f"predict net.lamella -o out.{suffix}"
    run(line, "one.npz", "--prefix", "other_")
    run(line, "one.npz", "--keep", "event")
    assert "would destroy event in it" in run(line, "two.npz", status=1)
    assert "would destroy score in it" in run(
        line, "two.npz", "--keep=event", "--prefix=x", status=1
    )
    run(line, "two.npz", "--overwrite")
    found = {name: values for name, (values, _) in read(f"out.{suffix}").items()}
    assert found == {"other_score": "[2.0]", "score": "[4.0]"}


def test_text_has_every_digit():
    columns = tree("in.root", events())
    run("predict net.lamella in.root --keep event,offset,flag,name -o out.csv")
    with Path("out.csv").open(encoding="utf-8", newline="") as stream:
        rows = list(csv.DictReader(stream))
    for name in ("event", "offset", "flag", "name"):
        assert [row[name] for row in rows] == list(map(str, columns[name].tolist()))


def test_a_text_table_keeps_what_a_number_would_lose():
    Path("in.csv").write_text(
        "pt,code,day,flag,id,count\n1,007,2024-01-31,true,9007199254740993,1\n2,12,2024-02-01,FALSE,,2\n"
    )
    run("predict net.lamella in.csv --keep '*' -o out.parquet")
    assert pq.read_table("out.parquet").to_pydict() == {
        "pt": [1, 2],
        "code": ["007", "12"],
        "day": ["2024-01-31", "2024-02-01"],
        "flag": [True, False],
        "id": ["9007199254740993", ""],
        "count": [1, 2],
        "score": [2, 4],
    }


@pytest.mark.parametrize("target", ["out.csv", "out.npz", "out.npy", "-"])
def test_lists_are_refused_where_they_do_not_fit(target):
    tree("in.root", events())
    message = run(f"predict net.lamella in.root --keep Jet_id -o {target}", status=1)
    assert "'Jet_id' has a list of its own length" in message
    assert ".root or .parquet" in message
    assert not list(Path().glob("out*"))


def test_dates_stay_dates():
    times = pd.to_datetime(["2024-01-31 12:00:00.123456789", None])
    frame = pd.DataFrame({"pt": [1.0, 2.0], "time": times, "wait": times - times[0]})
    frame.to_parquet("in.parquet")
    for source in (frame, "in.parquet"):
        lm.write_predictions("out.parquet", doubling(), source, keep="*")
        assert pd.read_parquet("out.parquet").drop(columns="score").equals(frame)
    line = "predict net.lamella in.parquet --keep time -o"
    assert "2024-01-31T12:00:00.123456789,2" in run(line, "-")
    run(line, "out.npz")
    with np.load("out.npz") as file:
        np.testing.assert_array_equal(file["time"], times)
    for target in ("out.root", "out.h5"):
        assert "dates" in run(line, target, status=1)


def test_lists_of_text_go_to_parquet_alone():
    pd.DataFrame(
        {"pt": [1.0, 2.0], "tags": [["a", "bc"], []], "deep": [[[1], [2, 3]], []]}
    ).to_parquet("in.parquet")
    line = "predict net.lamella in.parquet --keep tags -o"
    run(line, "out.parquet")
    assert pq.read_table("out.parquet")["tags"].to_pylist() == [["a", "bc"], []]
    for target in ("out.root", "out.h5"):
        assert "texts" in run(line, target, status=1)
    assert "lists of lists" in run(line, "deep.parquet", "--keep", "deep", status=1)


@pytest.mark.parametrize("files", ["'in*.root'", "in1.root in2.root in3.root in10.root"])
def test_a_friend_of_several_files_follows_their_order(files, caplog):
    tree("in1.root", events(100, 10))
    tree("in2.root", events(0, 10))  # None of these passes.
    tree("in3.root", events(0, 0), 1)
    tree("in10.root", events(45, 20))
    run(f"predict net.lamella {files} --friend --keep event pt --cut 'pt > 50' -o out.root")
    assert ("not the alphabetical one" in caplog.text) == ("*" in files)
    assert "twice" in run(f"predict net.lamella {files} in1.root --friend", status=1)
    pt = np.r_[100:110, 0:10, 45:65].astype("f4")
    found = read("out.root")
    assert found["score"] == described(np.where(pt > 50, 2 * pt, np.float32("nan")))
    assert found["event"] == described(np.uint64(2**64 - 1) - pt.astype("u8"))


@pytest.mark.parametrize("count", [0, 10])
def test_a_file_in_which_nothing_passes_has_a_friend(count):
    tree("in.root", events(0, count), 1)
    line = "predict net.lamella in.root --cut 'pt > 50' -o out.root"
    assert "no sample passes the cut 'pt > 50'" in run(line, status=1)
    run(line, "--friend")
    assert read("out.root") == {"score": described(np.full(count, np.nan, "f4"))}


def test_files_may_differ_in_a_type_but_nothing_is_rounded():
    for number, event in enumerate([np.array([5], "i4"), np.array([2**63 + 1], "u8"), [-1], [0.5]]):
        np.savez(f"in{number}.npz", pt=[number + 1.0], event=event)
    run("predict net.lamella 'in[01].npz' --keep event -o out.parquet")
    assert read("out.parquet")["event"] == described(np.array([5, 2**63 + 1], "u8"))
    for files in ("in[12].npz", "in[13].npz"):
        assert "exactly" in run("predict net.lamella --keep event", files, status=1)


@pytest.mark.parametrize(
    ("target", "options", "names"),
    [
        ("pt", "", ["pt"]),
        ("pt", "--keep pt", ["pt", "predicted_pt"]),
        ("pt", "--friend", ["predicted_pt"]),
        ("pt", "--keep pt --prefix net_", ["pt", "net_pt"]),
        ("1", "--friend", ["predicted_1"]),
        ("pi 0", "--friend", ["pi_0"]),
        ("nJet_id", "--keep Jet_id", ["nJet_id_", "Jet_id", "nJet_id"]),
        ("score", "--keep 'jets := len(Jet_id)'", ["jets", "score"]),
    ],
)
def test_no_score_hides_a_column_or_is_hidden(target, options, names):
    columns = tree("in.root", events())
    lm.save(doubling(target), "net.lamella")
    run(f"predict net.lamella in.root {options} -o out.root")
    found = read("out.root")
    assert list(found) == names
    assert found[names[-1]] == described(2 * columns["pt"])


@pytest.mark.parametrize(
    ("keep", "message"),
    [("evnt", "did you mean 'event'"), ("Muon_*", "no column that matches 'Muon_*'")],
)
def test_a_column_that_is_not_there(keep, message):
    tree("in.root", events())
    assert message in run("predict net.lamella in.root --keep", keep, status=1)


def jet_tagger():
    """Its logits are a jet's pt and twice that."""
    lengths = np.arange(COUNT) % 4
    jets = {"Jet_pt": ak.unflatten(np.arange(lengths.sum(), dtype="f4"), lengths)}
    columns = tree("in.root", events() | jets | {"Muon_pt": ak.Array([[1.5], []] * (COUNT // 2))})
    model = nn.Sequential(nn.Input(1), nn.Dense(2, bias=False, init=np.array([[1], [2]])))
    data = lm.data.load("in.root", per="Jet", features="Jet_pt", label="Jet_ok")
    lm.Trainer(model, "cross_entropy", lm.optim.SGD(0)).fit(data)
    lm.save(model, "net.lamella")
    return ak.Array(columns)


@pytest.mark.parametrize("suffix", ["root", "parquet", "h5"])
@pytest.mark.parametrize("least", [10, 1000])
def test_the_scores_of_jets_line_up_with_the_jets(suffix, least):
    given = jet_tagger()
    cut = f"--cut 'Jet_pt > {least} && Jet_ok && !flag'"
    run(f"predict net.lamella in.root --raw --friend --keep event,Jet_id {cut} -o out.{suffix}")
    passing, found = (given.Jet_pt > least) & given.Jet_ok & ~given.flag, read(f"out.{suffix}")
    expected = ak.values_astype(ak.where(passing, 2 * given.Jet_pt, np.nan), "f4")
    assert found["Jet_output_1"] == described(expected)
    assert [found["event"], found["Jet_id"]] == [described(given.event), described(given.Jet_id)]


def test_a_row_for_each_jet_says_which_jet_it_is():
    given = jet_tagger()
    keep = "--keep event,name,Jet_id,Jet_ok,Muon_pt"
    run(f"predict net.lamella in.root --raw {keep} --cut 'Jet_pt > 10' -o out.parquet")
    rows = pq.read_table("out.parquet").to_pylist()
    assert rows == [
        {name: event[name] for name in ("event", "name", "Muon_pt")}
        | {name: event[name][index] for name in ("Jet_id", "Jet_ok")}
        | {"Jet_index": index, "output": [pt, 2 * pt]}
        for event in given.tolist()
        for index, pt in enumerate(event["Jet_pt"])
        if pt > 10
    ]


def test_from_python():
    frame = pd.DataFrame({"pt": [1.0, 2, 3, 4], "event": np.arange(4, dtype="u8") + 2**60})
    options = {"keep": "event", "friend": True}
    lm.write_predictions("out.parquet", doubling(), frame, cut="pt != 2", **options)
    found = pd.read_parquet("out.parquet")
    np.testing.assert_array_equal(found["score"], [2, np.nan, 6, 8])
    assert found["event"].equals(frame["event"])

    _, test = lm.data.load(frame, features="pt").split(0.5, shuffle=False)
    frame["event"] = 0
    assert test.values_of("event").tolist() == [2**60 + 2, 2**60 + 3]
    lm.write_predictions("out.parquet", doubling(), test, **options)
    np.testing.assert_array_equal(pd.read_parquet("out.parquet")["score"], [np.nan, np.nan, 6, 8])
    with pytest.raises(lm.LamellaError, match="made of arrays"):
        lm.write_predictions("out.parquet", doubling(), lm.data.Dataset(np.ones((2, 1))), **options)


def test_an_output_whose_length_the_data_decides():
    model = nn.Sequential(nn.Input((1, None), name="x"), nn.Conv(1, 1, bias=False, init=2))
    columns = {"x": np.ones((2, 1, 3)), "event": [5, 6]}
    lm.write_predictions("out.npz", model, columns, cut="event > 5", friend=True)
    with np.load("out.npz") as file:
        np.testing.assert_array_equal(file["output"], [[[np.nan] * 3], [[2] * 3]])


def test_a_file_that_has_changed_is_not_joined():
    tree("in.root", events())
    data = lm.data.load("in.root", features="pt")
    tree("in.root", events(1))
    with pytest.raises(lm.LamellaError, match="has changed"):
        lm.write_predictions("out.root", doubling(), data, keep="event")


def test_kept_columns_are_never_held_whole(monkeypatch):
    monkeypatch.setattr(joining, "_MOST_ENTRIES", 2**17)
    with h5py.File("in.h5", "w") as file:
        file["pt"] = np.arange(4000.0)
        file.create_dataset("image", (4000, 8000), "f4", chunks=(50, 8000))
    tracemalloc.start()
    try:
        run("predict net.lamella in.h5 --keep image --friend --cut 'pt > 5' -o out.h5")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < Path("out.h5").stat().st_size / 2
