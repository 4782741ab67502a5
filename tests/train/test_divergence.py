"""A run that stops being finite names the cause, and keeps its last good state."""

import numpy as np
import pytest

import lamella as lm
from lamella import nn, ops
from lamella.core.errors import ArgumentError, StateError
from lamella.data import Dataset

X = np.random.default_rng(0).uniform(1, 2, size=(20, 3)).astype("float32")


def with_value(value, row=13):
    x = X.copy()
    x[row] = value
    return x


class Root(nn.Layer):
    """At zero its value is finite and its gradient is not."""

    plannable = True

    def build(self, shape):
        self.gain = lm.Variable(np.ones(shape, "float32"), requires_grad=True)

    def forward(self, x):
        return ops.sqrt(x * self.gain)


def trainer_of(*layers, loss="mse", plan=True):
    model = nn.Sequential(nn.Input(3), *layers, nn.Dropout(0.2), nn.BatchNorm(), nn.Dense(1))
    return lm.Trainer(model, loss, lm.optim.Adam(1e-3), plan=plan)


def everything(trainer):
    return trainer.model.state(), trainer.optimizer.state(trainer.model.variables())


@pytest.mark.parametrize("plan", [True, False])
@pytest.mark.parametrize("accumulate", [1, 2])
@pytest.mark.parametrize(("value", "direction"), [(-1, "forward"), (0, "backward")])
def test_the_first_layer_is_named(plan, accumulate, value, direction):
    trainer = trainer_of(nn.Sequential(Root(name="first"), Root(), name="block"), plan=plan)
    trainer.fit(X, X[:, 0])
    before = everything(trainer)
    culprit = "block.first" if direction == "forward" else "block.root_1"
    message = f"at step 4, in the {direction} pass of layer '{culprit}' .Root.*back at the start"
    with pytest.raises(StateError, match=message):
        trainer.fit(
            with_value(value),
            X[:, 0],
            batch_size=4 // accumulate,
            accumulate=accumulate,
            shuffle=False,
        )
    np.testing.assert_equal(everything(trainer), before)


@pytest.mark.parametrize(
    ("target", "message"), [(-1, "in the loss itself"), (0, "gradient of the loss")]
)
def test_the_loss_can_be_at_fault(target, message):
    trainer = trainer_of(loss=lambda y, targets: ops.sqrt(y * y * targets))
    with pytest.raises(StateError, match=message):
        trainer.fit(X, with_value(target)[:, 0], batch_size=4)


def test_validation_names_its_layer_too():
    with pytest.raises(StateError, match="validation loss.*forward pass of layer 'root_1'"):
        trainer_of(Root()).fit(X, X[:, 0], validation=(with_value(-1), X[:, 0]))


def test_under_a_mask_the_padding_is_not_blamed():
    mask = np.arange(3) < np.resize([2, 3], 20)[:, None]
    x = np.where(mask, with_value(-1), np.nan)[:, None]
    block = nn.Sequential(nn.GlobalAvgPool(), Root(), name="block")
    trainer = lm.Trainer(nn.Sequential(nn.Input((1, 3), kind="sequence"), block), "mse")
    with pytest.raises(StateError, match="forward pass of layer 'block.root_1'"):
        trainer.fit(x, X[:, 0], mask=mask, batch_size=4)


def test_bad_input_that_only_a_random_crop_meets_is_named_as_such():
    x = np.ones((20, 1, 6), "float32")
    x[13, 0, 0] = np.nan
    trainer = lm.Trainer(nn.Sequential(nn.Input((1, 4)), nn.Dense(1)), "mse")
    with pytest.raises(ArgumentError, match="input.*nan in sample 13"):
        trainer.fit(Dataset(x, X[:, 0]).augmented(crop=4), epochs=30)
    assert all(np.isfinite(values).all() for values in trainer.model.state().values())


def test_no_checkpoint_holds_spoilt_weights(tmp_path):
    trainer = trainer_of(Root())
    options = {"batch_size": 4, "shuffle": False, "out": tmp_path, "checkpoint_steps": 1}
    with pytest.raises(StateError, match="back at step 3 of epoch 1"):
        trainer.fit(with_value(0), X[:, 0], **options)
    newest = max((tmp_path / "checkpoints").iterdir())
    np.testing.assert_equal(lm.load(newest, layers=[Root]).state(), trainer.model.state())
    assert trainer.optimizer.steps == 3


@pytest.mark.parametrize("precision", ["float32", "float64"])
@pytest.mark.parametrize("plan", [True, False])
@pytest.mark.parametrize(
    "optimizer",
    [
        lambda: lm.optim.SGD(0.01),
        lambda: lm.optim.SGD(lm.optim.schedules.Cosine(0.01, 5), momentum=0.9, l2=0.1),
        lambda: lm.optim.AdamW(clip_norm=1),
        lambda: lm.optim.RMSprop(momentum=0.5),
        lm.optim.Adagrad,
        lm.optim.Adadelta,
    ],
)
def test_a_step_that_fails_is_as_if_never_taken(optimizer, plan, precision):
    ends = []
    for fails in (False, True):
        lm.seed(0)
        model = trainer_of(Root(name="first")).model
        trainer = lm.Trainer(model, "mse", optimizer(), plan=plan, precision=precision)
        trainer.step(X, X[:, 0])
        if fails:
            with pytest.raises(StateError, match="forward pass of layer 'first'.*as before"):
                trainer.step(with_value(-1), X[:, 0])
            with pytest.raises(ArgumentError, match="nan in sample 13"):
                trainer.step(with_value(np.nan), X[:, 0])
        ends.append((trainer.step(X, X[:, 0]), everything(trainer)))
    np.testing.assert_equal(*ends)


def test_a_step_that_fails_keeps_the_carried_state():
    recurrent = nn.GRU(2, stateful=True)
    trainer = lm.Trainer(nn.Sequential(nn.Input((1, 3)), Root(), recurrent, nn.LastStep()), "mse")
    trainer.step(X[:, None], X[:, :2])
    before = recurrent.carried_state
    with pytest.raises(StateError, match="root_1"):
        trainer.step(with_value(-1)[:, None], X[:, :2])
    np.testing.assert_equal(recurrent.carried_state, before)
