"""Where, and in which type, a region is read or written."""

from dataclasses import dataclass
from typing import Any

from lamella.core.devices import known
from lamella.core.dtypes import DType, as_dtype


@dataclass(frozen=True, init=False)
class Context:
    """A device and a dtype, such as `Context("cpu", "float64")`."""

    device: str
    dtype: DType

    def __init__(self, device: str = "cpu", dtype: Any = "float32") -> None:
        object.__setattr__(self, "device", known(device))
        object.__setattr__(self, "dtype", as_dtype(dtype))
