"""The state that stateful recurrent layers carry from batch to batch, outside `model.state()`."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from lamella.nn import Model


def state(model: Model) -> dict[str, Any]:
    return {path: layer.carried_state for path, layer in _stateful(model)}


def load_state(model: Model, saved: Mapping[str, Any]) -> None:
    """A layer that is not in `saved` is reset."""
    for path, layer in _stateful(model):
        layer.carried_state = saved.get(path)


@contextmanager
def set_aside(model: Model) -> Iterator[None]:
    """Validation data neither continues the training sequences nor leads on to them."""
    saved = state(model)
    load_state(model, {})
    try:
        yield
    finally:
        load_state(model, saved)


def _stateful(model: Model) -> Iterator[tuple[str, Any]]:
    for path, layer in model.walk():
        if layer.stateful and hasattr(type(layer), "carried_state"):
            yield path, layer
