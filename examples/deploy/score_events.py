"""Scores the events of ROOT files on all cores: score_events.py OUTPUT.root INPUT.root..."""

import sys

import ROOT

ROOT.gSystem.Load("build/libtagger")
ROOT.gInterpreter.Declare('#include "with_score.h"')

ROOT.EnableImplicitMT()
events = ROOT.RDataFrame("Events", sys.argv[2:])
scored = ROOT.with_score(ROOT.RDF.AsRNode(events))
scored.Snapshot("scores", sys.argv[1], ["run", "event", "score"])
print(f"Scored on {events.GetNSlots()} slots")
