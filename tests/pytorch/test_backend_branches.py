"""Backward passes that go through only a part of what one call computed."""

import pytest
import torch
from pytorch.backend import MARKS, assert_equal, check, compiled, randn, taking
from torch import nn

pytestmark = MARKS


class Heads(nn.Module):
    def __init__(self, joint):
        super().__init__()
        self.trunk, self.first, self.second = (nn.Linear(4, 4) for _ in range(3))
        self.joint = joint

    def forward(self, x):
        a = self.trunk(x).tanh()
        b = {
            "apart": lambda: x,
            "twins": lambda: self.trunk(-x),
            "probe": a.detach,
            "labels": lambda: x * (a > 0),
            "shared": lambda: a,
        }[self.joint]()
        for _ in range(2):
            a, b = nn.functional.normalize(self.first(a)), self.second(b).sin()
        return a, b


def compare(habit, joint, regions):
    def outcome(wrap):
        torch.manual_seed(0)
        net = Heads(joint)
        return habit(net, wrap(net)), [weight.grad for weight in net.parameters()]

    with taking("linear", regions=regions):
        ours = outcome(compiled)
    assert_equal(ours, outcome(lambda net: net))


@pytest.mark.parametrize("joint", ["apart", "twins", "probe", "labels"])
@pytest.mark.parametrize("first", [0, 1])
def test_each_separate_branch_has_a_backward_pass_of_its_own(joint, first):
    def habit(net, run):
        outputs = run(torch.randn(3, 4))
        outputs[first][:, 0].sum().backward()
        torch.optim.SGD([net.first, net.second][first].parameters(), 0.1).step()
        outputs[1 - first][:, 0].sum().backward()

    compare(habit, joint, regions=2)


def test_a_branch_that_is_only_detached_cuts_no_region():
    check(lambda x, w: x.sin() * w.cos().detach(), randn(3), randn(3), regions=1)


@pytest.mark.parametrize("kind", ["register_hook", "register_post_accumulate_grad_hook"])
@pytest.mark.parametrize("when", range(3))
def test_the_hooks_of_a_head_that_the_loss_ignores_are_not_called(kind, when):
    def habit(net, run):
        seen = []
        for moment in range(3):  # Before the first call, between two, and before backward.
            for weight in net.parameters() if moment == when else ():
                getattr(weight, kind)(lambda tensor: seen.append(tensor.numel()))
            if moment < 2:
                _, y = run(torch.randn(3, 4))
        y.sum().backward()
        return sorted(seen)

    compare(habit, "shared", regions=2)


def test_a_hook_on_several_weights_is_told_which_got_no_gradient():
    def habit(net, run):
        seen = []
        torch.autograd.graph.register_multi_grad_hook([*net.parameters()], seen.extend)
        run(torch.randn(3, 4))[1].sum().backward()
        return seen

    compare(habit, "shared", regions=1)


@pytest.mark.parametrize("source", ["input", "foreign"])
def test_hooks_behind_an_ignored_head_are_not_called(source):
    def heads(x, side):
        trunk = x.sin()
        return trunk.cos(), trunk * (side if source == "input" else torch.special.i1e(side))

    run, weight, seen = compiled(heads), randn(3), []
    for _ in range(2):
        side = weight * 2 if source == "input" else weight
        with taking("cos"):
            y, _ = run(randn(3), side)
        side.register_hook(seen.append)
        y.sum().backward()
    assert not seen


def test_one_head_may_be_updated_before_the_backward_pass_of_another():
    def habit(net, run):
        a, b = run(torch.randn(3, 4))
        a[:, 0].sum().backward(retain_graph=True)
        torch.optim.SGD(net.first.parameters(), 0.1).step()
        b.sum().backward(retain_graph=True)
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            torch.autograd.grad(a.sum(), net.trunk.weight)

    compare(habit, "shared", regions=1)


def test_heads_share_a_region_with_their_trunk():
    check(Heads("shared"), randn(3, 4), regions=1)


@pytest.mark.parametrize(
    "function",
    [
        lambda x, w: torch.cat([x.sin(), w[:0] * 2]),
        lambda x, w: x.sin().index_add(0, torch.arange(0), x[:0] @ w),
        lambda x, w: x.sin() + (x[:0] * w[0]).sum(),
        lambda x, w: x.sin()[:, :0] @ w[:0],
    ],
)
@pytest.mark.parametrize("grad", [False, True])
def test_a_gradient_through_an_empty_tensor_is_zero_and_not_none(function, grad):
    check(lambda x, w: (function(x, w), x.cos()), randn(3, 4, grad=grad), randn(4, 4))


def test_an_empty_cache_cuts_no_region():
    check(lambda x, past: torch.cat([past, x.sin()], 1).cos(), randn(3, 4), torch.empty(0), left=[])


@pytest.mark.parametrize("name", ["sign", "floor", "ceil", "round", "trunc", "div"])
def test_the_gradient_of_a_step_function_is_zero_and_not_none(name):
    def stepped(x, w):
        if name == "div":
            return x.div(w, rounding_mode="floor") + x.div(w, rounding_mode="trunc")
        return x * getattr(w * 3, name)()

    check(stepped, randn(3, 4), randn(4), takes=[name])


def overwritten(x, w):
    y = x.sin()
    y[0] = w[0] * 2
    y[0] = 1
    return y


def filled_view(x, w):
    row = (x * w)[1]
    return row.fill_(2) + row


@pytest.mark.parametrize(
    "function",
    [
        lambda x, w: x.sin().copysign(w),
        lambda x, w: nn.functional.grid_sample(
            x[None, None], w.view(1, 2, 3, 2), "nearest", "zeros", True
        ),
        lambda x, w: x.sin() + (w * 2).zero_(),
        lambda x, w: x.sin() + (w * 2).copy_(x),
        lambda x, w: x.sin() + w**0,
        lambda x, w: x.sin() + nn.functional.dropout(w, 1.0),
        lambda x, w: torch.cat([x.sin(), w])[:3].cos(),
        lambda x, w: x.sin().type_as(w).expand_as(w) + torch.ones_like(w) * w.detach(),
        overwritten,
        filled_view,
    ],
)
@pytest.mark.parametrize("grad", [False, True])
def test_a_gradient_is_none_just_where_pytorchs_is(function, grad):
    check(function, randn(3, 4, grad=grad), randn(3, 4), left=[])
