"""Writing HDF5 and .npy files, which `lm.data.write` and `predict` both do."""

import ast
import re
import shutil
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO

import numpy as np

from lamella.core.atomic import replacing
from lamella.core.dtypes import DType, Shape
from lamella.core.errors import ArgumentError
from lamella.core.extras import require
from lamella.core.overwriting import PREDICTIONS, Destination, has_content, inspecting

HDF5_SUFFIXES = (".h5", ".hdf5")
HDF5_RESERVED = r"[/\0]|^\.$"
#: The attribute of a data set, or the metadata of a Parquet column, that holds its mark.
MARK_KEY = "written_as"
# A .npy header has no room for a further key, but may be padded. NumPy's own padding is shorter.
_NPY_MARK = b" " * 128
_LONGEST_NPY_HEADER = 2**24


def renamed(names: Collection[str], reserved: str) -> list[str]:
    """With an underscore for each character that means something else to the format."""
    return distinct([re.sub(reserved, "_", name) for name in names])


def distinct(names: list[str]) -> list[str]:
    seen: set[str] = set()
    for name in names:
        if name in seen:
            raise ArgumentError(f"two columns would be written as {name!r}; rename one of them")
        seen.add(name)
    return names


@contextmanager
def adding_to_hdf5(destination: Destination, names: Collection[str]) -> Iterator[Any]:
    """An h5py file with all but these `names` of the old one. The block makes those data sets."""
    h5py, path = require("h5py", "hdf5", "writing HDF5"), destination.path
    with replacing(path, adding=True) as draft:
        replaced, keeps = _replaced(h5py, destination, names) if has_content(path) else ((), False)
        if keeps:
            shutil.copyfile(path, draft.name)
        # Through the stream, a full disk is an OSError. A cache of chunks would be written when a
        # data set is collected, where h5py ignores errors.
        with h5py.File(draft, "r+" if keeps else "w", track_order=True, rdcc_nbytes=0) as file:
            for name in replaced:
                file.pop(name, None)
            yield file
            mark = destination.array_mark(names)
            for name in names:
                file[name].attrs[MARK_KEY] = mark


def _replaced(
    h5py: Any, destination: Destination, names: Collection[str]
) -> tuple[Collection[str], bool]:
    """What goes from the old file, and whether it holds anything else. Raises unless it may go."""
    path = destination.path
    with inspecting(path, "an HDF5 file"), h5py.File(path, "r") as file:
        if file.mode != "r":  # What that handle wrote from here on would go to the old file.
            raise ArgumentError(
                f"cannot add to {path} while it is open for writing; close it first"
            )
        held: dict[str, Any] = dict.fromkeys(file)
        for name in held:
            linked = not isinstance(file.get(name, getlink=True), h5py.HardLink)
            if not linked and isinstance(file[name], h5py.Dataset):
                attributes = file[name].attrs
                if not attributes.keys() - {MARK_KEY}:  # With others, it is the user's own now.
                    held[name] = str(attributes.get(MARK_KEY))
            elif name in names:
                raise ArgumentError(
                    f"{name!r} in {path} is a group or a link, not a data set; choose another name"
                )
        annotated = {f"{name}/attributes": None for name in names if held.get(name, "") is None}
        replaced = destination.replaced_arrays(held | annotated, set(names))
        return replaced, bool(file.keys() - replaced or file.attrs or file.userblock_size)


def npy_header(dtype: DType, shape: Shape, mark: str | None = None) -> bytes:
    npy: Any = np.lib.format
    header = {"descr": npy.dtype_to_descr(dtype), "fortran_order": False, "shape": shape}
    # NumPy's own function writes Latin-1, which cannot spell every name.
    text = ascii(header).encode() + (_NPY_MARK if mark == PREDICTIONS else b"")
    text += b" " * (-(len(text) + 13) % 64) + b"\n"
    return bytes(npy.magic(2, 0)) + len(text).to_bytes(4, "little") + text


@contextmanager
def replacing_npy(destination: Destination, dtype: DType, shape: Shape) -> Iterator[BinaryIO]:
    """The stream for an array of this type and sample `shape`."""
    path = destination.path
    if has_content(path) and not destination.overwrite:
        npy: Any = np.lib.format
        with inspecting(path, "a .npy file"), path.open("rb") as stream:
            length = stream.read(2 if npy.read_magic(stream) == (1, 0) else 4)
            text = stream.read(min(int.from_bytes(length, "little"), _LONGEST_NPY_HEADER))
            header = ast.literal_eval(text.decode(errors="replace"))
            old = _npy_columns(npy.descr_to_dtype(header["descr"]), header["shape"][1:])
        mark = PREDICTIONS if text.endswith(_NPY_MARK + b"\n") else None
        destination.check_table(dict.fromkeys(old, mark), set(_npy_columns(dtype, shape)))
    with replacing(path) as draft:
        yield draft


def _npy_columns(dtype: DType, shape: Shape) -> tuple[str, ...]:
    """A plain array has no name, so it is known by what a row holds."""
    kind = {"f": "floats", "U": "text", "S": "text"}.get(dtype.kind, "integers")
    return dtype.names or (f"the {kind} of shape ({', '.join(['n', *map(str, shape)])})",)
