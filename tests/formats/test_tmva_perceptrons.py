"""Reading the weight files of TMVA's MLP and DNN. tests/root holds the reader to ROOT itself."""

import json
import re

import numpy as np
import pytest
from commands import run
from onnx_support import runtime_answers
from sklearn.metrics import roc_auc_score
from tmva_cases import DATA, as_of_root_5_28, assert_agree, assert_mutants_are_refused_or_work

import lamella as lm
from lamella.core.errors import FormatError
from lamella.formats import tmva

FOLDER = DATA.with_name("tmva_perceptrons")
FILES = sorted(path.name for path in FOLDER.iterdir() if path.is_dir())


def path_of(name):
    return FOLDER / name / "model.weights.xml"


def stored(name):
    with np.load(FOLDER / name / "cases.npz") as cases:
        return lm.load(path_of(name)), cases["x"], cases["y"]


@pytest.mark.parametrize("name", FILES)
def test_the_readers_answers_also_after_saving(name, tmp_path):
    model, x, y = stored(name)
    assert_agree(model.predict(x), y)
    for suffix in (".lamella",) if name == "mlp_sqsum" else (".lamella", ".xml"):
        lm.save(model, tmp_path / f"m{suffix}")
        again = lm.load(tmp_path / f"m{suffix}")
        assert_agree(again.predict(x), y)
        for field in ("feature_names", "class_names", "metadata", "output_activation"):
            assert getattr(again, field) == getattr(model, field)
    lm.save(model, tmp_path / "m.onnx")
    assert_agree(runtime_answers(tmp_path / "m.onnx", x)[0], y)


@pytest.mark.parametrize("name", ["dnn_6_12", "dnn_6_12_regression"])
def test_a_dnn_of_a_late_release_is_as_trained_and_tells_that_the_reader_is_not(name):
    _, x, y = stored(name)
    text = path_of(name).read_text().replace("6.12/06 [396294]", "6.20/00 [398336]")
    with pytest.warns(UserWarning, match="differ from TMVA's own"):
        assert_agree(tmva.decode(text.encode()).predict(x), y)


@pytest.mark.parametrize("name", ["mlp_bayesian", "mlp_gauss", "mlp_multiclass"])
def test_the_transformations_of_old_releases_take_all_variables(name):
    _, x, y = stored(name)
    assert_agree(tmva.decode(as_of_root_5_28(path_of(name).read_text()).encode()).predict(x), y)


def test_what_the_outputs_mean():
    def meaning(name):
        model = stored(name)[0]
        return model.output_activation, model.class_names, model.metadata

    two = ("Background", "Signal")
    assert meaning("mlp_tanh") == ("sigmoid", two, {})
    assert meaning("mlp_squares") == meaning("mlp_5_24") == (None, two, {"linear_score": True})
    assert meaning("mlp_multiclass") == ("softmax", ("a", "b", "c"), {})
    assert meaning("mlp_5_28") == (None, None, {"target_names": ["t0", "t1"]})
    assert b'value="Classification"' in tmva.encode(stored("mlp_squares")[0])


@pytest.mark.parametrize("name", ["mlp_tanh", "mlp_multiclass", "mlp_regression"])
def test_a_file_with_little_more_than_its_weights(name):
    text = re.sub(r"(?s)<GeneralInfo>.*</GeneralInfo>", "", path_of(name).read_text())
    text, (_, x, y) = re.sub("<Class Name.*", "", text), stored(name)
    assert_agree(tmva.decode(text.replace(">tanh<", ">\n TANH <").encode()).predict(x), y)


@pytest.mark.parametrize(
    ("name", "loss"),
    [
        ("mlp_radial", "binary_cross_entropy"),
        ("mlp_squares", "mse"),
        ("mlp_squares", "binary_cross_entropy"),
        ("dnn_6_12_regression", "mse"),
    ],
)
def test_it_trains_further_and_can_still_be_written(name, loss):
    model, x, y = stored(name)
    targets = (y < np.median(y)).astype("float32") if model.class_names else y[::-1].copy()
    trainer = lm.Trainer(model, loss, lm.optim.Adam(0.02))
    losses = [trainer.step(x, targets) for _ in range(30)]
    assert losses[-1] < 0.8 * losses[0]
    assert_agree(tmva.decode(tmva.encode(model)).predict(x), model.predict(x))


def test_a_classifier_without_a_sigmoid_is_judged_by_its_roc_area(tmp_path):
    _, x, y = stored("mlp_squares")
    labels = np.where(x[:, 0] > x[:, 2], "Signal", "Background")
    np.savez(tmp_path / "d.npz", x0=x[:, 0], x1=x[:, 1], x2=x[:, 2], kind=labels)
    found = json.loads(
        run("evaluate --label kind --json", path_of("mlp_squares"), tmp_path / "d.npz")
    )
    assert list(found)[2] == "roc_auc"
    assert found["roc_auc"] == pytest.approx(roc_auc_score(labels == "Signal", y))


@pytest.mark.parametrize(
    ("name", "pattern", "replacement", "message"),
    [
        ("mlp_tanh", "MLP::", "TMlpANN::", "'TMlpANN', and only DL, DNN, MLP"),
        ("mlp_tanh", ">tanh<", ">swish<", "NeuronType must be one of .* 'swish'"),
        ("mlp_tanh", ">sum<", ">product<", "NeuronInputType must be"),
        ("mlp_tanh", '"Classification"', '"Ranking"', "AnalysisType must be"),
        ("mlp_tanh", 'NLayers="4"', 'NLayers="999999999"', "NLayers=999999999, but holds 4"),
        ("mlp_tanh", r"(?s)<Layout .*</Layout>", '<Layout NLayers="0"/>', "no layers"),
        ("mlp_tanh", 'Index="1" NNeurons', 'Index="2" NNeurons', "order of their Index"),
        ("mlp_tanh", 'Index="1" NNeurons="5"', 'Index="1" NNeurons="999999999"', "synapses"),
        ("mlp_tanh", 'Index="1" NNeurons="5"', 'Index="1" NNeurons="1"', "NNeurons"),
        ("mlp_tanh", 'Index="0" NNeurons="4"', 'Index="0" NNeurons="5"', "it has 3 variables"),
        ("mlp_tanh", r"(?s)<Neuron .*?</Neuron>", "", "NNeurons=4, but holds 3"),
        ("mlp_tanh", r"\S+\s+</Neuron>", "</Neuron>", "must hold 4 number"),
        ("mlp_tanh", r"\S+\s+</Neuron>", "-nan</Neuron>", "not finite"),
        ("mlp_sqsum", r"\S+\s+</Neuron>", "1e30</Neuron>", "squares of its weights"),
        ("mlp_multiclass", r'(?s)NClass="3">.*?/>', 'NClass="2">', "3 outputs for 2 classes"),
        ("mlp_5_28", r'<Target TargetIndex="1" Min.*?/>', "", "for each of its 5 inputs"),
        ("dnn_6_12", 'rows="4"', 'rows="999999999"', "must hold"),
        ("dnn_6_12", 'cols="3"', 'cols="2"', "must have shape"),
        ("dnn_6_12", 'Depth="4"', 'Depth="3"', "Depth=3"),
        ("dnn_6_12", "<Layer ", "<Synapses/><Layer ", "before ROOT 6.08"),
        ("dnn_6_12", r"(?s).+", "#GEN -*-*-*- general info\nMethod : MLP::MLP", "text format"),
    ],
    ids=lambda value: value[:24],
)
def test_a_bad_file_is_refused(name, pattern, replacement, message, tmp_path):
    damaged, count = re.subn(pattern, replacement, path_of(name).read_text(), count=1)
    assert count
    (tmp_path / "m.xml").write_text(damaged)
    with pytest.raises(FormatError, match=message):
        lm.load(tmp_path / "m.xml")


@pytest.mark.parametrize("name", ["mlp_multiclass", "mlp_5_28", "dnn_6_12_regression"])
def test_a_mutated_file_is_refused_or_works(name):
    assert_mutants_are_refused_or_work(path_of(name).read_text(), stored(name)[1][:1], name, 60)
