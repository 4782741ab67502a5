"""IDX, the format of MNIST: an element type, the extents, then big-endian values."""

import math
import re
import struct
from io import BufferedIOBase
from pathlib import Path

import numpy as np

from lamella.core.dtypes import Buffer
from lamella.core.errors import FormatError

_ELEMENT_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
_CHUNK_BYTES = 2**22


def recognises(start: bytes) -> bool:
    return len(start) >= 4 and start[:2] == b"\0\0" and start[2] in _ELEMENT_TYPES


def read(stream: BufferedIOBase) -> Buffer:
    _, _, element_type, ndim = _exactly(stream, 4)
    shape = struct.unpack(f">{ndim}I", _exactly(stream, 4 * ndim))
    dtype = np.dtype(_ELEMENT_TYPES[element_type])
    values = np.frombuffer(_exactly(stream, math.prod(shape) * dtype.itemsize), dtype)
    return values.reshape(shape)


def labels_beside(images: Path) -> Path | None:
    """train-labels-idx1-ubyte for train-images-idx3-ubyte, if it exists, compressed or not."""
    name, found = re.subn(r"images([-.])idx\d", r"labels\1idx1", images.name)
    return existing_form(images.with_name(name)) if found else None


def existing_form(path: Path) -> Path | None:
    """The path itself, or the same with or without .gz: these files are kept both ways."""
    other = path.with_suffix("") if path.suffix == ".gz" else Path(f"{path}.gz")
    return next((form for form in (path, other) if form.exists()), None)


def _exactly(stream: BufferedIOBase, count: int) -> bytearray:
    """Reads in chunks, so that memory follows what the file holds and not what it claims."""
    content = bytearray()
    while len(content) < count:
        chunk = stream.read(min(_CHUNK_BYTES, count - len(content)))
        if not chunk:
            raise FormatError(f"it is truncated: {count - len(content):,} bytes are missing")
        content += chunk
    return content
