"""Run by ROOT's own Python: `formulas_in_root.py FILE ASKED ANSWERS`.

ASKED is JSON with lists of formulas for "tree" and for "frame". ANSWERS gets, in the same form,
the values of each in every entry, as a list.
"""

import json
import sys
from pathlib import Path

import ROOT

ROOT.gInterpreter.Declare("""
template <class T> ROOT::RVecD listed(const ROOT::RVec<T> &values) {
    return ROOT::RVecD(values.begin(), values.end());
}
ROOT::RVecD listed(double value) { return {value}; }

std::vector<std::vector<double>> drawn(TTree *tree, const char *text) {
    TTreeFormula formula("formula", text, tree);
    if (!formula.GetNdim()) throw std::runtime_error(text);
    std::vector<std::vector<double>> entries(tree->GetEntries());
    for (size_t entry = 0; entry < entries.size(); ++entry) {
        tree->LoadTree(entry);
        for (int i = 0, count = formula.GetNdata(); i < count; ++i)
            entries[entry].push_back(formula.EvalInstance(i));
    }
    return entries;
}
""")

path, asked, answers = sys.argv[1:]
texts = json.loads(Path(asked).read_text())
file, frame = ROOT.TFile.Open(path), ROOT.RDataFrame("Events", path)
taken = [
    frame.Define("value", f"listed({text})").Take["ROOT::RVecD"]("value") for text in texts["frame"]
]
found = {
    "frame": [[list(entry) for entry in each.GetValue()] for each in taken],
    "tree": [[list(entry) for entry in ROOT.drawn(file["Events"], text)] for text in texts["tree"]],
}
Path(answers).write_text(json.dumps(found))
