"""Initial weights."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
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
from lamella.nn._calling import invoke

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
_CONSTANTS = {"zeros": 0.0, "ones": 1.0}
SCHEMES = (
    *(f"{family}_{law}" for family in _VARIANCES for law in ("uniform", "normal")),
    *_CONSTANTS,
)


def checked_init(init: Any) -> Any:
    if isinstance(init, str):
        return checks.choice("init", init, SCHEMES)
    return init if callable(init) else np.array(as_numbers(init, "init"))


@contextmanager
def weights_vetted(vet: Callable[[Shape], None]) -> Iterator[None]:
    """Within, `vet` sees the shape of each new weight before it is allocated, and may raise."""
    token = _vet.set(vet)
    try:
        yield
    finally:
        _vet.reset(token)


def new_weight(init: Any, shape: Shape, dtype: DType, fans: tuple[int, int] = (1, 1)) -> Variable:
    if vet := _vet.get():
        vet(shape)
    values = allocate(shape, dtype)
    if isinstance(init, str) and init not in _CONSTANTS:
        family, _, law = init.rpartition("_")
        _draw(values.reshape(-1), law, math.sqrt(_VARIANCES[family](*fans)))
    else:
        given = invoke(init, shape) if callable(init) else init
        source = as_numbers(_CONSTANTS[init] if isinstance(init, str) else given, "init")
        if source.ndim and source.shape != shape:
            raise ShapeError(f"init must give weights of shape {shape}, got {source.shape}")
        with np.errstate(over="ignore"):
            values[...] = source
        if not np.isfinite(values).all():
            raise ArgumentError(f"init must give weights that are finite in {dtype}")
    return Variable(Array.owning(values), requires_grad=True)


def _draw(values: Buffer, law: str, deviation: float) -> None:
    """Draws in float64 whatever the dtype, so that both precisions start from the same weights."""
    generator = random.next_generator()
    bound = math.sqrt(3) * deviation
    for start in range(0, values.size, _CHUNK):
        part = values[start : start + _CHUNK]
        if law == "uniform":
            part[...] = generator.uniform(-bound, bound, part.size)
        else:
            part[...] = generator.normal(0, deviation, part.size)
