"""Adapters for pooling."""

from typing import Any

from lamella.backends.cuda.binding import adapts, launch, offer, real_type
from lamella.backends.cuda.structs import window_struct
from lamella.core.backend import BoundLaunch, Kernel, Request
from lamella.core.dtypes import UINT8, Buffer
from lamella.core.layout import channels_last
from lamella.primitives.pool import AvgPool, AvgPoolGradient, MaxPool, MaxPoolGradient

_NAMES: dict[Any, str] = {
    MaxPool: "max_pool",
    MaxPoolGradient: "max_pool_gradient",
    AvgPool: "avg_pool",
    AvgPoolGradient: "avg_pool_gradient",
}


@adapts(*_NAMES)
def _pool(request: Request, op: Any) -> Kernel:
    result = request.outputs[0]
    head = (real_type(result), result.size, result.shape[1], window_struct(op.window))

    def bind(inputs: Any, outputs: Any, _: Any) -> list[BoundLaunch]:
        if isinstance(op, MaxPool):
            operands = (inputs[0], outputs[0], *_narrow_or_wide(outputs[1]))
        elif isinstance(op, MaxPoolGradient):
            operands = (inputs[0], *_narrow_or_wide(inputs[1]), outputs[0])
        else:
            operands = (op.count_padding, *inputs, *outputs)
        return [launch(_NAMES[type(op)], *head, *operands)]

    images = dict.fromkeys((0, 1), channels_last(len(result.shape)))
    return offer(request, bind, images, images)


def _narrow_or_wide(winners: Buffer) -> tuple[Buffer | None, Buffer | None]:
    return (winners, None) if winners.dtype == UINT8 else (None, winners)
