"""PyTorch can switch the calling thread to flushing tiny values, and our workers must follow."""

import numpy as np
import pytest
import torch

import lamella as lm


def test_all_threads_flush_when_the_caller_does():
    tiny, before = lm.Variable(np.full(2**22, 1e-30, np.float32)), lm.get_threads()
    lm.set_threads(4)
    try:
        assert (tiny * 1e-10).numpy().all()
        if not torch.set_flush_denormal(True):
            pytest.skip("this processor cannot flush")
        products = [(tiny * 1e-10).numpy() for _ in range(5)]
    finally:
        torch.set_flush_denormal(False)
        lm.set_threads(before)
    assert not np.any(products)
