"""One sample for each object, against plain loops over the events."""

import math
import tracemalloc

import awkward as ak
import datafiles
import numpy as np
import pytest
import uproot
from commands import run, table
from nanoaod import FILE, as_lists, assert_same

import lamella as lm
from lamella import nn
from lamella.data import load

COUNT = 60


def _event(rng, number):
    jets, cands = rng.integers(0, 5), rng.integers(0, 9)
    return {
        "event": 2**60 + number,
        "met": rng.uniform(0, 99),
        "Jet": [
            {"pt": rng.uniform(15, 99), "eta": rng.normal(), "b": int(rng.random() < 0.3)}
            | {"lep": int(rng.integers(-1, 2))}
            for _ in range(jets)
        ],
        "Cand": [
            {"pt": rng.uniform(1, 9), "jetIdx": int(rng.integers(-1, jets))} for _ in range(cands)
        ],
        "Lep": [{"pt": rng.uniform(5, 50), "eta": rng.normal()} for _ in range(rng.integers(3))],
    }


_rng = np.random.default_rng(0)
ROWS = [_event(_rng, number) for number in range(COUNT)]
EVENTS = ak.Array(ROWS)
JETS = [(event, at, jet) for event in ROWS for at, jet in enumerate(event["Jet"])]


def own(event, at):
    return [cand["pt"] for cand in event["Cand"] if cand["jetIdx"] == at]


def write(path, events=EVENTS):
    """As NanoAOD, in baskets of 16 events."""
    with uproot.recreate(path) as file:
        file.mktree("Events", {name: events[name].type.content for name in events.fields})
        for start in range(0, len(events), 16):
            file["Events"].extend({name: events[name][start:][:16] for name in events.fields})
    return path


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return write(tmp_path_factory.mktemp("jets") / "events.root")


CASES = {
    "Jet_pt": lambda e, at, j: j["pt"],
    "met": lambda e, at, j: e["met"],
    "event % 7 + 10 * index(Jet_pt)": lambda e, at, j: e["event"] % 7 + 10 * at,
    "Jet_pt / sum(Jet_pt)": lambda e, at, j: j["pt"] / sum(x["pt"] for x in e["Jet"]),
    "Jet_pt - Jet_pt[0] + len(Jet_pt[Jet_pt > 50])": lambda e, at, j: (
        j["pt"] - e["Jet"][0]["pt"] + sum(x["pt"] > 50 for x in e["Jet"])
    ),
    "Lep_pt": lambda e, at, j: [x["pt"] for x in e["Lep"]],
    "event(Jet_pt) - Jet_pt": lambda e, at, j: [x["pt"] - j["pt"] for x in e["Jet"]],
    "min(abs(Lep_eta - Jet_eta))": lambda e, at, j: min(
        (abs(x["eta"] - j["eta"]) for x in e["Lep"]), default=math.nan
    ),
    "Lep_pt[Lep_eta > Jet_eta]": lambda e, at, j: [
        x["pt"] for x in e["Lep"] if x["eta"] > j["eta"]
    ],
    "Lep_pt[Jet_lep]": lambda e, at, j: (
        e["Lep"][j["lep"]]["pt"] if 0 <= j["lep"] < len(e["Lep"]) else math.nan
    ),
    "Cand_pt": lambda e, at, j: own(e, at),
    "Cand_pt / Jet_pt * met": lambda e, at, j: [x / j["pt"] * e["met"] for x in own(e, at)],
    "Cand_pt[leading(Cand_pt, 2)]": lambda e, at, j: sorted(own(e, at), reverse=True)[:2],
    "sum(Cand_pt) - event(len(Cand_pt))": lambda e, at, j: sum(own(e, at)) - len(e["Cand"]),
    "pad(Cand_pt, 2, Jet_pt)": lambda e, at, j: [*own(e, at), j["pt"], j["pt"]][:2],
    # An index in the file counts the event's list.
    "Cand_pt[Jet_lep]": lambda e, at, j: (
        e["Cand"][j["lep"]]["pt"] if 0 <= j["lep"] < len(e["Cand"]) else math.nan
    ),
}


@pytest.mark.parametrize("text", CASES)
def test_formulas(path, text):
    found = as_lists(path, text, per="Jet", constituents="Cand_jetIdx", cut="Jet_pt > 20")
    assert_same(found, [CASES[text](*jet) for jet in JETS if jet[2]["pt"] > 20], 1e-12)


@pytest.mark.parametrize("memory", [None, 1])
@pytest.mark.parametrize("kind", ["file", "array"])
def test_default_features_and_where_each_sample_comes_from(path, kind, memory):
    source = path if kind == "file" else EVENTS
    data = load(source, per="Jet", label="Jet_b", cut="met > 30 && Jet_eta > -1", memory=memory)
    kept = [(e, at, j) for e, at, j in JETS if e["met"] > 30 and j["eta"] > -1]
    assert list(data.shapes) == ["scalars", "Cand", "Lep"] and data.shapes["Cand"] == (1, None)
    assert data.y.tolist() == [j["b"] for *_, j in kept]
    (rows,) = data.provenance
    assert rows.numbers.tolist() == [e["event"] - 2**60 for e, *_ in kept]
    assert rows.objects.tolist() == [at for _, at, _ in kept]
    assert rows.counts.tolist() == [len(e["Jet"]) for e in ROWS]
    for batch in data.batches(7, shuffle=True, seed=0):
        for row, x, mask in zip(batch.rows, batch.x["Cand"], batch.mask["Cand"], strict=True):
            assert x[0, mask].tolist() == own(*kept[row][:2])


def test_lists_within_lists_and_through_a_table_of_links(tmp_path):
    nested = ak.Array([[own(e, at) for at in range(len(e["Jet"]))] for e in ROWS])
    expected = [[x / j["pt"] for x in own(e, at)] for e, at, j in JETS]
    columns = {"jet_pt": EVENTS.Jet.pt, "jet_trk_pt": nested}
    datafiles.rntuple(
        tmp_path / "nested.root", columns := {n: x.tolist() for n, x in columns.items()}
    )
    jets = ak.zip({"pt": EVENTS.Jet.pt, "trk_pt": nested}, depth_limit=2)
    ak.to_parquet(ak.Array({"jet": jets}), tmp_path / "nested.parquet", extensionarray=False)
    for source in (ak.Array(columns), tmp_path / "nested.root", tmp_path / "nested.parquet"):
        assert_same(as_lists(source, "jet_trk_pt / jet_pt", per="jet"), expected)
        with pytest.raises(lm.LamellaError, match="a list for each object.*per"):
            load(source, features="jet_trk_pt")
    order = ak.local_index(EVENTS.Cand.pt)[:, ::-1]
    links = {"FatJet_pt": EVENTS.Jet.pt, "PF_pt": EVENTS.Cand.pt[order]}
    links |= {"FatJetPF_jetIdx": EVENTS.Cand.jetIdx, "FatJetPF_pFIdx": order}
    links |= {"nPF": ak.num(order), "nFatJetPF": ak.num(order)}
    assert_same(as_lists(links, "PF_pt[FatJetPF_pFIdx] / FatJet_pt", per="FatJet"), expected)


def test_columns_without_a_common_name_and_arrays_of_one_size():
    columns = {"pt": EVENTS.Jet.pt, "is_b": EVENTS.Jet.b, "met": EVENTS.met}
    data = load(columns, per="pt", label="is_b")
    assert data.x.tolist() == [[e["met"], j["pt"]] for e, _, j in JETS]
    grid = {"jet_pt": np.arange(6.0).reshape(3, 2), "jet_hits": np.arange(24.0).reshape(3, 2, 4)}
    assert as_lists(grid, "sum(jet_hits) + jet_pt", per="jet", cut="jet_pt > 3") == [74, 91]


@pytest.mark.parametrize("shuffle", [True, False])
def test_no_event_is_on_both_sides(tmp_path, path, shuffle):
    other = write(tmp_path / "other.root", ak.with_field(EVENTS, EVENTS.event + COUNT, "event"))
    data = load([path, other], features="event - 2**60", label="Jet_b", per="Jet")
    pairs = [data.split(0.7, shuffle=shuffle, seed=0), *data.folds(3, seed=0)]
    pairs += [pairs[0][0].split(0.5, seed=1), *data.folds(2, by="event")]
    for first, second in pairs:
        assert not set(first.x[:, 0]) & set(second.x[:, 0]) and first.shared_rows(second) is None
        assert 0 < first.y.mean() < 1 and 0 < second.y.mean() < 1
    assert len(pairs[0][0]) / len(data) == pytest.approx(0.7, abs=0.06)
    soft, hard = (load(path, label=False, per="Jet", cut=f"Jet_pt {x} 50") for x in "<>")
    assert "rows of" in soft.shared_rows(hard)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"per": "Jets"}, "no collection 'Jets'.*did you mean 'Jet'"),
        ({"per": "met"}, "no collection 'met'"),
        ({"per": None, "constituents": "Cand"}, "name those with `per`"),
        ({"constituents": "Lep"}, "no index such as Lep_jetIdx"),
        ({"constituents": "met"}, "must be a list of indices"),
        ({"constituents": "Cand_pt"}, "point past the last Jet"),
        ({"features": "Lep_pt[Jet_lep]"}, r"entry \d+, Jet\[\d\], column.*missing"),
        ({"features": "Lep_pt + Cand_pt * Jet_pt"}, r"entry \d+: .*equally long"),
        ({"features": "Jet_*[Jet_pt > 30]"}, "the same for each of them.*give a cut"),
        ({"cut": "Lep_pt > 20"}, "must give one"),
        ({"features": "Cand_pt", "cut": "len(Cand_pt) > 1"}, r"write event\(Cand_pt\)"),
    ],
)
def test_mistakes(path, options, message):
    with pytest.raises(lm.LamellaError, match=message):
        load(path, **{"features": "Jet_pt", "label": False, "per": "Jet"} | options)


@pytest.mark.parametrize("dtype", ["float32", "int32"])
@pytest.mark.parametrize("in_file", [False, True])
def test_a_null_list_has_no_objects(tmp_path, dtype, in_file):
    pt = ak.values_astype(ak.Array([[10, 50], None, [], [40]]), dtype)
    source = ak.Array({"Jet_pt": pt, "met": [1.0, 2, 3, 4]})
    if in_file:
        ak.to_parquet(source, source := tmp_path / "events.parquet")
    options = {"per": "Jet", "features": ["Jet_pt", "met"], "missing": True}
    assert load(source, **options).x.tolist() == [[10, 1], [50, 1], [40, 4]]
    assert load(source, cut="Jet_pt > 20", **options).values_of("met").tolist() == [1, 4]


@pytest.mark.parametrize("suffix", [".lamella", ".onnx", ".xml"])
def test_a_saved_model_reads_objects_as_it_was_trained(tmp_path, suffix):
    columns = {"Jet_pt": EVENTS.Jet.pt, "b": EVENTS.Jet.b, "lep": EVENTS.Lep.pt}
    data = load(columns, per="Jet", features=["Jet_pt", "sum(lep > Jet_pt / 2)"], label="b")
    model = nn.Sequential(nn.Input(2), nn.Dense(2))
    lm.Trainer(model, "cross_entropy").fit(data, epochs=1)
    lm.save(model, tmp_path / f"net{suffix}")
    model = lm.load(tmp_path / f"net{suffix}")
    np.testing.assert_equal(load(columns, model=model, label=False).x, data.x)
    # Here the leptons are as many as the jets, and still are not theirs.
    one = {"Jet_pt": ak.Array([[20.0, 60]]), "lep": ak.Array([[15.0, 11]])}
    assert load(one, model=model).x.tolist() == [[20, 2], [60, 0]]


def test_from_the_command_line(tmp_path, path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write("test.root", EVENTS[::-1])
    shown = run(
        f"train {path} --per Jet --label Jet_b --test test.root --cut 'Jet_pt > 20' --epochs 1 "
        "--features 'Jet_{pt,eta},met,Cand_pt/Jet_pt' --balance --no-report --out net"
    )
    assert f"{sum(j['pt'] > 20 for *_, j in JETS)} for the test" in shown
    assert "Features of 'Cand': Cand_pt/Jet_pt" in shown
    assert 'balance = "weights"' in (tmp_path / "net" / "config.toml").read_text()
    scores = table(run(f"predict net {path}"))
    model = lm.load("net/model.lamella")
    np.testing.assert_allclose(scores[:, -2:], model.predict(load(EVENTS, model=model)), 1e-5)
    assert len(scores) == len(JETS) and f"{len(JETS)}" in run(f"evaluate net {path}")


def test_the_muons_of_each_jet_in_nanoaod():
    with uproot.open(datafiles.public(FILE)) as file:
        tree = file["Events"]
        events = tree.arrays(["nJet", "Muon_pt", "Muon_jetIdx"])
        found = as_lists(tree, "Muon_pt", per="Jet")
    expected = [
        [pt for pt, index in zip(e["Muon_pt"], e["Muon_jetIdx"], strict=True) if index == jet]
        for e in events.tolist()
        for jet in range(e["nJet"])
    ]
    assert_same(found, expected)


def test_objects_meet_a_long_list_a_few_events_at_a_time():
    jets, hits = (ak.unflatten(np.arange(300.0 * n), np.full(300, n)) for n in (100, 400))
    tracemalloc.start()
    try:
        data = load({"Jet_z": jets, "Hit_z": hits}, per="Jet", features="sum(Hit_z < 4 * Jet_z)")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert data.x[:, 0].tolist() == list(range(0, 400, 4)) * 300
    assert peak < 300 * 100 * 400 * 8  # One array of all pairs.
