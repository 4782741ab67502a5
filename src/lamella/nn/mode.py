"""The mode of the layer that is running, which those that it calls follow."""

from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar
from typing import Any, NamedTuple

from lamella.core import checks
from lamella.core.scoped import Scope


class Mode(NamedTuple):
    training: bool = False
    #: `forward` is being tried on zeros for its shape, which must leave no trace in a layer.
    probing: bool = False
    #: Transforms are being fitted, so the first unfitted one ends the run.
    fitting: bool = False
    #: Where all layers compute whatever they were told, during a `predict` that names a device.
    device: str | None = None
    #: The `Mask`, within a hand-written `forward` that has masked inputs.
    padded: Any = None
    #: The lengths that Inputs declare are not held to, as where a net for patches is tiled.
    any_lengths: bool = False


# It cannot be an argument: a sublayer whose caller forgot to pass it on would silently never train.
_current = ContextVar("lamella_mode", default=Mode())  # noqa: B039
current_mode = _current.get
_UNCHANGED = nullcontext()


def in_mode(**changes: Any) -> AbstractContextManager[None]:
    return Scope(_current, current_mode()._replace(**changes))


def for_forward(training: bool, padded: Any) -> AbstractContextManager[None]:
    """`in_mode` for a layer's call, which seldom changes anything."""
    mode = current_mode()
    if mode.training is training and mode.padded is padded:
        return _UNCHANGED
    return in_mode(training=training, padded=padded)


def is_training(training: bool | None) -> bool:
    """None stands for the mode of the layer that is running, and outside any for inference."""
    return current_mode().training if training is None else checks.flag("training", training)
