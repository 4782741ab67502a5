"""The check of values that a plan is given, and so cannot read while it is recorded."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from lamella.core.dtypes import Buffer
from lamella.core.errors import ArgumentError
from lamella.core.op import Op, Outputs


@dataclass(frozen=True)
class InRange(Op):
    """The values themselves, or an error that names the first outside [low, high], as NaN is."""

    low: float
    high: float
    #: Whether they must be whole numbers too.
    whole: bool
    complaint: str
    can_refuse = True

    def compute(self, out: Outputs, values: Buffer) -> None:
        self.check(values)
        out[0][...] = values

    def check(self, values: Buffer) -> None:
        right = (values >= np.float64(self.low)) & (values <= np.float64(self.high))
        if self.whole and values.dtype.kind == "f":
            right &= values == np.floor(values)
        if not right.all():
            index = tuple(np.argwhere(~right)[0])
            raise out_of_range(self.complaint, values[index], index[0] if index else -1)


def out_of_range(complaint: str, value: Any, sample: int) -> ArgumentError:
    """`sample` is negative for a value without a batch axis."""
    place = f" in sample {sample}" if sample >= 0 else ""
    return ArgumentError(f"{complaint}; got {value}{place}")
