"""Saving and loading models."""

from collections.abc import Iterable
from typing import Any

from lamella.core.errors import ArgumentError, ArgumentTypeError, FormatError
from lamella.data.paths import PathLike, as_path, file_errors
from lamella.formats import native
from lamella.formats.atomic import write_atomically
from lamella.formats.catalog import custom_layers
from lamella.nn import Layer

__all__ = ["load", "save"]

# Each format is a module with SUFFIX, recognises(start), read(stream, classes) and encode(model).
_FORMATS = (native,)
_START_BYTES = 64


def save(model: Layer, path: PathLike) -> None:
    """Writes `model` in the format that the suffix names. A failure leaves the old file whole."""
    if not isinstance(model, Layer):
        raise ArgumentTypeError(f"save takes a model and then a path, got {type(model).__name__}")
    target = as_path(path)
    by_suffix = {module.SUFFIX: module for module in _FORMATS}
    if target.suffix.lower() not in by_suffix:
        raise ArgumentError(f"cannot save to {target}: the name must end in {', '.join(by_suffix)}")
    write_atomically(target, by_suffix[target.suffix.lower()].encode(model))


def load(path: PathLike, layers: Iterable[type[Layer]] = ()) -> Any:
    """The saved model, whatever the file is called. `layers` lists your own classes in it.

    Nothing is imported or run on the file's word: it can only name built-in layers and those.
    """
    source, classes = as_path(path), custom_layers(layers)
    with file_errors("read", source), source.open("rb") as stream:
        start = stream.peek(_START_BYTES)
        try:
            for module in _FORMATS:
                if module.recognises(start):
                    return module.read(stream, classes)
            raise FormatError("it is not a Lamella model file" if start else "it is empty")
        except FormatError as error:
            raise FormatError(f"cannot load {source}: {error}") from error.__cause__
