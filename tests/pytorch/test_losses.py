"""Every named loss and its gradient against PyTorch, with signed weights and masks."""

import numpy as np
import pytest
import torch
from support import FLOAT64_TOLERANCE, TOLERANCE, assert_close, normal, trainable
from torch.nn import functional

import lamella as lm
from lamella.train.objective import Objective


def dice(found, wanted, smooth=1):
    found, wanted = found.flatten(2), wanted.flatten(2)
    return 1 - (2 * (found * wanted).sum(2) + smooth) / (found.sum(2) + wanted.sum(2) + smooth)


def unreduced(function, **options):
    return lambda x, y: function(x, y, reduction="none", **options)


def class_dice(x, labels):
    return dice(x.softmax(1), functional.one_hot(labels, x.shape[1]).movedim(-1, 1), 0.5)


# Ours, the number of channels, the kind of targets, and PyTorch's unreduced loss.
LOSSES = [
    (Objective("cross_entropy"), 3, "labels", unreduced(functional.cross_entropy)),
    (
        Objective("cross_entropy", label_smoothing=0.2),
        3,
        "labels",
        unreduced(functional.cross_entropy, label_smoothing=0.2),
    ),
    (Objective("soft_cross_entropy"), 3, "shares", unreduced(functional.cross_entropy)),
    (
        Objective("binary_cross_entropy"),
        2,
        "shares",
        unreduced(functional.binary_cross_entropy_with_logits),
    ),
    (Objective("mse"), 3, "shares", unreduced(functional.mse_loss)),
    (Objective("mae"), 3, "shares", unreduced(functional.l1_loss)),
    (Objective("huber", delta=0.7), 3, "shares", unreduced(functional.huber_loss, delta=0.7)),
    (Objective("dice", smooth=0.5), 3, "labels", class_dice),
    (Objective("dice"), 1, "shares", lambda x, y: dice(x.sigmoid(), y)),
    (Objective("binary_dice"), 3, "shares", lambda x, y: dice(x.sigmoid(), y)),
    # Its gradient is infinite on the zeros that stand in for padding.
    (Objective(lambda x, y: np.log(x * x + y)), 3, "shares", lambda x, y: (x * x + y).log()),
    (Objective(lambda x, y: (x * y).sum(1)), 3, "shares", lambda x, y: (x * y).sum(1)),
]
WEIGHTS = np.array([2, -0.5, 1, 3.0])
MASKS = {
    "none": None,
    "steps": np.array([[1, 1, 1, 1, 1], [1, 1, 0, 0, 0], [0, 0, 0, 0, 0], [0, 1, 0, 1, 1]], bool),
    "rows": np.array([1, 1, 0, 1], bool),
}


def expected(theirs, x, y, mask):
    """Takes each sample alone, with its masked steps cut out."""
    x, y = torch.tensor(x, dtype=torch.float64, requires_grad=True), torch.tensor(y)
    total, count = 0, 0
    for sample, weight in enumerate(WEIGHTS):
        steps = np.ones(5, bool) if mask is None else np.broadcast_to(mask[sample], 5).copy()
        if steps.any():
            target = y[sample, :, steps] if y.ndim == x.ndim else y[sample, steps]
            values = theirs(x[sample, :, steps][None], target[None])
            total, count = total + weight * values.sum(), count + values.numel()
    (total / count).backward()
    return (total / count).item(), x.grad, count


@pytest.mark.parametrize("space", [(5,), (5, 7)], ids=str)
@pytest.mark.parametrize("mask", MASKS.values(), ids=MASKS)
@pytest.mark.parametrize(("ours", "channels", "kind", "theirs"), LOSSES)
def test_losses(ours, channels, kind, theirs, mask, space, isa):
    x, rng = normal(4, channels, *space), np.random.default_rng(0)
    y = rng.integers(channels, size=(4, *space)) if kind == "labels" else rng.random(x.shape)
    value, gradient, count = expected(theirs, x, y, mask)
    junk = y.copy()
    if mask is not None:
        for values in (x, junk):
            steps_second = np.moveaxis(values, 2, 1) if values.ndim == x.ndim else values
            steps_second[~mask] = np.nan if values.dtype.kind == "f" else -100
    for dtype, tolerance in ((np.float64, FLOAT64_TOLERANCE), (np.float32, TOLERANCE)):
        targets = ours.checked_targets(junk, x.shape, mask)
        targets = targets.astype(dtype) if targets.dtype.kind == "f" else targets
        if ours.kind:  # The loss itself must not mind what is masked either.
            targets = junk.astype(targets.dtype)
        outputs = trainable(x, dtype)
        ((loss, found),) = ours.terms(
            outputs,
            lm.Variable(targets, dtype=targets.dtype),
            lm.Variable(WEIGHTS.astype(dtype)),
            None if mask is None else lm.Variable(mask, dtype=bool),
        )
        assert (float(found), loss.dtype) == (count, dtype)
        assert_close(loss, value, tolerance)
        assert_close(lm.grad(loss, outputs), gradient, tolerance)
