"""At each length, an imported net gives onnxruntime's answer or is refused; also once saved."""

import numpy as np
import pytest
from onnx import TensorProto, helper
from onnx_support import (
    assert_agree,
    layer_types,
    made,
    node,
    runtime_answers,
    without_description,
    written,
)
from support import normal

import lamella as lm
from lamella.core.errors import ShapeError

NUMBERS = {"zero": [0], "one": [1], "two": [2], "three": [3], "six": [6], "zeros": [0, 0]}
SHAPE = node("Shape", "x", "shape")
LENGTH = node("Shape", "x", "length", start=2)
HALVED = node("MaxPool", "x", "small", kernel_shape=[2], strides=[2])


def branch(kind):
    end = helper.make_empty_tensor_value_info(kind)
    return helper.make_graph([node(kind, "x", kind)], kind, [], [end])


def padded_at_the_end(source):
    return [node("Concat", "zeros zero zeros lack", "pads", axis=0), node("Pad", f"{source} pads")]


#: The nodes of a net on (batch, 2, length), and the lengths up to 12 that it must take.
NETS = {
    "resized to a skip": (
        [HALVED, SHAPE, node("Resize", "small - - shape", mode="linear")],
        range(2, 13, 2),
    ),
    "padded to a skip": (
        [
            HALVED,
            node("Resize", "small - doubling", "wide"),
            LENGTH,
            node("Shape", "wide", "reached", start=2),
            node("Sub", "length reached", "lack"),
            *padded_at_the_end("wide"),
        ],
        range(2, 13, 2),
    ),
    "padded to whole windows": (
        [
            LENGTH,
            node("Neg", "length", "negative"),
            node("Mod", "negative three", "lack"),
            *padded_at_the_end("x"),
        ],
        range(3, 13, 3),
    ),
    "padded to a least length": (
        [
            LENGTH,
            node("Sub", "six length", "short"),
            node("Max", "short zero", "lack"),
            *padded_at_the_end("x"),
        ],
        range(6, 13),
    ),
    "divided by the length of a slice": (
        [
            node("Slice", "x zero six two", "start"),
            node("Shape", "start", "length", start=2),
            node("Cast", "length", "count", to=TensorProto.FLOAT),
            node("Div", "start count"),
        ],
        range(6, 13),
    ),
    "sliced from a computed start": (
        [LENGTH, node("Sub", "length six", "start"), node("Slice", "x start length two")],
        range(6, 13),
    ),
    "another branch if short": (
        [
            LENGTH,
            node("Less", "length three", "short"),
            node("If", "short", then_branch=branch("Relu"), else_branch=branch("Tanh")),
        ],
        range(3, 13),
    ),
    "same lower with a stride": (
        [node("Conv", "x w", auto_pad="SAME_LOWER", strides=[2])],
        range(2, 13, 2),
    ),
    "same upper with a stride": (
        [node("Conv", "x w", auto_pad="SAME_UPPER", strides=[2])],
        range(1, 13),
    ),
    "a pool that rounds up": (
        [node("AveragePool", "x", kernel_shape=[3], strides=[2], pads=[1, 1], ceil_mode=1)],
        range(1, 13),
    ),
    "no padding": ([node("Conv", "x w")], range(3, 13)),
}


def net(name, folder):
    arrays = NUMBERS | {"w": normal(2, 2, 3), "doubling": [1.0, 1, 2]}
    return written(made(NETS[name][0], ["batch", 2, "length"], **arrays), folder)


@pytest.mark.parametrize("name", NETS)
def test_each_length_is_right_or_refused(name, tmp_path):
    models = [lm.load(path := net(name, tmp_path))]
    for suffix in ("lamella", "onnx"):
        lm.save(models[0], tmp_path / f"again.{suffix}")
        models.append(lm.load(tmp_path / f"again.{suffix}"))
    for length in range(1, 13):
        x = normal(2, 2, length)
        if length in NETS[name][1]:
            expected = runtime_answers(path, x)[0]
            assert_agree(runtime_answers(tmp_path / "again.onnx", x)[0], expected)
            for model in models:
                assert_agree(model.predict(x), expected)
            continue
        for model in models:
            with pytest.raises(ShapeError):
                model.predict(x)
        with pytest.raises(Exception, match="ONNXRuntimeError"):
            runtime_answers(tmp_path / "again.onnx", x)


def test_the_remedy_gives_the_right_answer(tmp_path):
    path, x = net("resized to a skip", tmp_path), normal(2, 2, 9)
    with pytest.raises(ShapeError, match="multiples of 2, got 9 .* input_shape="):
        lm.Trainer(lm.load(path), "mse").step(x, x)
    assert_agree(lm.load(path, input_shape=(2, 9)).predict(x), runtime_answers(path, x)[0])


@pytest.mark.parametrize(
    "nodes",
    [
        [node("Flatten", "x", "flat"), node("MatMul", "flat matrix")],
        [node("Add", "x row")],
        [HALVED, node("Squeeze", "small two")],
    ],
)
def test_a_net_for_one_length_that_leaves_it_free_asks_for_it(nodes, tmp_path):
    arrays = NUMBERS | {"matrix": normal(6, 2), "row": normal(3)}
    path, x = written(made(nodes, ["batch", 2, "length"], **arrays), tmp_path), normal(4, 2, 3)
    with pytest.raises(lm.LamellaError, match="input_shape="):
        lm.load(path, as_layers=True)
    assert_agree(lm.load(path, input_shape=(2, 3)).predict(x), runtime_answers(path, x)[0])


def test_a_net_that_refuses_by_itself_gets_no_check(tmp_path):
    assert layer_types(lm.load(net("no padding", tmp_path))) == ["Conv"]


def test_each_masked_sample_is_checked(tmp_path):
    path, x = net("resized to a skip", tmp_path), normal(1, 2, 8)
    model = lm.load(path)
    found = model.predict(x, mask=np.arange(8)[None] < 6)
    assert_agree(found[..., :6], runtime_answers(path, x[..., :6])[0])
    with pytest.raises(ShapeError, match="multiples of 2, got 5"):
        model.predict(x, mask=np.arange(8)[None] < 5)


def test_each_axis_has_its_own_multiple(tmp_path):
    pool = node("MaxPool", "x", "small", kernel_shape=[4, 2], strides=[4, 2])
    nodes = [pool, SHAPE, node("Resize", "small - - shape", mode="linear")]
    model = lm.load(path := written(made(nodes, ["batch", 1, "height", "width"]), tmp_path))
    assert_agree(model.predict(x := normal(2, 1, 8, 6)), runtime_answers(path, x)[0])
    with pytest.raises(ShapeError, match="multiples of 4, got 6"):
        model.predict(normal(2, 1, 6, 8))


def test_lengths_of_one_name_must_be_equal_where_that_was_relied_on(tmp_path):
    other = helper.make_tensor_value_info("z", TensorProto.FLOAT, ["batch", 2, "length"])
    nodes = [node("Shape", "z", "shape"), node("Resize", "x - - shape")]
    model = lm.load(written(made(nodes, ["batch", 2, "length"], inputs=[other]), tmp_path))
    x = normal(2, 2, 4)
    assert_agree(model.predict({"x": x, "z": x + 1}), x)
    with pytest.raises(ShapeError, match="equal the 8 .* got 4"):
        model.predict({"x": x, "z": normal(2, 2, 8)})


@pytest.mark.parametrize(("kind", "bound"), [("Less", 48000), ("Equal", 224)])
def test_a_comparison_that_no_trial_would_meet_needs_fixed_lengths(kind, bound, tmp_path):
    choice = node("If", "is", then_branch=branch("Relu"), else_branch=branch("Tanh"))
    nodes = [LENGTH, node(kind, "length bound", "is"), choice]
    path = written(made(nodes, ["batch", 1, "length"], bound=[bound]), tmp_path)
    with pytest.raises(lm.LamellaError, match="input_shape="):
        lm.load(path, as_layers=True)
    x = normal(1, 1, bound)
    assert_agree(lm.load(path).predict(x), runtime_answers(path, x)[0])
    assert_agree(lm.load(path, input_shape=(1, bound)).predict(x), runtime_answers(path, x)[0])


def test_the_search_for_rules_is_bounded(tmp_path):
    names = [f"z{n}" for n in range(12)]
    inputs = [helper.make_tensor_value_info(name, 1, ["batch", 1, name]) for name in names]
    nodes = [
        item
        for name in names
        for item in (
            node("Shape", name, f"{name}_length", start=2),
            node("Min", f"{name}_length end", f"{name}_held"),
            node("Cast", f"{name}_held", f"{name}_term", to=TensorProto.FLOAT),
        )
    ]
    nodes.append(node("Sum", " ".join(["x", *(f"{name}_term" for name in names)])))
    proto = made(nodes, ["batch", 1], inputs=inputs, end=[999])
    with pytest.raises(lm.LamellaError, match="too many rules.*input_shape="):
        lm.load(written(proto, tmp_path), as_layers=True)


def test_our_own_export_is_held_to_the_length_that_it_was_read_for(tmp_path):
    model, x = lm.nn.Sequential(lm.nn.Upsample(size=5)), normal(2, 2, 8)
    expected = model.predict(x)
    lm.save(model, tmp_path / "net.onnx")
    again = lm.load(without_description(tmp_path / "net.onnx"))
    assert_agree(again.predict(x), expected)
    with pytest.raises(ShapeError, match=r"\(2, 8\)"):
        again.predict(normal(2, 2, 12))
