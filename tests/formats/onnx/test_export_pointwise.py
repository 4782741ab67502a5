"""A `plannable` layer that only applies pointwise functions is written from their formulas."""

import numpy as np
import pytest
from functions import FUNCTIONS, Applying, inside
from onnx_support import assert_agree, runtime_answers
from support import normal, trainable

import lamella as lm
from lamella import nn, ops


def exported(layer, x, tmp_path):
    model = nn.Sequential(nn.Input((3, None)), layer)
    lm.save(model, tmp_path / "net.onnx")
    return runtime_answers(tmp_path / "net.onnx", x)[0], model.predict(x)


OTHERS = {
    "atan2": lambda x: ops.atan2(ops.floor(x), x * x - 1),
    "selection": lambda x: ops.where((x > 1) | ~(x != -x), x**3, 2**x) * (x < 2),
    "integers": lambda x: (x * 3).astype(int) * 2 + 1 - x,
    "constants": lambda x: x * np.float32([[1], [2], [3]]) + ops.gelu(x, True),
}


@pytest.mark.parametrize("name", [*FUNCTIONS, *OTHERS])
def test_a_function(name, tmp_path):
    assert_agree(*exported(Applying(OTHERS.get(name) or inside(name)), normal(4, 3, 7), tmp_path))


@pytest.mark.parametrize("function", [ops.expm1, ops.log1p])
def test_digits_near_zero_are_kept(function, tmp_path):
    x = np.float32([-0.9, -1e-5, 0, 1e-20, 1e-7, 1e-3, 0.5, 30, np.inf]).reshape(1, 3, 3)
    np.testing.assert_allclose(*exported(Applying(function), x, tmp_path), rtol=2e-6)


def test_a_weight(tmp_path):
    layer = Applying(lambda x: x + ops.sin(x * layer.weight.reshape(3, 1)) ** 2)
    layer.weight = trainable([1, 2, 3])
    assert_agree(*exported(layer, normal(2, 3, 5), tmp_path))
