"""Products in bfloat16, on each instruction set that has them."""

import cases
import nets
import numpy as np
import pytest
from support import assert_all_close, assert_equal, normal, trainable

import lamella as lm
from lamella import nn, ops
from lamella.backends.cpu import machine
from lamella.ops.convolution import products_in

CONVOLUTIONS = [pair for pair in cases.seeds(without=["4d"]) if "conv" in pair[0]][::3]


@pytest.fixture
def bfloat16(isa):
    if not machine.has_bfloat16():
        pytest.skip(f"{isa} has no bfloat16 instructions on this processor")


def rounded(values):
    """To eight significant bits, ties to even."""
    mantissa, exponent = np.frexp(values)
    return np.ldexp(np.rint(mantissa * 256) / 256, exponent)


@pytest.mark.parametrize(("family", "seed"), CONVOLUTIONS)
def test_each_op_is_within_one_percent(family, seed, bfloat16):
    case = cases.make(family, seed)
    expected = cases.run(case, np.float64)
    with products_in("bfloat16"):
        assert_all_close(cases.run(case, np.float32, algorithm="direct"), expected, 1e-2)


@pytest.mark.parametrize(("inputs", "width", "stride"), [(8, 12, 1), (33, 9, 2), (301, 7, 1)])
def test_only_the_factors_are_rounded(inputs, width, stride, bfloat16):
    def results(convert, dtype, algorithm):
        leaves = [trainable(convert(x), dtype) for x in (normal(2, inputs, 5, width), w)]
        y = ops.conv(*leaves, padding=1, stride=stride, algorithm=algorithm)
        return dict(enumerate([y, *lm.grad(y, leaves, convert(normal(*y.shape)))]))

    w = normal(19, inputs, 3, 3)
    expected = results(rounded, np.float64, "im2col")
    with products_in("bfloat16"):
        assert_all_close(results(np.asarray, np.float32, "direct"), expected)


def test_nan_and_infinity_survive_the_rounding(bfloat16):
    x = np.zeros((3, 16), np.float32)
    x[0, 3], x[1, 12], x[2, 5] = np.frombuffer(b"\xff" * 4, np.float32)[0], np.inf, -np.inf
    with products_in("bfloat16"):
        assert_equal(ops.dense(x, np.ones((1, 16), np.float32)), [[np.nan], [np.inf], [-np.inf]])


def test_a_trainer_keeps_float32_weights_and_follows_float32_closely(bfloat16):
    def losses(precision):
        model, loss = nets.build("mlp", np.float32)
        trainer = lm.Trainer(model, loss, lm.optim.SGD(0.01), precision=precision)
        found = [trainer.step(x, y) for x, y, _ in nets.batches(model, loss)]
        assert all(parameter.dtype == np.float32 for parameter in model.parameters())
        return np.array(found)

    assert 1e-5 < np.abs(losses("bfloat16") / losses("float32") - 1).max() < 1e-2


def test_without_the_instructions_it_is_refused_before_the_model_changes():
    model, before = nn.Sequential(nn.Input(9), nn.Dense(2)).astype("float64"), machine.current_isa()
    machine.set_isa("portable")
    try:
        with pytest.raises(lm.LamellaError, match="needs the AVX512-BF16 instructions"):
            lm.Trainer(model, "mse", precision="bfloat16")
    finally:
        machine.set_isa(before)
    assert model.dtype == np.float64


def test_an_infinity_reaches_only_the_taps_that_read_it(bfloat16):
    x, w = np.ones((1, 8, 5), np.float32), trainable(np.ones((16, 8, 3)))
    x[0, 0, 4] = np.inf
    with products_in("bfloat16"):
        assert_equal(lm.grad(ops.conv(x, w, algorithm="direct"), w)[0, 0], [3, 3, np.inf])
