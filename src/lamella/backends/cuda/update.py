"""Adapters for the optimizers, and for the ops that guard them."""

from typing import Any

from lamella.backends.cuda.binding import adapts, launch, offer, one_launch, real_type
from lamella.backends.cuda.memory import copying
from lamella.core.backend import BoundLaunch, Kernel, Request
from lamella.core.dtypes import FLOAT64, INT64
from lamella.primitives import guard, update

# In the order of `Kind` in kernels/update.cu.
_KINDS = (
    update.SGDUpdate,
    update.AdamUpdate,
    update.AdagradUpdate,
    update.RMSpropUpdate,
    update.AdadeltaUpdate,
)
_ADJUSTMENTS = 5


@adapts(*_KINDS, update.CheckUpdate)
def _update(request: Request, op: Any) -> Kernel:
    own: Any = getattr(op, "update", op)
    counts = isinstance(own, update.AdamUpdate)
    # The parameter, and the state that has its shape.
    arrays = len(own.infer(*request.inputs)) - counts
    gradient = request.inputs[0]
    real = real_type(gradient, *request.inputs[2 : 2 + arrays])
    rule = (_KINDS.index(type(own)), own.variant, arrays > 1, arrays > 2)
    absent = [None] * (3 - arrays)

    def bind(inputs: Any, outputs: Any, _: Any) -> list[BoundLaunch]:
        settings, steps = inputs[1], inputs[2 + arrays] if counts else None
        verdict = inputs[-1] if own.guarded else None
        operands = (
            *(rule, inputs[0], settings, settings[-_ADJUSTMENTS:] if own.adjusted else None),
            *(inputs[-1 - own.guarded] if own.clipped else None, verdict, steps),
            *(*inputs[2 : 2 + arrays], *absent),
        )
        if op is not own:
            judging = (update.largest_change(real), op.place, outputs[0])
            check = launch("check_update", real, gradient.size, *operands, *judging)
            return [copying(outputs[0], inputs[-1]), check]
        launches = [launch("update", real, gradient.size, *operands, *outputs[:arrays], *absent)]
        if counts:
            launches.append(launch("count_step", real, 1, verdict, steps, outputs[-1]))
        return launches

    return offer(request, bind)


@adapts(guard.CheckValues)
def _check_values(request: Request, op: guard.CheckValues) -> Kernel:
    x = request.inputs[0]
    real = real_type(x)

    def bind(inputs: Any, outputs: Any, _: Any) -> list[BoundLaunch]:
        check = launch("check_values", real, x.size, *inputs, op.place, *outputs)
        return [copying(outputs[0], inputs[-1]), check]

    return offer(request, bind)


@adapts(guard.Restore)
def _restore(request: Request, op: guard.Restore) -> Kernel:
    x = request.inputs[0]
    name, real = ("restore_count", FLOAT64) if x.dtype == INT64 else ("restore", real_type(x))
    bind = one_launch(name, real, x.size)
    return offer(request, bind)
