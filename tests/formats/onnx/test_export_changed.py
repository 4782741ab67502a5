"""A written file loads with the answers of its nodes, also after another program has changed it."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx_support import assert_agree, layer_types, runtime_answers, without_description
from support import normal

import lamella as lm
from lamella import models, nn

DATA = np.exp(normal(200, 4) / 2)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "net.onnx"


def optimized(path):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = str(result := path.with_stem("optimized"))
    onnxruntime.InferenceSession(str(path), options)
    return result


def extracted(path, start="x"):
    end = onnx.load(path).graph.output[0].name
    onnx.utils.extract_model(path, result := path.with_stem("part"), [start], [end])
    return result


def assert_loads_as_it_runs(path, x):
    assert_agree((model := lm.load(path)).predict(x), runtime_answers(path, x)[0])
    return layer_types(model)


@pytest.mark.parametrize(
    "kind",
    [nn.Standardize, nn.LogTransform, nn.PCA, nn.Gaussianize, nn.RobustScale, nn.Impute],
)
@pytest.mark.parametrize("shape", [(4,), (2, 2)])
def test_transforms_come_back_as_themselves(kind, shape, path):
    ends = nn.Dense(4), nn.Tanh(), nn.TargetScale("log").fit(DATA)
    model = nn.Sequential(nn.Input(shape, name="x"), nn.Flatten(), kind().fit(DATA), *ends)
    lm.save(model, path)
    for changed in (optimized(path), extracted(path)):
        kinds = assert_loads_as_it_runs(changed, DATA.reshape(-1, *shape))
        assert kinds[-4:] == layer_types(model)[-4:]


def test_a_transform_that_is_called_twice(path):
    x, scale = nn.Input((4, None), name="x"), nn.Uniformize().fit(DATA)
    lm.save(nn.Model(x, scale(scale(x))), path)
    assert assert_loads_as_it_runs(extracted(path), normal(2, 4, 3)) == ["Uniformize"] * 2


def test_a_transform_that_was_changed_or_cut_is_read_from_its_nodes(path):
    lm.save(nn.Sequential(nn.Input(4, name="x"), nn.Standardize().fit(DATA)), path)
    proto = onnx.load(path)
    inner = next(item.output[0] for item in proto.graph.node if item.op_type == "Sub")
    assert_loads_as_it_runs(extracted(path, inner), DATA.astype(np.float64))
    first = proto.graph.initializer[0]
    first.raw_data = (onnx.numpy_helper.to_array(first) + 1).tobytes()
    onnx.save(proto, path)
    assert_loads_as_it_runs(path, DATA)


def test_the_checks_of_lengths_are_read_from_their_nodes(path):
    lm.save(model := models.unet((1, None), 2, width=2, depth=2), path)
    again = lm.load(without_description(path))
    assert_agree(again.predict(x := normal(2, 1, 12)), model.predict(x))
    with pytest.raises(lm.LamellaError, match="multiples of 4"):
        again.predict(normal(2, 1, 14))


def test_the_description_of_another_model_is_not_believed(path):
    protos = []
    for activation in (nn.ReLU(), nn.Tanh()):
        lm.save(nn.Sequential(nn.Input(4), activation), path)
        protos.append(onnx.load(path))
    other, own = (proto.graph.doc_string.split() for proto in protos)
    protos[1].graph.doc_string = " ".join([*own[:2], other[2]])
    onnx.save(protos[1], path)
    assert assert_loads_as_it_runs(path, DATA) == ["Tanh"]


def test_a_layer_whose_forward_was_replaced_is_not_described(path):
    model = nn.Sequential(nn.Input(4), layer := nn.ReLU())
    layer.forward = lambda x: x * 3
    lm.save(model, path)
    assert_loads_as_it_runs(path, normal(2, 4))


@pytest.mark.parametrize("mode", ["reflect", "circular"])
def test_padding_of_a_free_length_is_a_pad_unless_that_is_too_short(mode, path):
    conv = nn.Conv(2, 7, padding="same", padding_mode=mode)
    lm.save(model := nn.Sequential(nn.Input((2, None, None), name="x"), conv), path)
    for lengths in ((1, 9), (9, 2), (3, 3), (4, 4), (8, 9)):
        assert_agree(runtime_answers(path, x := normal(2, 2, *lengths))[0], model.predict(x))
    assert assert_loads_as_it_runs(optimized(path), x)[-1] == "Conv"
