"""A model from `from_torch` is written as C++, and gives the module's answers at other sizes."""

import pytest
import torch
from cpp_support import ALL, BAD_LENGTH, Call, Case, Saved
from pytorch import test_onnx_export as modules
from pytorch.converted import Of
from torch import nn, randn

import lamella as lm


def call_of(module, *inputs):
    return Call([x.numpy() for x in inputs], [module(*inputs).detach().numpy()])


def case(make):
    torch.manual_seed(0)
    module, inputs = make()
    model = lm.from_torch(module.eval(), *inputs(2, 6))
    return Case(model, [call_of(module, *inputs(1, n)) for n in (1, 6, 19)], {"max_length": 40})


def branch():
    """The file refuses the sizes of the branch that was not recorded."""
    module = Of(lambda m, x: m.a(x) if x.shape[1] < 12 else -m.a(x), a=nn.Linear(3, 2))
    calls = [call_of(module, randn(1, 11, 3)), Call([randn(1, 12, 3).numpy()], BAD_LENGTH)]
    return Case(lm.from_torch(module, randn(2, 7, 3)), calls)


@pytest.mark.skipif(not ALL, reason="`make test-export` runs it")
def test_modules(tmp_path):
    makers = (modules.padded_set, modules.causal_words, modules.recurrent, modules.images)
    cases = {make.__name__: case(make) for make in makers} | {"branch": branch()}
    assert Saved(cases, tmp_path).failures("quick") == []
