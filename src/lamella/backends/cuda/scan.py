"""The adapter for running sums."""

from lamella.backends.cuda.binding import adapts, offer, one_launch, real_type
from lamella.core.backend import Kernel, Request
from lamella.core.layout import axes_last
from lamella.primitives.scan import CumulativeSum


@adapts(CumulativeSum)
def _cumulative_sum(request: Request, op: CumulativeSum) -> Kernel:
    (x,), real = request.inputs, real_type(*request.inputs)
    width, rows = x.shape[op.axis], axes_last(len(x.shape), (op.axis,))
    bind = one_launch("cumulative_sum", real, x.size // width, width, op.reverse)
    return offer(request, bind, {0: rows}, {0: rows})
