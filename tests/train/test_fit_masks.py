"""Masks and gradient accumulation in the Trainer."""

import numpy as np
import pytest

import lamella as lm
from lamella import nn
from lamella.core.errors import ArgumentError
from lamella.data import Dataset

RNG = np.random.default_rng(0)
LENGTHS = np.array([8, 3, 5, 4, 8, 6, 3, 7, 4, 5, 6])
MASK = np.arange(8) < LENGTHS[:, None]
X = RNG.normal(size=(11, 2, 8))
PADDED = np.where(MASK[:, None], X, np.nan)
STEPS = RNG.integers(0, 3, (11, 8))
SIZES = RNG.normal(size=11)
WEIGHTS = RNG.normal(1, 1, 11)


def trainer_of(model, loss, plan=True):
    optimizer = lm.optim.Adam(0.01, clip_norm=0.5, l2=0.01)
    return lm.Trainer(model, loss, optimizer, precision="float64", plan=plan)


def tagger(plan=True):
    """Its outputs are two steps shorter than its inputs."""
    lm.seed(0)
    layers = nn.Conv(4, 3), nn.GRU(3), nn.Dense(3)
    return trainer_of(
        nn.Sequential(nn.Input((2, None), kind="sequence"), *layers), "cross_entropy", plan
    )


def two_heads(plan, step_loss):
    lm.seed(0)
    x = nn.Input((2, None), kind="sequence")
    hidden = nn.GRU(4)(x)
    outputs = [nn.Dense(3, name="tags")(hidden), nn.Dense(1, name="size")(nn.LastStep()(hidden))]
    return trainer_of(nn.Model(x, outputs), {"tags": step_loss, "size": "mse"}, plan)


@pytest.mark.parametrize("plan", [True, False])
@pytest.mark.parametrize("batch_size", [4, None])
def test_a_padded_batch_scores_what_its_sequences_do_alone(plan, batch_size):
    trainer = tagger(plan)
    alone = [
        trainer.evaluate(X[[row], :, :length], STEPS[[row], : length - 2])["loss"]
        for row, length in enumerate(LENGTHS)
    ]
    labels = np.where(MASK[:, 2:], STEPS[:, :6], -99)
    results = trainer.evaluate(PADDED, labels, weights=WEIGHTS, mask=MASK, batch_size=batch_size)
    wanted = (WEIGHTS * alone * (LENGTHS - 2)).sum() / (LENGTHS - 2).sum()
    assert results["loss"] == pytest.approx(wanted, rel=1e-12)


def test_padding_may_hold_anything_and_may_lead():
    clean, dirty, leading = tagger(), tagger(), tagger(plan=False)
    labels = np.where(MASK[:, 2:], STEPS[:, :6], np.nan)

    def shifted(values):
        return np.stack(
            [np.roll(v, 1 if n < 8 else 0, -1) for v, n in zip(values, LENGTHS, strict=True)]
        )

    for _ in range(3):
        loss = clean.step(X, STEPS[:, :6], mask=MASK)
        assert dirty.step(Dataset(PADDED, labels, mask=MASK)) == loss
        assert leading.step(shifted(PADDED), labels, mask=shifted(MASK)) == pytest.approx(loss)
    np.testing.assert_equal(dirty.model.state(), clean.model.state())


def test_real_steps_are_still_checked():
    x, labels = PADDED.copy(), STEPS[:, :6].copy()
    x[6, 1, 2], labels[9, 2] = np.nan, 3
    with pytest.raises(ArgumentError, match=r"nan in sample 6 at \[1, 2\]"):
        tagger().fit(x, STEPS[:, :6], mask=MASK)
    with pytest.raises(ArgumentError, match="got 3 in sample 9"):
        tagger().fit(PADDED, labels, mask=MASK)


def test_validation_takes_a_mask():
    trainer = tagger()
    history = trainer.fit(X, STEPS[:, :6], validation=(PADDED, STEPS[:, :6], None, MASK))
    assert history[0]["val_loss"] == trainer.evaluate(X, STEPS[:, :6], mask=MASK)["loss"]


@pytest.mark.parametrize("plan", [True, False])
@pytest.mark.parametrize(
    ("mask", "loss"), [(None, "cross_entropy"), (MASK, "cross_entropy"), (MASK, "dice")]
)
def test_accumulating_equals_the_large_batch(plan, mask, loss):
    """Updates of 9 and 2 samples, and then of 6 and 5, in parts of 3 or less."""
    whole, parted = two_heads(plan, loss), two_heads(plan, loss)
    data = Dataset(X, {"tags": STEPS, "size": SIZES}, WEIGHTS, mask=mask)
    for parts in (3, 2):
        lm.seed(1)
        wanted = whole.fit(data, epochs=2, batch_size=3 * parts)
        lm.seed(1)
        found = parted.fit(data, epochs=2, batch_size=3, accumulate=parts)
        assert found[-1] == pytest.approx(wanted[-1], rel=1e-10)
    assert parted.optimizer.steps == whole.optimizer.steps == 8
    assert bool(parted.stepper.planner.plans) == plan
    for name, values in whole.model.state().items():
        np.testing.assert_allclose(parted.model.state()[name], values, rtol=0, atol=1e-10)


def test_accumulating_when_the_parts_reach_different_weights():
    class Branching(nn.Layer):
        def build(self, shape):
            self.gains = [lm.Variable(np.ones(1), requires_grad=True) for _ in range(2)]

        def forward(self, x):
            return x * self.gains[int(float(x.sum()) > 0)]

    layer = Branching()
    trainer = lm.Trainer(layer, "mse", lm.optim.SGD(0.1), precision="float64")
    trainer.fit([[-1.0], [2.0]], [0, 0], batch_size=1, accumulate=2)
    assert [float(gain) for gain in layer.gains] == pytest.approx([1 - 0.1, 1 - 0.4])
