"""The layers of the model that a file was written from, so that it loads again as those.

Nobody could tell a transform, a mask or a transformer from the many nodes that compute it. So the
graph's doc string holds the records of a Lamella model file, whose weights are the graph's own. A
checksum of the graph shows whether it still is what they describe.
"""

import base64
import hashlib
import io
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from lamella import nn
from lamella.core.dtypes import Buffer
from lamella.core.errors import FormatError, LamellaError
from lamella.formats.catalog import Classes
from lamella.formats.native import container, describe, rebuild

_MARK = "lamella.layers"
# A stranger's file must not unpack to much more than this many times its size.
_MOST_PACKING = 200


def of(model: nn.Model, graph: Any, arrays: Mapping[str, Buffer]) -> str:
    """The doc string. It is empty for a model that a Lamella file could not hold."""
    try:
        # The metadata is the user's own, and may name their files.
        record, tensors = describe.describe(model, metadata=False)
    except LamellaError:
        return ""
    rest = {name: x for name, x in tensors.items() if not _equal(x, arrays.get(name))}
    content = container.pack(record, rest)
    packed = zlib.compress(content)
    packed = packed if len(content) < _MOST_PACKING * len(packed) else zlib.compress(content, 0)
    return f"{_MARK} {_checksum(graph, arrays)} {base64.b64encode(packed).decode()}"


def model_in(graph: Any, arrays: Mapping[str, Buffer], classes: Classes) -> Any:
    """None if there is no description that holds, or it has layers that are not in `classes`."""
    mark, _, rest = str(graph.doc_string).partition(" ")
    checksum, _, text = rest.partition(" ")
    if mark != _MARK or checksum != _checksum(graph, arrays):
        return None
    try:
        packed = base64.b64decode(text)
        content = zlib.decompressobj().decompress(packed, _MOST_PACKING * len(packed))
        record, tensors = container.unpack(io.BytesIO(content))
        weights = {name: np.array(arrays[name]) for name in record.variables if name in arrays}
        return rebuild.rebuild(record, weights | tensors, classes)
    except (FormatError, ValueError, zlib.error):
        return None


def _equal(first: Buffer, second: Buffer | None) -> bool:
    if second is None or (first.dtype, first.shape) != (second.dtype, second.shape):
        return False
    return np.array_equal(first, second, equal_nan=first.dtype.kind == "f")


def _checksum(graph: Any, arrays: Mapping[str, Buffer]) -> str:
    digest = hashlib.sha256()
    for part in (*graph.input, *graph.output, *graph.node):
        digest.update(part.SerializeToString(deterministic=True))
    for name, array in sorted(arrays.items()):
        digest.update(f"{name} {array.dtype} {array.shape}".encode())
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()
