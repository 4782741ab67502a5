"""PyTorch's rules for types, numbers and axes, which differ from those of a Variable."""

from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

from lamella.aten.table import Unsupported
from lamella.autograd.variable import Variable, converted
from lamella.core import checks
from lamella.core.array import Array
from lamella.core.dtypes import BOOL, FLOAT32, INT64, DType

#: A tensor, or a Python number that PyTorch takes in the place of one.
Operand = Variable | float
Dims = int | Sequence[int] | None

_NAMES = ("bool", "uint8", "int8", "int16", "int32", "int64", "float32", "float64")
_DTYPES: dict[str, DType] = {name: np.dtype(name) for name in _NAMES}
_NUMBERS: dict[type, DType] = {bool: BOOL, int: INT64, float: FLOAT32}
_KINDS = {"b": 0, "u": 1, "i": 1, "f": 2}


def dtype_named(name: str) -> DType:
    if name not in _DTYPES:
        raise Unsupported(f"Lamella has no {name} tensors")
    return _DTYPES[name]


def _joined(a: DType, b: DType) -> DType:
    if _KINDS[a.kind] == _KINDS[b.kind]:
        return np.promote_types(a, b)
    return a if _KINDS[a.kind] > _KINDS[b.kind] else b


def result_type(*values: Operand) -> DType:
    """Tensors with axes decide, then those without, then numbers: each only over a lower kind."""
    ranks: tuple[list[DType], ...] = [], [], []
    for value in values:
        if isinstance(value, Variable):
            ranks[0 if value.ndim else 1].append(value.dtype)
        else:
            ranks[2].append(_NUMBERS[type(value)])
    return max((reduce(_joined, rank) for rank in ranks if rank), key=lambda t: _KINDS[t.kind])


def constant(values: Any, dtype: DType) -> Variable:
    """Numbers that are known when the graph is converted. They wrap round as PyTorch's do."""
    with np.errstate(all="ignore"):
        return Variable(Array.owning(np.asarray(values).astype(dtype, order="C")), dtype=dtype)


def typed(value: Operand, dtype: DType) -> Variable:
    return converted(value, dtype) if isinstance(value, Variable) else constant(value, dtype)


def promoted(*values: Operand, real: bool = False) -> list[Variable]:
    """All in their common type, which with `real` is a float."""
    dtype = result_type(*values)
    return [typed(value, FLOAT32 if real and dtype.kind != "f" else dtype) for value in values]


def axis_of(dim: int, ndim: int) -> int:
    """A tensor with no axes counts as having one."""
    return checks.axis(dim, max(ndim, 1))


def axes_of(dims: Dims, ndim: int) -> tuple[int, ...]:
    """Those that a reduction takes, in rising order. No dims means all."""
    if not ndim or dims is None or dims == ():
        return tuple(range(ndim))
    return tuple(sorted(checks.axes(dims, ndim)))
