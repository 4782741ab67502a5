"""Adapters for activations, softmax, selection and dropout."""

import dataclasses
from typing import Any

from lamella.backends.cuda.binding import (
    adapts,
    launch,
    offer,
    real_type,
    require,
    walk,
    walk_of,
)
from lamella.core.backend import BoundLaunch, Kernel, Request
from lamella.core.dtypes import BOOL
from lamella.core.layout import axes_last, element_strides, row_major
from lamella.core.op import Copy, Op
from lamella.primitives import activation as act
from lamella.primitives.dropout import Dropout
from lamella.primitives.elementwise import Where

# In the order of `Kind` in kernels/activation.cu.
_KINDS: tuple[type[Op], ...] = (
    *(act.ReLU, act.Tanh, act.Sigmoid, act.LeakyReLU, act.ELU, act.Softplus, act.SoftSign),
    *(act.Gauss, act.HardSigmoid, act.Clip, act.GELU, act.TanhGELU, act.SiLU, act.Mish),
    act.HardSwish,
)


@adapts(*_KINDS, act.ReLUGradient, act.ActivationGradient)
def _activation(request: Request, op: Any) -> Kernel:
    function: Any = act.ReLU() if isinstance(op, act.ReLUGradient) else getattr(op, "function", op)
    (result,), slots = request.outputs, tuple(range(len(request.inputs)))
    require(type(function) in _KINDS and all(spec == result for spec in request.inputs))
    numbers = [*map(float, dataclasses.astuple(function)), 0.0, 0.0][:2]
    name = "activate" if function is op else "activation_gradient"
    real, kind = real_type(result), _KINDS.index(type(function))

    def bind(inputs: Any, outputs: Any, _: Any) -> list[BoundLaunch]:
        return [launch(name, real, result.size, kind, *numbers, *inputs, *outputs)]

    layout = request.shared_layout(result)
    return offer(request, bind, dict.fromkeys(slots, layout), {0: layout}, overwrites=slots)


@adapts(act.Softmax, act.LogSoftmax)
def _softmax(request: Request, op: Any) -> Kernel:
    x = request.inputs[0]
    real, width, logarithms = real_type(x), x.shape[op.axis], isinstance(op, act.LogSoftmax)

    def bind(inputs: Any, outputs: Any, _: Any) -> list[BoundLaunch]:
        return [launch("softmax", real, x.size // width, width, logarithms, *inputs, *outputs)]

    rows = {0: axes_last(len(x.shape), (op.axis,))}
    return offer(request, bind, rows, rows)


@adapts(Where)
def _where(request: Request, op: Where) -> Kernel:
    (result,) = request.outputs
    real, layout = real_type(result), request.shared_layout(result)

    def bind(inputs: Any, outputs: Any, _: Any) -> list[BoundLaunch]:
        operands = [item for x in inputs for item in (x, walk_of(x, result.shape, layout))]
        return [launch("select_where", real, result.size, *operands, *outputs)]

    forms = {
        slot: None if spec.dtype == dtype else Copy(dtype)
        for slot, (spec, dtype) in enumerate(zip(request.inputs, (BOOL, real, real), strict=True))
    }
    return offer(request, bind, forms, {0: layout})


@adapts(Dropout)
def _dropout(request: Request, op: Dropout) -> Kernel:
    x = request.inputs[0]
    real, layout = real_type(x), request.shared_layout(x)
    # On ranks, an element's counter is its index in the whole array.
    require(all(isinstance(cells, range) for cells in op.part))
    steps = element_strides(op.whole or x.shape, row_major(len(x.shape)))
    first = sum(cells[0] * step for cells, step in zip(op.part, steps, strict=False))
    counters = walk(x.shape, steps, layout)

    def bind(inputs: Any, outputs: Any, _: Any) -> list[BoundLaunch]:
        return [launch("dropout", real, x.size, *inputs, first, counters, *outputs)]

    return offer(request, bind, {0: layout}, {0: layout}, overwrites=(0,))
