"""Which preprocessor goes between a value and a layer that wants another type."""

from typing import Any

from lamella.core.errors import ShapeError
from lamella.nn.symbol import SEQUENCE, InputType

#: The name of a preprocessor's class, and its settings.
Conversion = tuple[str, dict[str, Any]]


def next_conversion(given: InputType, wants: str) -> Conversion | None:
    """The first step towards "flat" features, a "sequence", an "image", or a model's "output"."""
    rank = len(given.shape)
    if wants == "output":
        if not given.merged:
            return None
        return ("FeedForwardToRnn", {}) if rank == 1 else ("CnnToRnn", {"flatten": False})
    if given.kind == SEQUENCE:
        return ("RnnToCnn", {}) if rank > 2 else None
    if wants == "flat":
        return ("Flatten", {}) if rank > 1 else None
    if wants == "image" and given.image:
        shape, channels_last = given.image
        unfolding = "FeedForwardToCnn3D" if len(shape) == 4 else "FeedForwardToCnn"
        return unfolding, {"shape": list(shape), "channels_last": channels_last}
    if given.merged and rank == 1:
        return "FeedForwardToRnn", {}
    if given.merged and wants == "sequence":
        return "CnnToRnn", {}
    if rank == 2 or (wants == "image" and rank > 2):
        return None
    if wants == "image":
        raise ShapeError(
            f"it wants samples of shape (channels, *space), got {given.shape}, and how to unfold "
            "that is ambiguous; put nn.Reshape((channels, *space)) before it, or declare "
            "nn.Input(shape, flat=True). A signal with one channel has shape (1, length)"
        )
    raise ShapeError(
        f"it wants a sequence, (features, time), got {given.shape}, and which axis is time is "
        "ambiguous; put nn.Reshape((features, time)) before it, or declare a sequence of images "
        'by nn.Input((channels, time, *space), kind="sequence")'
    )
