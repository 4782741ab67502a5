"""Formulas on the objects of events give what awkward gives."""

import awkward as ak
import numpy as np
import pytest
import uproot
from datafiles import public
from nanoaod import FILE, as_lists, assert_same

import lamella as lm
from lamella.data import load


@pytest.fixture(scope="module")
def events():
    with uproot.open(public(FILE)) as file:
        names = (
            r"/^(n?Jet|n?Muon|Electron|GenJet|MET)(_(pt|eta|phi|mass|btagDeepB|\w*Idx|isGlobal))?$/"
        )
        return file["Events"].arrays(filter_name=[names, "event", "GenPart_*"])


def turned(angle):
    return np.arctan2(np.sin(angle), np.cos(angle))


def pointed(values, index):
    return values[ak.mask(index, (index >= 0) & (index < ak.num(values)))]


def mass(e, of, which):
    pt, eta, phi, m = (e[f"{of}_{name}"][which] for name in ("pt", "eta", "phi", "mass"))
    p = [pt * np.cos(phi), pt * np.sin(phi), pt * np.sinh(eta)]
    energy = ak.sum(np.sqrt(sum(x**2 for x in p) + m**2), axis=1)
    return np.sqrt(np.maximum(energy**2 - sum(ak.sum(x, axis=1) ** 2 for x in p), 0))


def distances(e):
    eta, phi = (ak.cartesian([e[f"Jet_{x}"], e[f"Muon_{x}"]], nested=True) for x in ("eta", "phi"))
    return np.hypot(eta["0"] - eta["1"], turned(phi["0"] - phi["1"]))


def first(values, index=0):
    return ak.firsts(values[:, index:])


def best(key, count):
    return ak.argsort(key, ascending=False, stable=True)[:, :count]


CASES = {
    "Jet_pt[Jet_pt > 30]": lambda e: e.Jet_pt[e.Jet_pt > 30],
    "Jet_eta[(Jet_pt > 30) & (abs(Jet_eta) < 2.4)][:2]": lambda e: e.Jet_eta[
        (e.Jet_pt > 30) & (abs(e.Jet_eta) < 2.4)
    ][:, :2],
    "Muon_pt[Muon_isGlobal]": lambda e: e.Muon_pt[e.Muon_isGlobal],
    "Muon_pt[Muon_isGlobal & Muon_isGlobal]": lambda e: e.Muon_pt[e.Muon_isGlobal],
    "Jet_pt[(Jet_pt > 30) * (Jet_eta > 0)]": lambda e: e.Jet_pt[(e.Jet_pt > 30) & (e.Jet_eta > 0)],
    "Jet_pt[Muon_jetIdx]": lambda e: pointed(e.Jet_pt, e.Muon_jetIdx),
    "GenJet_pt[Jet_genJetIdx] / Jet_pt": lambda e: pointed(e.GenJet_pt, e.Jet_genJetIdx) / e.Jet_pt,
    "GenPart_pdgId[GenPart_genPartIdxMother]": lambda e: pointed(
        e.GenPart_pdgId, e.GenPart_genPartIdxMother
    ),
    "Muon_pt[Jet_pt[Muon_jetIdx] > 30]": lambda e: e.Muon_pt[pointed(e.Jet_pt, e.Muon_jetIdx) > 30],
    "Jet_pt[Muon_jetIdx[0]]": lambda e: first(pointed(e.Jet_pt, e.Muon_jetIdx)),
    "Jet_pt[nJet - 1]": lambda e: first(e.Jet_pt[:, -1:]),
    "Jet_pt[1:nJet - 1]": lambda e: e.Jet_pt[:, 1:-1],
    "Jet[Jet.pt > 30].eta": lambda e: e.Jet_eta[e.Jet_pt > 30],
    "len(Jet[Jet.pt > 30]) + Jet.size()": lambda e: ak.sum(e.Jet_pt > 30, axis=1) + e.nJet,
    "argmax(Jet_btagDeepB)": lambda e: ak.argmax(e.Jet_btagDeepB, axis=1),
    "Jet_pt[argmin(abs(Jet_eta))]": lambda e: first(
        e.Jet_pt[ak.argmin(abs(e.Jet_eta), axis=1, keepdims=True)]
    ),
    "Jet_pt[argsort(Jet_eta)]": lambda e: e.Jet_pt[ak.argsort(e.Jet_eta, stable=True)],
    "Jet_pt[leading(Jet_btagDeepB, 3)]": lambda e: e.Jet_pt[best(e.Jet_btagDeepB, 3)],
    "Jet_pt[leading(Jet_btagDeepB, 2, Jet_pt > 25)]": lambda e: e.Jet_pt[e.Jet_pt > 25][
        best(e.Jet_btagDeepB[e.Jet_pt > 25], 2)
    ],
    "sort(concatenate(Muon_pt, Electron_pt, MET_pt))": lambda e: ak.sort(
        ak.concatenate([e.Muon_pt, e.Electron_pt, e.MET_pt[:, None]], axis=1)
    ),
    "pad(Jet_pt, 3, -1)": lambda e: ak.fill_none(ak.pad_none(e.Jet_pt, 3, clip=True), -1),
    "Jet_pt[ak.argsort(Jet_eta, axis=1, ascending=False)]": lambda e: e.Jet_pt[best(e.Jet_eta, 99)],
    "ak.sort(Jet_eta, ascending=False)": lambda e: ak.sort(e.Jet_eta, ascending=False),
    "ak.var(Jet_eta, axis=1) + ak.std(Jet_phi, axis=-1)": lambda e: ak.where(
        e.nJet, ak.var(e.Jet_eta, axis=1) + ak.std(e.Jet_phi, axis=1), np.nan
    ),
    "ak.prod(Jet_eta, axis=1)": lambda e: ak.prod(e.Jet_eta, axis=1),
    "np.round(nJet / 2) + np.maximum(np.arctan2(MET_phi, 2), 0)": lambda e: (
        np.rint(e.nJet / 2) + np.maximum(np.arctan2(e.MET_phi, 2), 0)
    ),
    "index(Jet_pt)": lambda e: ak.local_index(e.Jet_pt),
    "deltaPhi(Jet_phi, MET_phi)": lambda e: turned(e.Jet_phi - e.MET_phi),
    "deltaR(Jet_eta, Jet_phi, Muon_eta[0], Muon_phi[0])": lambda e: ak.firsts(distances(e), axis=2),
    "deltaR(Jet_eta, Muon_eta[0], Jet_phi, Muon_phi[0])": lambda e: ak.firsts(distances(e), axis=2),
    "nearest(Jet_eta, Jet_phi, Muon_eta, Muon_phi)": lambda e: ak.fill_none(
        ak.argmin(distances(e), axis=2), -1
    ),
    "Jet_pt[minDeltaR(Jet_eta, Jet_phi, Muon_eta, Muon_phi) > 0.4]": lambda e: e.Jet_pt[
        ak.all(distances(e) > 0.4, axis=2)
    ],
    "invariant_mass(Jet_pt[:2], Jet_eta[:2], Jet_phi[:2], Jet_mass[:2])": lambda e: mass(
        e, "Jet", np.s_[:, :2]
    ),
    "invariant_mass(Jet_pt[0], Jet_eta[0], Jet_phi[0], Jet_mass[0], "
    "Jet_pt[1], Jet_eta[1], Jet_phi[1], Jet_mass[1])": lambda e: ak.mask(
        mass(e, "Jet", np.s_[:, :2]), e.nJet > 1
    ),
    "nJet > 1 ? Jet_pt[1] : nMuon ? Muon_pt[0] : -1": lambda e: ak.fill_none(
        ak.where(e.nJet > 1, first(e.Jet_pt, 1), first(e.Muon_pt)), -1
    ),
    "Alt$(Jet_pt[Muon_jetIdx], -1)": lambda e: ak.fill_none(pointed(e.Jet_pt, e.Muon_jetIdx), -1),
    "event % 5 + event // 7": lambda e: ak.values_astype(e.event % 5 + e.event // 7, int),
}


@pytest.fixture(scope="module")
def wide(events):
    """In double precision, as formulas are computed."""
    columns = {name: events[name] for name in events.fields}
    floats = {n: ak.values_astype(x, float) for n, x in columns.items() if "float" in str(x.type)}
    return ak.Array(columns | floats)


@pytest.mark.parametrize("text", CASES, ids=lambda text: text[:40])
def test_on_nanoaod(events, wide, text):
    assert_same(as_lists(events, text), CASES[text](wide).tolist(), 1e-6)


BIG = 2**62 + 1
TABLE = {
    "pt": [[10.0, 50, 30], [], [20.0], [5.0, 5]],
    "good": [[True, False, True], [], [False], [True, True]],
    "ids": [[BIG + 2, BIG + 4, BIG], [], [BIG], [BIG, BIG + 2]],
    "at": [[-1, 2, 3], [0], [], [1]],
    "fixed": np.arange(8.0).reshape(4, 2),
    "n": [2, 0, -1, 1],
}
NAN = np.nan


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("pt[good]", [[10, 30], [], [], [5, 5]]),
        ("pt[!good]", [[50], [], [20], []]),
        ("pt[at]", [[NAN, 30, NAN], [NAN], [], [5]]),
        ("pt[n]", [30, NAN, NAN, 5]),
        ("pt[-1]", [30, NAN, 20, 5]),
        ("pt[:n]", [[10, 50], [], [], [5]]),
        ("pt[n > 0 ? 1 : 0:]", [[50, 30], [], [20], [5]]),
        ("Take(pt, n)", [[10, 50], [], [20], [5]]),
        ("len(at[pt[at] > 0])", [NAN, NAN, 0, 1]),
        ("pt + 2 * Alt$(at, 7)", [[8, 54, 36], [], [34], [7, 19]]),
        ("ak.sum(pt[:, :2], axis=1) + ak.fill_none(pt[:, 0], 0)", [70, 0, 40, 15]),
        ("Sum$(pt * (Iteration$ > 0)) + Entry$", [80, 1, 2, 8]),
        ("argmax(pt)", [1, NAN, 0, 0]),
        ("argmax(pt[at])", [NAN, NAN, NAN, 0]),
        ("fixed[fixed > 2]", [[], [3], [4, 5], [6, 7]]),
        ("fixed[n]", [NAN, 2, NAN, 7]),
        ("ids[pt > 20] % 10", [[(BIG + 4) % 10, BIG % 10], [], [], []]),
        ("ids[argmax(ids)] - ids[0]", [2, NAN, 0, 2]),
        ("sort(ids) - min(ids)", [[0, 2, 4], [], [0], [0, 2]]),
        ("Max$(pt) + Mean(pt)", [80, 0, 40, 10]),
        # As they were before these had ROOT's meaning.
        ("fill(Max$(pt), -1) + fill(2 * Mean(pt), -1)", [110, -2, 60, 15]),
        ("isfinite(Min$(pt)) ? Min$(pt) : -1", [10, -1, 20, 5]),
        ("where(isnan(TMath::Mean(pt) + n), -1, Max$(pt))", [50, -1, 20, 5]),
        ("fill(fill(pt[1], Max$(pt) > 9), -1)", [50, -1, 1, 5]),
        ("pt / Length$", [[10 / 3, 50 / 3, 10], [], [20], [2.5, 2.5]]),
        ("(int)(pt / 4) * 2.5", [[5, 30, 17.5], [], [12.5], [2.5, 2.5]]),
        ("0.5 * (unsigned int)sqrt(pt[0]) + (Int_t)pt.size()", [4.5, NAN, 3, 3]),
        ("(bool)n + 2^(int)(float)1.5 - (int)!n", [3, 1, 3, 3]),
        ("static_cast<long long>(-n / 2)", [-1, 0, 0, 0]),
        ("pt[(bool)index(pt)]", [[50, 30], [], [], [5]]),
        ("(n > 0 ? n > 1 ? 1 : 2 : 3) * 10", [10, 30, 30, 20]),
    ],
)
def test_corners(text, expected):
    assert_same(as_lists(TABLE, text), expected)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("pt[at]", r"row 0, column 'pt\[at\]': the value at \[0\] is missing"),
        ("pt[at > 0]", "row 1: 'pt' has 0 values but 'at' has 1"),
        ("pt[pt > 0 & pt < 9]", "use && and"),
        ("sum(fixed, axis=1)", "sum cannot take this axis"),
        ("argmax(pt, keepdims=True)", "cannot take this keepdims"),
        ("pt[Iteration$]", "needs a list beside it"),
        ("Iteration$ < 2", "needs a list beside it"),
        ("{}", "no column"),
        ("pt[pt / 4]", "whole number, got 2.5"),
        ("pt[n > 0]", "where a list is needed"),
        ("n[pt > 0]", "where a list is needed"),
        ("n > 0 ? 1", "not well formed"),
        ("pad(pt, 10**9, 0)", "at most"),
        ("pad(pt, n, 0)", "written out"),
        ("deltaR(pt, pt)", "does not take 2"),
        ("pt.sise()", "no function 'sise'"),
        ("sqrt(pt).x", "only a collection has members"),
        ("Jet_*[pt > 0]", "no column that matches 'Jet_\\*'"),
    ],
    ids=lambda text: text[:24],
)
def test_mistakes(text, message):
    with pytest.raises(lm.LamellaError, match=message):
        load(TABLE, features=text)


def test_flags_that_rdataframe_stored_as_integers_are_not_taken_for_indices():
    table = {"pt": [[10.0, 50, 30], [20.0]] * 10, "good": [[0, 1, 1], [0]] * 10}
    with pytest.raises(lm.LamellaError, match=r"x\[flags != 0\]"):
        load(table, features="pt[good]")
    assert as_lists(table, "pt[good != 0]")[:2] == [[50, 30], []]
    assert as_lists(table, "at(pt, good)")[:2] == [[10, 50, 50], [20]]


def test_flags_are_noticed_in_short_lists_too():
    table = {"pt": [[10.0, 50], [20.0]] * 10, "good": [[0, 1], [1]] * 10, "to": [[1, 0], [0]] * 10}
    with pytest.raises(lm.LamellaError, match="look like flags"):
        load(table, features="pt[good]", missing=True)
    assert as_lists(table, "pt[to]")[:2] == [[50, 10], [20]]


@pytest.mark.parametrize(
    "flags", ["ids & 2", "pt > 9 ? 1 : 0", "Where(good, 1, 0)", "1 - good", "int(pt > 9) + good"]
)
def test_computed_flags_are_not_taken_for_indices(flags):
    with pytest.raises(lm.LamellaError, match="look like flags"):
        load(TABLE, features=f"pt[{flags}]", missing=True)


def test_a_column_in_brackets_is_no_cast():
    table = {"long": [3, 0], "float": [1, 1]}
    assert as_lists(table, "(long) - (float) + ((long) and (float) != 0)") == [3, -1]


def test_entries_count_through_the_files_of_a_class():
    parts = [ak.Array({"x": np.arange(count)}) for count in (3, 1, 2, 2)]
    features = ["Entry$", "LocalEntry$"]
    data = load({"a": parts[:3], "b": parts[3]}, features=features, cut="Entry$ != 1")
    assert data.x.T.tolist() == [[0, 2, 3, 4, 5, 0], [0, 2, 0, 0, 1, 0]]
    # Folds go by this, so it must not depend on the files beside it.
    assert data.values_of("Entry$").tolist() == data.x[:, 1].tolist()


@pytest.mark.parametrize("memory", [None, 1])
def test_a_selection_applies_to_a_whole_collection(events, memory):
    features = ["MET_pt", "Jet_{pt,eta}[Jet_pt > 30]", "{log(Jet_mass)}[Jet_pt > 30]", "Muon[:1]"]
    features += ["Jet_e*[leading(Jet_btagDeepB, 2)]"]
    data = load(events, features=features, cut="nJet > 0", label=False, memory=memory)
    jets = ["Jet_pt[Jet_pt > 30]", "Jet_eta[Jet_pt > 30]", "(log(Jet_mass))[Jet_pt > 30]"]
    assert list(data.collections) == ["Jet", "Muon", "Jet_2"] and data.collections["Jet"] == jets
    assert data.feature_names == {"scalars": ["MET_pt"], **data.collections}
    assert len(data.feature_names["Muon"]) == sum(n.startswith("Muon_") for n in events.fields)
    batch, kept = next(data.batches(200)), events[events.nJet > 0]
    expected = ak.flatten(kept.Jet_eta[kept.Jet_pt > 30]).tolist()
    assert batch.x["Jet"][:, 1][batch.mask["Jet"]].tolist() == expected


def test_collections_are_told_apart_by_their_counters_and_not_by_their_names_alone():
    pairs = [[1.0, 2], [3.0], []]
    table = {"Jet_pt": pairs, "btag_score": pairs, "Muon_pt": pairs, "n_btag": [0, 1, 0]}
    table |= {"nJet": [2, 1, 0], "nMuon": [2, 1, 0]}
    data = load(table, features=["Jet_pt", "btag_score", "Muon_pt"])
    assert data.collections == {"Jet": ["Jet_pt", "btag_score"], "Muon": ["Muon_pt"]}
    assert data.shapes == (3, None)  # They fit into one input, and so they are one.
