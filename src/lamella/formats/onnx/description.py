"""The layers of the model that a file was written from, so that it loads again as those.

Nobody could tell a transform, a mask or a transformer from the many nodes that compute it. So the
graph's doc string holds the records of a Lamella model file, whose weights are the graph's own. A
checksum of both shows whether the graph still is what they describe.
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
from lamella.formats import limits
from lamella.formats.catalog import Classes
from lamella.formats.native import container, describe, rebuild

_MARK = "lamella.layers"


def of(model: nn.Model, proto: Any, arrays: Mapping[str, Buffer]) -> str:
    """The doc string. It is empty for a model that a Lamella file could not hold."""
    if any("forward" in vars(layer) for _, layer in model.walk()):
        return ""  # The nodes are those of a function that was put in its place.
    try:
        # The metadata is the user's own, and may name their files.
        record, tensors = describe.describe(model, metadata=False)
    except LamellaError:
        return ""
    rest = {name: x for name, x in tensors.items() if not _equal(x, arrays.get(name))}
    content = container.pack(record, rest)
    packed = zlib.compress(content)
    packed = packed if len(content) <= limits.allowance(len(packed)) else zlib.compress(content, 0)
    text = base64.b64encode(packed).decode()
    return f"{_MARK} {_checksum(proto, arrays, text)} {text}"


def model_in(proto: Any, arrays: Mapping[str, Buffer], classes: Classes) -> nn.Model | None:
    """None if there is no description that holds. Raises if its layers cannot be made."""
    mark, _, rest = str(proto.graph.doc_string).partition(" ")
    checksum, _, text = rest.partition(" ")
    if mark != _MARK or checksum != _checksum(proto, arrays, text):
        return None
    try:
        packed, unpacker = base64.b64decode(text), zlib.decompressobj()
        content = unpacker.decompress(packed, limits.allowance(len(packed)))
    except (ValueError, zlib.error):
        raise FormatError("it is damaged") from None
    if not unpacker.eof:
        raise FormatError("it is truncated, or unpacks to too much for its size")
    record, tensors = container.unpack(io.BytesIO(content))
    weights = {name: np.array(arrays[name]) for name in record.variables if name in arrays}
    model = rebuild.rebuild(record, weights | tensors, classes)
    return model if isinstance(model, nn.Model) else None


def _equal(first: Buffer, second: Buffer | None) -> bool:
    if second is None or (first.dtype, first.shape) != (second.dtype, second.shape):
        return False
    return np.array_equal(first, second, equal_nan=first.dtype.kind == "f")


def _checksum(proto: Any, arrays: Mapping[str, Buffer], text: str) -> str:
    digest, graph = hashlib.sha256(text.encode()), proto.graph
    for part in (*proto.opset_import, *proto.functions, *graph.input, *graph.output, *graph.node):
        digest.update(part.SerializeToString(deterministic=True))
    for name, array in sorted(arrays.items()):
        digest.update(f"{name} {array.dtype} {array.shape}".encode())
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()
