"""The views around attention are composed, and take no copies."""

import itertools

import numpy as np
import pytest
import torch
from pytorch.backend import MARKS, check, compiled, randn, taking
from support import assert_close
from torch import nn
from torch.nn import functional

import lamella as lm
from lamella.aten import Graph, Node, Ref, Tensor, run
from lamella.aten.head_views import compose_head_views
from lamella.aten.rewriting import values_of

pytestmark = MARKS


class Fused(nn.Module):
    def __init__(self):
        super().__init__()
        self.qkv, self.out = nn.Linear(8, 24), nn.Linear(8, 8)

    def forward(self, x):
        q, k, v = self.qkv(x).reshape(3, 5, 3, 2, 4).permute(2, 0, 3, 1, 4).unbind(0)
        y = functional.scaled_dot_product_attention(q, k, v)
        return self.out(y.transpose(1, 2).flatten(2))


class Attending(nn.Module):
    def __init__(self, batch_first=True, cross=False):
        super().__init__()
        self.layer, self.cross = nn.MultiheadAttention(8, 2, batch_first=batch_first), cross

    def forward(self, x):
        keys = x.sin() if self.cross else x
        return x + self.layer(x, keys, keys, need_weights=False)[0]


@pytest.mark.parametrize("make", [Fused, Attending, lambda: Attending(False, cross=True)])
def test_nothing_is_copied(make):
    module, x = make(), randn(3, 5, 8)
    check(module, x)
    with taking() as seen:
        compiled(module)(x).backward(torch.ones(3, 5, 8))
    (region,) = {each.region for _, made in seen for each in made.outcomes if each.region}
    assert "Attention" in region.explain() and "Copy" not in region.explain()


@pytest.mark.parametrize("axis", [2, 1])
@pytest.mark.parametrize("by_hand", [False, True])
def test_keys_that_are_repeated_for_neighbouring_heads_are_read_once(axis, by_hand):
    def function(q, k, v):
        shape = (2, 2, 3, 5, 4) if axis == 2 else (2, 3, 2, 5, 4)
        k, v = (x.unsqueeze(axis).expand(shape).reshape(q.shape) for x in (k, v))
        if by_hand:
            return (q @ k.mT).softmax(-1) @ v
        return functional.scaled_dot_product_attention(q, k, v)

    arguments = randn(2, 6, 5, 4), randn(2, 2, 5, 4), randn(2, 2, 5, 4)
    check(function, *arguments)
    with taking() as seen:
        compiled(function)(*arguments)
    (region,) = {each.region for _, made in seen for each in made.outcomes if each.region}
    assert ("[2, 2, 3, 5, 4]" in region.explain() or "[2, 3, 2, 5, 4]" in region.explain()) == (
        axis == 1
    )


def test_one_head_of_queries_meets_every_repeated_key():
    def function(q, k):
        k = k.unsqueeze(2).expand(2, 2, 3, 5, 4).reshape(2, 6, 5, 4)
        return functional.scaled_dot_product_attention(q, k, k)

    check(function, randn(2, 1, 5, 4), randn(2, 2, 5, 4))


def random_chain(rng, x, weight):
    """Nodes that start from Ref(0), with the weight in Ref(1), and PyTorch's value for each."""
    nodes, values, ref = [], [], Ref(0)
    for number in range(2, 10):
        kind, axis = rng.integers(5), int(rng.integers(-x.ndim, x.ndim))
        if kind == 0:
            op, args = "permute.default", (tuple(rng.permutation(x.ndim).tolist()),)
        elif kind == 1 and x.ndim > 2 and x.numel() > 12:
            op, args = "select.int", (axis, -1)
        elif kind == 2:
            op, args = "transpose.int", (0, axis)
        elif x.shape[-1] == len(weight):
            op, args = "linear.default", (Ref(1), None)
        else:
            sizes = itertools.product((1, 2, 3, 4, 6), repeat=3)
            fitting = [own for own in sizes if not x.numel() % (own[0] * own[1] * own[2])]
            op, args = "reshape.default", ((-1, *fitting[rng.integers(len(fitting))]),)
        function = getattr(torch.ops.aten, op.partition(".")[0])
        x = function(x, *(weight if arg == Ref(1) else arg for arg in args))
        nodes.append(Node(op, (ref, *args), (ref := Ref(number),)))
        values.append(x)
    return nodes, values


def test_random_chains_keep_their_values():
    changed = 0
    for seed in range(150):
        rng = np.random.default_rng(seed)
        x, weight = torch.randn(2, 6, 3, 4), torch.randn(4, 4)
        nodes, values = random_chain(rng, x, weight)
        outputs = Ref(9), Ref(int(rng.integers(2, 10)))
        attention = Node(
            "scaled_dot_product_attention.default",
            (Ref(0), Ref(0), Ref(0), None, 0.0, False, None, False),
            (Ref(10),),
        )
        graph = Graph((Ref(0), Ref(1)), (*nodes, attention), (*outputs, Ref(10)))
        known = values_of(graph, [Tensor(tuple(each.shape), "float32") for each in (x, weight)])
        new = compose_head_views(graph, known)
        changed += new != graph
        layers = [sum("linear" in node.op for node in each.nodes) for each in (graph, new)]
        assert layers[0] == layers[1]
        for ref, y in zip(outputs, run(new, [lm.Variable(x), lm.Variable(weight)]), strict=False):
            assert_close(y, values[ref.number - 2])
    assert changed > 20
