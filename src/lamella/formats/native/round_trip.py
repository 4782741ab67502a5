"""Opens a file before it is written, so that none is saved that its reader would refuse."""

import hashlib
import io
import random
import warnings
import weakref
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import msgspec
import numpy as np

from lamella import nn
from lamella.core.dtypes import Buffer
from lamella.core.errors import ArgumentError, FormatError
from lamella.core.random import keys_kept
from lamella.formats.catalog import is_built_in
from lamella.formats.native import container, rebuild
from lamella.formats.native.schema import ModelRecord

#: For each model, the structure with which it last opened.
_opened: weakref.WeakKeyDictionary[nn.Layer, bytes] = weakref.WeakKeyDictionary()


def check_it_opens(model: nn.Layer, record: ModelRecord, tensors: Mapping[str, Buffer]) -> None:
    """Takes what `describe` gave. While only the weights change, one check does for all."""
    layers = [layer for _, layer in model.walk()]
    # Of two classes with one name, the outer one is the one that a user has to pass.
    classes = {type(x).__name__: type(x) for x in reversed(layers) if not is_built_in(type(x))}
    try:
        structure = _structure(record, tensors)
        if _opened.get(model) != structure:
            with _without_side_effects():
                stream = io.BytesIO(container.pack(record, tensors))
                rebuild.rebuild(*container.unpack(stream), classes)
    except FormatError as error:
        changed = ((layer, layer.constructor_call.changed) for layer in layers)
        changes = [f"{', '.join(names)} of {layer!r}" for layer, names in changed if names]
        after = f" after the change to {'; '.join(changes)}" if changes else ""
        raise ArgumentError(
            f"cannot save the model{after}. The file would not open, because {error}. Keep each "
            "layer as its constructor would make it, or put a new one in with model.replace"
        ) from None
    _opened[model] = structure


def _structure(record: ModelRecord, tensors: Mapping[str, Buffer]) -> bytes:
    """A digest of all but the values of the Variables."""
    shapes = [(name, values.shape, values.dtype.name) for name, values in tensors.items()]
    digest = hashlib.sha256(ascii((msgspec.to_builtins(record), shapes)).encode())
    for name, values in tensors.items():
        if name not in record.variables:
            digest.update(values.tobytes())
    return digest.digest()


@contextmanager
def _without_side_effects() -> Iterator[None]:
    """Custom layers are made again, and what they draw must not change the rest of a run."""
    python, numpy = random.getstate(), np.random.get_state()
    try:
        with keys_kept(), warnings.catch_warnings(action="ignore"):
            yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)
