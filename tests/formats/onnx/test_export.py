"""Exports pass ONNX's checker, agree with onnxruntime, and load again with the same answers."""

import json

import numpy as np
import onnx
import pytest
from onnx_support import assert_agree, layer_types, runner, runtime_answers, without_description
from support import normal

import lamella as lm
from lamella import formats, nn
from lamella.nn.transforms.base import Transform

FREE = None


def row(shape, *layers, **options):
    return lambda: nn.Sequential(nn.Input(shape, **options), *layers)


def steps(shape, *layers):
    return row(shape, *layers, kind="sequence")


def merge(layer, gate):
    def make():
        x = nn.Input((3, FREE))
        return nn.Model(x, layer(nn.Conv(3, 1)(x), gate()(nn.Softplus()(x))))

    return make


def nested():
    block = nn.Sequential(nn.Input((FREE, 3), channels_last=True), nn.Conv(2, 2), nn.Tanh())
    x = nn.Input((4, 3))
    return nn.Model(x, nn.Dense(2)(nn.Concat()(block(x), block(nn.ReLU()(x)))))


def several():
    image, table = nn.Input((2, 4, 4), name="image"), nn.Input(3, name="table")
    joined = nn.Concat()(nn.GlobalAvgPool()(image), table)
    ends = [nn.Dense(3, name="kind")(joined), nn.Dense(1, name="energy")(joined), table]
    model = nn.Model([image, table], ends)
    model.output_activation = {"kind": "softmax", "energy": "sigmoid", "table": None}
    return model


def built_by_a_call(*layers):
    model = nn.Sequential(*layers)
    model.predict(normal(2, 2, 7))
    return model


MERGES = [nn.BroadcastAdd, nn.Subtract, nn.Multiply, nn.Divide, nn.Average, nn.Maximum, nn.Minimum]
TRANSFORMS = [nn.Standardize, nn.MinMax, nn.Decorrelate, nn.PCA, nn.Gaussianize, nn.Uniformize]
WINDOWS = {
    "same, strided": {"stride": 2, "padding": "same"},
    "same, long stride": {"stride": (4, 3), "padding": "same"},
    "causal": {"padding": "causal", "stride": (1, 2)},
    "uneven": {"padding": ((1, 2), (0, 1)), "stride": 2},
}

CASES = {
    **{f"{kind.__name__} of a vector": merge(kind(), nn.GlobalMaxPool) for kind in MERGES},
    **{kind.__name__: row(3, kind(), nn.Dense(2)) for kind in TRANSFORMS},
    **{f"{kind.__name__} of steps": row((3, FREE), kind(columns=[0, 2])) for kind in TRANSFORMS},
    **{
        f"{kind.__name__} undone": row(3, nn.Sigmoid(), nn.TargetScale(kind()))
        for kind in TRANSFORMS
    },
    **{
        f"{kind.__name__}, {name}, {shape}": row(shape, kind(*size, **options))
        for name, options in WINDOWS.items()
        for kind, size in ((nn.Conv, (2, 3)), (nn.ConvTranspose, (2, 3)), (nn.MaxPool, (3,)))
        for shape in ((2, 7, 8), (2, FREE, FREE))
    },
    **{
        f"{mode} padding, {shape}": row(
            shape,
            nn.Conv(2, 3, padding="same", stride=2, dilation=2, padding_mode=mode),
            nn.Pad(((1, 2),), mode),
        )
        for mode in ("zeros", "reflect", "circular", "replicate")
        for shape in ((2, 9), (2, FREE))
    },
    **{
        f"average, {options}, {shape}, {counts}": row(
            shape, nn.AvgPool(3, stride=2, count_padding=counts, **options)
        )
        for options in ({"padding": "same"}, {"padding": 1, "ceil_mode": True})
        for shape in ((2, 7, 8), (2, FREE))
        for counts in (False, True)
    },
    **{
        f"{kind.__name__}, {options}": steps((3, FREE), kind(4, **options))
        for kind in (nn.RNN, nn.LSTM, nn.GRU)
        for options in (
            {},
            {"reverse": True, "bias": False},
            {"activation": "identity"},
            {"activation": "abs"},
            {"activation": ("elu", 0.5)},
            {"activation": "softsign"},
        )
    },
    **{
        f"Bidirectional, {how}, {last}": steps(
            (3, FREE), nn.Bidirectional(nn.GRU(2), how, last_step=last)
        )
        for how, last in (("concat", True), ("sum", False), ("multiply", True), ("average", False))
    },
    **{
        f"Upsample, {options}, {shape}": row(shape, nn.Upsample(**options))
        for shape in ((2, 5, 6), (2, FREE, FREE))
        for options in (
            {"scale": (2, 3)},
            {"scale": 1.5},
            {"scale": 2, "mode": "linear"},
            {"scale": 0.75, "mode": "linear"},
            {"scale": 2, "mode": "linear", "align_corners": True},
            {"size": (7, 4), "mode": "linear"},
            {"size": (8, 4)},
            {"scale": 1.1},
        )
    },
    "settings of activations": row(
        (2, 3),
        *(nn.LeakyReLU(0.3), nn.ELU(0.7), nn.GELU(True), nn.Rescale(2, offset=-0.1), nn.Clip(-0.2)),
        *(nn.PReLU(axis=(1, 2)), nn.PReLU(axis=()), nn.Affine([1.0, 2, 3], [[1.0], [2]])),
        *(nn.Clip(None, 3), nn.Softmax(-1), nn.Dropout(1)),
    ),
    "powers": row(4, nn.Softplus(), nn.Sqrt(), nn.Power(-1.5), nn.Log()),
    "logs": row(3, nn.LogTransform(9, columns=[1]), nn.Tanh(), nn.TargetScale("log")),
    "ceil mode past the end": row((1, 5, 6), nn.MaxPool(2, padding=1, ceil_mode=True)),
    "ceil mode, free": row((1, FREE), nn.MaxPool(2, padding=1, ceil_mode=True)),
    "groups": row((4, 3, 4, 5), nn.Conv(6, 2, groups=2, bias=False, padding="strict")),
    "output padding": row((2, FREE), nn.ConvTranspose(4, 3, stride=3, output_padding=2, groups=2)),
    "padding past the size": row((2, 3), nn.Pad(4, "reflect"), nn.Pad(12, "circular")),
    "cuts": row(
        (4, FREE, 6),
        *(nn.Pad(1, value=2), nn.Crop(((1, 0), (2, 1))), nn.Slice(1, 1, 3)),
        nn.CheckLength(2, least=2),
        *(nn.Slice(2, None, None, -2), nn.Slice(-1, -4)),
    ),
    "reductions": row(
        (2, 3, FREE, 2),
        *(nn.Reduce("min", 4, True), nn.Reduce("sum", 1), nn.Reduce("mean"), nn.Reduce("max")),
    ),
    "batch norms": row(
        (2, 3, 4), nn.BatchNorm(), nn.BatchNorm(axis=(1, 3)), nn.Dense(3), nn.BatchNorm()
    ),
    "group norms": row((4, FREE, FREE), nn.GroupNorm(2), nn.GroupNorm(None, affine=False)),
    "group norm of a vector": row(6, nn.GroupNorm(2, bias=False)),
    "layer norms": row((4, FREE, 3), nn.LayerNorm((1, 3)), nn.LayerNorm(2, affine=False)),
    "local response": row((6, 3, 3), nn.LocalResponseNorm(3, alpha=0.5)),
    "local response, even": row((6, FREE), nn.LocalResponseNorm(4, alpha=0.5, k=2)),
    "embedding": row((1, FREE), nn.Embedding(9, 3), nn.LSTM(2), nn.LastStep()),
    "embedding of one id": row(1, nn.Embedding(9, 3)),
    "peepholes": steps(
        (3, FREE),
        nn.LSTM(4, peepholes=True, gate_activation="hard_sigmoid", cell_activation="softsign"),
        nn.LSTM(2, peepholes=True, bias=False, activation=("leaky_relu", 0.1)),
    ),
    "reset before": steps((3, FREE), nn.GRU(4, reset_after=False, gate_activation="hard_sigmoid")),
    "last of both directions": steps((3, FREE), nn.Bidirectional(nn.LSTM(2)), nn.LastStep()),
    "last in reverse": steps((3, FREE), nn.RNN(2, reverse=True), nn.LastStep()),
    "dense by step": steps((3, FREE), nn.Dense(4), nn.Dense(2, bias=False)),
    "channels last": row((5, FREE, 3), nn.Conv(2, 3), channels_last=True),
    "flat": row((4, 4, 2), nn.Conv(2, 3), nn.CnnToFeedForward(), channels_last=True, flat=True),
    "volume": row(
        24,
        *(nn.FeedForwardToCnn3D((2, 2, 3, 2)), nn.Permute((2, 4, 1, 3))),
        *(nn.Cnn3DToFeedForward(channels_last=True), nn.Preprocessor(), nn.Reshape((2, -1))),
        nn.KerasFlattenRnn(),
    ),
    "free reshape": row((2, FREE, 3), nn.Reshape((2, -1)), nn.Conv(2, 2)),
    "rows and back": steps(
        (3, FREE), nn.RnnToFeedForward(), nn.Dense(4), nn.BatchNorm(), nn.FeedForwardToRnn()
    ),
    "one step": row(3, nn.FeedForwardToRnn(), nn.GRU(2)),
    "images in time": steps((2, FREE, 4, 4), nn.Conv(3, 3), nn.MaxPool(2), nn.LSTM(2)),
    "free images in time": steps((2, FREE, FREE), nn.RnnToCnn(), nn.Conv(3, 3)),
    "composed": steps(
        (8, FREE),
        nn.Composable(nn.RnnToFeedForward(), nn.FeedForwardToCnn((2, 2, 2))),
        *(nn.Conv(3, 2), nn.Composable(nn.Preprocessor(), nn.CnnToRnn())),
    ),
    "time distributed": steps(
        (2, FREE, 4),
        nn.TimeDistributed(nn.Sequential(nn.Conv(3, 2), nn.ReLU())),
        nn.TimeDistributed(nn.Dense(2)),
    ),
    "nested and shared": nested,
    "several inputs and outputs": several,
    "lengths left open": lambda: built_by_a_call(nn.Conv(2, 3), nn.GlobalAvgPool()),
    "lengths pinned by a flatten": lambda: built_by_a_call(nn.Conv(2, 3), nn.Dense(2)),
}
#: The reader has no layers for the nodes of these, and loads them only from their description.
ONLY_DESCRIBED = (
    *(f"{{'padding': 1, 'ceil_mode': True}}, {shape}, True" for shape in ((2, 7, 8), (2, FREE))),
    *(f"Upsample, {options}, (2, None" for options in ({"size": (8, 4)}, {"scale": 1.1})),
)


def samples(model, count, length):
    arrays = [
        normal(count, *(extent or length + axis for axis, extent in enumerate(item.data_shape)))
        for item in model.graph.inputs
    ]
    return [abs(x) * 3 // 1 % 9 for x in arrays] if "Embedding" in layer_types(model) else arrays


def answers(model, inputs):
    result = model.predict(inputs if len(inputs) > 1 else inputs[0])
    return list(result.values()) if isinstance(result, dict) else [result]


def trained(model):
    """With no weight or statistic at the value that it starts from."""
    for _, layer in model.walk():
        if isinstance(layer, Transform):
            features = len(layer.chosen)
            layer.fit(np.exp(normal(300, features) @ normal(features, features) / 4))
            continue
        for name, variable in layer.own_variables().items():
            if variable.dtype.kind == "f":
                noise = 0.3 * normal(*variable.shape, seed=len(name))
                variable.assign(variable.numpy() + (abs(noise) if "variance" in name else noise))
    return model


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.onnx"


@pytest.mark.parametrize("name", CASES)
def test_export_and_back(name, path):
    model = trained(CASES[name]())
    lm.save(model, path)
    onnx.checker.check_model(path, full_check=True)
    again, run = lm.load(path), runner(path)
    assert layer_types(again) == layer_types(model)
    for count, length in ((1, 11), (6, 14)):
        inputs = samples(model, count, length)
        expected = answers(model, inputs)
        for found in (run(*inputs), answers(again, inputs)):
            for actual, wanted in zip(found, expected, strict=True):
                assert_agree(actual, wanted)
    if not any(word in name for word in ONLY_DESCRIBED):
        from_nodes = lm.load(without_description(path))
        for actual, wanted in zip(answers(from_nodes, inputs), expected, strict=True):
            assert_agree(actual, wanted)


def test_names_and_free_axes(path):
    model = nn.Sequential(
        nn.Input((2, None), name="hits"), nn.GlobalAvgPool(), nn.Dense(2, name="tag")
    )
    model.feature_names, model.class_names = {"hits": ["pt", "eta"]}, ("signal", "noise")
    model.output_activation = "softmax"
    lm.save(model, path)
    proto, again = onnx.load(path), lm.load(path)
    dims = proto.graph.input[0].type.tensor_type.shape.dim
    assert [dim.dim_param or dim.dim_value for dim in dims] == ["batch", 2, "hits_length_2"]
    assert [proto.graph.input[0].name, proto.graph.output[0].name] == ["hits", "tag"]
    metadata = {item.key: json.loads(item.value) for item in proto.metadata_props}
    assert metadata == {"feature_names": model.feature_names, "class_names": ["signal", "noise"]}
    assert (again.feature_names, again.class_names) == (model.feature_names, model.class_names)
    assert again.output_activation == "softmax"
    assert_agree(again.predict(x := normal(2, 2, 5), raw=True), model.predict(x, raw=True))


def test_several_outputs_keep_their_names(path):
    lm.save(several(), path)
    assert [item.name for item in onnx.load(path).graph.output] == [
        "kind",
        "energy",
        "table:output",
    ]
    assert lm.load(path).output_activation == several().output_activation


def test_a_sample_at_its_own_length_gives_what_the_mask_gives(path):
    model = steps(
        (2, FREE), nn.Conv(3, 3, padding="same"), nn.Bidirectional(nn.GRU(2)), nn.LastStep()
    )()
    lm.save(model, path)
    x, lengths = normal(2, 2, 6), np.array([4, 6])
    masked = model.predict(x, mask=np.arange(6) < lengths[:, None])
    for n, length in enumerate(lengths):
        assert_agree(runtime_answers(path, x[n : n + 1, :, :length])[0][0], masked[n])


def test_shared_weights_are_stored_once_and_stay_shared(path):
    lm.save(model := nested(), path)
    assert sum(item.name.endswith(".weight") for item in onnx.load(path).graph.initializer) == 2
    assert len(lm.load(path).parameters()) == len(model.parameters())


@pytest.mark.parametrize("kind", TRANSFORMS)
def test_transforms_take_raw_values_and_come_back_as_themselves(kind, path):
    x = np.round(normal(200, 3) * [1, 1e-3, 1]) + normal(200, 3) * [0, 1e-3, 1] + [0, 0, 1e4]
    model = nn.Sequential(nn.Input(3), kind().fit(x))
    lm.save(model, path)
    x = np.vstack([x, [[-1e9, 1e9, 1e4], [np.nan, 0, 1e4]]]).astype(np.float32)
    assert_agree(runtime_answers(path, x)[0], model.predict(x))
    assert layer_types(lm.load(path)) == [kind.__name__]


def test_external_data(path):
    model = row(40, nn.Dense(30), nn.Reshape((5, 6)))()
    lm.save(model, path, external_data=True)
    assert path.stat().st_size < 2000 < path.with_name("model.onnx.data").stat().st_size
    onnx.checker.check_model(path, full_check=True)
    x = normal(2, 40)
    assert_agree(runtime_answers(path, x)[0], model.predict(x))
    assert_agree(lm.load(path).predict(x), model.predict(x))


def test_a_float64_model_is_written_in_float32(path):
    model = row((2, 5), nn.Conv(2, 3))().astype("float64")
    lm.save(model, path)
    assert_agree(runtime_answers(path, x := normal(2, 2, 5))[0], model.predict(x))


@pytest.mark.parametrize(
    ("make", "settings"),
    [
        (lambda: nn.Rescale(0.5), {"scale": 2, "offset": 1}),
        (nn.LeakyReLU, {"slope": 2}),
        (nn.HardSigmoid, {"slope": 1, "offset": 0}),
        (nn.BatchNorm, {"momentum": 1, "eps": 1}),
        (lambda: nn.LocalResponseNorm(2), {"k": 2, "beta": 1}),
    ],
)
def test_settings_that_were_changed_to_whole_numbers(make, settings, path):
    model = nn.Sequential(nn.Input((2, 5)), make())
    for name, value in settings.items():
        setattr(model[0], name, value)
    lm.save(model, path)
    assert_agree(runtime_answers(path, x := normal(2, 2, 5))[0], model.predict(x))


def test_an_unfitted_model_passes_the_check_but_is_not_written(path):
    layers = [kind() for kind in TRANSFORMS]
    model = row(3, *layers, nn.TargetScale([nn.PCA(), nn.Gaussianize()]))()
    formats.check_exportable(model, "onnx")
    with pytest.raises(lm.LamellaError, match="'standardize_1' .* not fitted"):
        lm.save(model, path)


def test_a_file_whose_graph_was_changed_is_read_from_its_nodes(path):
    model = row(3, nn.Dense(2), nn.Dropout(), nn.ReLU())()
    model.metadata |= {"source": "data.root", "not JSON": object()}
    lm.save(model, path)
    assert (layer_types(again := lm.load(path)), again.metadata) == (layer_types(model), {})
    with pytest.raises(lm.LamellaError, match=r"\(4,\)"):
        lm.load(path, input_shape=4)
    proto = onnx.load(path)
    proto.graph.node[-1].op_type = "Tanh"
    onnx.save(proto, path)
    assert layer_types(lm.load(path)) == ["Dense", "Tanh"]
