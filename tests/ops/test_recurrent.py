"""The recurrent ops: gradients, masks, and the cells that PyTorch does not have."""

import numpy as np
import pytest
from recurrent_cases import CELLS, problem, results, run
from support import FLOAT64_TOLERANCE, assert_close, assert_equal, normal, trainable

import lamella as lm
from lamella import ops
from lamella.primitives.recurrent_activations import FORMULAS

MASK = np.array([[1, 1, 0, 0], [0, 0, 1, 1], [1, 0, 1, 0], [0, 0, 0, 0], [1, 1, 1, 1]], bool)


def check_gradients(cell, arrays, **options):
    assert lm.gradcheck(lambda given: run(cell, given, **options), arrays)


@pytest.mark.parametrize("cell", CELLS)
@pytest.mark.parametrize("reverse", [False, True])
def test_gradients_match_finite_differences(cell, reverse):
    check_gradients(cell, problem(cell, 3, 2, 2, 4), reverse=reverse, mask=MASK[:3])


def test_gradients_of_peepholes_and_three_activations():
    arrays = problem("lstm", 2, 2, 2, 3) | {"peephole_weight": normal(3, 2)}
    options = {"gate_activation": "hard_sigmoid", "cell_activation": "softsign"}
    check_gradients("lstm", arrays, mask=MASK[1:3, :3], **options)


@pytest.mark.parametrize("name", FORMULAS)
def test_gradient_of_each_activation(name):
    arrays = problem("rnn", 2, 1, 3, 2, state=False)
    check_gradients("rnn", arrays | {"x": 3 * arrays["x"]}, activation=name)


@pytest.mark.parametrize(
    ("activation", "expected"),
    [
        ("identity", [-3, 0.5]),
        ("softsign", [-0.75, 1 / 3]),
        ("softplus", [0.04858735, 0.97407698]),
        ("abs", [3, 0.5]),
        ("gauss", [1.23409804e-4, 0.77880078]),
        ("hard_tanh", [-1, 0.5]),
        ("hard_sigmoid", [0, 0.6]),
        (("hard_sigmoid", 0.125), [0.125, 0.5625]),
        (("leaky_relu", 0.1), [-0.3, 0.5]),
        (("elu", 2), [-1.90042586, 0.5]),
    ],
)
def test_value_of_each_activation(activation, expected):
    y, _ = ops.rnn(np.array([[[-3, 0.5]]]), [[1.0]], [[0.0]], activation=activation)
    assert_close(y.numpy()[0, 0], expected)


@pytest.mark.parametrize("cell", CELLS)
@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_masked_sample_gives_what_it_gives_alone(cell, reverse, dtype):
    arrays = problem(cell, 5, 3, 4, 4)
    arrays["x"] = np.where(MASK[:, None], arrays["x"], np.nan)
    padded = results(cell, arrays, dtype, mask=MASK, reverse=reverse)
    assert all(np.isfinite(values).all() for values in padded.values())
    for name in ("y", "dx"):
        assert not padded[name].swapaxes(1, 2)[~MASK].any()
    for row, real in enumerate(MASK):
        own = {name: arrays[name][[row]] for name in "xhc" if name in arrays}
        alone = run(cell, arrays | own | {"x": own["x"][:, :, real]}, reverse=reverse)
        for name, value in alone.items():
            got = padded[name][[row]]
            assert_close(got[:, :, real] if name == "y" else got, value, what=name)


@pytest.mark.parametrize("cell", CELLS)
def test_reverse_runs_the_flipped_sequence(cell):
    arrays = {name: a.astype(np.float64) for name, a in problem(cell, 2, 3, 4, 5).items()}
    flipped = run(cell, arrays | {"x": arrays["x"][:, :, ::-1]})
    backwards = run(cell, arrays, reverse=True)
    assert_close(backwards["y"], flipped["y"].numpy()[:, :, ::-1], FLOAT64_TOLERANCE)
    assert_close(backwards["h"], flipped["h"], FLOAT64_TOLERANCE)


def run_onnx(operator, inputs, **attributes):
    """Y of one ONNX operator, as (batch, hidden, time). An input that is None is left out."""
    helper = pytest.importorskip("onnx.helper")
    runtime = pytest.importorskip("onnxruntime")
    given = {f"in{slot}": a for slot, a in enumerate(inputs) if a is not None}
    names = [f"in{slot}" if a is not None else "" for slot, a in enumerate(inputs)]
    graph = helper.make_graph(
        [helper.make_node(operator, names, ["y"], **attributes)],
        operator,
        [helper.make_tensor_value_info(name, 1, a.shape) for name, a in given.items()],
        [helper.make_tensor_value_info("y", 1, None)],
    )
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 14)])
    y = runtime.InferenceSession(model.SerializeToString()).run(None, given)[0]
    return y[:, 0].transpose(1, 2, 0)


def onnx_inputs(arrays, order):
    def arranged(values):
        return np.concatenate([np.split(values, len(order))[gate] for gate in order])[None]

    bias = arranged(arrays["bias"])
    weights = [arranged(arrays["weight"]), arranged(arrays["recurrent_weight"])]
    return [arrays["x"].transpose(2, 0, 1).copy(), *weights, np.hstack([bias, 0 * bias])]


def test_reset_before_matches_onnxruntime():
    arrays = problem("gru_reset_before", 2, 3, 5, 4, state=False)
    expected = run_onnx("GRU", onnx_inputs(arrays, (1, 0, 2)), hidden_size=5)
    assert_close(run("gru_reset_before", arrays)["y"], expected)


def test_peepholes_and_activations_match_onnxruntime():
    arrays, peepholes = problem("lstm", 2, 3, 5, 4, state=False), normal(3, 5)
    inputs = [*onnx_inputs(arrays, (0, 3, 1, 2)), *[None] * 3, peepholes[[0, 2, 1]].reshape(1, -1)]
    names = ["HardSigmoid", "Softsign", "Tanh"]
    numbers = {"activation_alpha": [0.2], "activation_beta": [0.5]}
    expected = run_onnx("LSTM", inputs, hidden_size=5, activations=names, **numbers)
    options = {
        "gate_activation": "hard_sigmoid",
        "activation": "softsign",
        "cell_activation": "tanh",
    }
    assert_close(run("lstm", arrays, peephole_weight=peepholes, **options)["y"], expected)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_last_step_takes_real_steps_only(dtype):
    steps = np.where(MASK, np.arange(1, 5), np.nan)
    x = trainable(np.stack([steps, 10 * steps], 1), dtype)
    y = ops.last_step(x, mask=MASK, backward=1)
    assert_equal(y, [[2, 10], [4, 30], [3, 10], [0, 0], [4, 10]])
    y.backward()
    assert_equal(x.grad, np.asarray(x) == np.asarray(y)[..., None])


def test_last_step_of_images():
    x = normal(2, 3, 4, 2, 2)
    assert_equal(ops.last_step(x), x[:, :, -1])


@pytest.mark.parametrize("shape", [(0, 3), (2, 0)])
def test_no_samples_or_no_steps(shape):
    got = results("lstm", problem("lstm", shape[0], 2, 4, shape[1]))
    assert got["y"].shape == (shape[0], 4, shape[1])
    assert not got["dweight"].any()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"x": normal(2, 3)}, r"wants \(batch, features, time\)"),
        ({"weight": normal(16, 2)}, r"weight must have shape \(16, 3\), got \(16, 2\)"),
        ({"c": normal(1, 4)}, r"cell state must have shape \(2, 4\)"),
        ({"c": None}, r"a pair \(h, c\)"),
        ({"mask": np.ones((5, 2))}, r"must be \(batch, time\), \(2, 5\)"),
        ({"activation": "tan"}, "activation must be one of 'tanh'"),
        ({"gate_activation": ("sigmoid", 2)}, r"takes 0 number\(s\)"),
    ],
)
def test_mistakes_are_named(changes, message):
    with pytest.raises(lm.LamellaError, match=message):
        run("lstm", problem("lstm", 2, 3, 4, 5) | changes)
