"""The kernels of losses and fitted transforms, against their meanings in NumPy."""

import numpy as np
import pytest
from support import assert_close, laid_out, normal

import lamella as lm
from lamella import ops
from lamella.core.array import Spec
from lamella.core.execute import call
from lamella.primitives import transform

SHAPE = (4, 19, 300)


@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize("loss", [ops.soft_cross_entropy, ops.binary_cross_entropy, ops.huber])
def test_a_loss_has_gradients_for_outputs_and_targets(loss, masked, isa):
    rng = np.random.default_rng(0)
    arrays = 4 * normal(*SHAPE), np.maximum(normal(*SHAPE, seed=1), 0) / 8
    options = {
        "weights": [1, -0.25, 2, 2],
        "mask": rng.random(SHAPE[::2]) < 0.7 if masked else None,
    }
    found = []
    for dtype in (np.float32, np.float64):
        leaves = [lm.Variable(values.astype(dtype), requires_grad=True) for values in arrays]
        value = loss(*leaves, **options)
        value.backward()
        found.append([value.numpy(), *(np.array(leaf.grad) for leaf in leaves)])
    for ours, wanted in zip(*found, strict=True):
        assert_close(ours, wanted, 1e-6)


def test_an_unwanted_class_may_be_impossible(isa):
    logits, targets = np.float32([[0, -np.inf, 0]]), np.float32([[0.5, 0, 0.5]])
    assert_close(ops.soft_cross_entropy(logits, targets).numpy(), np.log(2), 1e-6)


def check(op, *arrays, tolerance):
    (spec,) = op.infer(*(Spec(values.shape, values.dtype) for values in arrays))
    expected = np.empty(*spec)
    with np.errstate(all="ignore"):
        op.compute([expected], *arrays)
    found = call(op, *(lm.Variable(values).data for values in arrays)).read()
    np.testing.assert_allclose(found, expected, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("layout", ["plain", "channels_last"])
@pytest.mark.parametrize("points", [1, 2, 37])
def test_curves_with_repeated_knots(points, layout, isa):
    knots = np.sort(np.round(normal(SHAPE[1], points, dtype=float), 1))
    levels = np.sort(np.random.default_rng(0).random(knots.shape))
    x = np.round(2 * normal(*SHAPE, dtype=float), 2)
    x[0, :, :2] = np.inf, -np.inf
    x[1, :, 0] = np.nan if points > 1 else 0
    for values in (x, x.astype(np.float32)):
        op = transform.Interpolate(0.1, 0.95)
        check(op, laid_out(values, layout), knots, levels, tolerance=1e-14)


def test_normal_quantiles_and_mixing(isa):
    tail = np.geomspace(1e-12, 0.5, 500)
    check(transform.NormalQuantile(), np.concatenate([tail, 1 - tail, [np.nan]]), tolerance=1e-12)
    centre, matrix = normal(19, dtype=float), normal(19, 19, dtype=float)
    check(transform.Mix(), normal(*SHAPE), centre, matrix, tolerance=2e-7)
