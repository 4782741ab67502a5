"""Initial weights."""

import math
from collections.abc import Callable
from contextlib import AbstractContextManager
from contextvars import ContextVar
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from lamella.autograd.variable import Variable
from lamella.core import checks, random
from lamella.core.array import Array
from lamella.core.dtypes import Buffer, DType, Shape, as_numbers
from lamella.core.errors import ArgumentError, ShapeError
from lamella.core.layout import allocate
from lamella.core.memory import require_room
from lamella.core.scoped import Scope
from lamella.nn.signatures import invoke

#: A scheme's name, a number, an array of the weight's shape, or a function of that shape.
Init = str | ArrayLike | Callable[[Shape], ArrayLike]

DEFAULT = "fan_in_uniform"
_CHUNK = 2**18
_vet: ContextVar[Callable[[Shape], None] | None] = ContextVar("lamella_vet", default=None)

# The variance of each family, from the fan in and the fan out.
_VARIANCES: dict[str, Callable[[int, int], float]] = {
    "fan_in": lambda fan_in, fan_out: 1 / (3 * fan_in),
    "glorot": lambda fan_in, fan_out: 2 / (fan_in + fan_out),
    "he": lambda fan_in, fan_out: 2 / fan_in,
    "lecun": lambda fan_in, fan_out: 1 / fan_in,
}
# The deviation of each law at a width of 1. The truncated one is cut at twice its width.
_DEVIATIONS = {"uniform": math.sqrt(1 / 3), "normal": 1.0, "truncated_normal": 0.8796256610342398}
_SCALED = {f"{family}_{law}": (family, law) for family in _VARIANCES for law in _DEVIATIONS}
# TMVA sees a weight as a matrix. These are a law, and its squared width from rows and columns.
_TMVA: dict[str, tuple[str, Callable[[int, int], float]]] = {
    "tmva_xavier": ("truncated_normal", lambda rows, columns: 6 / (rows + columns)),
    "tmva_xavier_uniform": ("uniform", lambda rows, columns: 6 / (rows + columns)),
    "tmva_gauss": ("normal", lambda rows, columns: 2 / columns),
    "tmva_uniform": ("uniform", lambda rows, columns: 2 / columns),
}
_CONSTANTS = {"zeros": 0.0, "ones": 1.0}
_MATRICES = ("orthogonal", "identity", "tmva_identity")
SCHEMES = (*_SCALED, *_DEVIATIONS, *_TMVA, *_MATRICES, *_CONSTANTS)


def checked_init(init: Any) -> Any:
    if isinstance(init, str):
        return checks.choice("init", init, SCHEMES)
    return init if callable(init) else np.array(as_numbers(init, "init"))


def weights_vetted(vet: Callable[[Shape], None]) -> AbstractContextManager[None]:
    """Within, `vet` sees the shape of each new weight before it is allocated, and may raise."""
    return Scope(_vet, vet)


def new_weight(init: Any, shape: Shape, dtype: DType, fans: tuple[int, int] = (1, 1)) -> Variable:
    if vet := _vet.get():
        vet(shape)
    remedy = "use fewer features or channels, or pool before a Dense layer"
    require_room(math.prod(shape) * dtype.itemsize, f"weights of shape {shape}", remedy)
    values = allocate(shape, dtype)
    if isinstance(init, str):
        _fill(values, init, fans)
    else:
        source = as_numbers(invoke(init, shape) if callable(init) else init, "init")
        if source.ndim and source.shape != shape:
            raise ShapeError(f"init must give weights of shape {shape}, got {source.shape}")
        with np.errstate(over="ignore"):
            values[...] = source
        if not np.isfinite(values).all():
            raise ArgumentError(f"init must give weights that are finite in {dtype}")
    return Variable(Array.owning(values), requires_grad=True)


def _fill(values: Buffer, scheme: str, fans: tuple[int, int]) -> None:
    matrix = values.reshape(math.prod(values.shape[:1]), math.prod(values.shape[1:]))
    if scheme in _CONSTANTS:
        values.fill(_CONSTANTS[scheme])
    elif scheme in _SCALED:
        family, law = _SCALED[scheme]
        _draw(values, law, math.sqrt(_VARIANCES[family](*fans)) / _DEVIATIONS[law])
    elif scheme in _TMVA:
        law, squared_width = _TMVA[scheme]
        _draw(values, law, math.sqrt(squared_width(*matrix.shape)))
    elif scheme in _DEVIATIONS:
        _draw(values, scheme, 1.0)
    elif values.ndim < 2:
        raise ShapeError(f"init={scheme!r} is for matrices and kernels, got shape {values.shape}")
    elif scheme == "orthogonal":
        _orthogonal(matrix)
    elif scheme == "identity":
        _identity(values, fans)
    else:
        matrix[...] = np.eye(*matrix.shape)


def _draw(values: Buffer, law: str, width: float) -> None:
    """Draws in float64 whatever the dtype, so that both precisions start from the same weights."""
    generator, flat = random.next_generator(), values.reshape(-1)
    for start in range(0, flat.size, _CHUNK):
        part = flat[start : start + _CHUNK]
        if law == "uniform":
            part[...] = generator.uniform(-width, width, part.size)
            continue
        drawn = generator.standard_normal(part.size)
        while law == "truncated_normal" and (outside := np.abs(drawn) > 2).any():
            drawn[outside] = generator.standard_normal(outside.sum())
        part[...] = drawn * width


def _orthogonal(matrix: Buffer) -> None:
    tall = matrix if matrix.shape[0] >= matrix.shape[1] else matrix.T
    q, r = np.linalg.qr(random.next_generator().standard_normal(tall.shape))
    tall[...] = q * np.copysign(1, np.diag(r))  # QR alone prefers some signs.


def _identity(values: Buffer, fans: tuple[int, int]) -> None:
    """Each group of channels passes through the centre of the kernel."""
    rows, columns, *kernel = values.shape
    taps = math.prod(kernel)
    # One fan is that of the columns, and the other tells how many rows a group has.
    group_rows = (sum(fans) // taps - columns) if kernel else rows
    values.fill(0)
    centre = tuple((extent - 1) // 2 for extent in kernel)
    values[(..., *centre)] = np.arange(rows)[:, None] % group_rows == np.arange(columns)
