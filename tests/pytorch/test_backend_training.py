"""What training loops do, with a model that is compiled and with its eager twin."""

import copy
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from pytorch.backend import MARKS, assert_equal, compiled, randn, taking
from torch import nn
from torch.nn import functional

pytestmark = MARKS


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.norm = nn.Conv2d(2, 4, 3, bias=False), nn.BatchNorm2d(4)
        self.first, self.second, self.unused = (nn.Linear(4, 4) for _ in range(3))
        self.second.weight = self.first.weight

    def forward(self, x):
        y = functional.silu(self.norm(self.conv(x)), inplace=True).mean((2, 3))
        return self.second(self.first(y).tanh())


def batch(size=4, side=6):
    return torch.randn(size, 2, side, side)


def steps(net, run, optimizer, sizes=(4, 4, 4)):
    losses = []
    for size in sizes:
        x = batch(size)

        def closure(x=x):
            optimizer.zero_grad()
            losses.append(run(x).square().mean())
            losses[-1].backward()
            return losses[-1]

        optimizer.step(closure)
    return losses


def sgd(net, run):
    return steps(net, run, torch.optim.SGD(net.parameters(), 0.1, 0.9, weight_decay=0.01))


def fused_adam(net, run):
    return steps(net, run, torch.optim.AdamW(net.parameters(), 0.01, fused=True))


def lbfgs(net, run):
    return steps(net, run, torch.optim.LBFGS(net.parameters(), 0.1, max_iter=2), [4])


def changing_shapes(net, run):
    losses = steps(net, run, torch.optim.SGD(net.parameters(), 0.1), (4, 3, 5, 4, 2, 6, 7, 3))
    return losses, run(batch(4, 9))


def several_passes_before_a_backward(net, run):
    first, second, third = run(batch()), run(batch()), run(batch())
    (first * third).sum().backward()
    second.sum().backward()


def accumulation(net, run):
    for _ in range(3):
        run(batch()).square().sum().backward()


def retain_graph(net, run):
    y = run(batch())
    y[:, 0].sum().backward(retain_graph=True)
    run(batch())
    y.square().sum().backward()
    with pytest.raises(RuntimeError, match="second time"):
        y.sum().backward()


def freezing(net, run):
    net.conv.requires_grad_(False)
    sgd(net, run)
    assert net.conv.weight.grad is None
    net.conv.requires_grad_(True)
    return sgd(net, run)


def writes_to_data(net, run):
    net.eval()
    x, results = batch(), []
    with torch.no_grad():
        results.append(run(x))
        net.conv.weight.data.mul_(2)
        results.append(run(x))
        net.first.weight.data = torch.randn(4, 4)
        net.norm.running_var.numpy()[:] = 3
        return [*results, run(x)]


def loading(net, run):
    before = sgd(net, run)
    net.load_state_dict(Net().state_dict())
    after = sgd(net, run)
    net.load_state_dict(Net().state_dict(), assign=True)
    return before, after, sgd(net, run)


def modes(net, run):
    results = []
    for training in (True, False, True, False):
        net.train(training)
        results.append(run(batch()))
        results[-1].square().sum().backward()
    return results


def a_copy(net, run):
    run(batch())
    other = copy.deepcopy(run)
    return sgd(other, other), run(batch())


def threads(net, run):
    net.eval()
    run(batch())
    inputs = [batch(size) for size in (4, 4, 3, 3, 5, 4, 5, 3)]

    def gradient(x):
        return torch.autograd.grad(run(x).square().sum(), net.conv.weight)

    with ThreadPoolExecutor(4) as pool:
        return list(pool.map(gradient, inputs))


HABITS = [
    *(sgd, fused_adam, lbfgs, changing_shapes, several_passes_before_a_backward, accumulation),
    *(retain_graph, freezing, writes_to_data, loading, modes, a_copy, threads),
]


@pytest.mark.parametrize("habit", HABITS)
def test_a_habit(habit):
    def outcome(wrap):
        torch.manual_seed(0)
        net = Net()
        result = habit(net, wrap(net))
        return result, net.state_dict(), [weight.grad for weight in net.parameters()]

    with taking("conv2d", "batch_norm", "silu", "linear"):
        ours = outcome(compiled)
    assert_equal(ours, outcome(lambda net: net))


def test_a_whole_step_in_one_compiled_function():
    def outcome(wrap):
        torch.manual_seed(0)
        net = Net()
        optimizer = torch.optim.SGD(net.parameters(), 0.1, 0.9)

        @wrap
        def step(x):
            loss = net(x).square().mean()
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            return loss.detach()

        return [step(batch()) for _ in range(3)], net.state_dict()

    with taking("conv2d"):
        assert_equal(outcome(compiled), outcome(lambda step: step))


def test_dropout():
    net, x = nn.Sequential(nn.Dropout(0.25, inplace=False)), torch.ones(10_000, requires_grad=True)
    run = compiled(net)
    with taking("dropout"):
        torch.manual_seed(1)
        first, second = run(x), run(x)
        torch.manual_seed(1)
        assert torch.equal(run(x), first) and not torch.equal(first, second)
    assert_equal(first.unique(), torch.tensor([0, 4 / 3]))
    assert abs(first.mean() - 1) < 0.03
    assert_equal(torch.autograd.grad(first.sum(), x)[0], first)
    net.eval()
    assert run(x) is x


def test_a_weight_that_changes_before_the_backward_pass_is_an_error():
    net = Net()
    with taking("linear"):
        y = compiled(net)(batch())
    with torch.no_grad():
        net.first.weight.add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


def test_bad_input_gets_the_errors_of_pytorch():
    table = nn.Embedding(5, 4)
    run = compiled(lambda index: table(index).tanh())
    with taking("embedding"):
        run(torch.tensor([0, 4]))
    for index in (5, -1):
        with pytest.raises(IndexError, match="index out of range in self"):
            run(torch.tensor([0, index]))
    with taking("embedding"):
        assert_equal(run(torch.tensor([1, 2])), table.weight[1:3].tanh())
    with pytest.raises(RuntimeError, match="channels"):
        compiled(Net())(torch.randn(4, 3, 6, 6))


def test_an_error_leaves_the_gradient_mode_as_it_was():
    def lookup(table, index):
        with torch.no_grad():
            return table[index].exp()

    with pytest.raises(IndexError):
        compiled(lookup)(randn(3, 4), torch.tensor([7]))
    assert torch.is_grad_enabled()


def test_the_modes_and_options_of_inductor_are_ignored():
    net, x = nn.Sequential(nn.Conv2d(8, 16, 3), nn.ReLU(), nn.Conv2d(16, 8, 3)), randn(8, 8, 32, 32)
    for settings in {"mode": "max-autotune"}, {"options": {"epilogue_fusion": True}}:
        with taking("conv2d"):
            assert_equal(torch.compile(net, backend="lamella", **settings)(x), net(x))
    with pytest.raises(Exception, match="take_all must be True or False"):
        compiled(net, take_all="no")(x)


RANK = """
import copy, sys, torch
from torch import distributed, nn

assert "lamella" not in sys.modules
rank = int(sys.argv[1])
distributed.init_process_group("gloo", f"file://{sys.argv[2]}", rank=rank, world_size=2)
torch.manual_seed(0)
layers = [m for _ in range(3) for m in (nn.Linear(520, 520), nn.BatchNorm1d(520), nn.Tanh())]

class Net(nn.Sequential):  # Below DDP, Dynamo traces only code that is not PyTorch's own.
    def forward(self, x):
        return super().forward(x)

nets = [copy.deepcopy(Net(*layers)) for _ in range(3)]
wrap = lambda net: nn.parallel.DistributedDataParallel(net, bucket_cap_mb=1)
fast = lambda net: torch.compile(net, backend="lamella", options={"take_all": True})
runs = wrap(nets[0]), fast(wrap(nets[1])), wrap(fast(nets[2]))
for net, run in zip(nets, runs):
    torch.manual_seed(rank)
    optimizer = torch.optim.SGD(net.parameters(), 0.1)
    for size in 64, 48, 48:
        optimizer.zero_grad()
        run(torch.randn(size, 520)).sin().mean().backward()
        optimizer.step()

from lamella.torch.compiled_graph import watching
from lamella.torch.report import summarise

for net, run in zip(nets[1:], runs[1:]):
    torch.testing.assert_close(net.state_dict(), nets[0].state_dict())
    with watching() as seen:
        run(torch.randn(48, 520)).sum().backward()
    report = summarise(seen)
    assert report.graphs > 1, report  # A piece for each bucket.
    assert report.taken["linear"] == 3 and not report.failures, report
distributed.destroy_process_group()
"""


def test_two_processes_that_never_import_lamella(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    (script := tmp_path / "rank.py").write_text(RANK)
    ranks = [
        subprocess.Popen([sys.executable, script, str(rank), tmp_path / "meeting"])
        for rank in range(2)
    ]
    try:
        assert [process.wait(300) for process in ranks] == [0, 0]
    finally:
        for process in ranks:
            process.kill()
