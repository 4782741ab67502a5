"""Layers and whole networks on the GPU, against the same on the CPU in float64."""

import copy

import nets
import numpy as np
import pytest
from derivatives import forces_on_images
from nn import test_every_layer as layers
from refused_steps import FAULTS, OPTIMIZERS, refused_step
from support import FLOAT64_TOLERANCE, assert_all_close, assert_close, assert_equal, normal

import lamella as lm
from lamella import nn

POISONED = lm.PlanOptions(poison=True)
# The first step runs plainly, the second is captured, and the third only replays.
STEPS = 3


def trained(start, batches, loss="mse", optimizer=None, **options):
    model = copy.deepcopy(start)
    lm.seed(1)
    optimizer = optimizer or lm.optim.SGD(0.01, momentum=0.5)
    trainer = lm.Trainer(model, loss, copy.deepcopy(optimizer), **options)
    losses = [trainer.step(x, y, **rest) for x, y, rest in batches]
    return {"losses": losses, "prediction": model.predict(batches[0][0]), **model.state()}


def joined(arrays):
    """A bias in front of a norm gets a gradient of zero, whose relative error means nothing."""
    return np.concatenate([np.ravel(values) for values in arrays.values()])


def net_batches(model, loss, sizes=(8,) * STEPS + (5, 8)):
    return [(x, y, {"weights": w}) for x, y, w in nets.batches(model, loss, sizes)]


@pytest.mark.parametrize("case", layers.CASES)
def test_every_layer(case, gpu):
    body, x = layers.built(case)
    source = body.graph.inputs[0]
    front = nn.Identity() if source is layers.TOKENS else nn.PReLU(init=0.9)
    start = nn.Model(source, body(front(source))).astype("float64")
    batches = [(x, normal(*start.predict(x).shape, dtype=np.float64), {})] * STEPS
    expected = trained(start, batches)
    for plan in (False, POISONED):
        found = trained(start, batches, device="cuda", plan=plan)
        assert_all_close(found, expected, FLOAT64_TOLERANCE)
    single, x = body.clone().astype("float32"), x.astype(np.float32)
    assert_close(single.predict(x, device="cuda"), single.clone().astype("float64").predict(x))


@pytest.mark.parametrize("case", [n for n, each in layers.CASES.items() if None in each[0].shape])
def test_every_layer_under_a_mask(case, gpu):
    model, x = layers.built(case)
    mask = np.arange(layers.LENGTH) < np.array([[layers.LENGTH], [4], [7]])
    mask = np.random.default_rng(0).permuted(mask, axis=1)
    np.moveaxis(x, 2, 1)[~mask] = np.nan
    results = []
    for each in (model.clone(), model.clone().to("cuda")):
        lm.seed(1)
        given = lm.Variable(x, requires_grad=True)
        y = each(given, mask=mask, training=True)
        (y * y).sum().backward()
        predictions = [each.predict(x, mask=mask) for _ in range(STEPS)]
        gradients = joined({"x": given.grad, **each.gradients()})
        results.append({"y": y, "dx": given.grad, "replays": predictions, "gradients": gradients})
    assert_all_close(*results, FLOAT64_TOLERANCE)


def test_training_through_a_derivative(gpu):
    start, x = forces_on_images().astype("float64"), normal(3, 2, 8, 6)
    batches = [(x, -x, {})] * STEPS
    expected = joined(trained(start, batches))
    for plan in (False, POISONED):
        found = joined(trained(start, batches, device="cuda", plan=plan))
        assert_close(found, expected, FLOAT64_TOLERANCE)


@pytest.mark.parametrize("name", nets.NETS)
def test_networks_train_as_on_the_cpu(name, gpu):
    model, loss = nets.build(name, np.float64)
    batches, optimizer = net_batches(model, loss), lm.optim.Adam(0.01, eps=1e-3, clip_norm=1)
    expected = trained(model, batches, loss, optimizer)
    found = trained(model, batches, loss, optimizer, device="cuda", plan=POISONED)
    assert_all_close(found, expected, FLOAT64_TOLERANCE)
    # Float32 drifts from step to step, so there the replays must equal the plain launches.
    model.astype("float32")
    eager = trained(model, batches, loss, device="cuda", plan=False)
    replayed = trained(model, batches, loss, device="cuda", plan=lm.PlanOptions(fuse=False))
    assert_all_close(replayed, eager, 0)
    assert_close(eager["losses"][0], expected["losses"][0])


@pytest.mark.parametrize("seed", range(8))
def test_layers_may_sit_on_different_devices(seed, gpu):
    model, loss = nets.random_net(seed)
    batches = net_batches(model.astype("float64"), loss, (4,) * STEPS)
    expected = trained(model, batches, loss)
    rng = np.random.default_rng(seed)
    for layer in model.layers:
        layer.to("cuda" if seed % 2 or rng.random() < 0.5 else "cpu")
    for plan in (False, POISONED):
        found = trained(model, batches, loss, plan=plan)
        assert_close(joined(found), joined(expected), FLOAT64_TOLERANCE)


def test_a_weight_may_be_shared_across_devices(gpu):
    first, second = nn.Dense(4), nn.Dense(4)
    model = nn.Sequential(nn.Input(4), first, nn.Tanh(), second).astype("float64")
    second.share_weights(first)
    batches = [(normal(5, 4), normal(5, 4, seed=1), {})] * STEPS
    expected = trained(model, batches)
    for devices in (("cuda", "cpu"), ("cpu", "cuda")):
        first.to(devices[0]), second.to(devices[1])
        assert_all_close(trained(model, batches), expected, FLOAT64_TOLERANCE)


def test_a_masked_and_a_stateful_recurrent_net_train(gpu):
    mask = np.arange(6) < np.array([[6], [2], [4]])
    for cell, given in ((nn.GRU(4), {"mask": mask}), (nn.LSTM(4, stateful=True), {})):
        model = nn.Sequential(nn.Input((2, None), kind="sequence"), cell, nn.Dense(1))
        batches = [(normal(3, 2, 6, seed=n), normal(3, 1, 6), given) for n in range(4)]
        expected = trained(model.astype("float64"), batches)
        assert_all_close(trained(model, batches, device="cuda"), expected, FLOAT64_TOLERANCE)


def test_your_own_loop_and_layers_built_late(gpu):
    class Block(nn.Layer):
        def build(self, shape):
            self.inner = nn.Dense(3)
            self.gain = lm.Variable(np.ones(3, np.float32), requires_grad=True)

        def forward(self, x):
            y = self.inner(x) * self.gain
            return y if float(y.sum()) > 0 else -y

    states = []
    for device in ("cpu", "cuda"):
        lm.seed(0)
        block, optimizer = Block().to(device), lm.optim.SGD(0.1, momentum=0.9)
        for step in range(3):
            (block(normal(4, 5, seed=step)) ** 2).mean().backward()
            optimizer.step(block.parameters())
            optimizer.zero_grad(block.parameters())
        assert block.inner.device == device
        assert block.inner.weight.data.storage.on_gpu == (device == "cuda")
        states.append(block.state())
    assert_all_close(*states)


@pytest.mark.parametrize(("precision", "rounding"), [("tf32", 2**-11), ("bfloat16", 2**-8)])
def test_reduced_precisions_round_the_factors(precision, rounding, gpu):
    def change(**options):
        lm.seed(0)
        model = nn.Sequential(nn.Input((8, 12)), nn.Conv(8, 3, padding="causal"), nn.Conv(8, 1))
        before, trainer = model.state(), lm.Trainer(model, "mse", lm.optim.SGD(1), **options)
        trainer.step(normal(16, 8, 12), normal(16, 8, 12, seed=1))
        return {name: values - before[name] for name, values in model.state().items()}

    exact, rounded = change(device="cuda"), change(device="cuda", precision=precision)
    assert_all_close(rounded, exact, 4 * rounding)
    if gpu == "double":  # A GPU may also decline to round.
        with pytest.raises(AssertionError, match="off by"):
            assert_all_close(rounded, exact, rounding / 16)


def test_a_run_resumes_on_another_device(gpu, tmp_path):
    x, y = normal(20, 13), normal(20, 3)

    def fitted(device, epochs, out):
        model, loss = nets.build("mlp", np.float64)
        trainer = lm.Trainer(model, loss, lm.optim.Adam(0.01), device=device)
        trainer.fit(x, y, epochs=epochs, batch_size=4, accumulate=2, validation=(x, y), out=out)
        return model

    expected = fitted("cpu", 3, None)
    for epochs, device in enumerate(("cuda", "cpu", "cuda"), 1):
        model = fitted(device, epochs, tmp_path)
    assert_all_close(model.state(), expected.state(), FLOAT64_TOLERANCE)
    loaded = lm.load(tmp_path / "model.lamella")
    assert {layer.device for _, layer in loaded.walk()} == {"cpu"}
    assert_equal(loaded.predict(x), model.to("cpu").predict(x))


@pytest.mark.parametrize("plan", [True, False])
@pytest.mark.parametrize("fault", FAULTS)
def test_a_refused_step_is_as_if_never_taken(gpu, fault, plan):
    refused_step(fault, device="cuda", plan=plan)


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_every_optimizer_refuses_a_gradient_that_is_not_finite(gpu, optimizer):
    refused_step("gradient", OPTIMIZERS[optimizer], device="cuda", precision="float64")


def test_edits_keep_the_device(gpu):
    model = nn.Sequential(nn.Input(3), nn.Dense(2, name="first")).to("cuda")
    edited = model.insert(nn.Tanh(), after="first")
    assert {layer.device for _, layer in edited.walk()} == {"cuda"}


def test_a_wrong_id_is_an_error_in_a_replay_too(gpu):
    model = nn.Sequential(nn.Input(3), nn.Embedding(5, 2)).to("cuda")
    for _ in range(STEPS):
        model.predict(np.ones((2, 3)))
    with pytest.raises(lm.LamellaError, match="whole numbers from 0 to 4"):
        model.predict(np.full((2, 3), 5))
