"""ROOT itself takes what `predict --friend` writes for a friend of the input."""

import json

import awkward as ak
import numpy as np
import pytest
import uproot
from commands import run
from with_root import needs_root, run_script

import lamella as lm
from lamella import nn

pytestmark = needs_root

# In the first basket of the first file there is no jet, and in the second file nothing passes.
FILES = [np.r_[0:40:4, 60:90], np.r_[0:20], np.r_[90:130]]
MET = np.concatenate(FILES).astype("f4")


def columns(met):
    counts = met % 4
    pt = np.concatenate([[], *(value + 0.25 * np.arange(value % 4) for value in met)])
    return {
        "event": np.uint64(2**64 - 1) - met.astype("u8"),
        "MET": met.astype("f4"),
        "flag": met % 3 == 0,
        "name": ak.Array([f"event {value}" for value in met]),
        "Jet": ak.unflatten(ak.zip({"pt": pt.astype("f4"), "ok": pt % 1 == 0}), counts),
    }


def doubling(folder, feature, **options):
    """Through training, so that it remembers what a sample is."""
    data = lm.data.load(folder / "in0.root", features=feature, label="event % 2", **options)
    model = nn.Sequential(nn.Input(1), nn.Dense(1, bias=False, init=2))
    lm.Trainer(model, "mse", lm.optim.SGD(0)).fit(data)
    model.metadata["target_names"] = ["score"]
    lm.save(model, folder / "net.lamella")


@pytest.fixture(scope="module")
def seen(tmp_path_factory):
    top = tmp_path_factory.mktemp("friends")

    def case(name, feature, options, formulas, cuts=(), **sample):
        (folder := top / name).mkdir()
        for number, met in enumerate(FILES):
            with uproot.recreate(folder / f"in{number}.root") as file:
                types = {key: ak.Array(x).type.content for key, x in columns(met).items()}
                file.mktree("Events", types)
                for part in (met[:10], met[10:]):
                    file["Events"].extend(columns(part))
        doubling(folder, feature, **sample)
        files = folder / "net.lamella", folder / "in*.root"
        run(f"predict --friend {options} -o", folder / "friend.root", *files)
        (folder / "formulas.json").write_text(json.dumps({"columns": formulas, "cuts": cuts}))

    same = "predictions.event == event && predictions.flag == flag"
    lists = "All(predictions.Jet_pt == Jet_pt) && All(predictions.Jet_ok == Jet_ok)"
    formulas = {"found": "score", "same": f"{same} && {lists}", "number": "predictions.event"}
    cuts = ["score == 2 * MET", "predictions.name == name", "predictions.nJet_pt == nJet"]
    case("events", "MET", "--cut 'MET > 30' --keep 'event,flag,name,Jet_*'", formulas, cuts)
    case("nothing", "MET", "--cut 'MET < 0'", {"found": "score"})
    formulas = {"found": "Jet_score", "tagged": "Jet_pt[Jet_score > 200]"}
    cuts = ["Sum$(Jet_score == 2 * Jet_pt) > 0"]
    case("jets", "Jet_pt", "--cut 'MET > 30 && !Jet_ok'", formulas, cuts, per="Jet")
    run_script("friends_in_root.py", *top.iterdir())
    return {folder.name: json.loads((folder / "seen.json").read_text()) for folder in top.iterdir()}


def test_a_row_for_each_entry_of_a_chain(seen):
    found = seen["events"]
    np.testing.assert_array_equal(found["found"], np.where(MET > 30, 2 * MET, np.nan))
    assert found["same"] == [True] * len(MET)
    assert found["number"] == [2**64 - 1 - int(met) for met in MET]
    assert list(found["counts"].values()) == [(MET > 30).sum(), len(MET), len(MET)]


def test_no_entry_passes(seen):
    np.testing.assert_array_equal(seen["nothing"]["found"], np.full(len(MET), np.nan))


def test_a_score_for_each_jet_lines_up_with_the_jets(seen):
    jets = columns(MET.astype(int))["Jet"]
    passing = ~jets.ok & (MET > 30)
    assert repr(seen["jets"]["found"]) == repr(ak.where(passing, 2 * jets.pt, np.nan).tolist())
    assert seen["jets"]["tagged"] == jets.pt[passing & (jets.pt > 100)].tolist()
    assert list(seen["jets"]["counts"].values()) == [ak.sum(ak.any(passing, axis=1))]
