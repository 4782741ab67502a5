"""The `axis` option of layers, which counts the batch as axis 0."""

from lamella.autograd.variable import Variable
from lamella.core import checks
from lamella.core.checks import Ints
from lamella.core.dtypes import Shape
from lamella.core.errors import ShapeError
from lamella.nn.masks import TIME_AXIS
from lamella.nn.symbol import SampleShape


@checks.remembered
def sample_axes(axis: Ints, shape: SampleShape) -> tuple[int, ...]:
    """The axes of a batch of such samples, in rising order."""
    axes = tuple(sorted(checks.axes(axis, len(shape) + 1)))
    if 0 in axes:
        raise ShapeError(f"axis {axis} names the batch; the channels of {shape} are axis 1")
    return axes


def includes_time(axis: Ints, x: Variable) -> bool:
    """Whether work along these axes would mix real steps with padding."""
    return TIME_AXIS in sample_axes(axis, x.shape[1:])


@checks.remembered
def weight_shape(axis: Ints, shape: SampleShape) -> Shape:
    """The shape of a weight with one value for each position along these axes."""
    extents = [shape[position - 1] for position in sample_axes(axis, shape)]
    if not all(extents):
        raise ShapeError(f"it has weights along axis {axis}, which must be fixed, got {shape}")
    return tuple(extent or 0 for extent in extents)


def check_weight_shape(built: Shape, axis: Ints, shape: SampleShape) -> None:
    if (found := weight_shape(axis, shape)) != built:
        raise ShapeError(
            f"it was built for size {built} along axis {axis}, "
            f"got {found} in samples of shape {shape}"
        )
