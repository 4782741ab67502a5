"""The safetensors file around a model: its metadata, its version and its checksum."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any, BinaryIO

import msgspec
import numpy as np
import safetensors.numpy

from lamella.core.dtypes import Buffer
from lamella.core.errors import FormatError
from lamella.formats.limits import size_of
from lamella.formats.native.schema import VERSION, Document, ModelRecord

# One key only: safetensors writes several in a random order.
_KEY = "lamella"
_BLANK_CHECKSUM = "0" * 64
# safetensors' own limit.
_LARGEST_HEADER = 100_000_000


def pack(graph: ModelRecord, tensors: Mapping[str, Buffer]) -> bytes:
    # safetensors writes an array's memory as it lies, whatever the strides.
    plain = {name: np.asarray(values, order="C") for name, values in tensors.items()}
    document = msgspec.to_builtins(Document(VERSION, _BLANK_CHECKSUM, graph))
    try:
        text = json.dumps(document, separators=(",", ":"), allow_nan=False)
        text = text.replace(_BLANK_CHECKSUM, _checksum(text, plain), 1)
        return safetensors.numpy.save(plain, {_KEY: text})
    except (safetensors.SafetensorError, ValueError) as error:
        raise FormatError(f"its graph does not fit in a safetensors header ({error})") from None


def unpack(stream: BinaryIO) -> tuple[ModelRecord, dict[str, Buffer]]:
    text = _metadata(stream)
    document = _json_object(text)
    # The version comes first, since a later one may compute its checksum in another way.
    version, checksum = document.get("format_version"), document.get("checksum")
    if type(version) is not int or version < 1:
        raise FormatError("it is damaged: it has no format version")
    if version > VERSION:
        raise FormatError(
            f"it has format version {version}, and this release reads up to version {VERSION}; "
            "a newer Lamella is needed"
        )
    stream.seek(0)
    try:
        tensors = safetensors.numpy.load(stream.read())
    except (safetensors.SafetensorError, KeyError, ValueError, TypeError) as error:
        raise FormatError(f"it is truncated or damaged ({error})") from None
    if checksum != _checksum(text.replace(str(checksum), _BLANK_CHECKSUM, 1), tensors):
        raise FormatError("it is damaged: its checksum does not match its content")
    try:
        return msgspec.convert(document, Document).graph, tensors
    except (msgspec.ValidationError, UnicodeError) as error:
        raise FormatError(f"its graph is invalid, or needs a newer Lamella: {error}") from None


def _metadata(stream: BinaryIO) -> str:
    size, length = size_of(stream), int.from_bytes(stream.read(8), "little")
    if length > min(_LARGEST_HEADER, size - 8):
        raise FormatError("it is truncated or damaged: its header does not fit in it")
    metadata = _json_object(stream.read(length)).get("__metadata__")
    text = metadata.get(_KEY) if isinstance(metadata, dict) else None
    if not isinstance(text, str):
        raise FormatError(
            "it is a safetensors file, but holds no Lamella model; weights alone do not tell the "
            "network, so put them into the net in its own framework, export that to ONNX, and "
            "load the export"
        )
    return text


def _json_object(text: str | bytes) -> dict[str, Any]:
    try:
        parsed = json.loads(text)
    except (ValueError, RecursionError):
        parsed = None
    if not isinstance(parsed, dict):
        raise FormatError("it is damaged: its header is not a JSON object")
    return parsed


def _checksum(text: str, tensors: Mapping[str, Buffer]) -> str:
    """SHA-256 of the metadata, with zeros for the checksum, and then of each tensor by name."""
    digest = hashlib.sha256(text.encode(errors="surrogatepass"))
    for name, values in sorted(tensors.items()):
        shape = ",".join(map(str, values.shape))
        digest.update(f"\n{name}\n{values.dtype.name}\n{shape}\n".encode())
        digest.update(np.ascontiguousarray(values, values.dtype.newbyteorder("<")).data)
    return digest.hexdigest()
