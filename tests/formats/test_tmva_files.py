"""Reading and writing TMVA's weight files. tests/root holds the writer to ROOT itself."""

import re
import warnings

import numpy as np
import pytest
from onnx_support import runtime_answers
from tmva_cases import (
    DATA,
    FILES,
    WRITTEN,
    answers,
    arbitrary,
    as_rows,
    assert_agree,
    assert_mutants_are_refused_or_work,
    sequence,
    stored,
)

import lamella as lm
from lamella import nn
from lamella.core.errors import FormatError
from lamella.formats import check_exportable, tmva

NOTICES = {
    "conv_bnorm_pool": "bands of pixels",
    "pool_bnorm": "bands of pixels",
    "array_norm": "the first element alone",
    "array_decorr": "the first element alone",
    "regression_twice": "undoes only the first",
    "remember_state": "one at a time",
}


def text_of(name):
    return (DATA / name / "model.weights.xml").read_text()


@pytest.mark.parametrize("name", FILES)
def test_the_readers_answers(name):
    model, x, y = stored(name)
    assert_agree(answers(model, x), y)


@pytest.mark.parametrize("name", FILES)
def test_only_tmvas_faults_warn(name):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        lm.load(DATA / name / "model.weights.xml")
    assert len(caught) == (name in NOTICES)
    assert all(NOTICES[name] in str(w.message) and w.filename == __file__ for w in caught)


@pytest.mark.parametrize("suffix", [".lamella", ".xml"])
@pytest.mark.parametrize("name", FILES)
def test_the_same_answers_and_names_after_saving(name, suffix, tmp_path):
    model, x, y = stored(name)
    lm.save(model, tmp_path / f"m{suffix}")
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*RememberState")
        again = lm.load(tmp_path / f"m{suffix}")
    assert_agree(answers(again, x), y)
    for field in ("feature_names", "class_names", "metadata", "output_activation"):
        assert getattr(again, field) == getattr(model, field)


@pytest.mark.parametrize("name", [name for name in FILES if name != "remember_state"])
def test_the_same_answers_from_onnxruntime(name, tmp_path):
    model, x, y = stored(name)
    lm.save(model, tmp_path / "m.onnx")
    assert_agree(runtime_answers(tmp_path / "m.onnx", x)[0], y)


def test_names():
    def names(name):
        model = stored(name)[0]
        return model.feature_names["variables"][:2], model.class_names, model.metadata

    assert names("dense_binary") == (["x0", "x1+x2"], ("Background", "Signal"), {})
    assert names("per_class")[1] == ("Background", "Signal")  # Its file has the other order.
    assert names("pool_bnorm")[1] == ("a", "b", "c")
    assert names("conv_stride")[0] == ["img[0]", "img[1]"]
    assert names("regression_norm")[1:] == (None, {"target_names": ["t0", "t1"]})


@pytest.mark.parametrize(
    "name", ["dense_chain", "conv_bnorm_pool", "stacked_cells", "regression_norm"]
)
def test_it_trains_further_and_can_still_be_written(name, tmp_path):
    model, x, y = stored(name)
    binary = model.output_activation == "sigmoid"
    targets = (y < np.median(y)).astype("float32") if binary else y[::-1].copy()
    trainer = lm.Trainer(model, "binary_cross_entropy" if binary else "mse", lm.optim.Adam(0.01))
    losses = [trainer.step(x, targets) for _ in range(30)]
    assert losses[-1] < 0.8 * losses[0]
    assert_agree(tmva.decode(tmva.encode(model)).predict(x), model.predict(x))


def test_the_least_that_the_reader_takes():
    text = text_of("dense_binary")
    parts = (re.search(rf"(?s)<{tag} N.*</{tag}>", text)[0] for tag in ("Variables", "Weights"))
    least = f'<MethodSetup Method="DL::x"><!-- \xe9 --><New/>{"".join(parts)}</MethodSetup>'
    _, x, y = stored("dense_binary")
    assert_agree(tmva.decode(least.encode("latin-1")).predict(x), y)


@pytest.mark.parametrize(("net", "head"), WRITTEN)
def test_a_written_file_gives_the_models_answers(net, head, tmp_path):
    model, x = arbitrary(net, head)
    check_exportable(model, "tmva")
    lm.save(model, tmp_path / "m.xml")
    rows = as_rows(x, tmp_path / "m.xml")
    assert_agree(lm.load(tmp_path / "m.xml").predict(rows), model.predict(x))


@pytest.mark.parametrize("net", ["standardize", "transforms", "image"])
def test_a_large_offset_costs_no_digits(net):
    model, x = arbitrary(net, "binary", offset=1e4)
    assert_agree(tmva.decode(tmva.encode(model)).predict(x.reshape(24, -1)), model.predict(x))


def test_a_sequence_is_written_step_by_step_under_its_names():
    model = nn.Sequential(sequence(2, 2), nn.LSTM(3), nn.LastStep(), nn.Dense(1))
    model.feature_names = {model.graph.input_names[0]: ["pt", "eta"]}
    content = tmva.encode(model)
    assert tmva.decode(content).feature_names["variables"] == ["pt[0]", "eta[0]", "pt[1]", "eta[1]"]
    assert re.findall(rb"<(\w+)Layer", content) == [b"LSTM", b"Reshape", b"Dense"]


class Own(nn.Layer):
    def forward(self, x):
        return x


def refused(attempt):
    with pytest.raises(lm.LamellaError, match="TMVA cannot express") as caught:
        attempt()
    return set(re.findall(r"'(\w+)'", str(caught.value).replace("TMVA's", "")))


def test_one_error_names_all_that_cannot_be_written(tmp_path):
    model = nn.Sequential(
        sequence(2, 9),
        nn.LogTransform(name="log"),
        nn.Conv(2, 3, padding=1, padding_mode="reflect", name="reflect"),
        nn.GELU(name="gelu"),
        nn.MaxPool(2, padding=1, name="padded"),
        nn.LSTM(2, peepholes=True, name="peeping"),
        nn.RNN(2, activation="relu", name="relu"),
        nn.GRU(2, name="gru"),
        Own(name="own"),
        nn.LSTM(2),
        nn.LastStep(),
        nn.Dense(1),
        nn.TargetScale("log", name="exp"),
    )
    model["gru"].recurrent_bias.assign(1)
    expected = {"log", "reflect", "gelu", "padded", "peeping", "relu", "gru", "own", "exp"}
    assert refused(lambda: check_exportable(model, "tmva")) == expected
    assert refused(lambda: lm.save(model, tmp_path / "m.xml")) == expected
    assert not list(tmp_path.iterdir())


def test_a_graph_that_is_no_chain():
    free, other = nn.Input((1, None), name="free"), nn.Input(1, name="other")
    x = nn.Add(name="add")(nn.GlobalAvgPool()(nn.ELU(name="elu")(free)), other)
    assert refused(lambda: tmva.check(nn.Model([free, other], x))) == {
        "free",
        "other",
        "add",
        "elu",
    }


def test_what_training_will_change_is_judged_ahead():
    def model(*layers):
        return nn.Sequential(sequence(2, 3), *layers, nn.Flatten())

    unfitted = model(nn.Standardize(name="scale"))
    tmva.check(unfitted)
    assert refused(lambda: tmva.encode(unfitted)) == {"scale"}
    assert refused(lambda: tmva.check(model(nn.GRU(2, name="gru")))) == {"gru"}
    assert refused(lambda: tmva.check(nn.Sequential(nn.Input(2), nn.Gaussianize(name="g")))) == {
        "g"
    }
    tmva.check(nn.Sequential(nn.Input(2), nn.Gaussianize(10_000, even=True)))


def test_quantiles_and_diverged_weights_are_not_written():
    x = np.random.default_rng(0).normal(size=(300, 2))
    model = nn.Sequential(
        nn.Input(2), nn.Gaussianize(10_000, name="g").fit(x), nn.Dense(1, name="d")
    )
    model["d"].bias.assign(np.nan)
    assert refused(lambda: tmva.encode(model)) == {"g", "d"}


ENTITIES = '<?xml version="1.0"?><!DOCTYPE a [<!ENTITY b "bb"><!ENTITY c "&b;&b;">]><a>&c;</a>'


@pytest.mark.parametrize(
    ("name", "pattern", "replacement", "message"),
    [
        ("rnn", r"(?s)</Biases>.*", "", "truncated"),
        ("rnn", r"(?s).+", ENTITIES, "DOCTYPE"),
        ("rnn", r"(?s).+", "<a>" * 100_000, "nested more than 64"),
        ("rnn", r"(?s).+", "<html/>", "not TMVA's"),
        ("rnn", "DL::", "BDT::", "'BDT'"),
        ("rnn", r"\S+\s+</Biases>", "</Biases>", "<Biases> must hold"),
        ("rnn", "</Biases>", "1</Biases>", "holds more"),
        ("rnn", r"\S+\s+</Biases>", "-nan</Biases>", "not finite"),
        ("rnn", r"\S+\s+</Biases>", "1,5</Biases>", "not a number"),
        ("rnn", r"(?s)<StateWeights.*</StateWeights>", "", "has no <StateWeights>"),
        ("rnn", r'StateSize="\d+"', 'StateSize="999999999"', "must have shape"),
        ("rnn", r'NetDepth="\d+"', 'NetDepth="9"', "NetDepth=9"),
        ("rnn", r'InputDepth="\d+"', 'InputDepth="99999999"', "variables"),
        ("rnn", r'InputDepth="4" InputHeight="1"', 'InputDepth="1" InputHeight="4"', "the depth"),
        ("rnn", "<ReshapeLayer", "<NewLayer", "NewLayer.*not supported"),
        ("rnn", r'ActivationFunction="\d"', 'ActivationFunction="8"', "from 0 to 7"),
        ("unflatten", 'Depth="2" Height="3"', 'Depth="2" Height="4"', "but gets 24"),
        ("conv_stride", r'PaddingWidth="\d"', 'PaddingWidth="999999999"', "limit"),
        ("conv_stride", r'StrideRows="\d"', 'StrideRows="0"', "StrideRows"),
        ("dense_gauss", r'(?s)(.*)NBins="\d+" XMin', r'\1NBins="999999999" XMin', "must hold"),
        ("dense_gauss", 'Name="Gauss"', 'Name="Other"', "'Other'"),
        ("dense_gauss", r"(?s)<Transform .*</Transform>", "", "NTransformations=1"),
        (
            "dense_gauss",
            'Variable" Label="x0" Expression="x0"',
            'Variable" Label="y" Expression="y"',
            "'y'",
        ),
        ("multiclass_pca", r'(?s)NClass="3">.*?/>', 'NClass="2">', "3 outputs for 2 classes"),
    ],
    ids=lambda value: value[:24],
)
def test_a_bad_file_is_refused(name, pattern, replacement, message, tmp_path):
    damaged, count = re.subn(pattern, replacement, text_of(name), count=1)
    assert count
    (tmp_path / "m.xml").write_text(damaged)
    with pytest.raises(FormatError, match=message):
        lm.load(tmp_path / "m.xml")


def test_a_small_file_cannot_ask_for_huge_tables():
    extra = "".join(f'<Variable Expression="v{n}"/>' for n in range(20_000))
    text = text_of("selections").replace('NVar="4">', f'NVar="20004">{extra}')
    with pytest.raises(FormatError, match="numbers in transformations"):
        tmva.decode(text.replace('InputWidth="4"', 'InputWidth="20004"').encode())


@pytest.mark.filterwarnings("ignore:this TMVA model")
@pytest.mark.parametrize(
    "name", ["selections", "regression_uniform", "pool_bnorm", "stacked_cells"]
)
def test_a_mutated_file_is_refused_or_works(name):
    assert_mutants_are_refused_or_work(text_of(name), stored(name)[1][:1], name, 100)


def test_a_signal_that_is_class_0_is_refused():
    model, _ = arbitrary("dense", "binary")
    model.class_names = ("Signal", "Background")
    with pytest.raises(lm.LamellaError, match="probability of 'Background'"):
        check_exportable(model, "tmva")
