"""Targets, seeds and mutations, which test_mutations.py and `python -m fuzz` share.

A target takes any bytes. Loading them must give a LamellaError, or a model that can be saved and
that predicts or says why not. Checksums would stop nearly every mutation at the door, so the
targets for zips and .lamella files take the content, and pack it themselves.
"""

import gzip
import json
import math
import re
import struct
import warnings
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import safetensors.numpy
from foreign_files import (
    NNABLA,
    before,
    dl4j_entries,
    graph,
    layer,
    listed,
    nd4j,
    normalizer,
    typed,
    unzipped,
    zipped,
)
from onnx_support import made, node

import lamella as lm
from lamella import nn
from lamella.formats.native import container

#: Stands in for the limit on elements, so that a file at the limit takes no time.
FEW_ELEMENTS = 2**16

_SEPARATOR = b"\n=== entry ===\n"
_TOKEN = re.compile(rb'-?\d+(?:\.\d+)?|"[^"\n]{0,60}"|[A-Za-z_]\w*')
_NUMBERS = b"0 -1 1 2 3 7 64 0.5 1e39 -1e999 65536 2147483648 9223372036854775807".split()
_VALUES = b'null true false NaN "" [] {} [1] "x"'.split()


class Target(NamedTuple):
    #: From a folder to the contents to start from.
    seeds: Callable
    #: From a content to the bytes of a file.
    packed: Callable = bytes


def exercise(target, content, folder):
    """Gives the model, or the refusal."""
    (folder / "model").write_bytes(target.packed(content))
    with warnings.catch_warnings(action="ignore"):
        try:
            model = lm.load(folder / "model")
        except lm.LamellaError as error:
            return error
        with suppress(lm.LamellaError):
            _use(model, folder)
    return model


def _use(model, folder):
    lm.save(model, folder / "copy.lamella")
    if not isinstance(model, nn.Model):
        return
    symbols = [*model.graph.inputs, *model.graph.calls]
    if all(math.prod(n or 8 for n in item.shape) <= FEW_ELEMENTS for item in symbols):
        shapes = dict(zip(model.graph.input_names, model.input_shapes, strict=True))
        model.predict(
            {name: np.ones([2, *(n or 8 for n in size)]) for name, size in shapes.items()}
        )


def mutated(content, random):
    """One change, which more often than not leaves a text parsable. `random` is a `Random`."""
    tokens = list(_TOKEN.finditer(content))
    start = random.randrange(len(content) + 1)
    end, choice = start + random.choice([1, 1, 4, 30, 300]), random.random()
    if choice < 0.7 and tokens:
        token = random.choice(tokens)
        start, end = token.span()
        if choice < 0.1:
            new = random.choice(_VALUES)
        elif token[0][-1:].isdigit():
            new = random.choice(_NUMBERS)
        else:
            alike = [item[0] for item in tokens if (item[0][0] == 34) == (token[0][0] == 34)]
            new = random.choice(alike)
    elif choice < 0.85:
        new, end = random.randbytes(1), start + 1
    else:
        new = random.choice([b"", content[start:end] * 2])
    return content[:start] + new + content[end:]


def _joined(entries):
    return _SEPARATOR.join(name.encode() + b"\n" + content for name, content in entries.items())


def _as_zip(content):
    parts = (part.partition(b"\n") for part in content.split(_SEPARATOR)[:20])
    names = ((re.sub(rb"[^ -~]", b"", name[:80]).decode(), body) for name, _, body in parts)
    return zipped({name: body for name, body in names if name})


def _as_lamella(content):
    """The graph's JSON, and then the tensors as safetensors has them."""
    text, _, rest = content.partition(_SEPARATOR)
    try:
        tensors, blank = safetensors.numpy.load(rest), text.decode()
    except Exception:
        return rest
    signed = blank.replace("0" * 64, container._checksum(blank, tensors), 1)
    return safetensors.numpy.save(tensors, {"lamella": signed})


def _nets():
    x = nn.Input((2, 6, 6))
    y = nn.BatchNorm()(nn.Conv(2, 3, padding=1)(x))
    y = nn.Concat()(nn.Add()(x, y), nn.Slice(1, 0, 1)(nn.ConvTranspose(2, 1)(nn.Tanh()(y))))
    image = nn.Model(x, nn.Dense(2)(nn.Dropout(0.1)(nn.AvgPool(2)(nn.MaxPool(2)(y)))))
    image.output_activation = "softmax"
    steps = nn.Input((2, None), kind="sequence")
    return image, nn.Sequential(steps, nn.Bidirectional(nn.LSTM(2)), nn.GRU(2), nn.LastStep())


def _saved(folder, suffix, nets, **options):
    contents = []
    for net in nets:
        lm.save(net, folder / f"seed{suffix}", **options)
        contents.append((folder / f"seed{suffix}").read_bytes())
    return contents


def _lamella_seeds(folder):
    seeds = []
    converted = lm.load(NNABLA.with_name("version_1_from_torch.lamella"))
    for content in _saved(folder, ".lamella", [*_nets(), converted]):
        header = json.loads(content[8 : 8 + struct.unpack("<Q", content[:8])[0]])
        text = re.sub("[0-9a-f]{64}", "0" * 64, header["__metadata__"]["lamella"], count=1)
        seeds.append(
            text.encode() + _SEPARATOR + safetensors.numpy.save(safetensors.numpy.load(content))
        )
    return seeds


def _nnabla_seeds(folder):
    paths = [NNABLA / name / "model.nnp" for name in ("mlp", "deconv", "pooling")]
    return [_joined(unzipped(path)) for path in (*paths, NNABLA / "branches" / "binary.nnp")]


def _dl4j_seeds(folder):
    window = {"kernelSize": [2, 2], "stride": [1, 1], "padding": [0, 0], "convolutionMode": "Same"}
    image = listed(
        layer("SeparableConvolution2D", "ReLU", nin=1, nout=2, depthMultiplier=1, **window),
        typed("FrozenLayer", layer=layer("BatchNormalization", nin=2, nout=2, useLogStd=True)),
        typed("SubsamplingLayer", poolingType="PNORM", pnorm=2, **window),
        typed("ZeroPaddingLayer", padding=[1, 0, 0, 1]),
        {"output": {"nin": 18, "nout": 1, "activationFunction": "sigmoid", "dropOut": 0.5}},
        preprocessors={"4": before("CnnToFeedForward", numChannels=2, inputHeight=3, inputWidth=3)},
    )
    cell = layer("GravesLSTM", "TanH", nin=2, nout=1, rnnDataFormat="NWC")
    steps = graph(
        ["x"],
        ["y"],
        a=(typed("Bidirectional", fwd=cell, bwd=cell, mode="ADD"), "x"),
        b=(typed("MergeVertex", mergeAxis=2), "x", "a"),
        c=(typed("GlobalPoolingLayer", poolingType="SUM", poolingDimensions=[1]), "b"),
        y=(layer("OutputLayer", "Softmax", nin=3, nout=2, hasLayerNorm=True), "c"),
    )
    scaling = {"normalizer.bin": normalizer("STANDARDIZE", b"\0", nd4j([1, 2]), nd4j([3, 4]))}
    return [
        _joined(dl4j_entries(image, np.ones(35))),
        _joined(dl4j_entries(steps, np.ones(48)) | scaling),
    ]


def _lbann_seeds(folder):
    older = b"""# Shapes of one sample: [1, 4]
    model { mini_batch_size: 2 layer { name: "d" children: "x t" input {} }
    layer { name: "x" split {} } layer { name: "t" split {} }
    layer { name: "c" parents: "x" weights: "k" parallel_strategy { depth_groups: 2 }
      convolution { num_dims: 1 num_output_channels: 2 conv_dims_i: 1 conv_strides_i: 1 } }
    layer { name: "f" parents: "c" hint_layer: "x" fully_connected { transpose: true } }
    layer { name: "l" parents: "f t" mean_squared_error {} }
    weights { name: "k" uniform_initializer { min: -1 max: 1 } }
    objective_function { layer_term { layer: "l" } l2_weight_regularization { weights: "k" } } }"""
    net, optimizer = _nets()[:1], lm.optim.SGD(0.1)
    tied = b"""# Shapes of one sample: [3]
    model { weights { name: "w" } layer { name: "x" input { data_field: "samples" } }
    layer { name: "a" parents: "x" weights: "w" fully_connected { num_neurons: 2 } }
    layer { name: "b" parents: "a" weights: "w" fully_connected { transpose: true } } }"""
    return [older, tied, *_saved(folder, ".prototext", net, weights=None, optimizer=optimizer)]


def _tmva_seeds(folder):
    paths = sorted(NNABLA.with_name("tmva").glob("*/*.xml"), key=lambda path: path.stat().st_size)
    seeds = [path.read_bytes() for path in paths[:6]]
    perceptrons = NNABLA.with_name("tmva_perceptrons")
    for name in ("mlp_multiclass", "mlp_bayesian", "mlp_5_28", "dnn_6_12_regression"):
        seeds.append((perceptrons / name / "model.weights.xml").read_bytes())
    declared = seeds[0].replace(b"?>", b' encoding="ISO-8859-1"?>', 1)
    return [*seeds, gzip.compress(seeds[0], mtime=0), declared, seeds[0].decode().encode("utf-16")]


def _onnx_seeds(folder):
    """The last is out of order, has a layer twice, and is right for even lengths from 4 alone."""
    nodes = [
        node("Resize", "again - - shape", mode="linear"),
        node("PRelu", "small slope", "once"),
        node("PRelu", "once equal", "again"),
        node("MaxPool", "x", "small", kernel_shape=[2], strides=[2]),
        node("Identity", "slope", "equal"),
        node("Max", "given least", "shape"),
        node("Shape", "x", "given"),
    ]
    proto = made(nodes, ["batch", 2, "length"], slope=[0.5], least=[1, 1, 4])
    proto.producer_name = "pytorch"
    proto.graph.node[1].metadata_props.add(key="pkg.torch.onnx.fx_node", value="(%x, %p_slope)")
    return [*_saved(folder, ".onnx", _nets()), proto.SerializeToString()]


TARGETS = {
    "lamella": Target(_lamella_seeds, _as_lamella),
    "onnx": Target(_onnx_seeds),
    "tmva": Target(_tmva_seeds),
    "nnabla": Target(_nnabla_seeds, _as_zip),
    "dl4j": Target(_dl4j_seeds, _as_zip),
    "lbann": Target(_lbann_seeds),
    "zip": Target(lambda folder: [_as_zip(seed) for seed in _dl4j_seeds(folder)]),
}
