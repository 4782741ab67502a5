"""Damaged and hostile ONNX files get a clear refusal, before they cost much time or memory."""

import itertools
import random
import tracemalloc
import warnings

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper
from onnx_support import made, node, written
from support import TESTS, normal

import lamella as lm
from lamella.core.errors import FormatError
from lamella.onnx import folding

KERAS = TESTS / "data" / "keras"
SEEDS = [KERAS / f"{name}.onnx" for name in ("lenet", "residual", "temporal", "lstm", "simple_rnn")]
SHAPE, HUGE = ["batch", 2, 4], 2**40


def with_weight(**fields):
    proto = made([node("Conv", "x w")], SHAPE)
    proto.graph.initializer.append(TensorProto(name="w", data_type=TensorProto.FLOAT, **fields))
    return proto


def outside(location, dims=(1, 2, 1), **entries):
    proto = with_weight(dims=dims, data_location=TensorProto.EXTERNAL)
    for key, value in {"location": location, **entries}.items():
        proto.graph.initializer[0].external_data.add(key=key, value=str(value))
    return proto


def computed(*nodes, **arrays):
    """x plus the constant c, which these nodes make."""
    return made([*nodes, node("Add", "x c")], SHAPE, **arrays)


def doubling(count):
    names = [f"c{n}" for n in range(count)] + ["c"]
    return [node("Concat", f"{a} {a}", b, axis=0) for a, b in itertools.pairwise(names)]


def nested(depth):
    inner = node("Relu", "x")
    for _ in range(depth):
        graph = helper.make_graph([inner], "g", [], [helper.make_empty_tensor_value_info("y")])
        inner = node("If", "yes", then_branch=graph)
    return made([inner], SHAPE, yes=True)


def endless():
    ends = [*map(helper.make_empty_tensor_value_info, ("turn", "on", "state"))]
    return made([node("Loop", "- - x", body=helper.make_graph([], "g", ends, ends[1:]))], SHAPE)


def marked(text):
    return made([node("Relu", "x", doc_string=f"lamella.transform {text}")], ["batch", 2])


CASES = {
    "does not hold the numbers": with_weight(dims=[1, 2, 1], raw_data=bytes(4)),
    "hold the numbers of its shape": with_weight(dims=[2**14, 2**14], float_data=[1]),
    "the limit is": with_weight(dims=[HUGE, 2, 1]),
    "negative size": with_weight(dims=[-1, 2, 1]),
    "weight must have shape": made([node("Conv", "x w")], SHAPE, w=normal(1, 3, 1)),
    "the input 'x' has shape": made([node("Relu", "x")], ["batch", HUGE]),
    "its result has shape": made([node("Pad", "x p")], SHAPE, p=[0, 0, 0, 0, 0, 2**30]),
    "copies": made([node("Tile", "x n")], SHAPE, n=[1, HUGE, 1]),
    "at most": made([node("MaxPool", "x", kernel_shape=[HUGE])], SHAPE),
    "hidden units": made([node("RNN", "x w w", hidden_size=HUGE)], SHAPE, w=normal(1, 4, 4)),
    "needs weights": made(
        [node("ConvTranspose", "x w", group=2)], ["batch", 2**28, 1], w=normal(2, 1, 1)
    ),
    "'c' .Range.: .* more constants": computed(node("Range", "a b one", "c"), a=0, b=HUGE, one=1),
    "'c' .Tile.: .* more constants": computed(node("Tile", "a n", "c"), a=[1.0], n=[HUGE]),
    "Concat.: .* more constants": computed(*doubling(50), c0=[1.0]),
    "'c' .Neg.: .* more constants": computed(
        node("ConstantOfShape", "n", "z"), node("Neg", "z", "c"), n=[2**17, 2**17]
    ),
    "'y' .Add.: .* more constants": computed(node("ConstantOfShape", "n", "c"), n=[HUGE, 1, 1, 1]),
    "'y' .Conv.: .* more constants": made(
        [node("ConstantOfShape", "n", "w"), node("Conv", "x w")], SHAPE, n=[2**29, 2, 1]
    ),
    "'n.*' .Conv.: .* more constants": made(
        [node("Conv", "x w", f"n{n}", strides=[n]) for n in range(1, 60)]
        + [node("Concat", " ".join(f"n{n}" for n in range(1, 60)), axis=2)],
        SHAPE,
        w=np.ones((2**16, 2, 1)),
    ),
    "'z' .OneHot.: .* more constants": made(
        [node("OneHot", "x n v", "z"), node("Sin", "z")], SHAPE, n=HUGE, v=[0.0, 1]
    ),
    "elements in a value": made(
        [node("Sin", "x", "z"), node("Expand", "z n")], SHAPE, n=[2**30, 1, 1, 1]
    ),
    "1,099,511,627,776 elements": made(
        [node("Sin", "x", "z"), node("Tile", "z n")], [2**12, 1], n=[1, 2**28]
    ),
    "9 axes": made([node("Sin", "x", "z"), node("Unsqueeze", "z n")], SHAPE, n=[*range(1, 7)]),
    "pieces to be unrolled": made(
        [node("SplitToSequence", "x", "s", axis=1), node("ConcatFromSequence", "s", axis=1)],
        ["batch", 2**20],
    ),
    "must be a tensor": made([node("SequenceConstruct", "x")], SHAPE),
    "too many turns": endless(),
    "cycle": made([node("Add", "x y", "z"), node("Relu", "z")], SHAPE),
    "nothing before it": made([node("Relu", "absent")], SHAPE),
    "two layers give": made([node("Relu", "x"), node("Tanh", "x")], SHAPE),
    "output 'y' is missing": made([], SHAPE),
    "output 'y' is constant": made([], SHAPE, y=[1.0]),
    "graphs inside each other": nested(20),
    "100,001 nodes": made([onnx.NodeProto()] * 100_001, SHAPE),
    "levels deep": marked("[" * 1000),
    "malformed.*Dense": marked('{"input": "x", "steps": [{"type": "Dense", "state": {}}]}'),
    "'../weights.bin', which leaves": outside("../weights.bin"),
    "which leaves its folder": outside("/weights.bin"),
    "a link that leaves": outside("link.bin"),
    "which is not in": outside("absent.bin"),
    "needs 16 bytes": outside("weights.bin", (2, 2, 1)),
    "from byte 4": outside("weights.bin", offset=4),
    "from byte -1": outside("weights.bin", offset=-1),
    "gives it 4": outside("weights.bin", length=4),
}


@pytest.fixture
def folder(tmp_path):
    inner = tmp_path / "model"
    inner.mkdir()
    for place in (tmp_path, inner):
        np.ones(2, np.float32).tofile(place / "weights.bin")
    (inner / "link.bin").symlink_to(tmp_path / "weights.bin")
    return inner


@pytest.mark.parametrize("message", CASES)
def test_refused_within_little_memory(message, folder, monkeypatch):
    # As one graph, these neither copy the weights nor look at the mark.
    as_layers = message.startswith(("'n.*'", "malformed")) or None
    path = written(CASES[message], folder)
    monkeypatch.setattr(folding, "_ALLOWANCE", 2**18)
    tracemalloc.start()
    try:
        with pytest.raises(FormatError, match=message):
            lm.load(path, as_layers=as_layers)
        assert tracemalloc.get_traced_memory()[1] < 2**25
    finally:
        tracemalloc.stop()


def test_a_large_input_is_not_made_up_to_try_the_graph(folder):
    nodes = [node("Gather", "x n", "z", axis=1), node("Sin", "z")]
    path = written(made(nodes, ["batch", 2**26], n=[0]), folder)
    tracemalloc.start()
    try:
        lm.load(path)
        assert tracemalloc.get_traced_memory()[1] < 2**25
    finally:
        tracemalloc.stop()


def test_one_range_of_a_side_file_cannot_be_read_over_and_over(folder):
    proto = outside("weights.bin")
    assert lm.load(written(proto, folder)).predict(np.ones((1, 2, 4))).tolist() == [[[2] * 4]]
    proto.graph.initializer.extend([proto.graph.initializer[0]] * 2)
    with pytest.raises(FormatError, match="over and over"):
        lm.load(written(proto, folder))


def test_a_truncated_file_is_refused(tmp_path):
    content, path = SEEDS[0].read_bytes(), tmp_path / "cut.onnx"
    for length in range(3, len(content) - 30, 37):
        path.write_bytes(content[:length])
        with pytest.raises(FormatError, match="truncated"):
            lm.load(path)


def mutate(proto, chance):
    """Changes one thing, and leaves a well-formed message."""
    graph, odd = proto.graph, chance.choice([-2, -1, 0, 1, 2, 3, 7, 2**31, 2**62])
    target, other = chance.choice(graph.node), chance.choice(graph.node)
    stored = chance.choice(graph.initializer)
    match chance.randrange(6):
        case 0:
            target.op_type = other.op_type
        case 1:
            target.input[chance.randrange(len(target.input))] = chance.choice([*other.input, ""])
        case 2 if lists := [item.ints for item in target.attribute if item.ints]:
            numbers = chance.choice(lists)
            numbers[chance.randrange(len(numbers))] = odd
        case 3 if stored.data_type == TensorProto.INT64:
            array = onnx.numpy_helper.to_array(stored).copy()
            array.flat[chance.randrange(array.size)] = odd
            stored.raw_data = array.tobytes()
        case 4:
            chance.choice(graph.input[0].type.tensor_type.shape.dim).dim_value = odd
        case _:
            stored.dims.reverse()
            del target.attribute[:1]


@pytest.mark.parametrize("seed", SEEDS, ids=lambda path: path.stem)
def test_a_mutated_file_is_refused_or_runs(seed, tmp_path):
    chance, refused = random.Random(0), 0
    for turn in range(40):
        proto = onnx.load(seed)
        mutate(proto, chance)
        content = bytearray(proto.SerializeToString())
        if not turn % 4:
            content[chance.randrange(len(content))] = chance.randrange(256)
        (path := tmp_path / "mutated.onnx").write_bytes(content)
        try:
            model = lm.load(path)
        except FormatError:
            refused += 1
            continue
        shape = [extent or 8 for extent in model.graph.inputs[0].data_shape]
        with warnings.catch_warnings(action="ignore"):  # A changed weight may overflow.
            assert len(model.predict(normal(2, *shape))) == 2
    assert 10 < refused < 40
