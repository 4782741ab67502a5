"""Arrays of random numbers."""

from typing import Any

from lamella.autograd.variable import Variable, apply
from lamella.core import checks
from lamella.core.dtypes import FLOAT32, FLOAT64, as_dtype
from lamella.core.errors import ArgumentError
from lamella.core.execute import feed
from lamella.primitives.noise import KEY, Noise, next_key_halves


def normal(shape: checks.Ints, *, dtype: Any = "float32") -> Variable:
    """Numbers with mean 0 and variance 1. They are new at each call, and follow `lm.seed`."""
    return _noise(shape, dtype, normal=True)


def uniform(shape: checks.Ints, *, dtype: Any = "float32") -> Variable:
    """Numbers from 0 up to, but without, 1. They are new at each call, and follow `lm.seed`."""
    return _noise(shape, dtype, normal=False)


def _noise(shape: checks.Ints, dtype: Any, *, normal: bool) -> Variable:
    op = Noise(checks.shape(shape), as_dtype(dtype), normal)
    if op.dtype not in (FLOAT32, FLOAT64):
        raise ArgumentError(f"random numbers are float32 or float64, got {op.dtype}")
    return apply(op, Variable(feed(KEY, next_key_halves)))
