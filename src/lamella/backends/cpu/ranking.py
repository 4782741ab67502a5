"""Adapters for the ops that find the positions of the largest values."""

from lamella.backends.adapters import require
from lamella.backends.cpu.binding import adapts, native, require_float32
from lamella.core.backend import Kernel, Request
from lamella.core.layout import axes_last, element_strides, row_major, same_order
from lamella.primitives.ranking import TopPositions
from lamella.primitives.reduce import ArgExtremum

# The kernels count the positions on a line in 32 bits.
_LONGEST_LINE = 2**30 - 1


@adapts(ArgExtremum, TopPositions)
def _positions(request: Request, op: ArgExtremum | TopPositions) -> Kernel:
    x = request.inputs[0]
    require_float32(x)
    length, ndim = x.shape[op.axis], len(x.shape)
    require(length <= _LONGEST_LINE)
    layout = request.layouts[0] or row_major(ndim)
    if isinstance(op, TopPositions) and op.k > 1:
        lined = (*(axis for axis in layout if axis != op.axis), op.axis)
        layout = lined if same_order(x.shape, layout, lined) else axes_last(ndim, (op.axis,))
        settings = {"lines": x.size // length, "length": length, "k": op.k}
        return native(request, "top_k", settings, layout=layout)
    inner = element_strides(x.shape, layout)[op.axis]
    settings = {"outer": x.size // (length * inner), "length": length, "inner": inner}
    settings["largest"] = isinstance(op, TopPositions) or op.largest
    return native(request, "arg_extremum", settings, layout=layout)
