"""IDX, the format of MNIST: an element type, the extents, then big-endian values."""

import re
import struct
from pathlib import Path
from typing import IO

import numpy as np

from lamella.core.dtypes import DType, Shape

_ELEMENT_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}


def recognises(start: bytes) -> bool:
    return len(start) >= 4 and start[:2] == b"\0\0" and start[2] in _ELEMENT_TYPES


def read_header(stream: IO[bytes]) -> tuple[Shape, DType]:
    _, _, element_type, ndim = stream.read(4)
    return struct.unpack(f">{ndim}I", stream.read(4 * ndim)), np.dtype(_ELEMENT_TYPES[element_type])


def labels_beside(images: Path) -> Path | None:
    """train-labels-idx1-ubyte for train-images-idx3-ubyte, if it exists, compressed or not."""
    name, found = re.subn(r"images([-.])idx\d", r"labels\1idx1", images.name)
    return existing_form(images.with_name(name)) if found else None


def existing_form(path: Path) -> Path | None:
    """The path itself, or the same with or without .gz: these files are kept both ways."""
    other = path.with_suffix("") if path.suffix == ".gz" else Path(f"{path}.gz")
    return next((form for form in (path, other) if form.exists()), None)
