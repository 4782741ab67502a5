"""Writers of other frameworks' model files, for the tests and the fuzzers."""

import io
import json
import struct
import zipfile
from pathlib import Path

import numpy as np
import pytest
from onnx_support import runtime_answers

import lamella as lm

NNABLA = Path(__file__).parent / "data" / "nnabla"
_GOLDEN = Path(__file__).parent.parent.parent / "shared" / "golden"


def golden(*parts):
    """Other people's files, which are kept beside the repository."""
    if not (path := _GOLDEN.joinpath(*parts)).exists():
        pytest.skip(f"../shared/golden/{'/'.join(parts)} is not there")
    return path


def assert_trains_and_saves(model, x, folder):
    """It gives the same answers from a .lamella file, and a few steps lower a loss."""
    lm.save(model, folder / "copy.lamella")
    answers = model.predict(x)
    np.testing.assert_array_equal(lm.load(folder / "copy.lamella").predict(x), answers)
    if model.output_activation == "softmax":
        loss, targets = "cross_entropy", answers.argmin(1)
    else:
        loss, targets = "mse", model.predict(x, raw=True) + 1
    trainer = lm.Trainer(model, loss, lm.optim.Adam(1e-3))
    first, *_, last = [trainer.step(x, targets) for _ in range(5)]
    assert last < first


def through_onnx(model, x, folder):
    lm.save(model, folder / "copy.onnx")
    return runtime_answers(folder / "copy.onnx", x)[0]


def zipped(entries):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") as archive:
        for name, content in entries.items():
            archive.writestr(zipfile.ZipInfo(name), content)
    return stream.getvalue()


def unzipped(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def java_text(text):
    return struct.pack(">H", len(text)) + text.encode()


def nd4j(values, dtype="FLOAT", old=False, strides=None):
    values = np.atleast_2d(values)
    strides = strides or [values.shape[1], 1]
    header = [2, *values.shape, *strides, 0, 1, 99]
    mode, count, index = ("JAVACPP", ">i", "INT") if old else ("MIXED_DATA_TYPES", ">q", "LONG")
    kinds = {"INT": ">i4", "LONG": ">i8", "FLOAT": ">f4", "DOUBLE": ">f8", "HALF": ">f2"}
    return b"".join(
        java_text(mode)
        + struct.pack(count, np.size(numbers))
        + java_text(kind)
        + np.asarray(numbers, kinds[kind]).tobytes()
        for numbers, kind in ((header, index), (values, dtype))
    )


def typed(name, **fields):
    return {"@class": f"org.deeplearning4j.nn.conf.{name}", **fields}


def layer(name, activation="Identity", **fields):
    return typed(name, activationFn=typed(f"Activation{activation}"), **fields)


def before(name, **fields):
    keras = name in ("Reshape", "Permute", "KerasFlattenRnn")
    return typed(name + ("Preprocessor" if keras else "PreProcessor"), **fields)


def listed(*layers, preprocessors=None):
    return {
        "confs": [{"layer": item} for item in layers],
        "inputPreProcessors": preprocessors or {},
    }


def graph(inputs, outputs, **vertices):
    """Each vertex is (its JSON, *the names of its inputs)."""

    def wrapped(item):
        is_vertex = item["@class"].endswith("Vertex")
        return item if is_vertex else typed("LayerVertex", layerConf={"layer": item})

    return {
        "networkInputs": inputs,
        "networkOutputs": outputs,
        "vertices": {name: wrapped(item) for name, (item, *_) in vertices.items()},
        "vertexInputs": {name: sources for name, (_, *sources) in vertices.items()},
    }


def dl4j_entries(network, *parameters):
    """Parameters are stored as they ravel, so a matrix in Fortran's order is given transposed."""
    flat = np.concatenate([np.ravel(item) for item in (*parameters, [])])
    entries = {"configuration.json": json.dumps(network).encode()}
    return entries | ({"coefficients.bin": nd4j(flat)} if flat.size else {"noParams.marker": b""})


def load_dl4j(folder, network, *parameters, extra=None, **options):
    (folder / "model.zip").write_bytes(zipped(dl4j_entries(network, *parameters) | (extra or {})))
    return lm.load(folder / "model.zip", **options)


def normalizer(kind, *parts):
    return java_text("NORMALIZER") + struct.pack(">i", 1) + java_text(kind) + b"".join(parts)
