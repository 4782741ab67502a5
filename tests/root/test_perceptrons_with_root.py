"""The files of the methods MLP and DNN against ROOT, which trains them and reads them again."""

import json
import re
import shutil

import numpy as np
import pytest
from sklearn.metrics import r2_score
from tmva_cases import (
    as_of_root_5_24,
    as_of_root_5_28,
    assert_agree,
    dnn_as_dl,
    load_quietly,
)
from with_root import WEIGHTS, needs_root, readers_answers, run_in_root

import lamella as lm
from lamella.formats import tmva

pytestmark = [needs_root, pytest.mark.filterwarnings("ignore:.*differ from TMVA's own")]

BINARY, REGRESSION = ["Signal", "Background"], ["Regression"]
NET = "HiddenLayers=N+1,3:NCycles=20:TestRate=5"
BFGS = "TrainingMethod=BFGS"
UNTRAINED = "HiddenLayers=3:NCycles=1:LearningRate=1e-9:VarTransform=N"  # Training gives NaN.
#: The method, its options, and the classes.
BOOKINGS = {
    **{
        f"mlp_{kind}": ("MLP", f"{NET}:NeuronType={kind}:VarTransform=N", BINARY)
        for kind in ("sigmoid", "tanh", "radial", "linear", "ReLU")
    },
    "mlp_raw": ("MLP", f"{NET}:NeuronType=tanh:EstimatorType=MSE", BINARY[::-1]),
    "mlp_shallow": ("MLP", "HiddenLayers=:NCycles=5:CreateMVAPdfs", ["a", "b"]),
    "mlp_sqsum": ("MLP", f"{UNTRAINED}:NeuronInputType=sqsum", REGRESSION),
    "mlp_abssum": ("MLP", f"{UNTRAINED}:NeuronInputType=abssum", REGRESSION),
    "mlp_bayesian": (
        "MLP",
        f"HiddenLayers=2:NCycles=20:{BFGS}:UseRegulator:CalculateErrors:VarTransform=D",
        BINARY,
    ),
    "mlp_multiclass": ("MLP", f"{NET}:NeuronType=tanh:VarTransform=P,N", ["a", "b", "c"]),
    "mlp_regression": ("MLP", f"{NET}:{BFGS}:NeuronType=tanh:VarTransform=N", REGRESSION),
    "mlp_chain": ("MLP", f"{NET}:VarTransform=U,N(x0,x2)+D(x1,x2)+G(x0)+P", BINARY),
    "mlp_gauss": ("MLP", f"{NET}:{BFGS}:NeuronType=radial:VarTransform=G,D,N", REGRESSION),
    "mlp_spectator": ("MLP", f"{NET}:VarTransform=I,N(_V_,_S_)", BINARY),
    "dnn_binary": ("DNN", "Layout=TANH|5,RELU|N+1,SOFTSIGN|3,LINEAR:VarTransform=N", BINARY),
    "dnn_squares": (
        "DNN",
        "Layout=SIGMOID|4,SYMMRELU|3,GAUSS|3,TANH:ErrorStrategy=SUMOFSQUARES:VarTransform=G",
        BINARY,
    ),
    "dnn_multiclass": ("DNN", "Layout=TANH|4,LINEAR:VarTransform=D", ["a", "b", "c"]),
    "dnn_regression": ("DNN", "Layout=GAUSS|6,LINEAR:VarTransform=N", REGRESSION),
}


DNNS = [name for name in BOOKINGS if name.startswith("dnn")]


def with_estimator(name):
    return lambda text: re.sub(r'(name="EstimatorType".*>)\w+<', rf"\g<1>{name}<", text)


#: What TMVA no longer writes, but reads: the file that it is made from, and how.
EDITS = {
    "squares": ("mlp_tanh", with_estimator("MSE")),
    "sigmoids_and_softmax": ("mlp_multiclass", with_estimator("CE")),
    "sigmoids_of_targets": ("mlp_regression", with_estimator("CE")),
    "no_options": ("mlp_tanh", lambda text: re.sub(r"(?s)<Options>.*</Options>", "", text)),
    "unnamed_classes": ("mlp_multiclass", lambda text: re.sub(r"<Class Name.*", "", text)),
    "5_28": ("mlp_tanh", as_of_root_5_28),
    "5_28_regression": ("mlp_regression", as_of_root_5_28),
    "5_24": ("mlp_sigmoid", as_of_root_5_24),
}
REWRITTEN = [name for name in BOOKINGS if name != "mlp_sqsum"]


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    top = tmp_path_factory.mktemp("trained")
    for name, (method, options, classes) in BOOKINGS.items():
        booking = {"method": method, "options": options, "variables": 3, "classes": classes}
        (top / name).mkdir()
        (top / name / "booking.json").write_text(json.dumps(booking))
    run_in_root(top)
    return top


@pytest.fixture(scope="module")
def derived(trained, tmp_path_factory):
    top = tmp_path_factory.mktemp("derived")

    def derive(name, source, change):
        (top / name).mkdir()
        shutil.copy(trained / source / "x.npy", top / name)
        text = (trained / source / WEIGHTS).read_text()
        assert change(text) != text
        (top / name / WEIGHTS).write_text(change(text))

    def rewritten(text):
        return tmva.encode(tmva.decode(text.encode())).decode()

    for name, (source, change) in EDITS.items():
        derive(name, source, change)
    for name in DNNS:
        derive(f"{name}_as_dl", name, dnn_as_dl)
    for name in REWRITTEN:
        derive(f"{name}_rewritten", name, rewritten)
    derive("squares_rewritten", "mlp_tanh", lambda text: rewritten(with_estimator("MSE")(text)))
    derive("5_28_decorrelated", "mlp_bayesian", as_of_root_5_28)
    run_in_root(top)
    return top


def assert_answers(model, folder):
    theirs = readers_answers(folder)
    assert np.ptp(theirs, axis=0).max() > 1e-3
    assert_agree(model.predict(np.load(folder / "x.npy")), theirs)


@pytest.mark.parametrize("name", [name for name in BOOKINGS if name not in DNNS])
def test_we_give_the_readers_answers(trained, name):
    assert f'Method="{BOOKINGS[name][0]}::' in (trained / name / WEIGHTS).read_text()
    assert_answers(load_quietly(trained / name / WEIGHTS), trained / name)


@pytest.mark.parametrize("name", EDITS)
def test_also_for_the_files_of_old_releases(derived, name):
    assert_answers(lm.load(derived / name / WEIGHTS), derived / name)


def test_todays_reader_skips_an_old_decorrelation_as_the_manual_says(derived):
    folder = derived / "5_28_decorrelated"
    text = re.sub(r"(?s)<Transformations.*</Transformations>", "", (folder / WEIGHTS).read_text())
    assert_answers(tmva.decode(text.encode()), folder)


def without_activations(folder):
    text = re.sub(r'(ActivationFunction=)"."', r'\1"0"', (folder / WEIGHTS).read_text())
    return tmva.decode(text.encode())


def test_todays_reader_leaves_out_a_dnns_activations_as_the_manual_says(trained):
    assert_answers(without_activations(trained / "dnn_binary"), trained / "dnn_binary")


def test_but_it_was_trained_with_them(trained):
    folder = trained / "dnn_regression"
    x = np.load(folder / "x.npy")[:30]
    models = load_quietly(folder / WEIGHTS), without_activations(folder)
    ours, linear = (r2_score(3 * x[:, 0] + x[:, 1] + 20, m.predict(x)[:, 0]) for m in models)
    assert ours > 0.8 > linear


@pytest.mark.parametrize("name", DNNS)
def test_a_dnn_keeps_its_activations(trained, derived, name):
    assert_answers(load_quietly(trained / name / WEIGHTS), derived / f"{name}_as_dl")


@pytest.mark.parametrize("name", [*REWRITTEN, "squares"])
def test_the_reader_gives_the_same_answers_from_our_file(trained, derived, name):
    source = derived / name if name in EDITS else trained / name
    assert_answers(load_quietly(source / WEIGHTS), derived / f"{name}_rewritten")
