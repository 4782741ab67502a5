"""The adapter for dropout."""

from typing import Any

from lamella.backends.adapters import dropout_counters
from lamella.backends.cuda.binding import adapts, launch, offer, real_type
from lamella.backends.cuda.structs import walk
from lamella.core.backend import BoundLaunch, Kernel, Request
from lamella.primitives.dropout import Dropout


@adapts(Dropout)
def _dropout(request: Request, op: Dropout) -> Kernel:
    x = request.inputs[0]
    real, layout = real_type(x), request.shared_layout(x)
    first, steps = dropout_counters(op, x.shape)
    counters = walk(x.shape, steps, layout)

    def bind(inputs: Any, outputs: Any, _: Any) -> list[BoundLaunch]:
        return [launch("dropout", real, x.size, *inputs, first, counters, *outputs)]

    return offer(request, bind, {0: layout}, {0: layout}, overwrites=(0,))
