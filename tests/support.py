"""Small helpers that the tests share."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np

import lamella as lm
from lamella.backends.cpu import binding, runtime

TESTS = Path(__file__).parent

#: The relative error in norm that float32 is allowed.
TOLERANCE = 1e-5
#: The same for two float64 computations of one thing.
FLOAT64_TOLERANCE = 1e-10

LAYOUTS = ("plain", "channels_last", "transposed", "strided", "reversed")


def laid_out(values, layout):
    """A copy with the same shape and values, arranged in memory in one of `LAYOUTS`."""
    if layout == "plain" or not values.ndim:
        return values.copy()
    if layout == "channels_last":
        axis = min(1, values.ndim - 1)
        return np.moveaxis(np.moveaxis(values, axis, -1).copy(), -1, axis)
    if layout == "transposed":
        return values.T.copy().T
    if layout == "reversed":
        return np.flip(np.flip(values).copy())
    # The gaps hold NaN, so a kernel that reads them is found out.
    gap = np.nan if values.dtype.kind == "f" else 0
    wide = np.full((*values.shape[:-1], 2 * values.shape[-1]), gap, values.dtype)
    wide[..., ::2] = values
    return wide[..., ::2]


def assert_close(actual, expected, tolerance=TOLERANCE, what="the result"):
    """The shapes are equal and the error's norm is at most `tolerance` of the expected norm."""
    actual, expected = np.asarray(actual, np.float64), np.asarray(expected, np.float64)
    assert actual.shape == expected.shape, f"{what} has the wrong shape"
    error, norm = np.linalg.norm(actual - expected), np.linalg.norm(expected)
    assert error <= tolerance * norm, f"{what} is off by {error:.3g} in a norm of {norm:.3g}"


def assert_all_close(actual, expected, tolerance=TOLERANCE, what="the case"):
    """`assert_close` for each entry of two dicts."""
    assert actual.keys() == expected.keys()
    for name in expected:
        assert_close(actual[name], expected[name], tolerance, f"{name} of {what}")


def assert_equal(actual, expected):
    """The same shape and exactly the same values, NaN included."""
    assert np.shape(actual) == np.shape(expected)
    np.testing.assert_array_equal(np.asarray(actual), np.asarray(expected))


def normal(*shape, seed=0, dtype=np.float32):
    return np.random.default_rng([seed, *shape]).normal(size=shape).astype(dtype)


def trainable(values, dtype=np.float32):
    """A leaf on a copy of the values."""
    return lm.Variable(np.array(values, dtype), requires_grad=True)


def native_kernel(name, settings):
    return binding.make(binding.routine(name, settings))


def is_one_native_call(plan):
    return [isinstance(part, runtime.Runner) for part in plan.replay] == [True]


def run_python(code, **environment):
    command = [sys.executable, "-c", textwrap.dedent(code)]
    return subprocess.run(
        command, env=os.environ | environment, capture_output=True, text=True, timeout=120
    )
