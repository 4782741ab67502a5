"""Ignored labels, class weights and Dice plus cross-entropy, against PyTorch and MONAI."""

import numpy as np
import pytest
import torch
from support import FLOAT64_TOLERANCE, TOLERANCE, assert_close, normal, trainable
from torch.nn import functional

import lamella as lm
from lamella import ops

CLASS_WEIGHTS = [0.01, 0.03, 0.0, 0.002]
SPACES = [(), (11,), (5, 7), (9, 7, 11)]


def compare(ours, theirs, x):
    logits = torch.tensor(x, dtype=torch.float64, requires_grad=True)
    expected = theirs(logits)
    expected.backward()
    for dtype, tolerance in ((np.float64, FLOAT64_TOLERANCE), (np.float32, TOLERANCE)):
        outputs = trainable(x, dtype)
        loss = ours(outputs)
        assert loss.dtype == dtype
        assert_close(loss, expected.item(), tolerance)
        assert_close(lm.grad(loss, outputs), logits.grad, tolerance)


def labelled(space, ignore=None):
    rng = np.random.default_rng(1)
    x, y = 2 * normal(6, 4, *space), rng.integers(4, size=(6, *space))
    return x, y if ignore is None else np.where(rng.random(y.shape) < 0.3, ignore, y)


def double(values):
    return None if values is None else torch.tensor(values, dtype=torch.float64)


@pytest.mark.parametrize("space", SPACES, ids=str)
@pytest.mark.parametrize("smoothing", [0, 0.1])
@pytest.mark.parametrize("weights", [None, CLASS_WEIGHTS])
@pytest.mark.parametrize("ignore", [255, -1, 1])
def test_cross_entropy(space, smoothing, weights, ignore):
    x, y = labelled(space, ignore)
    ours = lm.Objective(
        "cross_entropy", ignore=ignore, class_weights=weights, label_smoothing=smoothing
    )
    options = {"weight": double(weights), "ignore_index": ignore, "label_smoothing": smoothing}
    for given in (y, lm.Variable(y, dtype=y.dtype)):
        compare(
            lambda x, given=given: ours(x, given),
            lambda x: functional.cross_entropy(x, torch.tensor(y), **options),
            x,
        )


def test_class_weights_on_probabilities_and_on_channels():
    x, t = normal(3, 4, 5), np.random.default_rng(0).random((3, 4, 5))
    weights = double(CLASS_WEIGHTS)
    compare(
        lambda x: ops.soft_cross_entropy(x, t, class_weights=CLASS_WEIGHTS),
        lambda x: functional.cross_entropy(x, double(t), weights),
        x,
    )
    compare(
        lambda x: ops.binary_cross_entropy(x, t, class_weights=CLASS_WEIGHTS),
        lambda x: functional.binary_cross_entropy_with_logits(x, double(t), weights[:, None]),
        x,
    )


def test_a_single_logit_is_weighed_as_two_classes_are():
    x, y = normal(3, 1, 5, 4), np.random.default_rng(0).choice([0, 1, 255], (3, 5, 4))
    compare(
        lambda x: ops.binary_cross_entropy(x, y, class_weights=[1, 7], ignore=255),
        lambda x: functional.cross_entropy(
            torch.cat([0 * x, x], 1), torch.tensor(y), double([1, 7]), ignore_index=255
        ),
        x,
    )


@pytest.mark.parametrize("space", SPACES[1:], ids=str)
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"smooth": 1, "background": False},
        {"batch": True, "background": False},
        {"class_weights": CLASS_WEIGHTS},
        {"class_weights": CLASS_WEIGHTS, "background": False, "label_smoothing": 0.1},
    ],
    ids=str,
)
def test_dice_cross_entropy_as_in_monai(space, options, isa):
    monai = pytest.importorskip("monai.losses")
    x, y = labelled(space)
    theirs = monai.DiceCELoss(
        include_background=options.get("background", True),
        to_onehot_y=True,
        softmax=True,
        smooth_nr=options.get("smooth", 1e-5),
        smooth_dr=options.get("smooth", 1e-5),
        batch=options.get("batch", False),
        weight=double(options.get("class_weights")),
        label_smoothing=options.get("label_smoothing", 0),
    )
    compare(
        lambda x: ops.dice_cross_entropy(x, y, **options),
        lambda x: theirs(x, torch.tensor(y)[:, None]),
        x,
    )


def test_the_loss_by_its_name_has_the_defaults_of_monai():
    theirs = pytest.importorskip("monai.losses").DiceCELoss(to_onehot_y=True, softmax=True)
    x, y = labelled((5, 7))
    ours = lm.Objective("dice_cross_entropy")
    compare(lambda x: ours(x, y), lambda x: theirs(x, torch.tensor(y)[:, None]), x)


def test_the_logarithm_of_dice_for_the_classes_that_occur():
    monai = pytest.importorskip("monai.losses")
    x, y = labelled((5, 7))
    y[y == 2] = 0
    terms = monai.DiceLoss(
        to_onehot_y=True, softmax=True, smooth_nr=1, smooth_dr=1, batch=True, reduction="none"
    )

    def theirs(x):
        each = terms(x, torch.tensor(y)[:, None]).flatten()
        return (each[2] - torch.log(1 - each[[0, 1, 3]]).sum()) / 4

    compare(lambda x: ops.dice(x, y, batch=True, logarithmic=True), theirs, x)


def test_one_channel_as_in_monai():
    monai = pytest.importorskip("monai.losses")
    x, y = normal(3, 1, 6, 7), (normal(3, 1, 6, 7, seed=1) > 0).astype(float)
    theirs = monai.DiceCELoss(sigmoid=True)
    compare(lambda x: ops.dice_cross_entropy(x, y), lambda x: theirs(x, double(y)), x)


@pytest.mark.parametrize("weighted", [False, True])
def test_ignored_and_weighted_cells(weighted, isa):
    x, y = labelled((9, 7, 11), 255)
    y[2] = 255
    each = np.random.default_rng(2).random(y.shape) if weighted else None
    known, factors = torch.tensor(y != 255), double(np.ones(y.shape) if each is None else each)

    def theirs(x):
        members = functional.one_hot(torch.tensor(y) * known, 4).movedim(-1, 1)
        p, w = x.softmax(1), (known * factors)[:, None]
        dice = 1 - (2 * (w * p * members).sum((2, 3, 4)) + 1) / (
            (w * (p + members)).sum((2, 3, 4)) + 1
        )
        surprise = functional.cross_entropy(x, torch.tensor(y), ignore_index=255, reduction="none")
        return dice[[0, 1, 3, 4, 5]].mean() + (surprise * factors).sum() / known.sum()

    junk = np.where((y == 255)[:, None], np.nan, 0)
    compare(
        lambda x: ops.dice_cross_entropy(
            x + junk.astype(x.dtype), y, ignore=255, weights=each, smooth=1
        ),
        theirs,
        x,
    )
