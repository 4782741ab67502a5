"""Norms that are fused with the pointwise ops around them, with and without a mask."""

import numpy as np
import pytest
from compiled import checked_against_float64, names_in, poisoned
from support import assert_all_close, assert_equal, is_one_native_call, normal

import lamella as lm
from lamella import nn, ops
from lamella.autograd.variable import apply
from lamella.compiler.explain import explain
from lamella.primitives.activated import FinishedGradient
from lamella.primitives.activation import HardTanh

POISONED = lm.PlanOptions(poison=True)
NORMS = {
    "batch": nn.BatchNorm,
    "frozen": lambda: nn.BatchNorm().freeze(),
    "group": lambda: nn.GroupNorm(3),
    "instance": lambda: nn.GroupNorm(None),
    "layer": nn.LayerNorm,
}
# Of the normalised value and the norm's input.
ACTIVATIONS = {
    "silu": lambda z, x: ops.silu(z),
    "relu": lambda z, x: ops.relu(z),
    "leaky": lambda z, x: ops.leaky_relu(z, 0.2),
    "limited": lambda z, x: apply(HardTanh(0, 0.75), z),
    "by hand": lambda z, x: z * ops.sigmoid(1.7 * z) + 0.1,
    "then added": lambda z, x: ops.gelu(z) + x,
    "added first": lambda z, x: ops.mish(z + x),
    "gating": lambda z, x: ops.sigmoid(z) * x,
    "two readers": lambda z, x: ops.tanh(z) + z.mean(1, keepdims=True),
    "own mean": lambda z, x: ops.tanh(z) * ops.tanh(z).mean(1, keepdims=True),
}


class Block(nn.Layer):
    plannable = stepwise = True

    def __init__(self, norm, activation):
        super().__init__()
        self.norm, self.activation = norm, activation

    def forward(self, x):
        return self.activation(self.norm(x), x)


def trained(norm, activation, dtype, plan, shape=(5, 21, 150), masked=False):
    lm.seed(0)
    batch, channels, *space = shape
    model = nn.Sequential(
        nn.Input((2, *space)),
        nn.Conv(channels, 3, padding="same", bias=norm in ("group", "layer")),
        Block(NORMS[norm](), activation),
        nn.Conv(2, 3, padding="same"),
    ).astype(dtype)
    for parameter in model.parameters():
        parameter.assign(parameter.numpy() + normal(*parameter.shape) / 8)
    x, y, mask = normal(batch, 2, *space), normal(batch, 2, *space, seed=1), None
    if masked:
        mask = (
            np.random.default_rng(0).random((batch, space[0])) < np.linspace(0, 1, batch)[:, None]
        )
        np.moveaxis(x, 2, 1)[~mask] = np.nan
    # So large a rate keeps the rounding of the weights out of their changes.
    trainer = lm.Trainer(model, "mse", lm.optim.SGD(100), plan=plan)
    before = {name: np.array(values, float) for name, values in model.state().items()}
    found = {"y": model.predict(x, mask=mask), "loss": trainer.step(x, y, mask=mask)}
    changes = [np.ravel(values - before[name]) for name, values in model.state().items()]
    return trainer, found | {"changes": np.concatenate(changes)}


def plan_of(trainer):
    return max(trainer.stepper.planner.plans.values(), key=lambda plan: len(plan.lowered.steps))


def steps_of(trainer):
    return [tuple(name for name, _ in step.parts) for step in explain(plan_of(trainer))]


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize("norm", NORMS)
def test_a_plan_trains_as_float64_does(norm, activation):
    masked = (list(NORMS).index(norm) + list(ACTIVATIONS).index(activation)) % 2
    given = (norm, ACTIVATIONS[activation])
    _, expected = trained(*given, np.float64, False, masked=masked)
    assert_all_close(trained(*given, np.float32, POISONED, masked=masked)[1], expected)


@pytest.mark.parametrize("shape", [(3, 6, 30, 5, 7), (2, 2100, 5), (4, 264, 33)], ids=str)
@pytest.mark.parametrize("norm", ["batch", "group", "layer"])
def test_any_shape_gives_the_same_bits_on_any_threads(norm, shape, isa, restored_threads):
    given = (norm, ACTIVATIONS["then added"])
    _, expected = trained(*given, np.float64, False, shape, masked=True)
    found = []
    for count in (1, 5):
        lm.set_threads(count)
        found.append(trained(*given, np.float32, POISONED, shape, masked=True)[1])
    assert_all_close(found[0], expected)
    for name, values in found[0].items():
        assert_equal(found[1][name], values)


@pytest.mark.parametrize(
    ("norm", "forward", "backward"),
    [
        ("batch", "Normalize", "NormalizeSums"),
        ("instance", "GroupNorm", "GroupNormGradient"),
        ("layer", "LayerNorm", "LayerNormGradient"),
    ],
)
@pytest.mark.parametrize("name", ["GELU", "ELU"])
def test_an_activation_takes_no_pass_of_its_own(norm, forward, backward, name):
    function = ops.gelu if name == "GELU" else ops.elu
    trainer, _ = trained(norm, lambda z, x: function(z), np.float32, True)
    assert (forward, name) in steps_of(trainer)
    assert (backward, f"{name}Gradient") in steps_of(trainer)
    assert is_one_native_call(plan_of(trainer))


def test_the_zeroing_of_padding_takes_none_either():
    trainer, _ = trained("batch", lambda z, x: ops.relu(z), np.float32, True, masked=True)
    steps = [set(step) for step in steps_of(trainer)]
    assert {"Normalize", "ReLU", "Where"} in steps
    assert {"NormalizeSums", "WhereGradient", "ReLUGradient"} in steps


def residual_step(kind, activation):
    """A convolution, a shift for each sample, and a block around which a connection skips."""

    def step(x, w, bias, time, scale, shift):
        h = ops.conv(x, w, bias) + time[..., None, None]
        if kind == "group":
            y = h + activation(ops.group_norm(h, 3, scale, shift)) ** 2
        else:
            h = h.transpose(0, 2, 3, 1)
            y = h + activation(ops.layer_norm(h, scale, shift, axis=-1)) ** 2
        return lm.grad(ops.sin(y).sum(), (x, w, bias, time, scale, shift))

    return step


@pytest.mark.parametrize(
    "activation", [lambda z: z, ops.silu, ops.relu], ids=["plain", "silu", "relu"]
)
@pytest.mark.parametrize("channels", [3, 48, 1203])
@pytest.mark.parametrize("kind", ["group", "layer"])
def test_a_gradient_takes_in_the_skip_connection_and_sums_for_the_bias(kind, channels, activation):
    shapes = [(3, 2, 5, 11), (channels, 2, 1, 1), (channels,), (3, channels), *[(channels,)] * 2]
    plan = checked_against_float64(residual_step(kind, activation), shapes)
    (fusion,) = [step for step in plan.lowered.steps if isinstance(step.op, FinishedGradient)]
    assert fusion.inputs[-1] is not None
    assert fusion.op.total is not None


FUNCTIONS = {
    "batch": ops.batch_norm,
    "group": lambda x, *weights: ops.group_norm(x, x.shape[1], *weights),
    "layer": ops.layer_norm,
}
# Of the normalised value and a further weight, whose shape follows from the channels.
WEIGHTED = {
    "one slope": (ops.prelu, lambda channels: (1,)),
    "slopes": (ops.prelu, lambda channels: (channels, 1, 1)),
    "swish": (lambda z, w: z * ops.sigmoid(w * z), lambda channels: (1, channels, 1, 1)),
    "by sample": (lambda z, w: ops.tanh(z + w), lambda channels: (3, channels, 1, 1)),
    "by cell": (lambda z, w: ops.tanh(z) * w, lambda channels: (3, 1, 13, 23)),
    "by column": (lambda z, w: ops.prelu(z, w), lambda channels: (23,)),
}


@pytest.mark.parametrize("activation", WEIGHTED)
@pytest.mark.parametrize("norm", FUNCTIONS)
def test_an_activation_may_have_a_weight_of_its_own(norm, activation):
    function, shape = WEIGHTED[activation]
    channels = (2, 5, 72, 23)[(list(FUNCTIONS).index(norm) + list(WEIGHTED).index(activation)) % 4]

    def step(*given):
        x, scale, shift, weight, other = given
        y = function(FUNCTIONS[norm](1.5 * x, scale, shift), weight)
        pooled = ops.sin(y.mean((2, 3))).sum()
        return y, *lm.grad((y.transpose(0, 2, 3, 1) @ other).max() + pooled + y.var(), given)

    units = (channels,)
    plan = checked_against_float64(step, [(3, *units, 13, 23), units, units, shape(*units), units])
    if "slope" in activation:
        (backward,) = [names for names in names_in(plan) if "PReLUGradient" in names]
        assert any("Norm" in name for name in backward)


@pytest.mark.parametrize("name", ["leaky", "limited"])
@pytest.mark.parametrize("groups", [1, 20])
def test_convolutions_take_in_the_kin_of_the_relu(name, groups):
    def step(*given):
        x, scale, shift, weight = given
        y = ACTIVATIONS[name](ops.batch_norm(1.5 * x, scale, shift), x)
        y = ops.conv(y, weight, padding=1, groups=groups)
        return y, *lm.grad(ops.sin(y).sum(), given)

    shapes = [(3, 20, 9, 11), (20,), (20,), (20, 20 // groups, 3, 3)]
    steps = names_in(checked_against_float64(step, shapes))
    assert any({"Conv", "Normalize"} < names for names in steps)
    assert any({"ConvTranspose", "NormalizeSums"} < names for names in steps)


@pytest.mark.parametrize("name", ["relu", "limited"])
@pytest.mark.parametrize("norm", ["batch", "group"])
def test_a_flat_part_stops_an_infinite_gradient(norm, name):
    def step(x, seed):
        return lm.grad(ACTIVATIONS[name](FUNCTIONS[norm](x), x), x, seed)

    x = lm.Variable(normal(2, 8, 40), requires_grad=True)
    seed = np.where(x.numpy() < -1.5, np.inf, 1).astype(np.float32)
    assert np.isfinite(poisoned(step)(x, seed)).all()
