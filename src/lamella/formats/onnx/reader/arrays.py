"""The arrays in a file, and in the files beside it."""

import math
from pathlib import Path
from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from lamella.core.dtypes import Buffer
from lamella.core.errors import FormatError
from lamella.core.paths import file_errors
from lamella.formats import limits
from lamella.onnx import operation

FLOATS = {TensorProto.FLOAT, TensorProto.DOUBLE, TensorProto.FLOAT16, TensorProto.BFLOAT16}
INTEGERS = {
    TensorProto.BOOL,
    *(getattr(TensorProto, f"{sign}INT{bits}") for sign in ("", "U") for bits in (8, 16, 32, 64)),
}


def dtype_of(code: int) -> Any:
    """Half precision is widened. A type that is refused is named."""
    if code not in FLOATS | INTEGERS:
        known = code in TensorProto.DataType.values()
        name = TensorProto.DataType.Name(code) if known else code
        raise FormatError(f"the element type {name} is not supported")
    return operation.dtype_of(code)


class ArrayReader:
    """Reads initializers and tensor attributes, with their external data."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        #: For each side file, how many more bytes may be read: ranges must not pile up on one.
        self._unread: dict[Path, int] = {}

    def read(self, tensor: Any) -> Buffer:
        what = f"the array {tensor.name!r}"
        limits.check_shape(what, tensor.dims)
        dtype = dtype_of(tensor.data_type)
        try:
            if tensor.data_location == TensorProto.EXTERNAL:
                values = self._external(what, tensor)
            else:
                values = numpy_helper.to_array(tensor)
            return np.asarray(values, dtype).reshape(tensor.dims)
        except FormatError:
            raise
        except ValueError as error:
            raise FormatError(
                f"{what} does not hold the numbers of its shape {tuple(tensor.dims)} ({error})"
            ) from None

    def _external(self, what: str, tensor: Any) -> Buffer:
        entries = {entry.key: entry.value for entry in tensor.external_data}
        path = limits.side_file(self._folder, entries.get("location", ""))
        dtype = helper.tensor_dtype_to_np_dtype(tensor.data_type)
        wanted, offset = math.prod(tensor.dims) * dtype.itemsize, int(entries.get("offset", 0))
        with file_errors("read", path), path.open("rb") as stream:
            size = limits.size_of(stream)
            self._unread[path] = self._unread.get(path, 2 * size) - wanted
            if int(entries.get("length", wanted)) != wanted or not 0 <= offset <= size - wanted:
                raise FormatError(
                    f"{what} needs {wanted:,} bytes from byte {offset:,} of {path.name}, which has "
                    f"{size:,} and gives it {entries.get('length', 'the rest')}"
                )
            if self._unread[path] < 0:
                raise FormatError(f"its arrays take the same bytes of {path.name} over and over")
            stream.seek(offset)
            return np.frombuffer(stream.read(wanted), dtype)
