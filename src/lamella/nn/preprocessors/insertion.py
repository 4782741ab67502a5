"""Which preprocessor goes between a value and the layer that wants another type."""

from lamella.core.errors import ShapeError
from lamella.nn._preprocessors.base import Preprocessor
from lamella.nn._preprocessors.folding import CnnToRnn, FeedForwardToRnn, RnnToCnn, RnnToFeedForward
from lamella.nn._preprocessors.reshaping import FeedForwardToCnn, FeedForwardToCnn3D, Flatten
from lamella.nn._symbol import SEQUENCE, InputType, Symbol


def adapted(parent: Symbol, wants: str) -> Symbol:
    """`parent` as "flat" features, a "sequence", an "image", or a model's "output"."""
    while (preprocessor := _next_step(parent.type, wants)) is not None:
        preprocessor.inserted = True
        parent = preprocessor.connect(parent)
    return parent


def adapted_to_input(parent: Symbol, declared: Symbol) -> Symbol:
    """`parent` for a nested model: steps are merged or taken apart as its Input asks."""
    given, rank = parent.type, len(declared.shape)
    if declared.kind == SEQUENCE and given.merged:
        return adapted(parent, "sequence" if rank == 2 else "output")
    if given.image and rank > 1:
        return adapted(parent, "image")
    if not declared.kind and given.kind == SEQUENCE and len(given.shape) == rank + 1:
        merging = RnnToCnn() if rank > 1 else RnnToFeedForward()
        merging.inserted = True
        return merging.connect(parent)
    return parent


def _next_step(given: InputType, wants: str) -> Preprocessor | None:
    rank = len(given.shape)
    if wants == "output":
        if not given.merged:
            return None
        return FeedForwardToRnn() if rank == 1 else CnnToRnn(flatten=False)
    if given.kind == SEQUENCE:
        return RnnToCnn() if rank > 2 else None
    if wants == "flat":
        return Flatten() if rank > 1 else None
    if wants == "image" and given.image:
        shape, channels_last = given.image
        unfolding = FeedForwardToCnn3D if len(shape) == 4 else FeedForwardToCnn
        return unfolding([extent or 0 for extent in shape], channels_last=channels_last)
    if given.merged and rank == 1:
        return FeedForwardToRnn()
    if given.merged and wants == "sequence":
        return CnnToRnn()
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
