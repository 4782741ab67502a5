"""A loss reads none of the Variables that it is given, and still refuses bad values."""

import numpy as np
import pytest
from support import assert_close, assert_equal, normal

import lamella as lm
from lamella import nn, ops

X = normal(4, 2, 5)
MASK = np.arange(5) < np.array([[5], [3], [1], [4]])
GOOD = {"labels": np.where(MASK, 2, -1), "weights": np.arange(4.0), "mask": MASK}


def static_step():
    layer, optimizer, runs = nn.Conv(3, 1), lm.optim.SGD(0.1), []
    layer(X)

    @lm.compile(static=True)
    def step(x, labels, weights, mask):
        runs.append(None)
        loss = ops.cross_entropy(layer(x), labels, weights=weights, mask=mask)
        loss.backward()
        optimizer.step(layer.parameters())
        optimizer.zero_grad(layer.parameters())
        return loss

    return step, layer, runs


def test_a_static_step_is_replayed_with_new_labels_weights_and_masks():
    step, layer, runs = static_step()
    for turn in range(5):
        labels, weights, mask = (np.roll(values, turn, 0) for values in GOOD.values())
        expected = ops.cross_entropy(layer(X), labels, weights=weights, mask=mask).item()
        assert_close(step(X, labels, weights, mask).item(), expected)
    assert len(runs) <= 2
    assert "numpy" not in step.explain(X, *GOOD.values())


@pytest.mark.parametrize(
    ("name", "dtype", "value", "message"),
    [
        ("labels", np.int64, 3, "labels from 0 to 2.*got 3 in sample 1"),
        ("labels", np.int32, -1, "labels from 0 to 2.*got -1 in sample 1"),
        ("labels", np.int16, 7, "labels from 0 to 2.*got 7 in sample 1"),
        ("labels", np.float32, 0.5, "whole-number labels.*got 0.5 in sample 1"),
        ("weights", np.float64, np.nan, "weights must be finite; got nan in sample 1"),
        ("weights", np.float32, np.inf, "weights must be finite; got inf in sample 1"),
        ("mask", np.uint8, 2, "a mask holds 1.*got 2"),
    ],
)
def test_a_bad_value_changes_no_weight(name, dtype, value, message):
    step, layer, _ = static_step()
    given = GOOD | {name: GOOD[name].astype(dtype)}
    for _ in range(3):
        step(X, *given.values())
    before = layer.weight.numpy().copy()
    given[name][1] = value
    with pytest.raises(lm.LamellaError, match=message):
        step(X, *given.values())
    assert_equal(layer.weight.numpy(), before)


def test_numpy_targets_are_checked_under_a_mask_that_is_a_variable():
    mask, targets = nn.Mask(MASK), np.where(MASK[:, None], 0.25, 9) + 0 * X
    found = ops.binary_cross_entropy(X, targets, mask=mask)
    assert_equal(found.numpy(), ops.binary_cross_entropy(X, targets, mask=MASK).numpy())
    with pytest.raises(lm.LamellaError, match="from 0 to 1; got 1.25 in sample 0"):
        ops.binary_cross_entropy(X, targets + 1, mask=mask)
