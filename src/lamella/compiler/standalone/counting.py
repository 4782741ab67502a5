"""The one op by which a size becomes a value."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from lamella.core.array import Spec
from lamella.core.dtypes import INT64
from lamella.core.op import Op, Outputs


@dataclass(frozen=True)
class Count(Op):
    """So many whole numbers, from `start` on."""

    start: Any
    length: Any

    def infer(self) -> Sequence[Spec]:
        return [Spec((self.length,), INT64)]

    def compute(self, out: Outputs) -> None:
        out[0][...] = np.arange(self.start, self.start + self.length)
