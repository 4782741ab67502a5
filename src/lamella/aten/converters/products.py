"""Matrix products."""

import math
from typing import Any

from lamella import ops
from lamella.aten.table import converts
from lamella.autograd.variable import Variable


@converts("linear")
def _linear(x: Variable, w: Variable, b: Variable | None) -> Any:
    rows = x.reshape(math.prod(x.shape[:-1]), x.shape[-1])
    return ops.dense(rows, w, b).reshape(*x.shape[:-1], w.shape[0])
