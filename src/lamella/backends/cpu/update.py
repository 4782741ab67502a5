"""Adapters for the optimizers' updates, and for the ops that guard them."""

from dataclasses import asdict
from typing import Any

from lamella.backends.adapters import require
from lamella.backends.cpu.binding import adapts, native, require_float32
from lamella.core.backend import Kernel, Request
from lamella.core.op import Op
from lamella.primitives import guard, update

# Each rule's kernel, and the place in its state of a velocity that may be absent.
_UPDATES: dict[type[Op], tuple[str, int | None]] = {
    update.SGDUpdate: ("sgd", 0),
    update.AdamUpdate: ("adam", None),
    update.AdagradUpdate: ("adagrad", None),
    update.RMSpropUpdate: ("rmsprop", 1),
    update.AdadeltaUpdate: ("adadelta", None),
}


@adapts(*_UPDATES, update.CheckUpdate)
def _update(request: Request, op: Any) -> Kernel:
    gradient, _, parameter = request.inputs[:3]
    require_float32(gradient, parameter)
    rule: update.Update = getattr(op, "update", op)
    name, velocity = _UPDATES[type(rule)]
    slots: list[int | None] = list(range(len(request.inputs) + len(request.outputs)))
    absent = velocity == len(rule.infer(*request.inputs)) - 1
    if velocity is not None and absent:
        slots.insert(3 + velocity, None)
        if op is rule:
            slots.append(None)
    settings = {"count": gradient.size, "momentum": not absent, **asdict(rule)}
    if op is rule:
        return native(request, name, settings, slots=slots)
    return native(request, f"check_{name}", settings | {"place": op.place}, slots=slots)


@adapts(update.AddSquares)
def _add_squares(request: Request, op: update.AddSquares) -> Kernel:
    x = request.inputs[0]
    require_float32(x)
    return native(request, "add_squares", {"count": x.size})


@adapts(guard.CheckValues)
def _check_values(request: Request, op: guard.CheckValues) -> Kernel:
    x = request.inputs[0]
    return native(request, f"check_{x.dtype}", {"count": x.size, "place": op.place})


@adapts(guard.Backup, guard.Restore)
def _restore(request: Request, op: Op) -> Kernel:
    x, judged = request.inputs[0], isinstance(op, guard.Restore)
    require(x.dtype.itemsize in (4, 8))
    name, settings = f"restore_{8 * x.dtype.itemsize}", {"count": x.size, "judged": judged}
    return native(request, name, settings, slots=None if judged else [0, None, None, 1])
