"""The layers that model files and configs can name."""

from collections.abc import Iterable
from functools import cache
from typing import Any

from lamella import nn
from lamella.core.errors import ArgumentError, ArgumentTypeError

Classes = dict[str, type[nn.Layer]]


@cache
def built_in_layers() -> Classes:
    """Every layer and model that `lamella.nn` exports."""
    exported = {name: getattr(nn, name) for name in nn.__all__}
    return {name: item for name, item in exported.items() if _is_layer(item) and name != "Layer"}


def is_built_in(kind: type) -> bool:
    return built_in_layers().get(kind.__name__) is kind


def custom_layers(given: Any) -> Classes:
    """A user's list of classes, by name."""
    listed = list(given) if isinstance(given, Iterable) else [] if given is None else [given]
    classes: Classes = {}
    for kind in listed:
        if not _is_layer(kind):
            raise ArgumentTypeError(f"layers= takes a list of subclasses of nn.Layer, got {kind!r}")
        if classes.setdefault(kind.__name__, kind) is not kind:
            raise ArgumentError(f"layers= holds two classes named {kind.__name__}")
    return classes


def _is_layer(item: Any) -> bool:
    return isinstance(item, type) and issubclass(item, nn.Layer)
