"""Losses that are scalars, need no targets, or are weighted by output."""

import h5py
import numpy as np
import pytest
from support import FLOAT64_TOLERANCE, assert_all_close, assert_close, normal

import lamella as lm
from lamella import nn, ops
from lamella.data import Dataset

X, Y = normal(11, 3, dtype=float), normal(11, 2, seed=1, dtype=float)
WEIGHTS = np.linspace(0.5, 2, 11)
STEPS = normal(11, 3, 5, dtype=float)
MASK = np.arange(5) < np.arange(11)[:, None] % 4 + 2


def squares(y):
    return y * y


def mean_square(y):
    return (y * y).mean()


def scalar_mse(y, target):
    return ((y - target) ** 2).mean()


def trainer_of(loss, *layers, **options):
    lm.seed(0)
    model = nn.Sequential(*(layers or (nn.Input(3), nn.Dense(4), nn.Tanh(), nn.Dense(2))))
    return lm.Trainer(model, loss, lm.optim.SGD(0.1), precision="float64", **options)


def two_heads(loss, **options):
    lm.seed(0)
    x = nn.Input(3)
    code = nn.Dense(4, name="code")(x)
    model = nn.Model(x, [code, nn.Dense(2, name="size")(code)])
    return lm.Trainer(model, loss, lm.optim.SGD(0.1), precision="float64", **options)


def assert_same_training(first, second, first_data, second_data, **options):
    records = []
    for trainer, data in ((first, first_data), (second, second_data)):
        lm.seed(1)
        records.append(trainer.fit(*data, epochs=2, batch_size=4, **options)[-1])
    assert_all_close(records[0], {key: records[1][key] for key in records[0]}, FLOAT64_TOLERANCE)
    assert_all_close(first.model.state(), second.model.state(), FLOAT64_TOLERANCE)


@pytest.mark.parametrize("plan", [True, False])
@pytest.mark.parametrize("accumulate", [1, 2])
def test_a_scalar_mean_trains_like_the_named_loss(plan, accumulate):
    pair = trainer_of(scalar_mse, plan=plan), trainer_of("mse")
    assert_same_training(*pair, (X, Y), (X, Y), accumulate=accumulate, validation=0.25)


@pytest.mark.parametrize("loss", [squares, mean_square, lambda y, unused=None: y * y])
def test_a_loss_of_the_outputs_alone_trains_like_one_against_zeros(loss):
    ours, named = trainer_of(loss), trainer_of("mse")
    assert_same_training(ours, named, (X,), (X, 0 * Y), accumulate=2, validation=0.25)
    assert_close(ours.step(X), named.step(X, 0 * Y), FLOAT64_TOLERANCE)
    assert ours.profile(X, seconds=0).batch_size == len(X)
    assert_close(ours.evaluate(X, batch_size=3)["loss"], np.mean(ours.model.predict(X) ** 2))


class Residual(nn.Layer):
    """Of the equation u' = cos x."""

    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(nn.Input(1), nn.Dense(8), nn.Tanh(), nn.Dense(1))

    def forward(self, x):
        points = lm.Variable(x, requires_grad=True)
        return lm.grad(self.net(points).sum(), points, create_graph=True) - np.cos(x)


@pytest.mark.parametrize("plan", [True, False])
def test_a_physics_informed_net_trains_and_is_validated(plan):
    lm.seed(0)
    x, layer = np.linspace(0, 2, 40)[:, None], Residual()
    model = nn.Sequential(nn.Input(1), layer)
    trainer = lm.Trainer(model, mean_square, lm.optim.Adam(0.05), plan=plan)
    assert trainer.fit(x, epochs=40, batch_size=16, validation=0.2)["val_loss"][-1] < 0.01
    u = layer.net.predict(x)
    assert abs(u - u[0] - np.sin(x)).max() < 0.1


def test_weights_and_masks_apply_without_targets():
    pair = [
        trainer_of(loss, nn.Input((3, None), kind="sequence"), nn.GRU(2))
        for loss in (squares, "mse")
    ]
    x, zeros = np.where(MASK[:, None], STEPS, np.nan), np.zeros((11, 2, 5))
    assert_same_training(*pair, (x,), (x, zeros), weights=WEIGHTS, mask=MASK, accumulate=2)


def test_every_kind_of_data_may_lack_labels(tmp_path):
    expected = np.mean(trainer_of(squares).model.predict(X) ** 2)
    with h5py.File(tmp_path / "x.h5", "w") as file:
        file["x"] = X
        for data in (Dataset(X), next(Dataset(X).batches(11)), Dataset(file["x"]), X.tolist()):
            assert_close(trainer_of(squares).step(data), expected)
            assert_close(trainer_of(squares).fit(data, batch_size=11)["loss"], [expected])
    assert Dataset(X).y is None
    for held_out in (X, (X,), Dataset(X), (X, None, np.ones(11))):
        trainer = trainer_of(squares)
        assert_close(trainer.fit(X, validation=held_out)["val_loss"], [trainer.evaluate(X)["loss"]])


def test_an_unbuilt_model_with_a_transform_and_augmented_data_needs_no_labels():
    trainer = trainer_of(squares, nn.Standardize(), nn.Conv(2, 3))
    losses = trainer.fit(Dataset(STEPS).augmented(flip=2, crop=4), epochs=4)["loss"]
    assert losses[-1] < losses[0]


def test_weights_by_output_give_the_gradient_of_the_weighted_sum():
    trainer = two_heads({"code": mean_square, "size": "mse"}, loss_weights={"code": 0.3})
    model = two_heads("mse").model
    code, size = model(X).values()
    terms = mean_square(code), ops.mse(size, Y)
    total = 0.3 * terms[0] + terms[1]
    total.backward()
    lm.optim.SGD(0.1).step(model.parameters())
    scores = trainer.evaluate(X, {"size": Y})
    assert_close([scores[key] for key in ("loss", "code_loss")], [float(total), float(terms[0])])
    assert_close(trainer.step(X, {"size": Y}), float(total), FLOAT64_TOLERANCE)
    assert_all_close(trainer.model.state(), model.state(), FLOAT64_TOLERANCE)


def test_weights_by_output_hold_across_micro_batches():
    losses = {"code": squares, "size": scalar_mse}
    whole, parts = (two_heads(losses, loss_weights={"size": 4}) for _ in range(2))
    loss = whole.step(X, [None, Y])
    history = parts.fit(Dataset(X, {"size": Y}), batch_size=4, accumulate=3)
    assert_close(history["loss"], [loss], FLOAT64_TOLERANCE)
    assert_all_close(parts.model.state(), whole.model.state(), FLOAT64_TOLERANCE)


def test_a_run_resumes_only_with_the_same_loss(tmp_path):
    def fit(epochs, out, weight=0.3, loss=mean_square):
        trainer = two_heads({"code": loss, "size": "mse"}, loss_weights={"code": weight})
        return trainer.fit(X, {"size": Y}, epochs=epochs, batch_size=4, out=out)

    fit(1, tmp_path)
    with pytest.raises(lm.LamellaError, match=r"was mean_square\(weight=0.3\).* is now .*0.5"):
        fit(2, tmp_path, weight=0.5)

    def edited(y):
        return (y * y).sum()

    edited.__name__ = "mean_square"
    with pytest.raises(lm.LamellaError, match="computes other values"):
        fit(2, tmp_path, loss=edited)
    assert fit(2, tmp_path) == fit(2, None)


def test_the_report_covers_an_output_without_targets(tmp_path):
    trainer = two_heads({"code": squares, "size": "mse"}, loss_weights={"code": 0.3})
    trainer.fit(X, {"size": Y}, validation=0.3, out=tmp_path, report=True)
    page = (tmp_path / "report.html").read_text()
    assert "0.3 * squares, mse" in page
    assert (page.count("It has no targets"), page.count("size_rmse")) == (1, 1)


def test_metrics_see_targets_that_the_loss_does_not_take():
    trainer = trainer_of(squares)
    found = trainer.model.predict(X)
    assert_close(trainer.evaluate(X, Y, metrics=["mae"])["mae"], abs(found - Y).mean())
    assert_close(trainer.evaluate(X, metrics=[abs])["abs"], abs(found).mean())


def test_a_loss_of_ops_stands_for_its_name():
    pair = trainer_of(ops.mse), trainer_of("mse")
    assert_same_training(*pair, (X, Y), (X, Y), weights=WEIGHTS)


@pytest.mark.parametrize(
    ("loss", "arguments", "message"),
    [
        (scalar_mse, {}, "targets are missing"),
        (mean_square, {"weights": WEIGHTS}, "to which sample weights cannot be applied"),
        (mean_square, {"mask": MASK}, "to which a mask cannot be applied"),
        (squares, {"metrics": ["mae"]}, "the metric 'mae' needs targets"),
        (lambda y: 1.0, {}, "must return a Variable"),
    ],
)
def test_what_cannot_be_right_is_refused_before_any_update(loss, arguments, message):
    trainer = trainer_of(loss, nn.Input((3, None), kind="sequence"), nn.GRU(2))
    before = trainer.model.state()
    with pytest.raises(lm.LamellaError, match=message):
        trainer.fit(STEPS, **arguments)
    np.testing.assert_equal(trainer.model.state(), before)


def test_targets_that_are_needed_cannot_be_left_out():
    with pytest.raises(lm.LamellaError, match="must have the keys"):
        two_heads({"code": squares, "size": "mse"}).fit(X, {"code": X})
    with pytest.raises(lm.LamellaError, match="ends in a TargetScale"):
        trainer_of(squares, nn.Input(3), nn.Dense(2), nn.TargetScale()).fit(X)


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ({"sise": 1}, "no output 'sise'.*size"),
        ({"size": -1}, "loss weight of 'size'"),
        ({"size": np.nan}, "loss weight of 'size'"),
        ({"size": np.inf}, "loss weight of 'size'"),
        ([1, 2], "a dict by output"),
    ],
)
def test_wrong_weights_by_output_are_refused(weights, message):
    with pytest.raises(lm.LamellaError, match=message):
        two_heads("mse", loss_weights=weights)
