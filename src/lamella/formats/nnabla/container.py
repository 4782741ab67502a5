"""The zip around an nnabla model: networks and executors, and parameters in either container."""

import io
import math
from dataclasses import dataclass, field
from typing import Any, BinaryIO

import numpy as np

from lamella.core.errors import FormatError
from lamella.core.extras import require
from lamella.formats import limits, protobuf
from lamella.formats.composing import Parameter
from lamella.formats.nnabla import schema
from lamella.formats.protobuf import Message


@dataclass
class Content:
    networks: list[Message] = field(default_factory=list)
    executors: list[Message] = field(default_factory=list)
    parameters: dict[str, Parameter] = field(default_factory=dict)


def unpack(stream: BinaryIO) -> Content:
    """As nnabla does, it goes by each entry's extension and merges them all."""
    archive, content = limits.Archive(limits.gunzipped(stream)), Content()
    for name in archive.names:
        if name.endswith((".nntxt", ".prototxt")):
            _merge(content, protobuf.from_text(name, limits.as_text(name, archive.read(name))))
        elif name.endswith(".protobuf"):
            _merge(content, protobuf.from_binary(name, archive.read(name), schema.FILE))
        elif name.endswith(".h5"):
            content.parameters |= _hdf5_parameters(name, archive.read(name))
    return content


def _merge(content: Content, message: Message) -> None:
    content.networks += message.messages("network")
    content.executors += message.messages("executor")
    for item in message.messages("parameter"):
        name, values = item.text("variable_name"), item.numbers("data")
        shape = tuple(item.message("shape").integers("dim"))
        limits.check_shape(f"parameter {name!r}", shape)
        if values.size != math.prod(shape):
            raise FormatError(f"parameter {name!r} has shape {shape}, but {values.size:,} numbers")
        content.parameters[name] = Parameter(name, item.flag("need_grad"), values.reshape(shape))


def _hdf5_parameters(entry: str, content: bytes) -> dict[str, Parameter]:
    h5py = require("h5py", "formats", "reading nnabla's HDF5 parameters")
    parameters: dict[str, Parameter] = {}
    room = len(content)

    def take(name: str, item: Any) -> None:
        nonlocal room
        limits.check_nesting(name.count("/"))
        if not isinstance(item, h5py.Dataset):
            return
        # The other kinds of storage can read any file on this machine, or load a filter's code.
        if item.external or item.is_virtual or item.chunks or item.dtype.kind not in "fiu":
            raise FormatError(f"parameter {name!r} is not stored as plain numbers inside {entry}")
        limits.check_shape(f"parameter {name!r}", item.shape)
        room -= item.nbytes
        if room < 0 or item.id.get_storage_size() < item.nbytes:
            raise FormatError(f"parameter {name!r} has shape {item.shape}, but too few numbers")
        parameters[name] = Parameter(name, _needs_gradient(item), np.asarray(item[()]))

    try:
        with h5py.File(io.BytesIO(content), "r") as file:
            file.visititems(take)  # It follows no soft or external link, and no cycle.
    except FormatError:
        raise
    except Exception as error:  # h5py maps the library's errors to many built-in ones.
        raise FormatError(f"{entry} is truncated or damaged ({error})") from None
    return parameters


def _needs_gradient(dataset: Any) -> bool:
    if "need_grad" not in dataset.attrs:
        return True
    attribute = dataset.attrs.get_id("need_grad")
    if attribute.shape != () or attribute.dtype.kind not in "biu":
        raise FormatError(f"need_grad of parameter {dataset.name!r} is not true or false")
    return bool(dataset.attrs["need_grad"])
