"""Keeps settings that were changed after a layer was made from giving a file that will not open."""

from collections.abc import Mapping

from lamella import nn
from lamella.core.dtypes import Buffer
from lamella.core.errors import ArgumentError, FormatError
from lamella.core.random import keys_kept
from lamella.formats.catalog import is_built_in
from lamella.formats.native import rebuild, settings
from lamella.formats.native.schema import ModelRecord


def check_it_opens(model: nn.Layer, record: ModelRecord, tensors: Mapping[str, Buffer]) -> None:
    """Opening takes as long as saving, so it is tried only where a change gives a reason."""
    layers = [layer for _, layer in model.walk()]
    doubtful = [layer for layer in layers if layer._changed and not _is_harmless(layer)]
    if not doubtful:
        return
    classes = {type(x).__name__: type(x) for x in layers if not is_built_in(type(x))}
    try:
        with keys_kept():
            rebuild.rebuild(record, tensors, classes)
    except FormatError as error:
        changes = "; ".join(f"{', '.join(layer._changed)} of {layer!r}" for layer in doubtful)
        raise ArgumentError(
            f"cannot save the model after the change to {changes}. The file would not open, "
            f"because {error}. Undo the change, and save again"
        ) from None


def _is_harmless(layer: nn.Layer) -> bool:
    """Whether its constructor takes its settings, and its result has the shape that it had."""
    try:
        with keys_kept():
            settings.construct(type(layer), settings.settings_of(layer))
            shapes = layer.input_shapes
            return shapes is None or layer.output_shape(*shapes) == layer.result_shape
    except Exception:  # Nothing has checked the new values, so they can raise anything.
        return False
