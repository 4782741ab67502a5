"""What the converters share: PyTorch's rules for types, numbers and axes, and a few moves."""

from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

from lamella.aten.table import Unsupported, require
from lamella.autograd.variable import Variable, apply, converted, taped
from lamella.core import checks
from lamella.core.array import Array
from lamella.core.dtypes import BOOL, FLOAT32, INT64, DType, Shape
from lamella.core.op import Copy, Op
from lamella.primitives.reduce import Broadcast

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


def real(x: Operand) -> Variable:
    return promoted(x, real=True)[0]


def require_floats(*tensors: Variable | None) -> None:
    """For the ops that do not promote. Lamella's would take integers for floats."""
    dtypes = {x.dtype for x in tensors if x is not None}
    if len(dtypes) > 1 or any(dtype.kind != "f" for dtype in dtypes):
        found = " and ".join(sorted(map(str, dtypes)))
        raise Unsupported(f"Lamella does this on floats of one type, not on {found}")


def require_cpu(layout: str | None, device: str | None, pinned: bool | None = None) -> None:
    require(layout in (None, "strided"), f"Lamella has no {layout} tensors")
    require(device in (None, "cpu"), f"the result is on the device {device}")
    require(not pinned, "the result is in pinned memory")


def detached(x: Variable) -> Variable:
    return Variable(x.data) if x.requires_grad else x


def copied(x: Variable) -> Variable:
    return apply(Copy(x.dtype), x)


def broadcast(x: Variable, shape: Shape) -> Variable:
    return x if x.shape == shape else apply(Broadcast(shape), x)


def filled(shape: Sequence[int], value: Operand, dtype: DType) -> Variable:
    return broadcast(typed(value, dtype), checks.shape(shape))


def positions(extent: int, axis: int, ndim: int, dtype: DType = INT64) -> Variable:
    """0, 1, 2 and so on, along one of so many axes."""
    return constant(np.arange(extent).reshape(-1, *[1] * (ndim - axis - 1)), dtype)


def with_extents(shape: Shape, axis: int, *extents: int) -> Shape:
    """With these in the place of one axis."""
    return (*shape[:axis], *extents, *shape[axis + 1 :])


def expanded(op: Op, *inputs: Variable | None) -> list[Variable]:
    """Runs an op as its expansion, which has kernels, but keeps its own gradient."""
    return taped(op, inputs, op.expand(*[None if x is None else x.data for x in inputs]))


def axis_of(dim: int, ndim: int) -> int:
    """A tensor with no axes counts as having one."""
    return checks.axis(dim, max(ndim, 1))


def axes_of(dims: Dims, ndim: int) -> tuple[int, ...]:
    """Those that a reduction takes, in rising order. No dims means all."""
    if not ndim or dims is None or dims == ():
        return tuple(range(ndim))
    return tuple(sorted(checks.axes(dims, ndim)))
