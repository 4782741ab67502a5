"""Gradient modes, autocast, hooks, transforms and unusual tensors under the back end."""

import weakref

import numpy as np
import pytest
import torch
from pytorch.backend import MARKS, assert_equal, check, compiled, randn, skip_if_old, taking
from pytorch.frozen_module import Reversal
from torch import nn
from torch.autograd import forward_ad
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.checkpoint import checkpoint

pytestmark = MARKS


def test_no_grad_and_detach_cut_no_region():
    def teacher(x, w):
        y = x * 2
        with torch.no_grad():
            x, target = y.contiguous(), (x @ w).tanh()
            with torch.enable_grad():
                inner = x.sin()
        return (x @ w - target) * inner + x.detach().exp(), target, x.detach() * 2, x > 0

    check(teacher, randn(4, 4), randn(4, 4), regions=1, left=[])


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_a_mode_around_the_call(mode):
    def inner(x):
        with torch.enable_grad():
            y = x.cos() + 1
        return x.sin(), y.detach()

    x, run = randn(3, 4), compiled(inner)
    with mode(), taking("sin"):
        first, second = run(x)
        assert not torch.is_grad_enabled()
    assert_equal((first, second), inner(x))
    assert not first.requires_grad and first.is_inference() == (mode is torch.inference_mode)
    assert run(x)[0].requires_grad


def test_inference_mode_inside():
    def inner(x):
        y = x.sin()
        with torch.inference_mode():
            z = y * 2
        return y + z, z

    check(inner, randn(3, 4), takes=["sin", "mul", "add"])


def test_the_graph_leaves_the_mode_changed():
    def freeze(x):
        y = x.sin()
        torch.set_grad_enabled(False)
        return y, y * 2

    with torch.enable_grad(), taking("sin"):
        y, z = compiled(freeze)(randn(3))
        assert not torch.is_grad_enabled()
    assert y.requires_grad and not z.requires_grad


def test_autocast_inside():
    def mixed(x, w):
        y = x.sin()
        with torch.autocast("cpu", torch.bfloat16):
            z = y @ w
            with torch.autocast("cpu", enabled=False):
                exact = y @ w
        return z, exact, z.float().cos()

    check(mixed, randn(4, 4), randn(4, 4), takes=["sin", "matmul", "cos"])


def test_autocast_around_the_call():
    net, x = nn.Sequential(nn.Tanh(), nn.Linear(4, 4), nn.ReLU(), nn.Linear(4, 2)), randn(3, 4)
    run = compiled(net)
    with taking("linear"):
        run(x)
    with torch.autocast("cpu", torch.bfloat16), taking("tanh"):
        assert torch.equal(run(x), net(x))


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_turning_off_an_autocast_that_is_off_cuts_no_region(device):
    def rotary(x):
        y = x * 2
        with torch.autocast(device, enabled=False):
            y = y.cos()
        return y + x

    check(rotary, randn(3, 4), regions=1, left=[])


@torch.compiler.allow_in_graph
def hidden_reversal(x, factor):
    return Reversal.apply(x, factor) + 0


@pytest.mark.parametrize("reverse", [Reversal.apply, hidden_reversal])
def test_a_function_with_its_own_gradient(reverse):
    check(lambda x: reverse(x.sin(), 2).exp(), randn(3, 4), takes=["sin", "exp"])


class Swish(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, slope):
        ctx.save_for_backward(x)
        ctx.slope, ctx.ones, sign = slope, torch.ones_like(x), x.sign()
        ctx.mark_non_differentiable(sign)
        return x * torch.sigmoid(slope * x), sign

    @staticmethod
    def backward(ctx, gradient, _):
        z = ctx.slope * ctx.saved_tensors[0]
        return gradient * z.sigmoid() * (ctx.ones + z * (1 - z.sigmoid())), None


@pytest.mark.parametrize("dynamic", [False, True])
def test_second_derivatives_through_a_function_with_its_own_gradient(dynamic):
    def activate(x):
        y, sign = Swish.apply(x.sin(), len(x))
        return y.exp(), sign

    def curvature(run):
        y, sign = run(x)
        (slope,) = torch.autograd.grad(y.sum(), x, create_graph=True)
        return torch.autograd.grad(slope.square().sum(), x), sign.requires_grad

    x = randn(3, 4)
    with taking("sin", "exp"):
        assert_equal(curvature(compiled(activate, dynamic=dynamic)), curvature(activate))


def test_a_hook_on_a_tensor():
    def hooked(x):
        y = x.sin().view(-1)
        y.register_hook(lambda gradient: 3 * gradient)
        return y.exp()

    check(hooked, randn(3, 4), takes=["sin", "exp"])


def test_hooks_on_modules_and_weights():
    def run(wrap):
        torch.manual_seed(0)
        net, seen = nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 2)), []
        net[0].register_forward_hook(lambda module, args, y: 2 * y)
        net[1].register_forward_hook(lambda module, args, y: seen.append(y))
        net[2].weight.register_hook(lambda gradient: seen.append(gradient))
        wrap(net)(randn(3, 4)).sum().backward()
        return seen, net[0].weight.grad

    with taking("linear"):
        assert_equal(run(compiled), run(lambda net: net))


@pytest.mark.parametrize("view", [False, True])
def test_the_gradient_of_one_output_by_another(view):
    """As Grad-CAM asks for it."""

    def both(x, w):
        features = (x @ w).relu_()
        features = features.t() if view else features
        return features, (features @ w).tanh()

    def saliency(run):
        features, scores = run(x, w)
        return torch.autograd.grad(scores.sum(), features)

    x, w = randn(4, 4), randn(4, 4)
    with taking("matmul", "tanh"):
        assert_equal(saliency(compiled(both)), saliency(both))


class Checkpointed(nn.Module):
    def __init__(self, reentrant, dropout=0.0):
        super().__init__()
        layers = nn.Linear(4, 512), nn.Tanh(), nn.Dropout(dropout), nn.Linear(512, 4, bias=False)
        self.block, self.reentrant = nn.Sequential(*layers), reentrant

    def forward(self, x):
        return checkpoint(self.block, x.sin(), use_reentrant=self.reentrant)


@pytest.mark.parametrize("reentrant", [False, True])
def test_a_checkpoint(reentrant):
    check(Checkpointed(reentrant), randn(3, 4), takes=["sin", "linear", "tanh"])


def test_a_checkpoint_repeats_its_dropout():
    net = Checkpointed(False, dropout=0.5)
    with taking("dropout"):
        y = compiled(net)(randn(3, 4))
    y.sum().backward()
    # The result is linear in the last weight.
    last = net.block[3].weight
    assert_equal((last.grad * last).sum(), y.sum())


def test_a_checkpoint_keeps_nothing_of_its_inside():
    def saved_elements(run):
        saved = []
        with torch.autograd.graph.saved_tensors_hooks(lambda x: saved.append(x) or x, lambda x: x):
            run(randn(64, 4))
        return sum(
            x.numel() * x.element_size() // 4 for x in saved if not x.is_leaf or not x.requires_grad
        )

    net = Checkpointed(False)
    with taking("tanh"):
        assert saved_elements(compiled(net)) < 64 * 512 / 8 < saved_elements(compiled(net.block))


def test_a_checkpoint_around_a_compiled_module_whose_shapes_change():
    net = nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 4))
    inputs = [randn(n, 4) for n in (*range(2, 12), 11, 11)]

    def gradient(run):
        total = sum(checkpoint(run, x, use_reentrant=False).sum() for x in inputs)
        return torch.autograd.grad(total, net[0].weight)

    with taking("tanh"):
        assert_equal(gradient(compiled(net, dynamic=True)), gradient(net))


def test_a_block_that_dynamo_traces_once_for_all_its_calls():
    block = torch.compiler.nested_compile_region(lambda x, w: (x @ w).tanh())
    check(lambda x, w: block(block(x, w), w), randn(4, 4), randn(4, 4), takes=["matmul"], left=[])


def test_an_op_of_the_users_own_that_writes_in_place():
    @torch.library.custom_op("lamella_tests::bump", mutates_args=["x"])
    def bump(x: torch.Tensor) -> None:
        x.add_(1)

    def bumped(x):
        y = x.sin()
        before = y * 2
        bump(y)
        return y + before

    check(bumped, randn(3, 4, grad=False), takes=["sin", "mul", "add"])


def test_numpy_cuts_no_region():
    def scaled(x):
        return (x.sin() * int(np.ceil(len(x) / 2))).exp()

    check(scaled, randn(3, 4), regions=1)


def test_a_branch_in_the_graph():
    def branch(x):
        y = x.exp()
        return torch.cond(y.sum() > 0, lambda y: y * 2, lambda y: y * 3, (y,)).sin()

    check(branch, randn(3, 4, grad=False), takes=["exp", "sin"])


@pytest.mark.parametrize(
    "transform",
    [
        torch.func.vmap,
        lambda f: torch.func.grad(lambda x: f(x).sum()),
        lambda f: lambda x: torch.func.jvp(f, (x,), (x,))[1],
    ],
    ids=["vmap", "grad", "jvp"],
)
def test_a_transform_inside(transform):
    inner = transform(lambda x: x.tanh() * x)
    check(lambda x: inner(x.sin()).exp(), randn(3, 4), takes=["sin", "exp"])


def test_second_derivatives():
    net, x = nn.Sequential(nn.Linear(2, 8), nn.Tanh(), nn.Linear(8, 1)), randn(5, 2)

    def penalty(run):
        (slope,) = torch.autograd.grad(run(x).sum(), x, create_graph=True)
        return torch.autograd.grad(slope.square().sum(), net[0].weight)

    with taking("tanh"):
        assert_equal(penalty(compiled(net)), penalty(net))


def test_second_derivatives_of_attention_with_the_kernel_that_has_them():
    def attend(x):
        y = x.sin().transpose(1, 2)
        with sdpa_kernel(SDPBackend.MATH):
            return functional.scaled_dot_product_attention(y, y, y).view(-1).exp()

    def curvature(run):
        (slope,) = torch.autograd.grad(run(x).sum(), x, create_graph=True)
        return torch.autograd.grad(slope.square().sum(), x)

    x = randn(2, 3, 2, 4)
    with taking("scaled_dot_product_attention", regions=1):
        assert_equal(curvature(compiled(attend)), curvature(attend))


def test_forward_mode_around_the_call():
    run, x = compiled(lambda x: x.sin() * 2), randn(3, grad=False)
    with taking("sin"):
        run(x)
    with forward_ad.dual_level():
        tangent = forward_ad.unpack_dual(run(forward_ad.make_dual(x, torch.ones(3)))).tangent
    assert_equal(tangent, 2 * x.cos())


@pytest.mark.parametrize("dtype", [torch.float64, torch.float16, torch.bfloat16, torch.complex64])
def test_other_types_stay_in_pytorch(dtype):
    def mixed(x, w):
        y = (x @ w).relu() @ w
        return y, (x.to(dtype) * 3).sin()

    x, w = randn(256, 256, grad=False), torch.eye(256)
    with taking("matmul", left=["to", "mul", "sin"]):
        ours = compiled(mixed, take_all=False)(x, w)
    assert torch.equal(ours[1], mixed(x, w)[1])


def test_a_fourier_transform_between_two_regions():
    def spectral(x, w):
        return torch.fft.irfft(torch.fft.rfft(x @ w)[:, :3], 8).tanh() @ w

    check(spectral, randn(4, 8), randn(8, 8), takes=["matmul", "tanh"], regions=2)


def test_sparse_tensors():
    def convolve(adjacency, x):
        return torch.sparse.mm(adjacency, x.sin()).exp()

    run, args = compiled(convolve), (torch.eye(3).to_sparse(), randn(3, 4))
    assert_equal(run(*args), convolve(*args))
    check(
        lambda x, i, w: functional.embedding(i, w, sparse=True) * x.sin(),
        randn(4),
        torch.tensor([0, 2]),
        randn(3, 4),
        takes=["sin"],
    )


def test_tensors_on_another_device():
    def apart(x, far):
        return x.sin(), far.cos() + 1, x.to("meta") * 2

    with taking("sin", left=["cos", "add", "to", "mul"]):
        results = compiled(apart)(randn(3), torch.empty(3, device="meta"))
    assert [y.device.type for y in results] == ["cpu", "meta", "meta"]
    with taking(regions=0):
        assert compiled(lambda x: x * 2)(torch.empty(3, device="meta")).is_meta


class Tagged(torch.Tensor):
    pass


def test_a_subclass_of_tensor_is_kept():
    def scale(x, w):
        return x * w.exp()

    x, w = torch.randn(3).as_subclass(Tagged), randn(3)
    with taking("exp"):
        y = compiled(scale)(x, w)
    assert type(y) is Tagged
    assert_equal(y, scale(x, w))


@pytest.mark.parametrize("fullgraph", [False, True])
def test_sizes_and_numbers_that_are_read_from_the_data(fullgraph):
    skip_if_old(fullgraph, "fullgraph does not capture such sizes")

    def select(x):
        y = x.sin()
        kept = y[y > 0]
        return (x * y.max().item()).exp() + kept.sum(), kept

    check(select, randn(3, 4), takes=["sin", "exp"], fullgraph=fullgraph)


def test_graph_breaks():
    def branching(x):
        y = x.sin()
        if y.sum() > 0:
            y += 1
        return y.exp()

    for sign in (1, -1):
        check(branching, torch.full((3,), 0.5 * sign, requires_grad=True), takes=["sin", "exp"])


def test_random_numbers_are_those_of_pytorch_and_cut_no_region():
    def noisy(x):
        y = x.sin()
        y = y + torch.randn_like(y) * y.exp()
        return y * y.new_empty(3, 1).bernoulli_(0.5).div_(0.5) + torch.rand(4)

    check(noisy, randn(3, 4), takes=["sin", "exp"], regions=1)


def test_results_are_freed():
    run = compiled(lambda x: x.sin())
    x = randn(3)
    with taking("sin"):
        alive = [weakref.ref(run(x * 2)), weakref.ref(run(x * 2))]
    assert [reference() for reference in alive] == [None, None]
