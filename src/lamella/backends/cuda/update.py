"""The adapter for the optimizers."""

from typing import Any

from lamella.backends.cuda.binding import adapts, launch, offer, real_type
from lamella.core.backend import Kernel, Launch, Request
from lamella.primitives import update

# In the order of `Kind` in kernels/update.cu.
_KINDS = (
    update.SGDUpdate,
    update.AdamUpdate,
    update.AdagradUpdate,
    update.RMSpropUpdate,
    update.AdadeltaUpdate,
)
_ADJUSTMENTS = 5


@adapts(*_KINDS)
def _update(request: Request, op: Any) -> Kernel:
    counts = isinstance(op, update.AdamUpdate)
    # The parameter, and the state that has its shape.
    arrays = len(request.outputs) - counts
    gradient = request.inputs[0]
    real = real_type(
        gradient, *request.outputs[:arrays], request.inputs[-1] if op.guarded else None
    )
    rule = (_KINDS.index(type(op)), op.variant, arrays > 1, arrays > 2)
    absent = [None] * (3 - arrays)

    def bind(inputs: Any, outputs: Any, _: Any) -> list[Launch]:
        settings, steps = inputs[1], inputs[2 + arrays] if counts else None
        loss = inputs[-1] if op.guarded else None
        operands = (
            *(inputs[0], settings, settings[-_ADJUSTMENTS:] if op.adjusted else None),
            *(inputs[-1 - op.guarded] if op.clipped else None, loss, steps),
            *(*inputs[2 : 2 + arrays], *absent, *outputs[:arrays], *absent),
        )
        launches = [launch("update", real, gradient.size, rule, *operands)]
        if counts:
            launches.append(launch("count_step", real, 1, loss, steps, outputs[-1]))
        return launches

    return offer(request, bind)
