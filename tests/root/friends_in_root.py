"""Run by ROOT's own Python: `friends_in_root.py FOLDER...` joins friend.root to in*.root.

The folder gains seen.json, with what a TChain and an RDataFrame find in each entry.
"""

import json
import sys
from pathlib import Path

import ROOT


def plain(value):
    if isinstance(value, int | float | str):
        return value
    return [plain(item) for item in value] if hasattr(value, "__len__") else value.item()


def work(folder):
    chain = ROOT.TChain("Events")
    chain.Add(str(folder / "in*.root"))
    chain.AddFriend("predictions", str(folder / "friend.root"))
    formulas = json.loads((folder / "formulas.json").read_text())
    seen = {"counts": {cut: chain.GetEntries(cut) for cut in formulas["cuts"]}}
    frame = ROOT.RDataFrame(chain)
    for name, formula in formulas["columns"].items():
        frame = frame.Define(name, formula)
    for name, values in frame.AsNumpy(list(formulas["columns"])).items():
        seen[name] = list(map(plain, values.tolist()))
    (folder / "seen.json").write_text(json.dumps(seen))


if __name__ == "__main__":
    ROOT.gROOT.SetBatch(True)
    for name in sys.argv[1:]:
        work(Path(name))
