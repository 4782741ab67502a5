"""What the back end takes and leaves, and how it says so."""

import sys

import manual
import pytest
import torch
from pytorch.backend import MARKS, assert_equal, check, compiled, randn, skip_if_old, taking
from torch import nn

from lamella import aten
from lamella.torch import admission, compiled_graph, explain, partition, specialisation

pytestmark = MARKS


@pytest.mark.parametrize("grad", [False, True])
@pytest.mark.parametrize(
    ("function", "shapes"),
    [
        (lambda x, w: nn.functional.conv2d(x, w).softmax(1), [(4, 1, 96, 96), (2, 1, 3, 3)]),
        (nn.functional.scaled_dot_product_attention, [(32, 8, n, 32) for n in (2, 128, 128)]),
        (lambda q, k, v: (q @ k.mT * 0.1).softmax(-1) @ v, [(32, 8, n, 32) for n in (1, 128, 128)]),
    ],
)
def test_few_channels_or_queries_gain_only_with_a_gradient(function, shapes, grad):
    tensors = [randn(*shape, grad=grad) for shape in shapes]
    with taking(regions=int(grad)):
        compiled(lambda *args: function(*args), take_all=False)(*tensors)


def test_a_small_region_stays_in_pytorch():
    check(lambda x: x.relu() + 1, randn(4), take_all=False, regions=0, left=["relu", "add"])


def test_a_lone_pointwise_convolution_does_not_pay_for_its_change_of_layout():
    with torch.no_grad():
        check(nn.Conv1d(128, 128, 1), randn(4, 128, 256), take_all=False, regions=0)


def test_a_lone_cross_entropy_of_many_classes_is_taken():
    labels = torch.arange(64)
    check(nn.functional.cross_entropy, randn(64, 4000), labels, take_all=False, regions=1, left=[])


def test_a_whole_layer_is_not_mistaken_for_a_small_op():
    net = nn.TransformerEncoderLayer(64, 4, 128, batch_first=True).eval()
    with torch.no_grad():
        check(nn.TransformerEncoder(net, 1), randn(4, 20, 64), take_all=False, regions=1, left=[])


def test_independent_calls_of_pytorch_move_out_of_the_way():
    def logged(x, w):
        spectra = []
        for _ in range(3):
            x = (x @ torch.fft.fft(w).real).tanh()
            spectra.append(torch.fft.fft(x.detach()).abs())
        return x, spectra

    check(logged, randn(4, 4), randn(4, 4), takes=["matmul"], regions=1)


def test_large_tensors_are_not_kept_waiting_to_save_a_cut(monkeypatch):
    def logged(x):
        middles = []
        for _ in range(6):
            x = x.sin()
            middles.append(torch.fft.fft(x)[0].real)
        return middles

    monkeypatch.setattr(partition, "_WAITING", 250)
    check(logged, randn(100, grad=False), regions=2)


def test_stochastic_depth_cuts_no_region():
    def blocks(x, w):
        for _ in range(3):
            y = (x @ w).tanh()
            x = x + y * torch.bernoulli(torch.full((len(x), 1), 0.8))
        return x

    check(blocks, randn(256, 128), torch.eye(128), take_all=False, regions=1)


def test_symbolic_sizes_and_floats():
    def scaled(x, rate):
        y = nn.functional.leaky_relu(x, rate).view(x.shape[0] * 2, -1)
        return y.sum(1) / x.shape[1] ** 0.5

    run = compiled(scaled, dynamic=True, fullgraph=True)
    for shape, rate in [((3, 4), 0.1), ((5, 6), 0.1), ((5, 6), 0.3), ((3, 4), 0.1)]:
        x = randn(*shape)
        assert_equal(run(x, rate), scaled(x, rate))
        with taking("leaky_relu", regions=1):
            assert_equal(run(x, rate), scaled(x, rate))


def test_a_float_that_always_changes_needs_one_plan():
    def cooled(x, heat):
        return (x / heat).softmax(1) * (1 - heat)

    run, x = compiled(cooled), randn(3, 4)
    for step in range(1, 20):
        with taking("softmax", regions=1) as seen:
            assert_equal(run(x, 1 / step), cooled(x, 1 / step))
    assert len(seen[0][0].specialisations) == 1


@pytest.mark.parametrize(("shape", "grad"), [((), True), ((1, 1, 1), False)])
def test_the_item_of_a_float64_tensor_is_a_plain_number(shape, grad):
    skip_if_old(True, "fullgraph does not capture item")
    scale = torch.full(shape, 2.0, dtype=torch.float64, requires_grad=grad)
    check(lambda x, scale: x.sin() * scale.item(), randn(3), scale, fullgraph=True)


def test_shapes_that_never_come_again_are_not_compiled():
    run = compiled(lambda x: x.sin() * 2, dynamic=True)
    with taking("sin", regions=admission.AT_ONCE):
        for size in range(2, 40):
            assert_equal(run(torch.ones(size)), torch.ones(size).sin() * 2)


def test_compiling_many_shapes_waits_until_it_is_paid_for():
    policy, sizes = admission.Admission(nodes=100), list(range(200))
    admitted = [
        size for size in sizes + sizes[admission.AT_ONCE :] if policy.admits(size, for_good=False)
    ]
    assert admitted == sizes[: admission.FREE]
    policy.count(1e12, compiled=False)
    admitted += [size for size in sizes if size not in admitted and policy.admits(size, False)]
    assert len(admitted) == admission.MOST


class Mixed(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Conv1d(8, 64, 5), nn.BatchNorm1d(64), nn.ReLU(), nn.Dropout())
        self.memory = nn.LSTM(64, 8, batch_first=True)

    def forward(self, x):
        y = torch.fft.fft(self.body(x)).real
        return self.memory(y.transpose(1, 2))[0]


@pytest.mark.parametrize("wrap", [lambda net: net, compiled])
def test_explain(wrap):
    net, x = Mixed(), randn(16, 8, 64)
    state = torch.get_rng_state()
    report = explain(wrap(net), x)
    left = {entry.name: entry for entry in report.left}
    line = Mixed.forward.__code__.co_firstlineno
    assert report.taken["conv1d"] == 1 and report.regions == 1 and not report.failures
    assert left["fft_fft"].places == [f"test_backend_choices.py:{line + 1}"]
    assert left["add_"].places == [f"test_backend_choices.py:{line + 1}, module body.1"]
    assert "outside" in left["lstm"].reason
    assert report.breaks[0].startswith(f"test_backend_choices.py:{line + 2}")
    assert report.share + sum(entry.share for entry in report.left) == pytest.approx(1)
    assert all(word in str(report) for word in ("conv1d", "fft_fft", "lstm", "body.1"))
    assert net.body[1].num_batches_tracked == 0 and not net.body[1].running_mean.any()
    assert torch.equal(state, torch.get_rng_state())


def test_explain_without_the_older_profiler(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch.autograd.profiler_legacy", None)
    assert "lstm" in str(explain(Mixed(), randn(16, 8, 64)))


def test_explain_a_break_that_leaves_no_graph():
    report = explain(nn.Sequential(nn.Linear(4, 4), nn.GRU(4, 4)), randn(2, 5, 4))
    assert report.graphs == 0 and report.breaks and "gru" in str(report)


@pytest.mark.parametrize("causal", [False, True])
def test_a_transformer_that_would_read_its_mask_is_one_region(causal):
    net = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 8, 0.0, batch_first=True), 1)
    mask = nn.Transformer.generate_square_subsequent_mask(5)
    check(net, randn(2, 5, 8), mask if causal else mask.t(), regions=1, left=[])


def test_other_back_ends_still_read_the_mask():
    net = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 8, 0.0, batch_first=True), 1)
    x, mask = randn(2, 5, 8), nn.Transformer.generate_square_subsequent_mask(5)
    compiled(net, fullgraph=True)(x, mask)
    with pytest.raises(Exception, match="(?i)data.dependent|Tensor"):
        torch.compile(net, backend="eager", fullgraph=True)(x, mask)
    assert torch.equal(torch.compile(net, backend="eager")(x, mask), net(x, mask))


class HeedsOnlyTheHint(nn.TransformerEncoderLayer):
    def _sa_block(self, x, attn_mask, key_padding_mask, is_causal=False):
        return nn.functional.scaled_dot_product_attention(x, x, x, is_causal=is_causal)


@pytest.mark.parametrize("name", ["lamella", "eager"])
def test_a_layer_of_the_users_own_is_still_told_that_its_mask_is_causal(name):
    x, mask = randn(2, 5, 8), nn.Transformer.generate_square_subsequent_mask(5)
    for kind in (nn.TransformerEncoderLayer, HeedsOnlyTheHint):
        net = nn.TransformerEncoder(kind(8, 2, 8, 0.0, batch_first=True), 1)
        assert_equal(torch.compile(net, backend=name)(x, mask), net(x, mask))


@pytest.mark.parametrize(
    "where",
    [
        (compiled_graph, "restore_functions"),
        (aten, "probe"),
        (specialisation, "partition"),
        (aten, "run"),
    ],
)
def test_a_fault_of_lamella_is_reported_and_stops_nothing(where, monkeypatch):
    def broken(*args, **kwargs):
        raise ZeroDivisionError("a fault")

    monkeypatch.setattr(*where, broken)
    run, x = compiled(lambda x: x.sin() + 1), randn(3)
    assert_equal(run(x), x.sin() + 1)
    report = explain(run, x)
    assert report.share == 0 and "a fault" in report.failures[0] and "a fault" in str(report)
    with pytest.raises(AssertionError, match="a fault"), taking(regions=0):
        run(x)


def test_a_loop_of_second_derivatives_is_left_and_is_no_fault():
    run, x = compiled(lambda x: x.tanh() * x), randn(3)
    for _ in range(20):
        torch.autograd.grad(run(x).sum(), x, create_graph=True)
    report = explain(run, x)
    assert "create_graph" in report.left[0].reason and not report.failures


def test_the_guide_runs():
    with taking("conv2d", "conv1d"):
        manual.run_page("docs/pytorch.md")
