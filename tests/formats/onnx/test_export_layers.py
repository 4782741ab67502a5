"""Every layer and every ready-made net gives `predict`'s answers from onnxruntime.

The main suite takes a sample of them, and `make test-export` takes all.
"""

import os

import numpy as np
import onnx
import pytest
from nn.test_every_layer import CASES, built, inputs_for
from onnx_support import assert_agree, assert_predicts, exported, node_kinds, scattered_mask
from support import normal

import lamella as lm
from lamella import models, nn
from lamella.core.errors import ShapeError
from lamella.data import Dataset
from lamella.nn.transforms.fitting import fit_transforms

EVERY = 1 if os.environ.get("LAMELLA_ALL_SAMPLES") else 3
#: Their way with an empty collection is not that of their masks.
ALSO_WITHOUT_MASKS = ("dense per step", "global avg", "attention pool", "gru", "bidirectional")


@pytest.mark.parametrize(
    ("case", "masked"),
    [(case, bool(source.kind)) for case, (source, _) in CASES.items()][::EVERY]
    + [(case, False) for case in ALSO_WITHOUT_MASKS],
)
def test_every_layer(case, masked, tmp_path):
    model, source = built(case, "float32")[0], CASES[case][0]
    run = exported(model, tmp_path, mask=masked)
    for length in (19, 2, 1, 0) if None in source.shape else (19,):
        x = inputs_for(source, max(length, 1)).astype(np.float32)
        x = x if length else x[:, :, :0]
        masks = {"input_1": scattered_mask(len(x), x.shape[2], 3)} if masked else None
        try:
            assert_predicts(run, model, [x], masks)
        except ShapeError:  # It is too short for `predict`.
            assert length < 3


NETS = {
    "resnet": lambda: models.resnet(20, 3),
    "unet": lambda: models.unet((1, None, None), 2, width=2, depth=2),
    "cosmoflow": lambda: models.cosmoflow((1, 8, 8, 8), batch_norm=True),
    "vit": lambda: models.vit((1, 8, 8), 3, patch=4, width=8, heads=2, depth=1),
    "tcn": lambda: models.tcn(4, 2, width=4, levels=2),
    "deep_sets": lambda: models.deep_sets(4, 2, width=8, depth=2),
    "particle_net": lambda: models.particle_net(4, 2, coordinates=True, widths=(4,), k=3),
    "particle_transformer": lambda: models.particle_transformer(
        4, 2, four_vectors=(0, 1, 2), width=8, heads=2, depth=1
    ),
    "event_net": lambda: models.event_net(
        {"Jet": (3, None), "Muon": (3, None), "MET": (2,)},
        2,
        names={
            name: [f"{name}_{x}" for x in ("pt", "phi", "eta")[:n]] for name, n in SIZES.items()
        },
        width=8,
        pair_width=4,
        heads=2,
    ),
}
SIZES = {"Jet": 3, "Muon": 3, "MET": 2}


def batch_for(model, count, length):
    shapes = [item.data_shape for item in model.graph.inputs]
    lengths = [length // 2 if name == "Muon" else length for name in model.graph.input_names]
    return [
        abs(normal(count, *(n or own for n in shape), seed=slot)) + np.float32(0.1)
        for slot, (shape, own) in enumerate(zip(shapes, lengths, strict=True))
    ]


def test_no_net_is_left_out():
    assert {*models.__all__} - {*NETS} == {"load_weights", "resnet_names"}


@pytest.mark.parametrize("name", [*NETS][::-EVERY])
def test_every_net(name, tmp_path):
    model = NETS[name]()
    names, masked = model.graph.input_names, len(model.graph.inputs[0].shape) == 2
    data = Dataset(dict(zip(names, batch_for(model, 9, 8), strict=True)))
    fit_transforms(model, lambda: data.batches(9))
    for parameter in model.parameters():
        parameter.assign(parameter.numpy() + 0.02 * normal(*parameter.shape))
    run = exported(model, tmp_path, mask=masked)
    for count, length in [(1, 20), (6, 8)] + [(2, 1), (2, 0)] * (masked and name != "tcn"):
        inputs = batch_for(model, count, length)
        given = zip(names, inputs, strict=True)
        masks = {key: scattered_mask(count, x.shape[2]) for key, x in given if x.ndim == 3}
        assert_predicts(run, model, inputs, masks if masked else None)
    stored = {
        x.name: onnx.numpy_helper.to_array(x)
        for x in onnx.load(tmp_path / "net.onnx").graph.initializer
    }
    for key, weight in model.variables().items():
        if weight.requires_grad:
            assert_agree(stored[key], weight.numpy())


def test_the_nodes_are_the_usual_ones(tmp_path):
    image = nn.Sequential(
        nn.Input((3, None, None)),
        *(nn.Conv(4, 3, padding="same", stride=2), nn.BatchNorm(), nn.ReLU(), nn.MaxPool(2)),
        *(nn.GlobalAvgPool(), nn.Dense(4), nn.LayerNorm(), nn.Dense(2)),
    )
    image.output_activation = "softmax"
    exported(image, tmp_path)
    assert [*node_kinds(tmp_path).elements()] == [
        *("Conv", "BatchNormalization", "Relu", "MaxPool", "GlobalAveragePool", "Squeeze"),
        *("Gemm", "Gemm", "LayerNormalization", "Softmax"),
    ]
    steps = nn.Input((3, None), kind="sequence")
    exported(
        nn.Sequential(steps, nn.LSTM(2), nn.GRU(4), nn.TransformerBlock(2)), tmp_path, mask=True
    )
    kinds = node_kinds(tmp_path)
    assert [kinds[x] for x in ("LSTM", "GRU", "Softmax", "Erf", "LayerNormalization")] == [
        1,
        1,
        1,
        1,
        2,
    ]


def test_a_net_for_sets_takes_an_empty_event_without_masks(tmp_path):
    model = models.particle_transformer(3, 2, width=4, heads=2, depth=1)
    fit_transforms(model, lambda: Dataset(normal(9, 3, 4)).batches(9))
    run = exported(model, tmp_path, mask=False)
    for length in (0, 5):
        assert_predicts(run, model, [normal(1, 3, length)])
    assert isinstance(lm.load(tmp_path / "net.onnx"), nn.Model)
