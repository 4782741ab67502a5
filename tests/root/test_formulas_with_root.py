"""The same text gives the same numbers here, in TTree::Draw and in RDataFrame, on real NanoAOD."""

import json

import numpy as np
import pytest
import uproot
from datafiles import public
from nanoaod import FILE, as_lists, assert_same
from with_root import needs_root, run_script

from lamella.data import load

pytestmark = needs_root

TREE = [
    "Jet_pt * TMath::CosH(Jet_eta) / MET_pt",
    "Jet_pt[] > 30 && TMath::Abs(Jet_eta[]) < 2.4",
    "Jet_pt[1]",
    "Jet_pt[nJet - 1]",
    "Jet_pt[Muon_jetIdx[0]]",
    "Jet_pt[Muon_jetIdx]",
    "Alt$(Jet_pt[2], -1)",
    "Alt$(Jet_pt[2], Alt$(Muon_pt[0], MET_pt))",
    "Alt$(Jet_pt[0] + Jet_pt[1], 0)",
    "Jet_pt + Alt$(Muon_pt, -1)",
    "Sum$(Jet_pt * (1 + sqrt(Alt$(GenJet_pt, 4))))",
    "Sum$(Jet_pt * (Jet_pt > 30))",
    "Sum$(Jet_pt * (Iteration$ < 2))",
    "Jet_pt / Sum$(Jet_pt)",
    "Length$(Jet_pt) + Length$(Muon_pt)",
    "Max$(Jet_eta)",
    "Min$(Muon_pt)",
    "MaxIf$(Jet_pt, Jet_eta > 1)",
    "MinIf$(Jet_eta, Jet_pt > 40)",
    "Jet_pt * 0 + Iteration$",
    "Entry$ % 3",
    "Jet_pt / Length$",
    "MET_pt > 30 ? MET_phi : -MET_pt",
    # TTreeFormula reads a branch only if the first jet needs it, and otherwise gives garbage.
    "0 * Jet_eta * Jet_phi + (Jet_pt > 30 ? Jet_eta : Jet_phi)",
    "nJet > 3 ? 2 : nJet > 1 ? 1 : 0",
    "1 + (nMuon ? 2 : 3) * 2",
    "event % 5",
    "(Jet_jetId & 2) != 0",
    "!nMuon + nJet / 2",
    "Jet_eta^2 + sq(Jet_phi)",
    "TMath::ATan2(Jet_eta, Jet_phi) + TMath::Power(Jet_pt, 0.3) + TMath::Log10(Jet_pt)",
    "TMath::Sign(MET_pt, MET_phi) + TMath::Max(MET_pt, 20.) + TMath::Erf(MET_phi)",
    "int(Jet_eta) + TMath::Floor(Jet_phi) + fmod(Jet_pt, 7)",
    "TVector2::Phi_mpi_pi(Jet_phi - MET_phi)",
]
FRAME = [
    "Jet_pt[Jet_pt > 30]",
    "Jet_eta[Jet_pt > 25.f && abs(Jet_eta) < 2.4f]",
    "Muon_pt[Muon_isGlobal]",
    "Muon_pt[!Muon_isGlobal]",
    "Jet_pt[Jet_pt > 30].size()",
    "Jet_pt.empty() ? -1.f : Jet_pt.front() - Jet_pt.back()",
    "Jet_pt.at(2, -1.f)",
    "Take(Jet_pt, Muon_jetIdx, -1.f)",
    "Take(GenJet_pt, Jet_genJetIdx, 0.f)",
    "Take(Jet_eta, Reverse(StableArgsort(Jet_btagDeepB)))",
    "Take(Jet_pt, 3, 0.f)",
    "Take(Jet_pt, -3, 0.f)",
    "nJet > 1 ? Sum(Take(Jet_pt, 2)) - Sum(Take(Jet_eta, -2)) : 0",
    "ArgMax(Jet_btagDeepB)",
    "ROOT::VecOps::ArgMin(Jet_eta)",
    "nJet ? Jet_pt[ArgMax(Jet_eta)] : -1",
    "Sort(Jet_eta)",
    "Nonzero(Jet_pt > 30)",
    "Enumerate(Jet_pt)",
    "Concatenate(Muon_pt, Electron_pt)",
    "Where(Jet_pt > 30, Jet_eta, Jet_phi)",
    "Sum(Jet_pt > 30) + Any(Jet_pt > 50) + 2 * All(Jet_pt > 20)",
    "Mean(Jet_pt)",
    "StdDev(Jet_eta) + Var(Jet_phi)",
    "Dot(Jet_pt, Jet_eta)",
    "nJet ? Max(Jet_eta) - Min(Jet_eta) : 0",
    "DeltaPhi(Jet_phi, MET_phi)",
    "nJet > 1 ? ROOT::VecOps::DeltaR(Jet_eta[0], Jet_eta[1], Jet_phi[0], Jet_phi[1]) : -1",
    "DeltaR(Jet_eta, Jet_area, Jet_qgl, Jet_btagCSVV2)",
    "DeltaR2(Jet_eta, Reverse(Jet_eta), Jet_phi, Reverse(Jet_phi))",
    "static_cast<float>(nJet) / 2 + (double)nMuon / 4",
    "(int)MET_pt * 0.5 + (bool)nJet + (unsigned int)Sum(Jet_pt) % 3",
    "nMuon ? Product(Muon_charge) : 1",
    "event % 5u + (event >> 3)",
]
# ROOT's are in the columns' precision, which in float32 leaves a light jet's mass few digits.
JETS = [f"1. * Jet_{name}" for name in ("pt", "eta", "phi", "mass")]
FRAME += [
    f"InvariantMass({', '.join(JETS)})",
    f"InvariantMass({', '.join(f'{name}[Jet_pt > 30]' for name in JETS)})",
    f"InvariantMasses({', '.join([*JETS, *(f'Reverse({name})' for name in JETS)])})",
]


@pytest.fixture(scope="module")
def answers(tmp_path_factory):
    """One run of ROOT for all formulas, since it is slow to start."""
    asked, found = (tmp_path_factory.mktemp("formulas") / name for name in ("asked", "found"))
    asked.write_text(json.dumps({"tree": TREE, "frame": FRAME}))
    run_script("formulas_in_root.py", public(FILE), asked, found)
    return json.loads(found.read_text())


@pytest.fixture(scope="module")
def events():
    with uproot.open(public(FILE)) as file:
        names = ["event", "nJet", "nMuon", "Jet_*", "Muon_*", "MET_p*", "Electron_pt", "GenJet_pt"]
        return file["Events"].arrays(filter_name=names)


def present(entries):
    """TTreeFormula gives no value past a fixed index, and NaN past one that is computed."""
    return [[x for x in np.ravel(entry) if not np.isnan(x)] for entry in entries]


@pytest.mark.parametrize("text", TREE)
def test_as_in_a_tree(answers, events, text):
    dtype = load(events, features=text, missing=True).x.dtype  # Lists of float32 stay so.
    expected = [np.array(entry, dtype) for entry in answers["tree"][TREE.index(text)]]
    assert_same(present(as_lists(events, text)), present(expected), 1e-12)


@pytest.mark.parametrize("text", FRAME)
def test_as_in_a_data_frame(answers, events, text):
    found = [np.ravel(entry) for entry in as_lists(events, text)]
    assert_same(found, answers["frame"][FRAME.index(text)], 1e-5)


def test_from_the_file_itself(answers):
    text = "Take(Jet_pt, Muon_jetIdx, -1.f)"
    assert as_lists(f"{public(FILE)}:Events", text) == answers["frame"][FRAME.index(text)]
