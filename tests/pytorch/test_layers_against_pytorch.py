"""The values and gradients of layers, against PyTorch's."""

import numpy as np
import pytest
import torch
from torch.nn import functional as F  # noqa: N812

import lamella as lm
from lamella import nn

IMAGE, SIGNAL, VOLUME = (3, 6, 5, 7), (3, 6, 9), (2, 3, 4, 3, 5)
GAINS = np.linspace(-1, 2, 6).reshape(6, 1, 1)


def resize(**options):
    return lambda x: F.interpolate(x, **options)


# name: (the layer, PyTorch's function of the inputs and then the weights, the inputs' shapes)
CASES = {
    "identity": (nn.Identity, lambda x: x * 1),
    "tanh": (nn.Tanh, torch.tanh),
    "sigmoid": (nn.Sigmoid, torch.sigmoid),
    "leaky": (lambda: nn.LeakyReLU(0.3), lambda x: F.leaky_relu(x, 0.3)),
    "leaky flat": (lambda: nn.LeakyReLU(0), F.relu),
    "leaky falling": (lambda: nn.LeakyReLU(-0.5), lambda x: F.leaky_relu(x, -0.5)),
    "prelu": (nn.PReLU, F.prelu),
    "prelu shared": (lambda: nn.PReLU(axis=()), F.prelu),
    "elu": (lambda: nn.ELU(0.7), lambda x: F.elu(x, 0.7)),
    "selu": (nn.SELU, F.selu),
    "gelu": (nn.GELU, F.gelu),
    "gelu tanh": (lambda: nn.GELU(True), lambda x: F.gelu(x, approximate="tanh")),
    "silu": (nn.SiLU, F.silu),
    "mish": (nn.Mish, F.mish),
    "softplus": (nn.Softplus, lambda x: F.softplus(x, threshold=100)),
    "softsign": (nn.SoftSign, F.softsign),
    "gauss": (nn.Gauss, lambda x: torch.exp(-x * x)),
    "abs": (nn.Abs, torch.abs),
    "abs tmva": (lambda: nn.Abs(slope_at_zero=1), torch.abs),
    "hard sigmoid": (lambda: nn.HardSigmoid(0.2, 0.4), lambda x: (0.2 * x + 0.4).clamp(0, 1)),
    "hard swish": (nn.HardSwish, F.hardswish),
    "clip": (lambda: nn.Clip(-1, 2), lambda x: x.clamp(-1, 2)),
    "clip below": (lambda: nn.Clip(0.5), lambda x: x.clamp(min=0.5)),
    "exp": (nn.Exp, torch.exp),
    "log": (nn.Log, torch.log),
    "sqrt": (nn.Sqrt, torch.sqrt),
    "power": (lambda: nn.Power(3), lambda x: x**3),
    "softmax": (nn.Softmax, lambda x: F.softmax(x, 1)),
    "log softmax": (lambda: nn.LogSoftmax(-1), lambda x: F.log_softmax(x, -1)),
    "affine": (lambda: nn.Affine(GAINS, np.ones(7), trainable=True), lambda x, w, b: x * w + b),
    "group norm": (lambda: nn.GroupNorm(2), lambda x, w, b: F.group_norm(x, 2, w, b)),
    "group norm flat": (
        lambda: nn.GroupNorm(2, bias=False),
        lambda x, w: F.group_norm(x, 2, w, torch.zeros_like(w)),
        (4, 10),
    ),
    "instance norm": (lambda: nn.GroupNorm(None, affine=False), F.instance_norm, VOLUME),
    "layer norm": (
        nn.LayerNorm,
        lambda x, w, b: F.layer_norm(x.movedim(1, -1), (6,), w, b).movedim(-1, 1),
    ),
    "layer norm last": (
        lambda: nn.LayerNorm((-2, -1), eps=0.1),
        lambda x, w, b: F.layer_norm(x, (5, 7), w, b, 0.1),
    ),
    "response norm": (
        lambda: nn.LocalResponseNorm(3, alpha=0.4, k=2),
        lambda x: F.local_response_norm(x, 3, 0.4, 0.75, 2),
    ),
    "pad": (lambda: nn.Pad(((1, 2), 3), value=4), lambda x: F.pad(x, (3, 3, 1, 2), value=4)),
    **{
        f"pad {mode}": (
            lambda mode=mode: nn.Pad((1, (0, 2), (3, 1)), mode),
            lambda x, mode=mode: F.pad(x, (3, 1, 0, 2, 1, 1), mode),
            VOLUME,
        )
        for mode in ("reflect", "replicate", "circular")
    },
    "crop": (lambda: nn.Crop((1, (0, 3))), lambda x: x[:, :, 1:-1, :-3]),
    "slice channels": (lambda: nn.Slice(1, 1, -2), lambda x: x[:, 1:-2]),
    "slice back": (lambda: nn.Slice(-1, step=-2), lambda x: x.flip(-1)[..., ::2]),
    "nearest": (lambda: nn.Upsample(2), resize(scale_factor=2), VOLUME),
    "nearest ragged": (lambda: nn.Upsample((1.5, 0.5)), resize(scale_factor=(1.5, 0.5))),
    "nearest size": (lambda: nn.Upsample(size=(8, 10)), resize(size=(8, 10))),
    "linear": (lambda: nn.Upsample(2.5, "linear"), resize(scale_factor=2.5, mode="linear"), SIGNAL),
    "bilinear size": (
        lambda: nn.Upsample(size=(3, 11), mode="linear"),
        resize(size=(3, 11), mode="bilinear"),
    ),
    "trilinear corners": (
        lambda: nn.Upsample(2, "linear", align_corners=True),
        resize(scale_factor=2, mode="trilinear", align_corners=True),
        VOLUME,
    ),
    "sum": (lambda: nn.Reduce("sum"), lambda x: x.sum((2, 3))),
    "mean": (lambda: nn.Reduce("mean", (1, -1), True), lambda x: x.mean((1, 3), True)),
    "max": (lambda: nn.Reduce("max", 2), lambda x: x.amax(2)),
    "min": (lambda: nn.Reduce("min", 1), lambda x: x.amin(1)),
    "gate": (nn.Multiply, lambda g, x: g[:, :, None, None] * x, (3, 6), IMAGE),
    "attend": (nn.Multiply, torch.mul, IMAGE, (3, 1, 5, 7)),
    "add": (nn.BroadcastAdd, torch.add, (3, 6, 1, 7), (3, 1, 5, 1)),
    "subtract": (nn.Subtract, torch.sub, IMAGE, (3, 6, 1, 1)),
    "divide": (nn.Divide, torch.div, IMAGE, IMAGE),
    "average": (nn.Average, lambda a, b, c: (a + b + c) / 3, IMAGE, IMAGE, IMAGE),
    "maximum": (nn.Maximum, torch.maximum, IMAGE, IMAGE),
    "minimum": (nn.Minimum, torch.minimum, IMAGE, (3, 6, 5, 1)),
}


def compare(layer, function, arrays, tolerance, trained=True):
    rng = np.random.default_rng(1)
    inputs = [lm.Variable(array, requires_grad=trained) for array in arrays]
    layer.astype(arrays[0].dtype)(*inputs)
    for weight in layer.parameters():
        weight.assign(rng.normal(size=weight.shape))
    ours = [*inputs, *layer.parameters()]
    theirs = [torch.tensor(v.numpy().astype(float), requires_grad=v.requires_grad) for v in ours]
    result, expected = layer(*inputs), function(*theirs)
    assert result.dtype == arrays[0].dtype
    assert result.shape[1:] == layer.output_shape(*(x.shape[1:] for x in inputs))
    delta = rng.normal(size=result.shape)
    result.backward(delta)
    expected.backward(torch.tensor(delta))
    pairs = [(v.grad, t.grad) for v, t in zip(ours, theirs, strict=True) if v.requires_grad]
    for found, wanted in [(result, expected.detach()), *pairs]:
        np.testing.assert_allclose(found, wanted.numpy(), rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-11), ("float32", 1e-5)])
@pytest.mark.parametrize("name", CASES)
def test_values_and_gradients(name, dtype, tolerance):
    make, function, *shapes = CASES[name]
    rng = np.random.default_rng(0)
    arrays = [2.5 * rng.normal(size=shape) for shape in shapes or [IMAGE]]
    arrays = [np.abs(x) if name in ("log", "sqrt") else x for x in arrays]
    compare(make(), function, [x.astype(dtype) for x in arrays], tolerance)


@pytest.mark.parametrize("shape", [(9,), (9, 1), (4, 6), (4, 1, 6), (4, 1, 3, 2)])
def test_embedding(shape):
    def lookup(ids, table):
        return F.embedding(ids.long().squeeze(1) if ids.ndim > 1 else ids.long(), table)

    ids = np.random.default_rng(0).integers(0, 7, shape).astype(float)
    layer = nn.Embedding(8, 5)
    compare(layer, lambda *both: lookup(*both).movedim(-1, 1), [ids], 1e-12, trained=False)


def test_the_identity_initialiser_is_dirac():
    layer = nn.Conv(6, 3, groups=2, init="identity")
    layer(nn.Input((4, 5, 5)))
    expected = torch.nn.init.dirac_(torch.empty(6, 2, 3, 3), groups=2)
    np.testing.assert_array_equal(layer.weight, expected.numpy())
