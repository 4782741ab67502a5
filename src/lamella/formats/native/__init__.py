"""The .lamella format; docs/model-file.md specifies it.

Its modules are imported on first use, which keeps msgspec and safetensors out of `import lamella`.
"""

from typing import TYPE_CHECKING, BinaryIO

from lamella.core.dtypes import Buffer
from lamella.core.errors import LamellaError
from lamella.formats.catalog import Classes
from lamella.nn import Layer

if TYPE_CHECKING:
    from lamella.formats.native.schema import ModelRecord

SUFFIX = ".lamella"


def encode(model: Layer) -> bytes:
    from lamella.formats.native import container

    return container.pack(*checked_description(model))


def checked_description(model: Layer) -> tuple["ModelRecord", dict[str, Buffer]]:
    """The records and tensors of the model's file. Raises if that file would not open."""
    from lamella.formats.native import describe, round_trip

    record, tensors = describe.describe(model)
    round_trip.check_it_opens(model, record, tensors)
    return record, tensors


def check_consistent(model: Layer) -> None:
    """Before an export: raises if built-in layers no longer fit their settings or each other."""
    from lamella.formats.native import describe, round_trip

    try:
        record, tensors = describe.describe(model)
    except LamellaError:
        return  # What only this format has to store, such as metadata, stops no export.
    if not any(layer.custom for layer in record.layers):
        round_trip.check_it_opens(model, record, tensors)


def read(stream: BinaryIO, classes: Classes) -> Layer:
    from lamella.formats.native import container, rebuild

    return rebuild.rebuild(*container.unpack(stream), classes)
