"""Adapters for arithmetic, activations, selection and dropout."""

import dataclasses
from functools import partial
from typing import Any

from lamella.backends.adapters import dropout_counters, require
from lamella.backends.cuda.binding import adapts, launch, offer, one_launch, real_type
from lamella.backends.cuda.memory import in_memory_order
from lamella.backends.cuda.structs import walk, walk_of
from lamella.core.backend import BoundLaunch, Kernel, Request
from lamella.core.dtypes import BOOL, Buffer
from lamella.core.layout import Layout
from lamella.core.op import Copy, Op
from lamella.primitives import activation as act
from lamella.primitives import elementwise as each
from lamella.primitives.dropout import Dropout
from lamella.primitives.pointwise import Gradient

# In the order of `Kind` in kernels/activation.cu.
_KINDS: tuple[type[Op], ...] = (
    *(act.ReLU, act.Tanh, act.Sigmoid, act.LeakyReLU, act.ELU, act.Softplus, act.SoftSign),
    *(act.Gauss, act.HardSigmoid, act.Clip, act.GELU, act.TanhGELU, act.SiLU, act.Mish),
    act.HardSwish,
)


@adapts(
    *(each.Add, each.Subtract, each.Multiply, each.Divide, each.Power, each.Maximum, each.Minimum),
    *(each.Negative, each.Sign, each.Absolute, each.Exp, each.Log, each.Sqrt, each.Sin, each.Cos),
    each.Compare,
)
def _ufunc(request: Request, op: Any) -> Kernel:
    """CuPy runs the NumPy definition. That makes no temporary array, so a graph can capture it."""

    def bind(inputs: Any, outputs: Any, _: Any) -> list[BoundLaunch]:
        result, *operands = in_memory_order(outputs[0], inputs)
        return [partial(op.compute, [result], *operands)]

    layouts = {0: request.shared_layout(request.outputs[0])}
    slots = tuple(range(len(request.inputs)))
    return offer(request, bind, dict.fromkeys(slots), layouts, overwrites=slots, name="cupy")


@adapts(*_KINDS, act.ReLUGradient, Gradient)
def _activation(request: Request, op: Any) -> Kernel:
    function: Any = act.ReLU() if isinstance(op, act.ReLUGradient) else getattr(op, "function", op)
    (result,), slots = request.outputs, tuple(range(len(request.inputs)))
    require(type(function) in _KINDS and all(spec == result for spec in request.inputs))
    numbers = [*map(float, dataclasses.astuple(function)), 0.0, 0.0][:2]
    name = "activate" if function is op else "activation_gradient"
    real, kind = real_type(result), _KINDS.index(type(function))
    bind = one_launch(name, real, result.size, kind, *numbers)
    layout = request.shared_layout(result)
    return offer(request, bind, dict.fromkeys(slots, layout), {0: layout}, overwrites=slots)


def selecting(result: Buffer, layout: Layout, *operands: Buffer | None) -> BoundLaunch:
    """`Where`, into a result in this layout. An absent choice is zero."""
    walked = [item for x in operands for item in (x, walk_of(x, result.shape, layout))]
    return launch("select_where", result.dtype, result.size, *walked, result)


@adapts(each.Where)
def _where(request: Request, op: each.Where) -> Kernel:
    (result,) = request.outputs
    real, layout = real_type(result), request.shared_layout(result)

    def bind(inputs: Any, outputs: Any, _: Any) -> list[BoundLaunch]:
        return [selecting(outputs[0], layout, *inputs)]

    forms = {
        slot: None if spec.dtype == dtype else Copy(dtype)
        for slot, (spec, dtype) in enumerate(zip(request.inputs, (BOOL, real, real), strict=True))
    }
    return offer(request, bind, forms, {0: layout})


@adapts(Dropout)
def _dropout(request: Request, op: Dropout) -> Kernel:
    x = request.inputs[0]
    real, layout = real_type(x), request.shared_layout(x)
    first, steps = dropout_counters(op, x.shape)
    counters = walk(x.shape, steps, layout)

    def bind(inputs: Any, outputs: Any, _: Any) -> list[BoundLaunch]:
        return [launch("dropout", real, x.size, *inputs, first, counters, *outputs)]

    return offer(request, bind, {0: layout}, {0: layout}, overwrites=(0,))
