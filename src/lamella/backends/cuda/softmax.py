"""The adapter for softmax, its logarithm and their gradients."""

from typing import Any

from lamella.backends.cuda.binding import adapts, offer, one_launch, real_type
from lamella.core.backend import Kernel, Request
from lamella.core.layout import axes_last
from lamella.primitives.softmax import LogSoftmax, LogSoftmaxGradient, Softmax, SoftmaxGradient


@adapts(Softmax, LogSoftmax, SoftmaxGradient, LogSoftmaxGradient)
def _softmax(request: Request, op: Any) -> Kernel:
    x, real = request.inputs[0], real_type(*request.inputs)
    width, logarithms = x.shape[op.axis], isinstance(op, LogSoftmax | LogSoftmaxGradient)
    name = "softmax" if isinstance(op, Softmax | LogSoftmax) else "softmax_gradient"
    bind = one_launch(name, real, x.size // width, width, logarithms)
    rows = axes_last(len(x.shape), (op.axis,))
    return offer(request, bind, dict.fromkeys(range(len(request.inputs)), rows), {0: rows})
