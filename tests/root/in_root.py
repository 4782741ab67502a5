"""Run by ROOT's own Python: `in_root.py FOLDER...` has TMVA answer the rows in each folder.

A folder holds x.npy, and either model.weights.xml or booking.json, from which TMVA first trains
one. It gains y.npy and log.txt. Each is done in a child process, since TMVA aborts on errors.
"""

import json
import os
import shutil
import sys
import traceback
from array import array
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import ROOT
from ROOT import TMVA

WEIGHTS = "model.weights.xml"
STRATEGY = "Architecture=CPU:TrainingStrategy=LearningRate=1e-2,BatchSize=20,TestRepetitions=1"
TRAINING = {
    "DL": f"RandomSeed=3:{STRATEGY},MaxEpochs=4",
    "DNN": f"{STRATEGY},ConvergenceSteps=2",
    "MLP": "RandomSeed=3",
}


def events(count, generator):
    """Skewed and correlated variables, each with an offset and a scale of its own."""
    x = generator.normal(size=(600, count))
    x += 0.5 * np.roll(x, 1, 1)
    x[:, ::3] = np.exp(x[:, ::3] / 2)
    return x * generator.uniform(0.5, 2, count) + generator.uniform(-2, 2, count)


def tree_of(x, targets, as_array):
    tree, row = ROOT.TTree("events", ""), np.zeros(x.shape[1] + 2, "float32")
    if as_array:
        tree.Branch("x", row, f"x[{x.shape[1]}]/F")
    names = [*(f"x{column}" for column in range(x.shape[1])), "t0", "t1"]
    for column, name in enumerate(names):
        tree.Branch(name, row[column:], f"{name}/F")
    for values in np.c_[x, targets]:
        row[:] = values
        tree.Fill()
    tree.ResetBranchAddresses()
    return tree


def train(options, variables, classes=("Signal", "Background"), as_array=False, method="DL"):
    generator = np.random.default_rng(1)
    x = events(variables, generator)
    targets = np.c_[3 * x[:, 0] + x[:, 1] + 20, np.tanh(x[:, -1]) - x[:, 1]]
    task = {1: "Regression", 2: "Classification"}.get(len(classes), "Multiclass")
    factory = TMVA.Factory("job", f"!V:Silent:!DrawProgressBar:AnalysisType={task}")
    loader = TMVA.DataLoader("data")
    if as_array:
        loader.AddVariablesArray("x", variables)
    for column in range(0 if as_array else variables):
        loader.AddVariable(f"x{column}", "F")
    loader.AddSpectator("t0+t1")
    for name in ("t0", "t1") if task == "Regression" else ():
        loader.AddTarget(name)
    groups = np.array_split(
        np.argsort(x[:, 0] - x[:, -1] + generator.normal(size=600)), len(classes)
    )
    trees = [tree_of(x[rows], targets[rows], as_array) for rows in groups]
    for name, tree in zip(classes, trees, strict=True):
        loader.AddTree(tree, name)
    loader.PrepareTrainingAndTestTree("", "SplitMode=Random:!V:!CalcCorrelations")
    factory.BookMethod(loader, method, "net", f"!H:!V:{TRAINING[method]}:{options}")
    if method == "DNN":  # It has no option for the seed of its first weights.
        ROOT.gInterpreter.Declare('#include "TMVA/DNN/Architectures/Reference.h"')
        TMVA.DNN.TReference["double"].SetRandomSeed(3)
    factory.TrainAllMethods()
    shutil.move("data/weights/job_net.weights.xml", WEIGHTS)
    np.save("x.npy", np.r_[x[:30], 4 * x[30:32] + 5, -4 * x[32:34]].astype("float32"))


def answer():
    setup = ElementTree.parse(WEIGHTS).getroot()
    reader, cells = TMVA.Reader("!Color:Silent"), []
    for path, add in (("Variables", reader.AddVariable), ("Spectators", reader.AddSpectator)):
        for item in setup.iterfind(f"{path}/*"):
            cells.append(array("f", [0]))
            add(item.get("Expression"), cells[-1])
    reader.BookMVA("net", WEIGHTS)
    evaluate = {
        "Classification": lambda name: [reader.EvaluateMVA(name)],
        "Multiclass": reader.EvaluateMulticlass,
        "Regression": reader.EvaluateRegression,
    }[setup.find("GeneralInfo/Info[@name='AnalysisType']").get("value")]
    answers = []
    for row in np.load("x.npy"):
        for cell, value in zip(cells, row, strict=False):
            cell[0] = value
        answers.append(list(evaluate("net")))
    np.save("y.npy", np.array(answers, "float32"))


def work(folder):
    os.chdir(folder)
    with Path("log.txt").open("w") as log:
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)
    if not Path(WEIGHTS).exists():
        train(**json.loads(Path("booking.json").read_text()))
    answer()


if __name__ == "__main__":
    ROOT.gROOT.SetBatch(True)
    TMVA.Tools.Instance()
    TMVA.Reader("!Color:Silent")  # Loads the libraries once, ahead of the children.
    for name in sys.argv[1:]:
        if child := os.fork():
            os.waitpid(child, 0)
            continue
        try:
            work(name)
        except BaseException:
            traceback.print_exc()
        os._exit(0)
