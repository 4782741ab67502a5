"""Fixtures for every test: a fixed seed, poisoned buffers and a choice of instruction set."""

import signal
from functools import cache

import numpy as np
import pytest

import lamella as lm
from lamella.backends.cpu import machine
from lamella.core import workspace

pytest.register_assert_rewrite("support")


@pytest.fixture(params=machine.available_isas())
def isa(request):
    """Runs a test once on each instruction set that this processor has."""
    before = machine.current_isa()
    machine.set_isa(request.param)
    yield request.param
    machine.set_isa(before)


@pytest.fixture(autouse=True)
def fixed_seed():
    lm.seed(0)


@pytest.fixture
def ctrl_c():
    """A function that presses it, also in a background job, which inherits that it is ignored."""
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield lambda: signal.raise_signal(signal.SIGINT)
    signal.signal(signal.SIGINT, earlier)


@pytest.fixture
def restored_threads():
    """For a test that sets the number of threads."""
    before = lm.get_threads()
    yield
    lm.set_threads(before)


@pytest.fixture(autouse=True)
def poisoned_buffers(monkeypatch):
    """Fills new outputs and scratch with 0xFF bytes, so an element that a kernel skips is NaN."""
    for name in ("allocate", "allocate_bytes"):
        monkeypatch.setattr(workspace, name, _poisoning(getattr(workspace, name)))


def _poisoning(allocate):
    def poisoned(*args):
        buffer = allocate(*args)
        buffer[...] = _all_bits_set(buffer.dtype)
        return buffer

    return poisoned


@cache
def _all_bits_set(dtype):
    return np.frombuffer(b"\xff" * dtype.itemsize, dtype).reshape(())
