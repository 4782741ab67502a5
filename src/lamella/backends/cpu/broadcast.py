"""Adapters for element-wise ops whose operands broadcast."""

from lamella.backends.cpu.binding import adapts, all_float32, native
from lamella.core.array import Spec
from lamella.core.backend import Kernel, Request
from lamella.core.dtypes import BOOL, Shape
from lamella.core.layout import Layout, element_strides, row_major
from lamella.primitives.elementwise import Where


@adapts(Where)
def _where(request: Request, op: Where) -> Kernel | None:
    condition, *choices = request.inputs
    fits = condition.dtype == BOOL and all_float32(*choices)
    return broadcasting(request, "where") if fits else None


def broadcasting(request: Request, name: str) -> Kernel:
    """The kernel for "where", "add", "subtract", "multiply" or "divide" in float32."""
    result = request.outputs[0]
    layout = request.shared_layout(result)
    strides = [_strides(spec, result.shape, layout) for spec in request.inputs]
    # (extent, each operand's stride), outermost first, with neighbours that run on merged.
    axes: list[tuple[int, ...]] = []
    for axis in layout:
        extent, steps = result.shape[axis], tuple(own[axis] for own in strides)
        if extent == 1:
            continue
        if axes and axes[-1][1:] == tuple(step * extent for step in steps):
            extent *= axes.pop()[0]
        axes.append((extent, *steps))
    unit = (1,) + (0,) * len(strides)
    if axes and max(axes[-1][1:]) > 1:  # The kernel wants rows that are dense or constant.
        axes.append(unit)
    shape, *columns = zip(*[unit] * (2 - len(axes)), *axes, strict=True)
    settings = {"shape": shape} | {f"strides{slot}": own for slot, own in enumerate(columns)}
    whole = tuple(slot for slot, spec in enumerate(request.inputs) if spec == result)
    return native(request, f"broadcast_{name}", settings, layout=layout, overwrites=whole)


def _strides(operand: Spec, shape: Shape, layout: Layout) -> Shape:
    """An operand's step along each axis of the result. One with fewer axes comes row-major."""
    missing = len(shape) - len(operand.shape)
    own = element_strides(operand.shape, row_major(len(operand.shape)) if missing else layout)
    steps = (0 if extent == 1 else step for extent, step in zip(operand.shape, own, strict=True))
    return (0,) * missing + tuple(steps)
