"""The files of the dump_weights callback: one matrix each, named after its weights."""

import io
import os
import warnings
from pathlib import Path

import numpy as np

from lamella.core.dtypes import Buffer
from lamella.core.errors import FormatError
from lamella.formats import limits

SUFFIXES = {"text": ".txt", "binary": ".bin"}
# A rank's part is the whole matrix unless the weights were divided among the ranks.
_READ_SUFFIXES = (".bin", ".txt", "_rank0.bin")


def read(folder: Path, name: str, shape: tuple[int, int]) -> Buffer:
    found = [name + end for end in _READ_SUFFIXES if os.path.lexists(folder / (name + end))]
    path = limits.side_file(folder, found[0] if found else f"{name}.txt")
    content = limits.read_whole(path)
    matrix = _binary(content, shape) if path.suffix == ".bin" else _text(path.name, content)
    if matrix is None or matrix.shape != shape:
        parts = "; weights divided among ranks are not supported" if "_rank0" in path.name else ""
        raise FormatError(f"{path.name} does not hold a whole matrix of shape {shape}{parts}")
    return matrix


def _text(name: str, content: bytes) -> Buffer | None:
    try:
        with warnings.catch_warnings(action="ignore"):  # About an empty file.
            return np.loadtxt(io.StringIO(limits.as_text(name, content)), ndmin=2)
    except ValueError:
        return None


def _binary(content: bytes, shape: tuple[int, int]) -> Buffer | None:
    """The file states neither the width of its two integers nor that of its numbers."""
    for header in (np.array(shape, kind).tobytes() for kind in ("<i8", "<i4")):
        width, rest = divmod(len(content) - len(header), shape[0] * shape[1])
        if content.startswith(header) and width in (2, 4, 8) and not rest:
            values = np.frombuffer(content, f"<f{width}", offset=len(header))
            return values.reshape(shape, order="F")
    return None


def encode(matrix: Buffer, form: str) -> bytes:
    if form == "binary":
        values = matrix.astype(matrix.dtype.newbyteorder("<"))
        return np.array(matrix.shape, "<i8").tobytes() + values.tobytes("F")
    return "".join(" ".join(map(str, row)) + "\n" for row in matrix).encode()
