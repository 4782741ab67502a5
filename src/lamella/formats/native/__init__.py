"""The .lamella format; docs/model-file.md specifies it.

Its modules are imported on first use, which keeps msgspec and safetensors out of `import lamella`.
"""

from typing import BinaryIO

from lamella.formats.catalog import Classes
from lamella.nn import Layer

SUFFIX = ".lamella"


def recognises(start: bytes) -> bool:
    """A safetensors file starts with the length of its JSON header."""
    return start[8:9] == b"{"


def encode(model: Layer) -> bytes:
    from lamella.formats.native import changed, container, describe

    record, tensors = describe.describe(model)
    changed.check_it_opens(model, record, tensors)
    return container.pack(record, tensors)


def read(stream: BinaryIO, classes: Classes) -> Layer:
    from lamella.formats.native import container, rebuild

    return rebuild.rebuild(*container.unpack(stream), classes)
