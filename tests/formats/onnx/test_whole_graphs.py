"""Files that load as one OnnxGraph. onnxruntime judges them."""

import copy
import pickle

import numpy as np
import pytest
from nn.test_every_layer import built, inputs_for
from onnx import TensorProto, helper
from onnx_graphs import NODES, onnx_graph
from onnx_support import (
    assert_agree,
    layer_types,
    made,
    node,
    runner,
    runtime_answers,
    scattered_mask,
    without_description,
    written,
)
from support import TESTS, normal

import lamella as lm
from lamella import nn
from lamella.core.errors import ArgumentError, FormatError, IndexingError, ShapeError

B, T = "batch", "time"
NUMBERS = {"zero": [0], "one": [1], "two": [2], "three": [3], "first": 0, "step": 1, "last": -1}
LENGTH = [node("Shape", "x", "shape"), node("Gather", "shape last", "length")]
STEPS = [*LENGTH, node("Range", "first length step", "steps")]
NEAREST = [
    node("Einsum", "x x", "near", equation="bci,bcj->bij"),
    node("TopK", "near two", "values index"),
]

#: Each has the input (batch, 4, length).
GRAPHS = {
    "positions from the length": (
        [
            *STEPS,
            node("Cast", "steps", "times", to=TensorProto.FLOAT),
            node("Mul", "times rates", "angles"),
            node("Cos", "angles", "waves"),
            node("Add", "x waves"),
        ],
        {"rates": normal(4, 1)},
    ),
    "a class token": (
        [
            node("Shape", "x", "rows", end=2),
            node("Concat", "rows one", "wanted", axis=0),
            node("Expand", "token wanted", "tokens"),
            node("Concat", "tokens x", axis=2),
        ],
        {"token": normal(4, 1)},
    ),
    "causal attention": (
        [
            node("Transpose", "x", "q", perm=[0, 2, 1]),
            node("MatMul", "q x", "scores"),
            node("Shape", "scores", "square", start=1),
            node("ConstantOfShape", "square", "all", value=helper.make_tensor("", 9, [1], [True])),
            node("Trilu", "all", "seen", upper=0),
            node("Where", "seen scores low", "held"),
            node("Softmax", "held", "shares"),
            node("MatMul", "shares q"),
        ],
        {"low": -np.inf},
    ),
    "neighbours by GatherND": (
        [
            *NEAREST,
            node("Unsqueeze", "index three", "places"),
            node("Transpose", "x", "rows", perm=[0, 2, 1]),
            node("GatherND", "rows places", batch_dims=1),
        ],
        {},
    ),
    "a table by computed indices": (
        [
            node("ArgMax", "x", "ids", axis=1, keepdims=0),
            node("Gather", "table ids", "z", axis=1),
            node("Transpose", "z", perm=[1, 0, 2, 3]),
        ],
        {"table": normal(3, 4, 2)},
    ),
    "a histogram": (
        [
            node("Abs", "x", "size"),
            node("Cast", "size", "whole", to=TensorProto.INT64),
            node("Mod", "whole three", "bins"),
            node("ScatterElements", "x bins size", axis=1, reduction="add"),
        ],
        {},
    ),
    "a running count": (
        [
            node("Less", "x edge", "below"),
            node("Cast", "below", "ones", to=TensorProto.INT32),
            node("CumSum", "ones last", exclusive=1, reverse=1),
        ],
        {"edge": 0.1},
    ),
    "a resized table of positions": (
        [
            node("Shape", "x", "length", start=2),
            node("Concat", "one one two length", "wanted", axis=0),
            node("Resize", "table - - wanted", "fitted", mode="cubic"),
            node("ReduceSum", "fitted two", "line", keepdims=0),
            node("Add", "x line"),
        ],
        {"table": normal(1, 1, 3, 5)},
    ),
    "an LSTM with a first state and its last cell": (
        [
            node("Transpose", "x", "steps", perm=[2, 0, 1]),
            node("ReduceMean", "steps zero", "state"),
            node("LSTM", "steps w r - - state state", "all h c", hidden_size=4),
            node("Squeeze", "c zero"),
        ],
        {"w": normal(1, 16, 4), "r": normal(1, 16, 4, seed=1)},
    ),
    "a sequence": (
        [
            node("SplitToSequence", "x", "rows", axis=1, keepdims=0),
            node("SequenceAt", "rows last", "row"),
            node("SequenceInsert", "rows row step", "more"),
            node("ConcatFromSequence", "more", axis=-1, new_axis=1),
        ],
        {},
    ),
    "the pairs of a triangle": (
        [
            *STEPS,
            node("Unsqueeze", "steps one", "column"),
            node("Less", "steps column", "below"),
            node("NonZero", "below", "pairs"),
            node("Gather", "x pairs", axis=2),
        ],
        {},
    ),
    "a loop of three turns": (
        [
            node(
                "Loop",
                "turns - x",
                body=helper.make_graph(
                    [node("Mul", "old gain", "z"), node("Sin", "z", "new")],
                    "body",
                    [
                        helper.make_tensor_value_info("turn", TensorProto.INT64, []),
                        helper.make_tensor_value_info("on", TensorProto.BOOL, []),
                        helper.make_empty_tensor_value_info("old"),
                    ],
                    [*map(helper.make_empty_tensor_value_info, ("on", "new"))],
                ),
            )
        ],
        {"turns": 3, "gain": normal(4, 1)},
    ),
}


@pytest.fixture
def load(tmp_path):
    return lambda proto, **options: lm.load(written(proto, tmp_path), **options)


def file_of(name, shape, folder):
    return written(made(GRAPHS[name][0], shape, **NUMBERS | GRAPHS[name][1]), folder)


@pytest.mark.parametrize("name", GRAPHS)
@pytest.mark.parametrize("shape", [(B, 4, T), (1, 4, 6), (3, 4, 6)], ids=str)
def test_any_batch_and_length_gives_the_files_answers(name, shape, tmp_path):
    path = file_of(name, shape, tmp_path)
    model, run = lm.load(path), runner(path)
    assert layer_types(model) == ["OnnxGraph"]
    for length in (6, 9) if T in shape else (6,):
        x = normal(6, 4, length)
        pieces = np.split(x, 6 if shape[0] == 1 else 2)
        expected = np.concatenate([run(piece)[0] for piece in pieces])
        for count in (0, 1, 5):
            assert_agree(model.predict(x[:count]), expected[:count])


@pytest.mark.parametrize(
    ("name", "shape"),
    [
        ("positions from the length", (B, 4, T)),
        ("causal attention", (B, 4, T)),
        ("a resized table of positions", (B, 4, T)),
        ("neighbours by GatherND", (3, 4, 6)),
    ],
)
def test_it_is_saved_and_exported_again(name, shape, tmp_path):
    model = lm.load(file_of(name, shape, tmp_path))
    for suffix in ("lamella", "onnx"):
        lm.save(model, tmp_path / f"again.{suffix}")
    copies = [lm.load(tmp_path / f"again.{suffix}") for suffix in ("lamella", "onnx")]
    x = normal(7, 4, 11 if T in shape else 6)
    assert_agree(runtime_answers(tmp_path / "again.onnx", x)[0], expected := model.predict(x))
    for other in (*copies, copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        np.testing.assert_array_equal(other.predict(x), expected)


@pytest.mark.parametrize("case", ["attention pool", "edge conv", "bidirectional", "pad reflect"])
def test_our_own_masked_files_load_without_their_description(case, tmp_path):
    model = built(case, "float32")[0]
    lm.save(model, tmp_path / "net.onnx", mask=True)
    x = inputs_for(model.graph.inputs[0], 9).astype(np.float32)
    mask = scattered_mask(len(x), 9, 3)
    found = lm.load(without_description(tmp_path / "net.onnx")).predict([x, mask])
    assert_agree(found, model.predict(x, mask=mask))


def test_a_loop_with_a_mask_from_keras():
    model = lm.load(path := TESTS / "data" / "keras" / "masked.onnx")
    x = normal(3, *(n or 7 for n in model.graph.inputs[0].data_shape))
    x[1, 4:] = 0
    assert_agree(model.predict(x), runtime_answers(path, x)[0])


def test_attention_runs_in_one_kernel(tmp_path):
    model = lm.load(file_of("causal attention", (B, 4, T), tmp_path))
    assert "Attention" in lm.compile(model).explain(normal(2, 4, 40))


def test_a_product_of_two_matrices_among_layers_stores_no_terms(load):
    nodes = [node("Transpose", "x", "turned", perm=[0, 2, 1]), node("MatMul", "turned x")]
    model = load(made(nodes, [B, 64, 200]))
    assert max(np.prod(call.shape) for call in model.graph.calls) == 200 * 200
    with pytest.raises(ArgumentError, match="mask"):
        model.predict(normal(2, 64, 200), mask=np.arange(200) < [[200], [9]])


def test_only_weights_are_trained(load):
    nodes = [
        node("Sub", "x centre", "raw"),
        node("MatMul", "raw w", "h"),
        node("Add", "h hiding", "hidden"),
        node("Mul", "hidden kept", "masked"),
        node("Mul", "masked gain", "scaled"),
        node("Mul", "scaled half", "less"),
        node("MatMul", "raw v", "size"),
        node("Cosh", "size", "divisor"),
        node("Div", "less divisor", "halved"),
        node("BatchNormalization", "halved scale shift mean variance", "normed"),
        node("Greater", "normed edges", "above"),
        node("Where", "above normed token"),
    ]
    names = ("centre", "gain", "scale", "shift", "mean", "token")
    arrays = {name: normal(2, seed=seed) for seed, name in enumerate(names)}
    arrays |= {
        "w": normal(2, 2),
        "v": normal(2, 1),
        "hiding": [0, -1e4],
        "kept": [1.0, 0],
        "half": 0.5,
        "edges": [0.0, 0],
    }
    model = load(made(nodes, [B, 2], variance=[1.0, 2], **arrays), as_layers=False)
    trained = {"w", "v", "gain", "scale", "shift", "token"}
    assert {*model.gradients()} == {f"weights.{name}" for name in trained}
    before, x = model.state(), normal(9, 2)
    lm.Trainer(model, "mse").step(x, x)
    assert [name for name, old in before.items() if (model.state()[name] == old).all()] == []
    before = model.freeze().state()
    model(x, training=True)
    assert all((model.state()[name] == old).all() for name, old in before.items())


@pytest.mark.parametrize(
    ("last", "options", "activation"),
    [
        ("Softmax", {"axis": 1}, "softmax"),
        ("Softmax", {"axis": 2}, None),
        ("Sigmoid", {}, "sigmoid"),
    ],
)
def test_a_final_activation_is_that_of_the_model(last, options, activation, tmp_path):
    path = written(made([node("Sin", "x", "z"), node(last, "z", **options)], [B, 2, 3]), tmp_path)
    model, x = lm.load(path), normal(4, 2, 3)
    assert model.output_activation == activation
    assert_agree(model.predict(x), runtime_answers(path, x)[0])


def test_probabilities_are_not_made_twice_behind_a_reshape(load):
    def net(last):
        nodes = [node("Sin", "x", "z"), node("MatMul", "z w", "h"), node(last, "h", "p")]
        return load(made([*nodes, node("Flatten", "p")], [B, 1, 2], w=np.eye(2)))

    model, x = net("Sigmoid"), normal(3, 1, 2)
    assert model.output_activation == "sigmoid"
    assert_agree(model.predict(x), 1 / (1 + np.exp(-np.sin(x[:, 0]))))
    with pytest.raises(ArgumentError, match="twice; leave it out of the exported net"):
        lm.Trainer(net("Softmax"), "cross_entropy").step(x, [0, 1, 0])


def test_a_run_resumes_and_changes_its_precision(tmp_path):
    path, x = file_of("a class token", (B, 4, 6), tmp_path), normal(8, 4, 6)

    def trained(out, *stops):
        for epochs in stops:
            lm.seed(0)
            trainer = lm.Trainer(model := lm.load(path), "mse", lm.optim.SGD(0.1))
            trainer.fit(x, normal(8, 4, 7), epochs=epochs, batch_size=4, out=tmp_path / out)
        return model

    model = trained("whole", 2)
    np.testing.assert_array_equal(trained("resumed", 1, 2).predict(x), expected := model.predict(x))
    lm.save(model.astype("float64"), tmp_path / "wide.lamella")
    assert_agree(lm.load(tmp_path / "wide.lamella").astype("float32").predict(x), expected)


@pytest.mark.parametrize("shape", [(1,), (1, 3)])
def test_a_squeeze_of_all_axes_leaves_a_batch_of_one(shape, load, tmp_path):
    model = load(made([node("Sin", "x", "z"), node("Squeeze", "z")], [B, *shape]))
    lm.save(model, tmp_path / "again.onnx")
    for x in (normal(1, *shape), normal(4, *shape)):
        assert_agree(model.predict(x), np.sin(x[:, 0]))
        assert_agree(runtime_answers(tmp_path / "again.onnx", x)[0], np.sin(x[:, 0]))


def test_a_batch_size_that_the_exporter_wrote_in_does_not_bind(load):
    model = load(made([node("Concat", "c x", axis=1)], [B, 1], c=[[1.0, 2]] * 5))
    assert model.predict([[3], [4]]).tolist() == [[1, 2, 3], [1, 2, 4]]


def test_a_length_that_the_exporter_wrote_in_is_the_only_one(load):
    model = load(made([node("Sin", "x", "z"), node("Add", "z c")], [B, 2, T], c=normal(19)))
    assert_agree(model.predict(np.zeros((1, 2, 19)))[0, 0], normal(19))
    with pytest.raises(ShapeError, match=r"'y' \(Add\).*\(1, 2, 5\)"):
        model.predict(normal(1, 2, 5))


def test_lengths_that_layers_would_refuse(tmp_path):
    pool = node("MaxPool", "x", "small", kernel_shape=[2], strides=[2])
    nodes = [pool, node("Shape", "x", "shape"), node("Resize", "small - - shape", mode="linear")]
    path, x = written(made(nodes, [B, 2, T]), tmp_path), normal(2, 2, 9)
    assert_agree(lm.load(path, as_layers=False).predict(x), runtime_answers(path, x)[0])


def test_time_first_and_no_batch_axis(tmp_path):
    nodes = [node("Sin", "x", "z"), node("CumSum", "z first")]
    path, x = written(made(nodes, [T, B, 2], first=0), tmp_path), normal(5, 3, 2)
    expected = runtime_answers(path, x)[0]
    with pytest.raises(FormatError, match="across the batch.*batch_axis="):
        lm.load(path)
    assert_agree(lm.load(path, batch_axis=1).predict(x.swapaxes(0, 1)), expected.swapaxes(0, 1))
    assert_agree(lm.load(path, batch_axis=None).predict(np.stack([-x, x]))[1], expected)


@pytest.mark.parametrize(
    ("use", "table"),
    [
        ("Cos", ANGLES := np.outer(np.arange(5), [1, 0.1])),
        ("Identity", np.cos(ANGLES)),
        ("Identity", np.sin(ANGLES)),
    ],
)
def test_a_rotary_embedding_that_the_exporter_worked_out_is_not_trained(use, table, load):
    nodes = [node("MatMul", "x w", "q"), node(use, "table", "waves"), node("Mul", "q waves")]
    model = load(made(nodes, [B, 5, 2], w=normal(2, 2), table=table), as_layers=False)
    assert [*model.gradients()] == ["weights.w"]


def test_mistakes_in_use(load):
    proto = made([node("Gather", "table x", "z"), node("Sin", "z")], [B, T], table=normal(3, 2))
    proto.graph.input[0].type.tensor_type.elem_type = TensorProto.INT64
    model = load(proto)
    assert_agree(model.predict([[2, -3]]), np.sin(normal(3, 2))[None, [2, 0]])
    with pytest.raises(IndexingError, match="index 3 is out of range"):
        model.predict([[0, 3]])
    with pytest.raises(ArgumentError, match="takes int64 values"):
        model.predict([[0.5]])
    with pytest.raises(ArgumentError, match="mask as an input"):
        model.predict([[0, 1]], mask=[[True, False]])
    with pytest.raises(lm.LamellaError, match="cannot draw new weights"):
        model.reinitialize()
    with pytest.raises(FormatError, match=r"'y' \(Sin\): this type is not supported"):
        load(proto, as_layers=True)


def changed(position, item):
    return {"graph": (("x",), (*NODES[:position], item, *NODES[position + 1 :]), ("top", "picked"))}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (changed(1, ("Sine", ("z",), ("wave",), {}, "sin")), "Sine, which needs a newer"),
        (changed(1, ("Sin", ("top",), ("wave",), {}, "sin")), "nothing before it gives"),
        (changed(1, ("Sin", ("z",), ("z",), {}, "sin")), "two nodes give 'z'"),
        (changed(1, ("Sin", ("z", "z"), ("wave",), {}, "sin")), "cannot take its inputs"),
        (changed(1, ("Sin", ("z",), ("wave",), {"f": print}, "sin")), "no attribute such as"),
        (changed(1, ("Sin", ("z",))), "is no node"),
        ({"constants": {"two": np.array([5])}}, "cannot take 5 values"),
        ({"outputs": [(3,), (2,)]}, "its samples give"),
        ({"batching": (2**40, 0, (0, 0))}, "more constants"),
    ],
)
def test_damaged_settings_are_refused(settings, message):
    with pytest.raises(lm.LamellaError, match=message):
        onnx_graph(**settings)(nn.Input(6))
