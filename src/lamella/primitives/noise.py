"""Random numbers, each a function of a key and of its element's row-major index."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lamella.core import random
from lamella.core.array import Spec
from lamella.core.dtypes import FLOAT32, FLOAT64, Buffer, DType, Shape
from lamella.core.op import Op, Outputs

#: The two 32-bit halves of a key, which are exact in float64.
KEY = Spec((2,), FLOAT64)


def next_key_halves() -> tuple[int, int]:
    key = random.next_key()
    return key & 0xFFFFFFFF, key >> 32


@dataclass(frozen=True)
class Noise(Op):
    """(key,): standard normal numbers, or else uniform ones from 0 up to 1."""

    shape: Shape
    dtype: DType
    normal: bool

    def infer(self, key: Spec) -> Sequence[Spec]:
        return [Spec(self.shape, self.dtype)]

    def compute(self, out: Outputs, key: Buffer) -> None:
        counters = np.arange(math.prod(self.shape), dtype=np.uint64)
        first, second = random.threefry_words((int(key[0]), int(key[1])), counters)
        if self.normal:  # Box and Muller's method. The 31 bits of the radius reach 6.6.
            radius = np.sqrt(-2 * np.log(((first >> 1) + 0.5) * 2.0**-31))
            values = radius * np.cos(second.view(np.int32) * (np.pi * 2.0**-31))
        elif self.dtype == FLOAT32:  # With more bits, a number could be rounded up to 1.
            values = (first >> 8) * 2.0**-24
        else:
            values = first * 2.0**-32 + (second >> 11) * 2.0**-53
        out[0][...] = values.reshape(self.shape)
