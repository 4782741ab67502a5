"""The commands of docs/tagger-tutorial.md as they stand there, on few events and for one epoch."""

import awkward as ak
import manual
import numpy as np
import uproot
from commands import results, run
from sklearn.metrics import roc_auc_score

from lamella.cli import simulate


def shortened(line, *words):
    """Each shape of a batch costs a plan, so the folds get one batch each."""
    few = ["--events", "300"] if "simulate" in words else []
    return run(line, *words, *few, *(["--batch-size", "512"] if "--folds" in words else []))


def test_the_tutorial(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(simulate, "_EVENTS_AT_ONCE", 150)
    monkeypatch.setattr(manual, "run", shortened)
    names = manual.run_page("docs/tagger-tutorial.md")

    events, scores = names["events"], names["scores"].Jet_tagger_probability_1
    passing = (events.Jet_pt > 25) & (abs(events.Jet_eta) < 2.5)
    assert ak.all(np.isnan(scores) == ~passing)
    truth, found = (ak.flatten(x[passing]) for x in (events.Jet_hadronFlavour == 5, scores))
    assert roc_auc_score(truth, found) > 0.8

    both = uproot.concatenate(["signal.root:Events", "background.root:Events"])
    assert len(np.unique(both.event)) == 600
    with uproot.open("events.root:predictions") as friend:
        assert ak.all(friend["event"].array() == both.event)
        scored = np.isfinite(friend["signal"].array())
    assert ak.all(scored == both.HLT_IsoMu24 & (ak.sum(both.Jet_pt > 25, axis=1) >= 2))
    assert results("runs/events")["out_of_fold"]["samples"] == ak.sum(scored)
    assert "exists already" in run("simulate", status=1)
