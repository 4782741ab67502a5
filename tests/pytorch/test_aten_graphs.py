"""Calls that a converter joins with those before them, against PyTorch."""

import pytest
import torch
from pytorch.aten_cases import normal, whole
from torch.nn import functional

import lamella as lm
from lamella import aten
from lamella.torch.nodes import node_of


def filled_in_a_loop(x):
    y = torch.zeros_like(x)
    for step in range(x.shape[1]):
        y = y.select_scatter((x[:, step] + y[:, step - 1]).tanh(), 1, step)
    return y


def overwritten_pieces(x):
    for start, end, step in ((0, 2, 1), (3, 5, 1), (0, 2, 1), (2, 6, 3), (1, 4, 1), (4, 4, 1)):
        x = x.slice_scatter(x[:, start:end:step] * 2 + 1, 1, start, end, step)
    return x.select_scatter(x[0] * x[1], 0, 1)


def interleaved(x):
    y = torch.empty_like(x).slice_scatter(x[:, 1::2], 1, 0, None, 2)
    return y.slice_scatter(-x[:, ::2], 1, 1, None, 2)


def padded_convolution(x, w):
    return functional.conv1d(functional.pad(x, (4, 1)), w, None, 2, 1)


def padded_channels(x, w):
    return functional.conv1d(functional.pad(x, (1, 0, 1, 0))[:, :], w)


def messages(x, ids):
    index = ids[:, None, None].expand(-1, *x.shape[1:])
    sent = x.gather(0, index)
    results = [x.scatter_reduce(0, index, sent * 2, how) for how in ("sum", "mean", "amax")]
    return sum(results) + x.scatter(0, index, sent.cumsum(0))


def repeated_index(x, ids):
    index = ids[:1, None, None].expand(3, 6, 4)
    return x.scatter_add(0, index, x.gather(0, index)) + x.scatter(0, index, x.sin())


def graph_of(function, *inputs):
    class Module(torch.nn.Module):
        def forward(self, *inputs):
            return function(*inputs)

    *nodes, output = torch.export.export(Module(), inputs).graph.nodes
    refs = {node: aten.Ref(number) for number, node in enumerate(nodes)}
    calls = [
        node_of(node.target, node.args, node.kwargs, refs.get, [refs[node] if node.users else None])
        for node in nodes[len(inputs) :]
    ]
    return aten.Graph(tuple(refs.values())[: len(inputs)], tuple(calls), (refs[output.args[0][0]],))


@pytest.mark.parametrize(
    ("function", "others", "absent"),
    [
        (filled_in_a_loop, [], "Where"),
        (overwritten_pieces, [], None),
        (interleaved, [], "Where"),
        (padded_convolution, [normal(2, 6, 3)], "SliceGradient"),
        (padded_channels, [normal(2, 7, 3)], None),
        (messages, [whole(3, 5)], None),
        (repeated_index, [whole(3, 5)], None),
    ],
)
def test_values_and_gradients(function, others, absent):
    torch.manual_seed(0)
    x = normal(3, 6, 4).requires_grad_()
    wanted = function(x, *others)
    wanted.backward(seed := torch.randn_like(wanted))
    graph, ours = graph_of(function, x, *others), lm.Variable(x.detach().numpy(), True)
    given = [lm.Variable(other.numpy(), dtype=other.numpy().dtype) for other in others]

    @lm.compile
    def step():
        (y,) = aten.run(graph, [ours, *given])
        y.backward(seed.numpy())
        return y

    torch.testing.assert_close(torch.tensor(step().numpy()), wanted)
    torch.testing.assert_close(torch.tensor(ours.grad.read()), x.grad)
    kernels = step.explain()
    assert "numpy" not in kernels
    assert absent is None or absent not in kernels.partition("backward")[0]
    assert function is not filled_in_a_loop or kernels.count("Concat") == 1
