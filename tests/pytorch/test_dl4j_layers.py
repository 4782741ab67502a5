"""Deeplearning4j's layers with windows, and its recurrent ones, against PyTorch."""

import numpy as np
import pytest
import torch
from foreign_files import before, layer, listed, load_dl4j, typed
from onnx_support import assert_agree
from support import normal
from torch.nn import functional

import lamella as lm

FORMATS = {
    1: ("rnnDataFormat", "NCW", "NWC"),
    2: ("cnn2dDataFormat", "NCHW", "NHWC"),
    3: ("dataFormat", "NCDHW", "NDHWC"),
}
SIZES, KERNEL, STRIDE, PADDING, DILATION = (9, 8, 7), (2, 3, 2), (1, 2, 3), (1, 0, 1), (2, 1, 1)


def tensor(*shape, seed=0):
    return torch.from_numpy(normal(*shape, seed=seed))


def innermost(settings):
    wrapped = [settings[key] for key in ("fwd", "bwd", "underlying") if key in settings]
    return [inner for item in wrapped for inner in innermost(item)] or [settings]


@pytest.fixture(params=[False, True], ids=["first", "last"])
def check(request, tmp_path):
    """Compares one layer's answers in one of the two layouts."""

    def compare(settings, parameters, x, expected, **options):
        key, *names = FORMATS[x.ndim - 2]
        for inner in innermost(settings):
            inner[key] = names[request.param]
        if request.param:
            x, expected = x.movedim(1, -1), expected.movedim(1, -1)
        options |= {} if "'nin'" in str(settings) else {"input_shape": x.shape[1:]}
        model = load_dl4j(tmp_path, listed(settings), *(p.numpy() for p in parameters), **options)
        assert_agree(model.predict(x.numpy()), expected.detach().numpy())
        return model

    return compare


def window(rank, mode, dilated=True):
    sizes = {"kernelSize": KERNEL, "stride": STRIDE, "padding": PADDING}
    sizes |= {"dilation": DILATION} if dilated else {}
    return {key: list(value[:rank]) for key, value in sizes.items()} | {"convolutionMode": mode}


def padded(x, mode, dilated=True, value=0.0):
    widths = []
    for n, k, s, p, d in zip(x.shape[2:], KERNEL, STRIDE, PADDING, DILATION, strict=False):
        span = (k - 1) * (d if dilated else 1) + 1
        total = max((-(-n // s) - 1) * s + span - n, 0)
        ends = {"Same": (total // 2, total - total // 2), "Causal": (span - 1, 0)}
        widths = [*ends.get(mode, (p, p)), *widths]
    return functional.pad(x, widths, value=value)


@pytest.mark.parametrize(
    ("rank", "mode"),
    [(1, "Causal"), (1, "Strict"), *((n, mode) for n in FORMATS for mode in ("Truncate", "Same"))],
)
def test_convolution(rank, mode, check):
    x, w, b = tensor(2, 3, *SIZES[:rank]), tensor(4, 3, *KERNEL[:rank]), tensor(4)
    name = {1: "Convolution1DLayer", 2: "ConvolutionLayer", 3: "Convolution3D"}[rank]
    convolve = getattr(functional, f"conv{rank}d")
    expected = convolve(padded(x, mode), w, b, STRIDE[:rank], 0, DILATION[:rank]).tanh()
    settings = layer(name, "TanH", nin=3, nout=4, **window(rank, mode))
    check(settings, [b, w], x, expected, conv1d_weights="oik")
    if rank == 1:
        check(settings, [b, w.permute(2, 1, 0)], x, expected, conv1d_weights="kio")
        with pytest.raises(lm.LamellaError, match="conv1d_weights"):
            check(settings, [b, w], x, expected)


@pytest.mark.parametrize("mode", ["Truncate", "Same"])
def test_depthwise_and_separable_convolution(mode, check):
    x, w, b, mixing = tensor(2, 3, 9, 8), tensor(2, 3, 3, 2), tensor(6), tensor(6, 6, 1, 1)
    each = [(i, m) for i in range(3) for m in range(2)]
    kernels = torch.stack([w[:, :, i, m] for i, m in each])[:, None]
    spread = functional.conv2d(padded(x, mode), kernels, None, STRIDE[:2], 0, DILATION[:2], 3)
    settings = {"nin": 3, "nout": 6, "depthMultiplier": 2, **window(2, mode)}
    check(layer("DepthwiseConvolution2D", **settings), [b, w], x, spread + b[:, None, None])
    parameters = [b, w.permute(3, 2, 0, 1), mixing]
    check(
        layer("SeparableConvolution2D", **settings),
        parameters,
        x,
        functional.conv2d(spread, mixing, b),
    )


@pytest.mark.parametrize("mode", ["Truncate", "Same"])
def test_deconvolution(mode, check):
    x, w, b = tensor(2, 3, 4, 5), tensor(3, 4, 2, 3), tensor(4)
    whole = functional.conv_transpose2d(x, w, b, STRIDE[:2], dilation=DILATION[:2])
    expected = whole[:, :, 1:5, :10] if mode == "Same" else whole[:, :, 1:-1]
    check(layer("Deconvolution2D", nin=3, nout=4, **window(2, mode)), [b, w], x, expected)


@pytest.mark.parametrize("rank", FORMATS)
@pytest.mark.parametrize("mode", ["Truncate", "Same"])
def test_pooling(rank, mode, check):
    def windows(values, fill):
        values = padded(values, mode, False, fill)
        for axis in range(rank):
            values = values.unfold(2 + axis, KERNEL[axis], STRIDE[axis])
        return values.flatten(-rank)

    x = tensor(2, 3, *SIZES[:rank])
    name = {1: "Subsampling1DLayer", 2: "SubsamplingLayer", 3: "Subsampling3DLayer"}[rank]
    for options, expected in [
        ({"poolingType": "MAX"}, windows(x, -np.inf).amax(-1)),
        ({"poolingType": "AVG"}, windows(x, 0).mean(-1)),
        (
            {"poolingType": "AVG", "avgPoolIncludePadInDivisor": False},
            windows(x, np.nan).nanmean(-1),
        ),
        ({"poolingType": "SUM"}, windows(x, 0).sum(-1)),
        ({"poolingType": "PNORM", "pnorm": 3}, windows(x, 0).norm(3, -1)),
    ]:
        model = check(typed(name, **window(rank, mode, False), **options), [], x, expected)
    zeros = lm.Variable(np.zeros((1, *model.input_shapes[0]), "f4"), requires_grad=True)
    model(zeros).sum().backward()
    assert np.isfinite(np.asarray(zeros.grad)).all()


@pytest.mark.parametrize("rank", FORMATS)
def test_padding_cropping_and_upsampling(rank, check):
    x, widths = tensor(2, 3, *SIZES[:rank]), [1, 2, 0, 3, 2, 1][: 2 * rank]
    backwards = [n for axis in reversed(range(rank)) for n in widths[2 * axis : 2 * axis + 2]]
    name = "ZeroPaddingLayer" if rank == 2 else f"ZeroPadding{rank}DLayer"
    check(typed(name, padding=widths), [], x, functional.pad(x, backwards))
    check(
        typed(f"Cropping{rank}D", cropping=widths),
        [],
        x,
        functional.pad(x, [-n for n in backwards]),
    )
    expected = functional.interpolate(x, scale_factor=KERNEL[:rank])
    check(typed(f"Upsampling{rank}D", size=KERNEL[:rank]), [], x, expected)


def test_local_response_normalization(check):
    x = tensor(2, 7, 3, 4)
    expected = functional.local_response_norm(x, 5, alpha=0.3 * 5, beta=0.6, k=2)
    check(typed("LocalResponseNormalization", n=5.0, alpha=0.3, beta=0.6, k=2.0), [], x, expected)


@pytest.mark.parametrize("kind", ["MAX", "AVG", "SUM", "PNORM"])
@pytest.mark.parametrize(
    ("axes", "keep"), [(None, False), ([2, 3], True), ([1, 2], False), ([3], False)]
)
def test_global_pooling(kind, axes, keep, tmp_path):
    x = tensor(2, 3, 4, 5)
    reduce = {"MAX": x.amax, "AVG": x.mean, "SUM": x.sum, "PNORM": lambda *a: x.norm(2, *a)}[kind]
    pool = typed(
        "GlobalPoolingLayer", poolingType=kind, poolingDimensions=axes, collapseDimensions=not keep
    )
    model = load_dl4j(tmp_path, listed(pool), input_shape=(3, 4, 5))
    assert_agree(model.predict(x.numpy()), reduce(axes or [2, 3], keep).numpy())


def test_a_channels_last_network_flattens_cell_by_cell(tmp_path):
    x, w, dense = tensor(2, 3, 6, 5), tensor(4, 3, 2, 2), tensor(2, 80)
    form = {"cnn2dDataFormat": "NHWC", "hasBias": False}
    flatten = before("CnnToFeedForward", numChannels=4, inputHeight=5, inputWidth=4, format="NHWC")
    convolution = layer("ConvolutionLayer", nin=3, nout=4, kernelSize=[2, 2], **form)
    output = layer("OutputLayer", nin=80, nout=2, hasBias=False)
    model = load_dl4j(
        tmp_path,
        listed(convolution, output, preprocessors={"1": flatten}),
        w.numpy(),
        dense.numpy(),
    )
    expected = functional.conv2d(x, w).movedim(1, -1).flatten(1) @ dense.T
    assert model.input_shapes == ((6, 5, 3),)
    assert_agree(model.predict(x.movedim(1, -1).numpy()), expected.numpy())


def stored(module, suffix=""):
    """A PyTorch layer's weights as DL4J stores them."""
    w, r, *biases = (
        getattr(module, f"{name}_l0{suffix}").detach()
        for name in ("weight_ih", "weight_hh", "bias_ih", "bias_hh")
    )
    parts = [w, r, sum(biases)]
    if isinstance(module, torch.nn.RNN):
        return parts
    return [torch.cat([part.chunk(4)["ifgo".index(gate)] for gate in "gfoi"]) for part in parts]


@pytest.mark.parametrize(("name", "kind"), [("LSTM", torch.nn.LSTM), ("SimpleRnn", torch.nn.RNN)])
def test_recurrent_layers_and_their_wrappers(name, kind, check):
    torch.manual_seed(0)
    module, x = kind(3, 4, batch_first=True, bidirectional=True), tensor(2, 3, 6)
    ahead, back = module(x.mT)[0].mT.chunk(2, 1)
    both = stored(module) + stored(module, "_reverse")

    def inner():
        return layer(name, "TanH", nin=3, nout=4)

    check(inner(), stored(module), x, ahead)
    check(typed("LastTimeStep", underlying=inner()), stored(module), x, ahead[..., -1])
    masking = typed("MaskZeroLayer", underlying=inner(), maskingValue=0.0)
    with pytest.raises(lm.LamellaError, match="mask="):
        check(masking, stored(module), x, ahead)
    check(masking, stored(module), x, ahead, ignore="MaskZeroLayer")
    merged = {"CONCAT": torch.cat([ahead, back], 1), "ADD": ahead + back, "MUL": ahead * back}
    for mode, expected in (merged | {"AVERAGE": (ahead + back) / 2}).items():
        check(typed("Bidirectional", fwd=inner(), bwd=inner(), mode=mode), both, x, expected)
    wrapped = typed("Bidirectional", fwd=inner(), bwd=inner(), mode="CONCAT")
    check(typed("LastTimeStep", underlying=wrapped), both, x, merged["CONCAT"][..., -1])
    ends = {key: typed("LastTimeStep", underlying=inner()) for key in ("fwd", "bwd")}
    check(typed("Bidirectional", **ends), both, x, torch.cat([ahead[..., -1], back[..., 0]], 1))


def graves(x, w, r, b):
    def gate(z):
        return (0.2 * z + 0.5).clip(0, 1)

    h = c = torch.zeros(len(x), 4)
    steps, (forget, output, entry) = [], r[:, 16:].T
    for step in x.unbind(2):
        g, f, o, i = (step @ w + h @ r[:, :16] + b).chunk(4, 1)
        c = gate(f + forget * c) * c + gate(i + entry * c) * functional.softsign(g)
        steps.append(h := gate(o + output * c) * functional.softsign(c))
    return torch.stack(steps, 2)


def test_peepholes_and_other_activations(check):
    x, settings = tensor(2, 3, 6), {"nin": 3, "nout": 4, "gateActivationFn": {"HardSigmoid": {}}}
    one, two = ([tensor(3, 16, seed=n), tensor(4, 19, seed=n), tensor(16, seed=n)] for n in (1, 2))
    parameters = [part.t() for part in (*one, *two)]
    check(layer("GravesLSTM", "SoftSign", **settings), parameters[:3], x, graves(x, *one))
    expected = graves(x, *one) + graves(x.flip(2), *two).flip(2)
    check(layer("GravesBidirectionalLSTM", "SoftSign", **settings), parameters, x, expected)
