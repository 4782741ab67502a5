"""`lamella convert`, and what all formats share."""

import io
import re
import subprocess
import sys
from pathlib import Path

import commands
import numpy as np
import pytest
from foreign_files import zipped
from support import TESTS

import lamella as lm
from lamella import formats, nn
from lamella.cli import convert
from lamella.core.atomic import write_all_atomically
from lamella.core.errors import FormatError
from lamella.formats.importing import Builder, Node
from lamella.formats.recognising import format_of

DATA = TESTS / "data"


@pytest.fixture(autouse=True)
def model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = nn.Sequential(nn.Input((2, 5, 4)), nn.Conv(2, 3), nn.Tanh(), nn.Dense(3))
    model.output_activation = "softmax"
    lm.save(model, "m.lamella")
    return model


def run(*arguments, status=0):
    return commands.run("convert", *arguments, status=status)


def difference(output):
    return float(re.search(r"largest difference: (\S+)", output)[1])


@pytest.mark.parametrize("suffix", ["lamella", "onnx", "xml", "prototext"])
def test_there_and_back(suffix):
    output = run("m.lamella", f"out.{suffix}")
    assert ("onnxruntime" if suffix == "onnx" else "read back") in output
    assert difference(output) < 1e-6
    assert difference(run(f"out.{suffix}", "back.lamella")) == 0


@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize("layer", [nn.Tanh, lambda: nn.LSTM(2)])
def test_tmva_gets_its_rows_in_its_own_order(layer, channels_last):
    first = nn.Input((4, 3), channels_last=channels_last)
    lm.save(nn.Sequential(first, layer(), nn.Flatten(), nn.Dense(2)), "steps.lamella")
    assert difference(run("steps.lamella", "steps.xml")) < 1e-6


def test_without_onnxruntime_the_file_is_read_back(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    assert "read back" in run("m.lamella", "out.onnx")


@pytest.mark.parametrize(("change", "expected"), [(0.25, 0.25), (np.nan, np.inf)])
def test_a_wrong_file_shows(change, expected, monkeypatch):
    right = convert._runtime_outputs
    monkeypatch.setattr(convert, "_runtime_outputs", lambda *given: [right(*given)[0] + change])
    assert difference(run("m.lamella", "out.onnx")) == expected


def test_the_random_input_suits_the_model():
    layers = [nn.Embedding(3, 2), nn.Conv(2, 100), nn.GlobalAvgPool()]
    lm.save(nn.Sequential(nn.Input((1, None)), *layers), "ids.lamella")
    assert difference(run("ids.lamella", "ids.onnx")) < 1e-6
    lm.save(nn.Sequential(nn.Input(3), nn.Log()), "log.lamella")
    assert difference(run("log.lamella", "log.onnx")) < 1e-6


def test_input_shape():
    run(DATA / "keras" / "lstm.onnx", "fixed.lamella", "--input-shape", "6,3")
    assert lm.load("fixed.lamella").input_shapes == ((6, 3),)
    assert "expected sizes" in run("m.lamella", "out.onnx", "--input-shape", "wide", status=2)


def test_the_folder_of_a_run_stands_for_its_model(model):
    Path("run").mkdir()
    lm.save(model, "run/model.lamella")
    assert difference(run("run", "out.lamella")) == 0


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("m.lamella out.pt", "must end in"),
        ("absent.onnx out.lamella", "cannot read"),
        ("m.lamella out.onnx --batch-axis 1", "batch_axis= does not apply to Lamella files"),
    ],
)
def test_mistakes(line, message):
    assert message in run(*line.split(), status=1)
    assert [path.name for path in Path().iterdir()] == ["m.lamella"]


@pytest.mark.parametrize(
    ("content", "name"),
    [
        (b"trainer {\n}", "lbann"),  # Its brace is where a Lamella file has one.
        (b"# a comment {\n" * 999 + b"model {", "lbann"),
        (b"\xef\xbb\xbf\n<?xml", "tmva"),
        (b'\x08\x12\0\0\0\0\0\0{"', "native"),  # Its length starts as an ONNX file does.
        (b' <\0\0\0\0\0\0{"', "native"),
        (b"\x08\x08\x12\x07pytorch", "onnx"),
        (zipped({"configuration.json": ""}), "dl4j"),
        (zipped({"network.nntxt": ""}), "nnabla"),
    ],
    ids=range(8),
)
def test_formats_are_told_by_content(content, name):
    assert format_of(io.BytesIO(content)) == name


def test_a_pytorch_file_gets_the_remedy():
    Path("net.pt").write_bytes(zipped({"net/data.pkl": ""}))
    with pytest.raises(FormatError, match="export the model to ONNX"):
        lm.load("net.pt")


def test_no_foreign_format_is_imported_until_it_is_used():
    code = "import sys, lamella.cli; print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    )
    assert not {"onnx", "lamella.formats.onnx", "lamella.formats.dl4j"} & set(loaded.stdout.split())


def test_no_file_is_replaced_unless_all_can_be_written():
    Path("first").write_bytes(b"old")
    with pytest.raises(lm.LamellaError, match="cannot write"):
        write_all_atomically({Path("first"): b"new", Path("absent/second"): b""})
    assert Path("first").read_bytes() == b"old"
    assert sorted(path.name for path in Path().iterdir()) == ["first", "m.lamella"]


def test_only_whole_models_and_known_targets_are_exported(model):
    with pytest.raises(lm.LamellaError, match="whole models"):
        lm.save(nn.ReLU(), "layer.onnx")
    with pytest.raises(lm.LamellaError, match="target must be one of"):
        formats.check_exportable(model, "native")


def test_loading_leaves_the_random_numbers_alone(model):
    def weights(between):
        lm.seed(3)
        between()
        return nn.Sequential(nn.Input(2), nn.Dense(2)).state()["dense_1.weight"].tolist()

    lm.save(model, "m.onnx")
    assert weights(lambda: lm.load("m.onnx")) == weights(lambda: None)


@pytest.mark.parametrize(
    ("stored", "message"), [({}, "pass the limit"), ({"bias": np.ones(3)}, "has 3 numbers")]
)
def test_weights_are_vetted_before_they_are_allocated(stored, message):
    converters = {"dense": lambda builder, node, x: builder.add(nn.Dense(2**29), x, **stored)}
    with pytest.raises(FormatError, match=message):
        Builder({"x": nn.Input(2**29)}).convert([Node("wide", "dense", ["x"])], converters)


def test_huge_samples_are_written_but_not_run(monkeypatch):
    lm.save(nn.Sequential(nn.Input(2**29), nn.ReLU()), "huge.lamella")
    assert "written but not compared" in run("huge.lamella", "copy.lamella", status=1)
    monkeypatch.setattr(convert, "_MOST_BATCH_CELLS", 100)
    assert "2 random samples" in run("m.lamella", "copy.lamella")


@pytest.mark.parametrize("suffix", ["onnx", "xml", "prototext"])
def test_an_output_of_one_number_without_an_axis(suffix):
    model = nn.Sequential(nn.Input(3), nn.Dense(1), nn.Reshape(()))
    model.output_activation = "sigmoid"
    lm.save(model, "m.lamella")
    assert difference(run("m.lamella", f"out.{suffix}")) < 1e-6
