"""Running sums."""

from typing import Any

import numpy as np

from lamella.autograd.variable import Variable, apply, as_variable, converted
from lamella.core import checks
from lamella.core.dtypes import INT64, common_float
from lamella.primitives.scan import CumulativeSum


def cumsum(x: Any, axis: int | None = None) -> Variable:
    """The running sum along `axis`, or without one of all elements in row-major order.

    As in NumPy, booleans and integers add up as 64-bit integers.
    """
    whole = isinstance(x, np.ndarray) and x.dtype.kind in "biu"
    x = as_variable(x, x.dtype if whole else None)
    integer = np.dtype(np.uint64) if x.dtype.kind == "u" else INT64
    x = converted(x, common_float(x.dtype) if x.dtype.kind == "f" else integer)
    if axis is None or not x.ndim:
        x = x.reshape(x.size)
    return apply(CumulativeSum(checks.axis(0 if axis is None else axis, x.ndim)), x)
