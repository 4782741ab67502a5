"""The ways in which people write modules, each against PyTorch over several steps in float64."""

import numpy as np
import pytest
import torch
from pytorch.backend import skip_if_old
from pytorch.converted import Of, check, check_predictions
from pytorch.frozen_module import Reversal
from torch import nn
from torch.nn import functional
from torch.nn.utils import parametrizations
from torch.nn.utils.rnn import pack_padded_sequence
from torch.utils.checkpoint import checkpoint

import lamella as lm
from lamella.core.errors import ArgumentError, ShapeError


def writes_through_views(m, x):
    y = m.a(x)
    before = y.transpose(1, 2)[:, 1:]
    y[:, 0] = 0
    y[:, 1:, 2] *= 3
    y.permute(2, 0, 1)[1].add_(x[..., 0])
    first, second = y.narrow(2, 0, 2), y.narrow(2, 2, 2)
    second.mul_(first.clone())
    y.view(len(y), -1)[:, ::5] += 1
    y.diagonal(0, 1, 2).sub_(2)
    return before.sum(1), y


def writes_to_what_may_be_a_view(m, x):
    y = m.a(x) + int(x.shape[0]) * 0 + int(x.shape[1])
    for _ in range(2):
        y.reshape(-1, 12)[:, 1] += 1
        y.flatten(1).contiguous().to(y.dtype).type_as(x).mul_(2)
        y.mT.reshape(-1, 12).mul_(3)
        y.mT.contiguous().zero_()
        functional.dropout(y, 0.5, False).add_(1)
        torch.einsum("btc->bct", y)[:, 0].neg_()
    return y / 10


def writes_without_gradients(m, x):
    y = m.a(x) * 2
    with torch.no_grad():
        y.clamp_(-0.5, 0.5)
        scale = y.abs().mean(1, keepdim=True)
    y.detach()[:, 0].mul_(2)
    y.data.add_(1)
    return y * scale + y.data


def fills_a_new_tensor(m, x):
    result = torch.zeros(x.size(0), 3, 4, dtype=x.dtype)
    x -= 1
    for step in range(3):
        result[:, step] = m.a(x[:, step]).tanh_()
    result[result < 0] = -0.25
    return result.unsqueeze_(1)


def keeps_averages(m, x):
    y = m.a(x) * m.scale
    if m.training:
        m.scale = 0.9 * m.scale + 0.1 * y.detach().abs().mean((0, 1))
        with torch.no_grad():
            m._seen += len(x)
    return y / m.scale


def fixes_the_batch(m, x):
    rows = m.a(x.reshape(int(np.prod(x.shape[:2])), 4))
    return rows.view(int(rows.shape[0] / 3), 12)


def treats_one_sample_apart(m, x):
    return m.a(x) if len(x) > 1 else -m.a(x)


def last_states(m, x):
    y, (hidden, cell) = m.a(x)
    return y[:, -1], hidden[-1] * cell[0]


def packed(m, x):
    lengths = 1 + (x[:, :2, 0] > 0).sum(1)
    steps = pack_padded_sequence(x, lengths.cpu(), batch_first=True, enforce_sorted=False)
    steps, (hidden, cell) = m.a(steps)
    steps, last = m.b(steps)
    y, counts = nn.utils.rnn.pad_packed_sequence(steps, padding_value=0.5, total_length=4)
    return y.transpose(0, 1), (hidden * cell).sum(0), last[0] / counts[:, None]


def unpacked(pool):
    def forward(m, x):
        lengths = 1 + (x[:, :1, 0] > 0).sum(1)
        steps = pack_padded_sequence(x, lengths, batch_first=True, enforce_sorted=False)
        return pool(nn.utils.rnn.pad_packed_sequence(m.a(steps)[0], batch_first=True)[0])

    return Of(forward, a=nn.GRU(4, 8, batch_first=True))


class Gated(torch.autograd.Function):
    """Its backward is not the derivative of its forward."""

    @staticmethod
    def forward(x, gate):
        return x * (gate > 0)

    @staticmethod
    def setup_context(context, inputs, output):
        context.save_for_backward(*inputs, output)

    @staticmethod
    def backward(context, gradient):
        x, gate, y = context.saved_tensors
        passed = gradient.clone()
        passed[x.abs() > 1] = 0
        return passed.clamp(-0.01, 0.01), (gradient * (x + y)).sum((0, 1)) * gate.sigmoid()


REVERSE = Reversal.apply


def linear(function, **parts):
    return lambda: Of(function, a=nn.Linear(4, 4), **parts)


def writes_pieces(m, x):
    y = x * 2
    with torch.no_grad():
        y.split([1, 3], -1)[1].mul_(0.5)
        y.unbind(1)[2].add_(1)
    z = m.a(y)
    z.narrow(2, -2, 2).mul_(3)
    z.movedim(1, 2)[:, 0].neg_()
    return z


def tied():
    shared, last = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(3)), nn.Linear(4, 4)
    last.weight = shared[0].weight
    return nn.Sequential(shared, nn.Tanh(), shared, last)


def partly_frozen():
    module = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(3), nn.Linear(4, 4), nn.BatchNorm1d(3))
    module[:2].requires_grad_(False)
    module[3].eval()
    return module


def named_like_a_layer():
    names = ("layers", "graph", "name", "dtype", "members", "output", "inputs")
    parts = {name: nn.Linear(4, 4) for name in names}
    parts["weights"] = nn.ParameterList([torch.randn(4), torch.randn(())])

    def forward(m, x):
        return sum(getattr(m, name)(x) for name in names) * m.weights[0] * m.weights[1]

    return Of(forward, **parts)


def unsaved():
    module = Of(lambda m, x: m.a(x) * m.kept + m.plain + torch.tensor([1, 2, 3, 4]))
    module.a, module.plain, module.idle = nn.Linear(4, 4), torch.randn(3, 1), nn.Linear(2, 2)
    module.register_buffer("kept", torch.randn(4), persistent=False)
    return module


RECURRENT = {"num_layers": 2, "batch_first": True}
MODULES = {
    "writes through views": linear(writes_through_views),
    "writes to what may be a view": linear(writes_to_what_may_be_a_view),
    "writes without gradients": linear(writes_without_gradients),
    "fills a new tensor": linear(fills_a_new_tensor),
    "keeps averages": linear(keeps_averages, scale=torch.ones(4), _seen=torch.tensor(0)),
    "fixes the batch": linear(fixes_the_batch),
    "treats one sample apart": linear(treats_one_sample_apart),
    "asks for an int": linear(lambda m, x: m.a(x) * (2 if isinstance(x.shape[1], int) else 3)),
    "decomposed": linear(lambda m, x: torch.diff(m.a(x), dim=1, prepend=x[:, :1]).fliplr()),
    "checkpointed": linear(
        lambda m, x: checkpoint(m.a, checkpoint(m.a, x, use_reentrant=False), use_reentrant=True)
    ),
    "reverses a gradient": linear(lambda m, x: m.a(REVERSE(m.a(x), 0.3))),
    "has its own backward": linear(lambda m, x: m.a(Gated.apply(m.a(x), m.a.bias))),
    "writes to pieces": linear(writes_pieces),
    "tied": tied,
    "partly frozen": partly_frozen,
    "named like a layer": named_like_a_layer,
    "unsaved": unsaved,
    "norms": lambda: nn.Sequential(
        nn.Linear(4, 4),
        nn.BatchNorm1d(3, momentum=None),
        nn.ReLU(inplace=True),
        nn.InstanceNorm1d(3, affine=True, track_running_stats=True),
        nn.BatchNorm1d(3, momentum=0.3, affine=False),
    ),
    "parametrised": lambda: nn.Sequential(
        parametrizations.weight_norm(nn.Linear(4, 4)),
        parametrizations.spectral_norm(nn.Linear(4, 2)),
    ),
    "LSTM": lambda: Of(last_states, a=nn.LSTM(4, 5, bidirectional=True, **RECURRENT)),
    "packed": lambda: Of(packed, a=nn.LSTM(4, 2, bidirectional=True, **RECURRENT), b=nn.GRU(4, 3)),
    "unpacked and summed": lambda: unpacked(lambda y: y.sum(1)),
    "twins in one batch": linear(lambda m, x: torch.mul(*m.a(torch.cat([x, -x])).chunk(2))),
    "pooled and squeezed": linear(lambda m, x: functional.avg_pool1d(m.a(x).mT, 3).squeeze(2)),
    "GRU": lambda: Of(lambda m, x: m.a(x.transpose(0, 1))[1][0], a=nn.GRU(4, 5)),
    "RNN": lambda: Of(lambda m, x: m.a(x)[0], a=nn.RNN(4, 5, nonlinearity="relu", **RECURRENT)),
    "causal transformer": lambda: Of(
        lambda m, x: m.a(x, torch.ones(x.shape[1], x.shape[1], dtype=torch.bool).triu(1)),
        a=nn.TransformerEncoder(nn.TransformerEncoderLayer(4, 2, 8, 0.0, batch_first=True), 1),
    ),
}


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.mark.filterwarnings("ignore:None of the inputs have requires_grad")
@pytest.mark.parametrize("name", MODULES)
def test_it_trains_and_predicts_as_in_pytorch(name):
    skip_if_old(name == "parametrised", "a spectral norm cannot be exported")
    check(MODULES[name](), torch.randn(5, 3, 4))


def test_the_number_of_steps_is_free_and_states_have_their_batch_in_front():
    module = nn.LSTM(4, 5, **RECURRENT).double()
    model = lm.from_torch(module, np.zeros((1, 3, 4)))
    assert model.input_shapes == ((None, 4),)
    for steps in (1, 7):
        x = torch.randn(3, steps, 4, dtype=torch.float64)
        y, (hidden, cell) = module(x)
        expected = [y, hidden.transpose(0, 1), cell.transpose(0, 1)]
        for mine, theirs in zip(model.predict(x.numpy()).values(), expected, strict=True):
            np.testing.assert_allclose(mine, theirs.detach(), atol=1e-12)


@pytest.mark.parametrize("pool", [lambda y: y.mean(1), lambda y: y.amax(1), lambda y: y[:, -1]])
def test_a_result_that_the_longest_sample_decides_is_refused(pool):
    with pytest.raises(ArgumentError, match="give it total_length"):
        lm.from_torch(unpacked(pool), np.zeros((2, 3, 4)))


def test_noise_that_is_drawn_in_place_has_its_distribution():
    module = Of(lambda m, x: x * x.new_empty(len(x), 1).bernoulli_() if m.training else x)
    y = lm.from_torch(module, torch.ones(1, 2))(np.ones((2000, 2)), training=True).numpy()
    assert set(y.sum(1)) == {0, 2}
    assert 0.45 < y.mean() < 0.55


def test_sizes_that_only_one_example_fits_are_fixed():
    def forward(m, x):
        return m.a(x).flatten(2) + m.places.view(1, 1, -1)

    module = Of(forward, a=nn.Conv2d(1, 2, 2, 2), places=torch.randn(6))
    model = check(module, torch.randn(3, 1, 4, 6))
    assert (model.input_shapes, model.result_shape) == (((1, 4, 6),), (2, 6))


def test_numpy_fixes_only_the_size_that_it_is_given():
    module = Of(lambda m, x: m.a(x / np.sqrt(x.size(-1))), a=nn.Linear(4, 2))
    assert check(module, torch.randn(2, 3, 4)).input_shapes == ((None, 4),)


def test_training_may_fix_a_length_that_inference_leaves_free():
    module = Of(lambda m, x: m.a(x) * (int(x.shape[1]) if m.training else 1), a=nn.Linear(4, 2))
    model = check(module, torch.randn(2, 3, 4))
    check_predictions(model, module, [torch.randn(2, 5, 4, dtype=torch.float64)])
    with pytest.raises(ShapeError, match=r"shape\[1\] == 3"):
        model(np.ones((2, 5, 4)), training=True)


def test_a_squeeze_leaves_the_batch_of_one_sample():
    module = Of(lambda m, x: m.a(x).squeeze(), a=nn.Linear(4, 1))
    model = check(Of(lambda m, x: m.a(x).squeeze(-1), a=nn.Linear(4, 1)), torch.randn(5, 4))
    assert lm.from_torch(module, torch.randn(3, 4)).predict(np.ones((1, 4))).shape == (1,)
    assert model.predict(np.ones((0, 4))).shape == (0,)


def first_five(m, x):
    kept = x[:, :5]
    return kept.sum(1) / kept.shape[1]


@pytest.mark.parametrize(
    ("function", "taken", "refused", "condition"),
    [
        (lambda m, x: functional.pad(x, (0, 1)) if x.shape[1] % 2 else x, 8, 7, r"\[1\] % 2 == 0"),
        (lambda m, x: x if x.shape[1] % 3 else -x, 8, 6, r"\[1\] % 3 != 0"),
        (lambda m, x: x * int(x.shape[1] < 9), 8, 9, r"\[1\] < 9"),
        (first_five, 2, 7, r"len\(range"),
    ],
)
def test_a_size_at_which_the_module_would_do_otherwise_is_refused(
    function, taken, refused, condition
):
    module = Of(function)
    model = lm.from_torch(module, torch.zeros(2, 4, dtype=torch.float64))
    check_predictions(model, module, [torch.randn(3, taken, dtype=torch.float64)])
    with pytest.raises(ShapeError, match=f"only if .*{condition}.* of shape \\(., {refused}\\)"):
        model.predict(np.ones((3, refused)))
