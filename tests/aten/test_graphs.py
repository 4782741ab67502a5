"""Graphs of ATen ops, without PyTorch. The converters are held to it in tests/pytorch."""

import re

import numpy as np
import pytest
from support import TESTS, run_python

import lamella as lm
from lamella import aten, nn
from lamella.aten import Graph, Node, Ref, Tensor, Unsupported

A, B, C, D, E = map(Ref, range(5))
VECTOR = Tensor((3,), "float32")


def one_call(op, *args):
    """Runs it on the Variables among the arguments."""
    refs = tuple(Ref(n) if isinstance(x, lm.Variable) else x for n, x in enumerate(args))
    node = Node(op, refs, (Ref(-1),))
    inputs = [x for x in args if isinstance(x, lm.Variable)]
    return aten.run(Graph(node.reads, (node,), node.outputs), inputs)[0]


def test_it_needs_no_pytorch():
    result = run_python("import sys, lamella.aten; print('torch' in sys.modules)")
    assert result.stdout.strip() == "False"


def test_numbers_that_are_equal_in_python_make_other_nodes():
    nodes = [Node("mul.Tensor", (A, number), (B,)) for number in (1, 1.0, True, 1)]
    assert len(set(nodes)) == 3
    flags = {A: Tensor((2,), "bool")}
    found = [aten.probe(node, flags)[0].dtype for node in nodes[:3]]
    assert found == ["int64", "float32", "bool"]


def test_sizes_are_python_numbers():
    nodes = (
        Node("sym_size.int", (A, 0), (B,)),
        Node("python.floordiv", (B, 2), (C,)),
        Node("python.sym_max", (C, 1), (D,)),
        Node("view.default", (A, (D, -1)), (E,)),
    )
    for count, shape in ((6, (3, 2)), (1, (1, 1))):
        y, rows = aten.run(Graph((A,), nodes, (E, D)), [lm.Variable(np.zeros(count))])
        assert (y.shape, rows) == (shape, shape[0])


@pytest.mark.parametrize(
    ("node", "reason"),
    [
        (Node("fft_fft.default", (A,), (B,)), "Lamella has no fft_fft.default"),
        (Node("relu.default", (A, 1, 2), (B,)), "do not fit relu.default"),
        (Node("view.default", (A, (2, -1)), (B,)), "cannot arrange 3 elements"),
        (Node("log_sigmoid_forward.default", (A,), (B, C)), "gives only 1 result"),
        (Node("zeros.default", ((2,), None, None, "cuda", None), (B,)), "on the device cuda"),
        (Node("python.pow", (10, 10**18), (B,)), "do not fit python.pow"),
        (Node("python.mul", (2**62, 2), (B,)), "does not fit in 64 bits"),
        (Node("python.mul", ("text", 2**40), (B,)), "only Python numbers"),
    ],
)
def test_a_probe_gives_the_reason(node, reason):
    with pytest.raises(Unsupported, match=reason):
        aten.probe(node, {A: VECTOR})


@pytest.mark.parametrize(
    ("node", "tensor"),
    [
        (Node("exp.default", (A,), (B,)), Tensor((100,), "float64")),
        (Node("argmax.default", (A, 0, False), (B,)), Tensor((10_000,), "int64")),
        (Node("sort.default", (A, 0, False), (B, None)), Tensor((10_000,), "float32")),
    ],
)
def test_slow_calls_are_declined_only_on_request(node, tensor):
    assert aten.probe(node, {A: tensor})
    with pytest.raises(Unsupported, match=r"no fast|slow"):
        aten.probe(node, {A: tensor}, native=True)


@pytest.mark.parametrize("planned", [False, True])
def test_what_was_read_before_a_write_keeps_its_numbers(planned):
    nodes = (
        Node("view.default", (A, (2,)), (C,)),
        Node("mul.Tensor", (A, B), (D,)),
        Node("copy_.default", (A, D, False), (None,)),
        Node("add.Tensor", (A, C, 1), (E,)),
    )
    state, weight = lm.Variable([1.0, 2.0]), lm.Variable([3.0, 4.0], True)

    def step():
        product, total = aten.run(Graph((A, B), nodes, (D, E)), [state, weight])
        product.backward()
        return total

    assert (lm.compile(step) if planned else step)().tolist() == [4, 10]
    assert (state.tolist(), weight.grad.read().tolist()) == ([3, 8], [1, 2])


def test_a_clone_of_an_input_outlasts_a_write_to_it():
    nodes = (
        Node("unsqueeze.default", (A, 0), (C,)),
        Node("clone.default", (C, None), (D,)),
        Node("mul.Tensor", (D, B), (E,)),
    )
    x, weight = lm.Variable([1.0, 2.0]), lm.Variable([3.0, 4.0], True)
    (y,) = aten.run(Graph((A, B), nodes, (E,)), [x, weight])
    x.assign(0)
    y.backward()
    assert weight.grad.read().tolist() == [1, 2]


def test_time_axes_stay_outside():
    sequence = nn.LSTM(2)(np.ones((1, 3, 4), "float32"))
    assert sequence.time_axes
    assert not one_call("relu.default", sequence).time_axes


@pytest.mark.parametrize(
    ("op", "args", "mean", "deviation"),
    [
        ("dropout.default", (0.2, True), 0.25, 0.125),
        ("dropout.default", (0.2, False), 0.25, 0),
        ("native_dropout.default", (0.2, None), 0.25, 0.125),
        ("feature_dropout.default", (0.2, True), 0.25, 0.125),
        ("bernoulli.default", (None,), 0.25, 0.433),
        ("bernoulli.p", (0.9, None), 0.9, 0.3),
        ("uniform.default", (2, 5, None), 3.5, 0.866),
        ("normal_functional.default", (2, 0.5, None), 2, 0.5),
        ("normal.Tensor_float", (0.5, None), 0.25, 0.5),
        ("exponential.default", (4, None), 0.25, 0.25),
        ("rand_like.default", (None,) * 5, 0.5, 0.289),
        ("randn_like.default", (None,) * 5, 0, 1),
    ],
)
def test_random_ops_have_their_distributions(op, args, mean, deviation):
    lm.seed(0)
    y = one_call(op, lm.Variable(np.full((300, 300, 2), 0.25, "float32")), *args).numpy()
    assert (y.mean(), y.std()) == pytest.approx((mean, deviation), abs=0.01)
    assert (y[..., 0] == y[..., 1]).all() == ("feature" in op or not deviation)


def test_the_reference_lists_every_op():
    page = (TESTS.parent / "docs/reference/pytorch.md").read_text("utf-8")
    table = page.partition("## The ops")[2].partition("\n## ")[0]
    rows = [line for line in table.splitlines() if line.startswith("|")]
    ours = {op.partition(".")[0] for op in aten.CONVERTERS} - {"python", "lamella"}
    assert set(re.findall(r"`(\w+)`", "".join(rows))) == ours
