"""A model from `from_torch` gives the module's answers as an executable for one sample."""

import numpy as np
import pytest
import torch
from pytorch.test_onnx_export import causal_words, images, padded_set, recurrent

import lamella as lm
from lamella.compiler.standalone.running import run
from lamella.formats.one_sample import OneSample


@pytest.mark.parametrize("make", [padded_set, causal_words, recurrent, images])
def test_a_module(make):
    torch.manual_seed(0)
    module, inputs = make()
    executable = OneSample(lm.from_torch(module.eval(), *inputs(2, 6)), "C++", 40).executable
    for length in (1, 19):
        given = inputs(1, length)
        (found,) = run(executable, [x.numpy() for x in given])
        np.testing.assert_allclose(found, module(*given).detach().numpy(), 1e-4, 1e-5)
