"""Reading ONNX: Keras's files, and graphs made by hand that onnxruntime judges."""

import json

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper
from onnx_support import assert_agree, layer_types, made, node, runtime_answers, written
from support import TESTS, normal

import lamella as lm
from lamella import nn

KERAS = TESTS / "data" / "keras"
B, T = "batch", "time"


def keras_case(name):
    with np.load(KERAS / f"{name}.npz") as case:
        inputs = [case[key] for key in case if key != "answer"]
        return lm.load(KERAS / f"{name}.onnx"), inputs if inputs[1:] else inputs[0], case["answer"]


@pytest.mark.parametrize("name", sorted(path.stem for path in KERAS.glob("*.npz")))
def test_keras_files_predict_train_and_save(name, tmp_path):
    model, x, answer = keras_case(name)
    assert_agree(model.predict(x), answer)
    for suffix in ("lamella", "onnx"):
        lm.save(model, path := tmp_path / f"again.{suffix}")
        assert_agree(lm.load(path).predict(x), answer)
    trainer = lm.Trainer(model, "mse", lm.optim.SGD(1e-3))
    before, target = model.state(), normal(*answer.shape)
    assert trainer.step(x, target) > trainer.step(x, target)
    assert any((before[key] != values).any() for key, values in model.state().items())


@pytest.mark.parametrize(
    ("name", "activation", "layers"),
    [
        ("lenet", "softmax", "Conv ReLU MaxPool Conv Affine Tanh AvgPool Flatten Dense"),
        ("temporal", None, "Conv GELU LayerNorm Conv MaxPool Conv ReLU GlobalAvgPool"),
        ("volume", None, "Conv SELU MaxPool Upsample GlobalAvgPool Dense"),
        ("lstm", None, "LSTM LSTM LastStep Dense"),
        ("gru", "softmax", "GRU Slice GRU LastStep Dense"),
    ],
)
def test_channels_last_nets_become_plain_layers(name, activation, layers):
    model = keras_case(name)[0]
    assert model.graph.inputs[0].channels_last
    assert (layer_types(model), model.output_activation) == (layers.split(), activation)


@pytest.mark.parametrize("name", ["temporal", "lstm", "simple_rnn", "bidirectional"])
def test_a_free_length_stays_free_and_takes_a_mask(name):
    model, x, answer = keras_case(name)
    padded = np.concatenate([x, normal(len(x), 4, x.shape[2])], axis=1)
    found = model.predict(padded, mask=np.tile(np.arange(11) < 7, (len(x), 1)))
    assert_agree(found[:, :7] if answer.ndim == 3 else found, answer)


def test_a_loop_that_is_no_known_layer_is_refused(tmp_path):
    with pytest.raises(lm.LamellaError, match="(?s)Equal.*Loop.*without a mask"):
        lm.load(KERAS / "masked.onnx", as_layers=True)
    proto = onnx.load(KERAS / "gru.onnx")
    body = next(item for item in proto.graph.node if item.op_type == "Loop").attribute[0].g
    next(item for item in body.node if item.op_type == "Sub").op_type = "Add"
    with pytest.raises(lm.LamellaError, match="a loop is read only if"):
        lm.load(written(proto, tmp_path), as_layers=True)


@pytest.fixture
def load(tmp_path):
    return lambda proto, **options: lm.load(written(proto, tmp_path), **options)


@pytest.mark.parametrize(
    ("rule", "expected"), [("SAME_UPPER", [3, 5, 7, 9, 5]), ("SAME_LOWER", [1, 3, 5, 7, 9])]
)
def test_the_spare_cell_of_same_padding(rule, expected, load):
    model = load(made([node("Conv", "x w", auto_pad=rule)], [B, 1, T], w=[[[1.0, 1.0]]]))
    assert model.predict([[[1, 2, 3, 4, 5]]]).tolist() == [[expected]]


def test_momentum_weighs_the_old_value(load, tmp_path):
    norm = node("BatchNormalization", "x one zero zero one", momentum=0.9)
    model = load(made([norm], [B, 1], one=[1.0], zero=[0.0]))
    model(np.array([[9], [11]], np.float32), training=True)
    assert_agree(model.layers[0].running_mean.numpy(), [1])
    lm.save(model, path := tmp_path / "again.onnx")
    assert helper.get_node_attr_value(onnx.load(path).graph.node[0], "momentum") == np.float32(0.9)


def test_a_channels_last_flatten_keeps_its_order(load):
    nodes = [
        node("Transpose", "x", "first", perm=[0, 2, 1]),
        node("Conv", "first same", "mapped"),
        node("Transpose", "mapped", "last", perm=[0, 2, 1]),
        node("Flatten", "last", "flat"),
        node("MatMul", "flat w"),
    ]
    model = load(made(nodes, [B, 3, 2], same=np.eye(2)[..., None], w=np.arange(1.0, 7)[:, None]))
    assert model.predict([[[1, 2], [3, 4], [5, 6]]]).tolist() == [[91]]
    assert layer_types(model) == ["Conv", "Flatten", "Dense"]


def recurrent(kind, names, gates, shape, output="y", **more):
    weights = {"w": normal(1, gates * 2, 3), "r": normal(1, gates * 2, 2)}
    return made([node(kind, names, output, hidden_size=2)], shape, **weights, **more)


def branch(kind):
    end = helper.make_empty_tensor_value_info(kind)
    return helper.make_graph([node(kind, "x", kind)], kind, [], [end])


SIZE = [node("Shape", "x", "shape"), node("Slice", "shape two three", "length")]
NUMBERS = {"zero": [0], "one": [1], "two": [2], "three": [3]}
#: Each has the input (batch, 4, length).
GRAPHS = {
    "an end counted from the length": (
        [*SIZE, node("Sub", "length two", "end"), node("Slice", "x one end two")],
        NUMBERS,
    ),
    "a gate that is expanded first": (
        [
            *SIZE,
            node("ReduceMax", "x two", "gate"),
            node("Expand", "gate shape", "wide"),
            node("Mul", "x wide"),
        ],
        NUMBERS,
    ),
    "a product of two values": (
        [node("Transpose", "x", "turned", perm=[0, 2, 1]), node("MatMul", "x turned")],
        {},
    ),
    "products of a value with its own rows": (
        [
            node("Unsqueeze", "x one", "matrix"),
            node("Unsqueeze", "x three", "column"),
            node("Concat", "column column", "rows", axis=3),
            node("MatMul", "matrix rows"),
        ],
        NUMBERS,
    ),
    "weights on the left": ([node("MatMul", "w x")], {"w": normal(5, 4)}),
    "padded channels": ([node("Pad", "x pads")], {"pads": [0, 1, 0, 0, 2, -1]}),
    "a block of zeros": (
        [
            *SIZE,
            node("ConstantOfShape", "shape", "zeros"),
            node("Concat", "x zeros", axis=1),
        ],
        NUMBERS,
    ),
    "shuffled channels": ([node("Gather", "x order", axis=1)], {"order": [[2, 3], [-1, 0]]}),
    "a branch on the shape": (
        [
            node("Shape", "x", "channels", start=1, end=2),
            node("Equal", "channels one", "lone"),
            node("If", "lone", then_branch=branch("Relu"), else_branch=branch("Tanh")),
        ],
        NUMBERS,
    ),
    "nearly an activation": (
        [node("Mul", "x gain", "z"), node("Sigmoid", "z", "gate"), node("Mul", "x gate")],
        {"gain": 1.001},
    ),
    "an activation with a tiny offset": (
        [
            node("Mul", "x gain", "z"),
            node("Softplus", "z", "soft"),
            node("Add", "soft tiny", "raised"),
            node("Log", "raised"),
        ],
        {"gain": 30.0, "tiny": 1e-8},
    ),
    "an ELU as Keras writes it": (
        [
            node("Elu", "x", "plain"),
            node("Mul", "plain alpha", "scaled"),
            node("Greater", "x edge", "above"),
            node("Where", "above plain scaled"),
        ],
        {"alpha": 0.3, "edge": 0.0},
    ),
    "nearly a layer norm": (
        [
            node("ReduceMean", "x one", "mean"),
            node("Sub", "x mean", "centred"),
            node("Mul", "centred centred", "square"),
            node("ReduceMean", "square two", "variance"),
            node("Add", "variance eps", "raised"),
            node("Sqrt", "raised", "deviation"),
            node("Div", "centred deviation"),
        ],
        NUMBERS | {"eps": 0.1},
    ),
    "a product that is read before and after its bias": (
        [node("Conv", "x w", "z"), node("Add", "z b", "moved"), node("Mul", "z moved")],
        {"w": normal(2, 4, 1), "b": normal(2, 1)},
    ),
    "constants on either side": (
        [node("Sub", "c x", "z"), node("Max", "z c", "held"), node("Div", "c held")],
        {"c": 1 + abs(normal(4, 1))},
    ),
}


@pytest.mark.parametrize("name", GRAPHS)
@pytest.mark.parametrize("shape", [(B, 4, T), (1, 4, 6), (3, 4, 6)], ids=str)
def test_graphs_agree_with_onnxruntime(name, shape, tmp_path):
    nodes, arrays = GRAPHS[name]
    path, x = written(made(nodes, shape, **arrays), tmp_path), normal(6, 4, 6)
    pieces = np.split(x, 6 if shape[0] == 1 else 2)
    expected = np.concatenate([runtime_answers(path, piece)[0] for piece in pieces])
    assert_agree(lm.load(path).predict(x), expected)


def test_axes_that_cut_across_each_other(load):
    nodes = [node("Transpose", "x", "z", perm=[0, 2, 1]), node("Reshape", "z new")]
    x = normal(2, 4, 6)
    found = load(made(nodes, [B, 4, 6], new=[0, 4, -1])).predict(x)
    assert_agree(found, x.transpose(0, 2, 1).reshape(2, 4, 6))


def test_the_softmax_of_old_spans_all_later_axes(tmp_path):
    path = written(made([node("Softmax", "x")], [B, 2, 3], opset=9), tmp_path)
    assert_agree(lm.load(path).predict(x := normal(4, 2, 3)), runtime_answers(path, x)[0])


def test_time_first_needs_batch_axis(tmp_path):
    path = written(recurrent("GRU", "x w r", 3, [T, B, 3], "all y"), tmp_path)
    with pytest.raises(lm.LamellaError, match="batch_axis=1"):
        lm.load(path)
    x = normal(5, 4, 3)
    found = lm.load(path, batch_axis=1).predict(x.swapaxes(0, 1))
    assert_agree(found, runtime_answers(path, x)[0].swapaxes(0, 1))


def test_an_input_of_lengths_becomes_the_mask(tmp_path):
    given = helper.make_tensor_value_info("lengths", TensorProto.INT32, [B])
    proto = recurrent("LSTM", "x w r - lengths", 4, [T, B, 3], "all y", inputs=[given])
    path, x, lengths = written(proto, tmp_path), normal(5, 2, 3), np.array([5, 2], np.int32)
    with pytest.warns(UserWarning, match="'lengths' .* mask="):
        model = lm.load(path, batch_axis=1)
    found = model.predict(x.swapaxes(0, 1), mask=np.arange(5) < lengths[:, None])
    assert_agree(found, runtime_answers(path, x, lengths)[0].swapaxes(0, 1))


def test_input_shape_fixes_what_a_free_length_cannot_do(load):
    proto = made([node("Reshape", "x new")], [B, 2, T], new=[0, 12])
    with pytest.raises(lm.LamellaError, match="input_shape="):
        load(proto)
    assert load(proto, input_shape=(2, 6)).predict(normal(5, 2, 6)).shape == (5, 12)
    with pytest.raises(lm.LamellaError, match="does not fit the input 'x'"):
        load(proto, input_shape=(3, 6))


def test_an_output_of_one_number_per_sample_keeps_its_shape(load):
    nodes = [node("Sigmoid", "x", "p"), node("Squeeze", "p one")]
    model = load(made(nodes, [B, 1], one=[1]))
    assert (model.predict([[0], [0]]).tolist(), model.output_activation) == ([0.5, 0.5], "sigmoid")


def test_constants_on_the_raw_input_are_not_trained(load):
    nodes = [node("Sub", "x c", "z"), node("MatMul", "z w", "h"), node("Mul", "h c")]
    model = load(made(nodes, [B, 2], c=[1.0, 2.0], w=normal(2, 2)))
    assert [bool(layer.parameters()) for layer in model.layers] == [False, True, True]


def test_a_line_needs_no_channel_axis(load):
    model, x = load(made([node("Relu", "x")], [B, T])), normal(2, 5)
    for given in (x, x[:, None]):
        assert_agree(model.predict(given), np.maximum(x, 0))


def test_a_file_in_float64_gives_a_model_in_float64(load):
    proto = made([node("MatMul", "x w")], [B, 1])
    proto.graph.input[0].type.tensor_type.elem_type = TensorProto.DOUBLE
    proto.graph.initializer.append(onnx.numpy_helper.from_array(np.array([[1 + 1e-12]]), "w"))
    assert load(proto).predict([[1]]).item() == 1 + 1e-12


@pytest.mark.parametrize(
    ("proto", "message"),
    [
        (made([node("Softmax", "x", axis=0)], [B, 2]), "across the batch"),
        (made([node("Add", "x c")], [2, 2], c=[[1.0], [2.0]]), "across the batch"),
        (made([node("Reshape", "x s")], [2, 3], s=[3, 2]), "mixes samples"),
        (made([node("Flatten", "x", axis=2)], [B, 2, 3]), "several rows for each sample"),
        (made([node("Relu", "x", leak=0.1)], [B, 2]), "attribute leak"),
        (made([node("Relu", "x", domain="com.example")], [B, 2]), "com.example.Relu"),
        (made([node("Relu", "x")], [B, 2], opset=6), "operator set 6"),
        (made([node("Conv", "x x")], [B, 2, 3]), "weight must be a constant"),
        (recurrent("RNN", "x w r - - h", 1, [4, 1, 3], h=np.ones((1, 1, 2))), "must be zero"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_would_give_other_answers_is_refused(proto, message, load):
    with pytest.raises(lm.LamellaError, match=message):
        load(proto)


@pytest.mark.parametrize(
    ("last", "message"),
    [
        (node("Erf", "x"), "'y' .Erf.: .* part of a known activation"),
        (node("Cast", "x", to=TensorProto.INT64), "only for a lookup"),
    ],
)
def test_what_no_layer_computes_makes_it_one_graph(last, message, tmp_path):
    path, x = written(made([last], [B, 2]), tmp_path), 3 * normal(3, 2)
    assert_agree(lm.load(path).predict(x), runtime_answers(path, x)[0])
    with pytest.raises(lm.LamellaError, match=message):
        lm.load(path, as_layers=True)


def test_one_error_names_all_that_is_unsupported(load):
    nodes = [
        node("Sin", "x", "a"),
        node("MaxPool", "a", "b", kernel_shape=[2], dilations=[2]),
        node("Sin", "b", "c"),
        node("Cos", "x", "unread"),
        node("Einsum", "c", equation="bct->bct"),
    ]
    unknown = [
        node("Det", "x", "a"),
        node("Sin", "a", "b"),
        node("Det", "b", "c"),
        node("Unique", "c"),
    ]
    with pytest.raises(lm.LamellaError) as error:
        load(made(unknown, [B, 2, 2]))
    assert str(error.value).splitlines()[1:] == [
        "  'a', 'c' (Det): this type is not supported",
        "  'y' (Unique): this type is not supported",
    ]
    with pytest.raises(lm.LamellaError) as error:
        load(made(nodes, [B, 2, 9]), as_layers=True)
    assert str(error.value).splitlines()[1:] == [
        "  'a', 'c' (Sin): this type is not supported",
        "  'b' (MaxPool): pooling with dilation is not supported",
        "  'y' (Einsum): this type is not supported",
    ]


def test_a_final_softmax_is_not_applied_twice_in_training(load):
    model = load(made([node("MatMul", "x w", "z"), node("Softmax", "z")], [B, 2], w=normal(2, 3)))
    x, labels = normal(4, 2), np.array([0, 1, 2, 0])
    expected = -np.log(model.predict(x)[np.arange(4), labels]).mean()
    assert not any(isinstance(layer, nn.Softmax) for layer in model.layers)
    assert_agree(lm.Trainer(model, "cross_entropy").step(x, labels), expected)


def test_a_transform_that_an_earlier_release_wrote(load):
    state = {"is_fitted": 1, "center": [1.0, 2.0], "spread": [2.0, 4.0], "shift": [0.0, 0.0]}
    step = {"type": "Standardize", "settings": {}, "state": state}
    mark = "lamella.transform " + json.dumps({"input": "x", "target": False, "steps": [step]})
    model = load(made([node("Cast", "x", to=1, doc_string=mark)], [B, 2]))
    assert layer_types(model) == ["Standardize"]
    assert_agree(model.predict(np.float32([[3, 10]])), [[1, 2]])
