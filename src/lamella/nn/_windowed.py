"""Shape inference for layers with a sliding window, where a length may be free."""

from collections.abc import Callable

from lamella.core.dtypes import Shape
from lamella.core.errors import ShapeError
from lamella.nn._symbol import SampleShape
from lamella.primitives.window import Padding

# Stands for a free length. It is longer than any kernel can be.
_LONG = 2**62


def check_spatial(shape: SampleShape) -> int:
    """The channels of a sample that has spatial axes."""
    if len(shape) < 2 or not shape[0]:
        raise ShapeError(
            f"it wants samples of shape (channels, *space), got {shape}; "
            "a signal with one channel has shape (1, length)"
        )
    return shape[0]


def infer_sizes(
    sizes: SampleShape, rule: Callable[[Shape, Padding], Shape], padding: Padding
) -> SampleShape:
    """Applies a size rule. What a free length must satisfy is checked when it is known."""
    if None in sizes and isinstance(padding, str) and padding == "strict":
        padding = "valid"
    try:
        result = rule(tuple(_LONG if size is None else size for size in sizes), padding)
    except ShapeError as error:
        raise ShapeError(str(error).replace(str(_LONG), "None")) from None
    return tuple(None if size is None else new for size, new in zip(sizes, result, strict=True))
