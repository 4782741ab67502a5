"""What a layer can tell of itself, and workspaces."""

import numpy as np
import pytest
from support import assert_all_close, assert_close, assert_equal, normal

import lamella as lm
from lamella import nn

X, Y = normal(4, 3), normal(4, 2)


@pytest.fixture
def model():
    return nn.Sequential(nn.Input(3), nn.Dense(5, name="a"), nn.ReLU(), nn.Dense(2, name="b"))


def test_a_training_step_keeps_activations_and_gradients(model):
    state, first, last = model.state(), model["a"].watch(), model["b"].watch()
    lm.Trainer(model, "mse", lm.optim.SGD(0.1)).step(X, Y)
    hidden = np.maximum(X @ state["a.weight"].T, 0)
    y = hidden @ state["b.weight"].T
    delta = 2 * (y - Y) / Y.size
    assert_close(last.activations, y)
    assert_close(last.output_gradient, delta)
    assert_close(last.error_signals[0], delta @ state["b.weight"])
    assert_close(
        first.error_signals[0], (delta @ state["b.weight"] * (hidden > 0)) @ state["a.weight"]
    )
    assert_close(model["b"].gradients()["weight"], delta.T @ hidden)
    figures = last.statistics()
    assert list(figures) == ["activations", "output_gradient", "error_signals"]
    expected = [y.mean(), y.min(), y.max(), y.std(), np.linalg.norm(y)]
    assert_close(list(figures["activations"].values()), expected)


def test_watching_changes_no_weight_and_ends(model):
    twin = model.clone()
    watch = model["a"].watch(keep=False)
    for each in (model, twin):
        lm.Trainer(each, "mse", lm.optim.SGD(0.1)).step(X, Y)
    assert_all_close(model.state(), twin.state())
    with pytest.raises(lm.LamellaError, match="no activations are kept"):
        watch.activations  # noqa: B018
    model["a"].unwatch()
    assert model.plan_key() is not None


def test_timers(model):
    timers, idle = model["a"].watch().timers, nn.Dense(2).watch().timers
    lm.Trainer(model, "mse").step(X, Y)
    for phase in ("forward", "backward", "update"):
        assert getattr(timers, phase) >= getattr(timers, f"{phase}_compute") > 0
    timers.reset()
    assert set(vars(timers).values()) == set(vars(idle).values()) == {0}


def test_the_update_hook_follows_each_step_unless_frozen():
    class Clipped(nn.Dense):
        def update(self):
            self.weight.assign(np.clip(self.weight.numpy(), -0.01, 0.01))

    model = nn.Sequential(nn.Input(3), Clipped(4, name="a"), Clipped(2, name="b"))
    model["b"].freeze()
    trainer = lm.Trainer(model, "mse")
    trainer.fit(X, Y, batch_size=2)
    assert np.abs(model["a"].weight.numpy()).max() <= 0.01 < np.abs(model["b"].weight.numpy()).max()


def test_weights_are_copied_or_shared(model):
    copied, tied = (nn.Sequential(nn.Input(3), nn.Dense(5), nn.ReLU(), nn.Dense(2)) for _ in "12")
    copied.replace_weights(model)
    tied.share_weights(model)
    assert_equal(copied.predict(X), model.predict(X))
    before = copied.predict(X)
    lm.Trainer(model, "mse").step(X, Y)
    assert_equal(tied.predict(X), model.predict(X))
    assert_equal(copied.predict(X), before)
    with pytest.raises(lm.LamellaError, match=r"has weight \(5, 3\) where .* has weight \(2, 5\)"):
        model["a"].replace_weights(model["b"])


def test_a_layer_describes_what_its_input_resolved():
    conv = nn.Conv(4, (3, 4), stride=2, padding="same", name="c")
    nn.Sequential(nn.Input((2, 9, 8)), conv).freeze()
    assert conv.geometry == ((3, 4), (2, 2), (1, 1), ((1, 1), (1, 1)))
    assert (conv.input_shapes, conv.result_shape) == (((2, 9, 8),), (4, 5, 4))
    for fact in ("name: c", "stride: (2, 2)", "weight: (4, 2, 3, 4)", "float32 on cpu, frozen"):
        assert fact in conv.summary()


def test_each_layer_computes_in_its_own_dtype():
    wide, narrow = nn.Dense(4).astype("float64"), nn.Dense(2)
    model = nn.Sequential(nn.Input(3), wide, narrow)
    assert np.isfinite(lm.Trainer(model, "mse").step(X, Y))
    watches = [wide.watch(), narrow.watch()]
    model.predict(X)
    assert [watch.activations.dtype for watch in watches] == [np.float64, np.float32]


def test_a_workspace_is_reused_and_changes_no_result():
    net = nn.Sequential(nn.Input((2, 8, 8)), nn.Conv(4, 3), nn.ReLU(), nn.Dense(2))
    batches = [normal(4, 2, 8, 8, seed=seed) for seed in range(4)]
    workspace, kept, sizes = lm.Workspace("step"), [], []
    for x in batches:
        with workspace:
            y = net(x)
            y.sum().backward()
            assert y in workspace
        kept.append(y.numpy())
        del y
        sizes.append(workspace.nbytes)
    assert sizes[1] == sizes[-1] > 0
    assert_equal(kept, [net(x).numpy() for x in batches])
    workspace.clear()
    assert workspace.nbytes == workspace.nbytes_in_use


def test_a_value_outlives_its_workspace_block():
    workspace = lm.Workspace("a")
    with workspace:
        first = np.asarray(lm.Variable(X) + 1)[1:]
    with workspace:
        others = [lm.Variable(X) * 0 for _ in range(5)]
    assert_equal(first, X[1:] + 1)
    del first, others
    assert workspace.nbytes_in_use == 0


def test_each_kind_of_memory_goes_to_its_workspace():
    forward, backward = lm.Workspace("f", "activations"), lm.Workspace("b", ["gradients"])
    x = lm.Variable(X, requires_grad=True)
    with forward, backward:
        y = (x * x).sum()
        assert (backward.nbytes, y in forward, lm.Workspace.current("scratch")) == (0, True, None)
        y.backward()
    assert backward.nbytes
    assert not forward.is_open
    assert forward.copy(X, "float64") in forward
    assert not forward.zeros((2, 3)).any()


def test_a_whole_model_is_watched_in_predict_and_in_a_step_but_its_copy_is_not():
    model, x = nn.Sequential(nn.Input(3), nn.Dense(2)), np.ones((4, 3))
    watch = model.watch()
    y = model.predict(x)
    np.testing.assert_array_equal(watch.activations, y)
    weight = model[0].weight.numpy()
    lm.Trainer(model, "mse").step(x, np.zeros((4, 2)))
    np.testing.assert_allclose(watch.error_signals[0], 2 * y / y.size @ weight, rtol=1e-5)
    assert model.clone().watched is None
