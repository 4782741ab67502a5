"""Random programs of views, writes and ops that Lamella lacks, against eager PyTorch.

They are given to the back end as graphs, since Dynamo would take most of the time.
"""

import copy
import itertools
import operator
import os
import random

import pytest
import torch
from pytorch.backend import MARKS, assert_equal, observe, taking
from torch._subclasses import FakeTensorMode

from lamella.torch import costs, partition
from lamella.torch.backend import compile_graph
from lamella.torch.region import Region

pytestmark = MARKS

PROGRAMS = int(os.environ.get("LAMELLA_PROGRAMS", "100"))
# One fills a view that needs a gradient. In the other, a region reads a view taken under no_grad.
RARE = (289, 374)


class Program:
    """Each call is run as it is added, so that the next can be chosen to fit."""

    def __init__(self, seed, inputs):
        self.random, self.graph = random.Random(seed), torch.fx.Graph()
        self.fake_mode = FakeTensorMode()
        self.pool = [(self.graph.placeholder(f"x{i}"), x) for i, x in enumerate(inputs)]
        self.call(operator.mul, self.pool[0], 1.5)
        self.first = self.pool[-1][0]
        for _ in range(self.random.randint(5, 25)):
            quiet = self.random.random() < 0.1
            self.set_grad(not quiet, quiet)
            self.random.choice([self.view, self.compute, self.write] * 3 + [self.foreign] * 2)()
            self.set_grad(True, quiet)
        outputs = self.random.sample(self.pool, 3) + self.pool[-2:]
        self.graph.output((self.first, *[node for node, _ in outputs]))

    def set_grad(self, enabled, needed):
        if needed:
            torch.set_grad_enabled(enabled)
            self.graph.call_function(torch._C._set_grad_enabled, (enabled,))

    def call(self, target, *args):
        nodes, values = ([x[i] if isinstance(x, tuple) else x for x in args] for i in (0, 1))
        if isinstance(target, str):
            node = self.graph.call_method(target, tuple(nodes))
            result = getattr(values[0], target)(*values[1:])
        else:
            node, result = self.graph.call_function(target, tuple(nodes)), target(*values)
        node.meta["example_value"] = result
        if target is opaque_view:
            fake = self.fake_mode.from_tensor(result.detach())
            node.meta["example_value"] = fake.requires_grad_(result.requires_grad)
        if isinstance(result, tuple):
            self.call(operator.getitem, (node, result), self.random.randrange(len(result)))
        elif result is not None and result.requires_grad and not torch.is_grad_enabled():
            # A view taken so claims a gradient that leads nowhere. In a region it claims none.
            self.call("detach", (node, result))
        elif result is not None:
            self.pool.append((node, result))

    def pick(self):
        return self.random.choice(self.pool[-4:] if self.random.random() < 0.6 else self.pool)

    def partner(self, x, apart=False):
        fitting = [
            y
            for y in self.pool
            if y[1].shape == x[1].shape[x[1].ndim - y[1].ndim :]
            and not (apart and y[1].untyped_storage() is x[1].untyped_storage())
        ]
        return self.random.choice(fitting) if fitting else 0.5

    def view(self):
        x = self.pick()
        shape, choice = x[1].shape, self.random.choice
        options = [("unsqueeze", x, 0), ("reshape", x, -1), ("contiguous", x), ("detach", x)]
        if shape:
            axis = self.random.randrange(len(shape))
            start = self.random.randrange(shape[axis])
            options += 2 * [
                ("select", x, axis, start),
                ("narrow", x, axis, start, shape[axis] - start),
                (operator.getitem, x, slice(shape[0] // 3, None, choice([1, 2]))),
                ("transpose", x, axis, -1),
                ("permute", x, self.random.sample(range(len(shape)), len(shape))),
                ("flatten", x, axis),
            ]
            options += [("chunk", x, 2, axis), ("unbind", x, axis), ("movedim", x, axis, 0)]
        self.call(*choice(options))

    def compute(self):
        x = self.pick()
        options = [(operator.add, x, self.partner(x)), (operator.mul, x, self.partner(x))]
        self.call(*self.random.choice([*options, ("sin", x), ("clone", x), (operator.neg, x)]))

    def write(self):
        x = self.pick()
        y = self.partner(x, apart=True)
        options = [("add_", x, y), (operator.isub, x, y), ("mul_", x, 0.5), ("neg_", x)]
        options += [(operator.setitem, x, ..., y), ("fill_", x, 2.0)]
        if not (torch.is_grad_enabled() and x[1].requires_grad and is_fixed(x[1])):
            self.call(*self.random.choice(options))

    def foreign(self):
        x = self.pick()
        options = [(torch.special.i1e, x), (torch.rand_like, x), ("as_strided", x, [1], [1])]
        options += [(opaque_view, x), (torch.zeros_like, x), ("new_ones", x, [3, 4])]
        self.call(*self.random.choice(options))


def opaque_view(x):
    """As a function that Dynamo was told not to look into."""
    return x[None]


def is_fixed(tensor):
    return (tensor if tensor._base is None else tensor._base).is_leaf


def programs(seed):
    """Those that PyTorch itself accepts."""
    for attempt in range(1000 * seed, 1000 * (seed + 1)):
        torch.manual_seed(attempt)
        inputs = [torch.randn(2, 3, 4), torch.randn(4, 3).t(), torch.randn(2, 3, 4)]
        inputs[0].requires_grad = attempt % 3 > 0
        try:
            module = torch.fx.GraphModule({}, Program(attempt, copy.deepcopy(inputs)).graph)
            yield module, inputs, observe(module.forward, None, copy.deepcopy(inputs))
        except RuntimeError:
            torch.set_grad_enabled(True)


@pytest.mark.parametrize("seed", sorted({*range(PROGRAMS), *RARE}))
def test_a_random_program(seed, monkeypatch):
    module, inputs, (values, gradients, facts) = next(programs(seed))
    # In every other program, some regions after the first turn out too small.
    savings = itertools.chain([1], itertools.cycle([-1, 1, -1][seed % 3 :]))
    monkeypatch.setattr(costs, "saving", lambda *_: next(savings))
    monkeypatch.setattr(partition, "_LIGHT", 0)
    if seed % 5 == 0:  # As when a region has to fall back.
        monkeypatch.setattr(Region, "__call__", lambda region, *args: region._original(*args))
    if seed % 4 == 1 and inputs[0].requires_grad:  # The branch to each output is then a region.
        inputs[0].register_hook(lambda gradient: gradient)
    run = compile_graph(module, inputs, options={"take_all": seed % 2 == 0})
    with taking("mul"):
        ours = observe(run, None, inputs)
    assert_equal(ours[0], values)
    assert ours[2] == facts, module.code
    assert_equal(ours[1], gradients)
