"""The kernels of activations, selection, resampling and sample norms, against their meanings."""

import numpy as np
import pytest
from support import LAYOUTS, assert_close, assert_equal, laid_out, normal

import lamella as lm
from lamella import nn, ops
from lamella.backends.cpu import binding, machine
from lamella.core import backend
from lamella.core.layout import channels_last, layout_of, same_order
from lamella.core.op import Copy

ACTIVATIONS = {
    **{
        name: getattr(ops, name)
        for name in (
            *("tanh", "sigmoid", "leaky_relu", "elu", "selu", "gelu", "silu", "mish", "softplus"),
            *("softsign", "gauss", "hard_sigmoid", "hard_swish"),
        )
    },
    "tanh_gelu": lambda x: ops.gelu(x, True),
    "clip": lambda x: ops.clip(x, -1, 6),
}
SMALL, WIDE, LONG, VOLUME = (2, 6, 5, 7), (3, 70, 9, 11), (2, 3, 20_000), (2, 18, 7, 9, 11)
STEPS = np.arange(300) < np.array([[300], [1], [0], [170]])


def masked_group_norm(x):
    return nn.GroupNorm(3).astype(x.dtype)(x, mask=nn.Mask(STEPS).replace(packed=True))


# name: (function, the shapes of its arguments)
CASES = {
    **{name: (function, (3, 19, 7)) for name, function in ACTIVATIONS.items()},
    "silu large": (ops.silu, WIDE),
    "pad": (lambda x: ops.pad(x, ((2, 0), (1, 3)), value=1.5), WIDE),
    "pad long": (lambda x: ops.pad(x, 300, "circular"), LONG),
    "pad far": (lambda x: ops.pad(x, 12, "reflect"), SMALL),
    "pad edges": (lambda x: ops.pad(x, (1, 0, 4), "replicate"), VOLUME),
    "crop": (lambda x: ops.crop(x, (0, 2, (1, 0))), VOLUME),
    "nearest": (lambda x: ops.upsample(x, 2), VOLUME),
    "nearest long": (lambda x: ops.upsample(x, 3), LONG),
    "nearest down": (lambda x: ops.upsample(x, 0.4), WIDE),
    "linear": (lambda x: ops.upsample(x, (2, 0.7, 1.5), "linear"), VOLUME),
    "slice channels": (nn.Slice(1, 3, -5), WIDE),
    "slice back": (nn.Slice(2, step=-2), WIDE),
    "slice features": (nn.Slice(1, 1, None, 3), (5, 40)),
    "group": (lambda x, *a: ops.group_norm(x, 3, *a), VOLUME, (18,), (18,)),
    "group wide": (lambda x, *a: ops.group_norm(x, 2, *a), WIDE, (70,), (70,)),
    "group long": (lambda x, *a: ops.group_norm(x, 3, *a), LONG, (3,), (3,)),
    "group flat": (lambda x, *a: ops.group_norm(x, 2, *a), (2, 22), (22,), (22,)),
    "group masked": (masked_group_norm, (4, 9, 300)),
    "group masked frames": (masked_group_norm, (4, 9, 300, 3)),
    "layer": (ops.layer_norm, WIDE, (70,), (70,)),
    "layer flat": (ops.layer_norm, (3, 21), (21,), (21,)),
    "layer whole": (lambda *a: ops.layer_norm(*a, axis=(1, 2)), LONG, LONG[1:], LONG[1:]),
    "layer middle": (lambda *a: ops.layer_norm(*a, axis=2), SMALL, (5,), (5,)),
    "mask": (lambda x: ops.where(STEPS[:, None], x, 0), (4, 19, 300)),
    "mask frames": (lambda x: ops.where(STEPS[:, None, :, None], 2, x), (4, 5, 300, 3)),
    "select": (lambda a, b: ops.where(normal(*LONG) > 0, a, b), LONG, LONG),
}


def results(function, arrays):
    inputs = [lm.Variable(array, requires_grad=True) for array in arrays]
    y = function(*inputs)
    y.backward(normal(*y.shape, seed=9))
    return [y.numpy(), *(np.array(x.grad) for x in inputs)]


def arguments(name):
    function, *shapes = CASES[name]
    return function, [normal(*shape, seed=n) for n, shape in enumerate(shapes)]


@pytest.fixture
def numpy_ops(monkeypatch):
    """The float32 ops that found no native kernel."""
    found, fallback = [], backend.numpy_kernel

    def noting(request):
        if request.outputs[0].dtype == np.float32 and not isinstance(request.op, Copy):
            found.append(request.op.name)
        return fallback(request)

    monkeypatch.setattr(backend, "numpy_kernel", noting)
    return found


@pytest.mark.parametrize("name", CASES)
def test_kernels_equal_their_meaning_in_every_layout(name, isa, numpy_ops):
    function, arrays = arguments(name)
    expected = results(function, [x.astype(float) for x in arrays])
    for layout in LAYOUTS:
        found = results(function, [laid_out(x, layout) for x in arrays])
        for ours, wanted in zip(found, expected, strict=True):
            assert_close(ours, wanted, 1e-6, layout)
    assert not numpy_ops


@pytest.mark.parametrize("name", CASES)
def test_the_bits_do_not_depend_on_the_threads(name):
    before, found = machine.get_threads(), []
    try:
        for count in (1, 3):
            lm.set_threads(count)
            found.append(results(*arguments(name)))
    finally:
        lm.set_threads(before)
    for one, three in zip(*found, strict=True):
        assert_equal(one, three)


@pytest.mark.parametrize("name", ["gelu", "pad", "nearest", "group", "layer", "mask"])
def test_channels_stay_last(name):
    function, arrays = arguments(name)
    y = function(*(laid_out(x, "channels_last") for x in arrays))
    assert same_order(y.shape, layout_of(y.data.storage.home()), channels_last(y.ndim))


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_activations_are_exact_from_tiny_to_infinite(name, isa):
    sizes = np.concatenate([[0, 1e-30], np.geomspace(1e-6, 200, 400), [1e10, 3e38, np.inf]])
    x = np.concatenate([-sizes, sizes]).astype(np.float32)
    value, slope = results(ACTIVATIONS[name], [x])
    true_value, true_slope = results(ACTIVATIONS[name], [x.astype(float)])
    assert np.isfinite(slope).all()
    assert np.isfinite(value[np.isfinite(x)]).all()
    assert not np.isnan(value).any()
    # In a tail the rounding of x * x is all that is left, so there the bound is absolute.
    tail = 2e-7 * np.minimum(np.abs(x), 1)
    close = np.isclose(value, true_value, rtol=5e-7, atol=tail)
    assert close.all(), x[~close]
    np.testing.assert_allclose(slope, true_slope, rtol=1e-6, atol=1e-6)
    assert np.isnan(ACTIVATIONS[name](np.full(3, np.nan, np.float32))).all()


@pytest.mark.parametrize("norm", [lambda x: ops.group_norm(x, 2), ops.layer_norm])
def test_a_large_mean_costs_no_digits(norm, isa):
    x = normal(*WIDE) + np.float32(30_000)
    for ours, wanted in zip(results(norm, [x]), results(norm, [x.astype(float)]), strict=True):
        assert_close(ours, wanted, 1e-6)
    assert_equal(norm(np.full(WIDE, 12345.678, np.float32)), np.zeros(WIDE))


@pytest.mark.parametrize("seed", range(40))
def test_any_broadcast_equals_numpy(seed, isa):
    rng = np.random.default_rng(seed)
    shape = rng.choice([1, 2, 5, 19], rng.integers(0, 5))

    def operand():
        extents = np.where(rng.random(shape.size) < 0.4, 1, shape)[rng.choice([0, 0, 1, 3]) :]
        return laid_out(np.array(rng.normal(size=extents), np.float32), rng.choice(LAYOUTS))

    condition, a, b = np.array(operand() > 0), operand(), operand()
    assert_equal(ops.where(condition, a, b), np.where(condition, a, b))
    for operation in (np.add, np.subtract, np.multiply, np.divide):
        assert_equal(operation(lm.Variable(a), b), operation(a, b))


@pytest.mark.parametrize("channels", [2, 3, 7, 15])
def test_few_channels_are_moved_last_and_nothing_beside_them_is_written(channels, isa):
    for length in (31, 32, 33, 9001):
        x, room = normal(1, channels, length).astype("f"), np.zeros((1, length + 16, channels), "f")
        settings = {"item_bytes": 4, "shape": (length, channels)}
        for side, array, strides in (("source", x, (1, length)), ("target", room, (channels, 1))):
            settings |= {
                f"{side}_count": array.size,
                f"{side}_offset": 0,
                f"{side}_strides": strides,
            }
        binding.make(binding.routine("copy", settings)).bind([x, room], None)()
        assert_equal(room[0, :length], x[0].T)
        assert not room[0, length:].any()
