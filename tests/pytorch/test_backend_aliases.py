"""Writes in place, views and shared memory mean under the back end what they do in PyTorch."""

import pytest
import torch
from pytorch.backend import MARKS, assert_equal, check, compiled, randn, taking
from torch import nn
from torch.nn import functional

pytestmark = MARKS


def test_in_place_ops_on_intermediates_stay_in_the_region():
    def residual(x, w):
        y = x @ w
        y += x
        y.mul_(2).clamp_(max=3)
        return functional.relu(y - 1, inplace=True)

    check(residual, randn(4, 4), randn(4, 4), regions=1, left=[])


def test_writes_through_views_stay_in_the_region():
    def assemble(x):
        y = x * 2
        row, flat = y[1], y.view(-1)
        y[:, 1::2] = x[:, :2].sin()
        y.t()[0] += 1
        y.narrow(0, 2, 2).mul_(3)
        y[0, 0] = 5
        y[2, 1:].zero_()
        return row + 1, flat * 2

    check(assemble, randn(4, 4), regions=1, left=[])


def test_new_tensors_are_filled_in_the_region():
    def fill(x, mask):
        rows = torch.zeros(2, 4)
        rows[0] = x[1] * 2
        return rows + torch.zeros_like(mask, dtype=x.dtype).masked_fill_(mask, -1)

    check(fill, randn(3, 4), torch.arange(4) > 1, regions=1, left=[])


@pytest.mark.parametrize("cell", [nn.GRUCell, nn.LSTMCell])
def test_cells_that_write_to_the_pieces_of_a_split(cell):
    check(cell(4, 8), randn(3, 4), regions=1, left=[])


def test_a_large_tensor_is_filled_piece_by_piece():
    def unroll(x):
        states = x.new_zeros(8, *x.shape)
        for step in range(8):
            states[step] = x = x.sin()
        return states

    check(unroll, randn(256, 128), regions=1, left=[])
    check(unroll, randn(256, 128, grad=False), regions=1, left=["setitem"])


def test_outputs_share_memory_with_inputs_and_each_other():
    def views(x):
        y = x.exp()
        return y, y, y.t(), y[1:, 2], y.detach(), x[0], x, y.expand(2, 3, 4), y.diagonal()

    check(views, randn(3, 4), takes=["exp"], regions=1)


def test_outputs_have_the_strides_of_pytorch():
    conv = nn.Conv2d(3, 8, 3)
    check(conv, randn(2, 3, 6, 6))
    conv.zero_grad()
    check(conv, randn(2, 6, 6, 3, grad=False).permute(0, 3, 1, 2))
    check(lambda x: (x.t() + 1, x.t().contiguous().tanh(), x.t().reshape(-1)), randn(3, 4))


@pytest.mark.parametrize("order", [(0, 1, 2, 3), (0, 3, 1, 2), (3, 2, 1, 0)])
def test_ops_whose_strides_fake_tensors_get_wrong(order):
    f = torch.nn.functional

    def several(x, y):
        pooled, places = f.max_pool2d(x, 2, return_indices=True)
        volume = y.expand(2, 4, 4, 4, 4).contiguous(memory_format=torch.channels_last_3d)
        padded = [
            f.pad(z, [1, 1] * axes, mode)
            for z, axes in [(x, 2), (x, 3), (x[0], 2), (volume, 3)]
            for mode in ("reflect", "replicate", "circular", "constant")
        ]
        return (
            *padded,
            *(f.max_unpool2d(pooled, places, 2), f.channel_shuffle(x, 2)),
            *(x.copysign(y), x.detach() // 0.3, x.div(2, rounding_mode="trunc"), x.xlogy(y.exp())),
            f.nll_loss(x, (y[0] > 0).long(), reduction="none"),
            torch.native_batch_norm(x, None, None, None, None, True, 0.1, 1e-5)[0],
        )

    x, y = (torch.randn(4, 4, 4, 4).permute(order) for _ in range(2))
    check(several, x, y, takes=["pad", "channel_shuffle", "max_unpool2d", "xlogy"])


def test_a_batch_norm_makes_a_transposed_sequence_contiguous():
    check(nn.BatchNorm1d(4), randn(2, 5, 4, grad=False).transpose(1, 2))


def test_inputs_are_written_in_order():
    def update(state, x):
        before = state * x
        state.add_(x.detach().sin())
        state[0] = 7
        return before.detach(), state + x

    check(update, randn(3, 4, grad=False), randn(3, 4, grad=False), takes=["mul", "add"])


def test_an_input_is_written_that_only_our_backward_pass_would_read():
    def grow(x, w):
        h = torch.fft.fft(x).real.clone()
        h = torch.special.bessel_j0(h.detach()) + 0
        y = ((2 * h).sin() * w).tanh()
        h.add_(torch.special.bessel_j0(y.detach()))
        return y, h

    check(grow, randn(3, 4), randn(4), takes=["tanh"])


def test_a_write_crosses_the_border_of_a_region():
    def crossing(x):
        y = x * 2
        part = y[:2]
        y += torch.fft.fft(y.sin().detach()).abs()
        return part.cos(), y

    check(crossing, randn(3, 4, grad=False), takes=["mul", "cos"], regions=2)


@pytest.mark.parametrize("shared_first", [False, True])
def test_inputs_that_share_memory_only_in_some_calls(shared_first):
    def shift(a, b):
        before = b.exp()
        a.add_(1)
        return before + b

    run = compiled(shift)
    for shared in (shared_first, not shared_first, shared_first):
        ours = torch.arange(8.0)
        theirs = ours.clone()
        results = [
            f(x[:4], x[2:6] if shared else x[4:].clone()) for f, x in [(run, ours), (shift, theirs)]
        ]
        assert_equal(*results)
        assert_equal(ours, theirs)
    with taking("exp"):
        run(torch.zeros(4), torch.zeros(4))


def test_the_bookkeeping_of_batch_norms_cuts_no_region():
    net = nn.Sequential(*(m for _ in range(3) for m in (nn.Linear(4, 4), nn.BatchNorm1d(4))))
    check(net, randn(8, 4), takes=["batch_norm"], regions=1, left=["add_"])
    assert net[1].num_batches_tracked == 1


class Statistics(nn.Module):
    def __init__(self, peek):
        super().__init__()
        self.norm, self.peek = nn.BatchNorm1d(4), peek
        self.register_buffer("average", torch.zeros(4))

    def forward(self, x):
        y = self.norm(self.norm(x).sin() + 1)
        with torch.no_grad():
            self.average.mul_(0.9).add_(y.exp().mean(0), alpha=0.1)
        return y + self.norm.running_mean[None] if self.peek else y


@pytest.mark.parametrize("peek", [False, True])
def test_buffers_are_updated(peek):
    check(Statistics(peek), randn(8, 4), takes=["sin"])


def test_outputs_can_be_written_before_the_backward_pass():
    def loss(run, x):
        first, second = run(x)
        first.relu_()
        second += 1
        return torch.autograd.grad((first * second).sum(), x)

    def pair(x):
        return x.sin() * 2, (x * x).t()

    x = randn(4, 4)
    with taking("sin"):
        assert_equal(loss(compiled(pair), x), loss(pair, x))


def test_shapes_change_in_place():
    def squeeze(x):
        y = x.sin() * 2
        flat = y.view(-1) * 1
        y.unsqueeze_(0)
        y.transpose_(1, 2)
        return y.sum(1), flat + 1

    check(squeeze, randn(3, 4), takes=["sin", "sum"])


def test_out_arguments_and_data():
    def write(x, out):
        y = x + 1
        y.data.mul_(2)
        torch.add(y.detach(), 1, out=out)
        return y.cos() + out

    check(write, randn(3, 4), torch.zeros(3, 4), takes=["cos"])


def test_writes_that_autograd_does_not_see():
    def straight_through(x):
        y, z = x * 2, x * 3
        with torch.no_grad():
            y.round_()
        z.detach().floor_()
        return y * z

    check(straight_through, randn(3, 4), takes=["mul"])


def test_a_detached_tensor_gains_a_gradient_by_a_write():
    def regain(x):
        y = (x * 2).detach()
        rows = y[:2]
        y -= x
        return rows.sin()

    check(regain, randn(3, 4), takes=["sin"])


def test_lists_and_masks_as_keys():
    def pick(x):
        y = x[:, [0, 2]] * torch.tensor([1.0, 2.0])
        y[y > 0] = 0.5
        return y.exp()

    check(pick, randn(3, 4), takes=["tensor", "mul", "exp"])
