"""Telling a model file's format from its content."""

import re
from typing import BinaryIO

from lamella.core.errors import FormatError
from lamella.formats import native

TITLES = {
    "native": "Lamella",
    "onnx": "ONNX",
    "tmva": "TMVA",
    "nnabla": "nnabla",
    "dl4j": "Deeplearning4j",
    "lbann": "LBANN",
}
_START_BYTES = 2**16
_UNKNOWN = "it is not a Lamella model file, nor one of " + ", ".join([*TITLES.values()][1:])
_NNABLA_ENTRIES = ("nnp_version.txt", ".nntxt", ".prototxt", ".protobuf")
# Protobuf text: comments, and then a field that opens a message.
_TEXT_MESSAGE = re.compile(rb"(?:\s|#[^\n]*+)*+\w++\s*+:?\s*+[{<]")
# A ModelProto starts with field 1, its small version number, and goes on to another of its fields.
_ONNX_START = re.compile(rb"\x08[\x01-\x7f][\x12\x1a\x22\x28\x32\x3a\x42\x72]")


def format_of(stream: BinaryIO) -> str:
    """The name of the package that reads this file. The stream is left at its start."""
    try:
        return _format_of(stream)
    finally:
        stream.seek(0)


def _format_of(stream: BinaryIO) -> str:
    start = stream.read(_START_BYTES)
    if not start:
        raise FormatError("it is empty")
    if start.startswith(b"PK\3\4"):
        return _zip_format(stream)
    # A Lamella file starts with a 64-bit length, whose low bytes can look like anything.
    if start[4:8] != bytes(4):
        text = start.removeprefix(b"\xef\xbb\xbf")
        if _ONNX_START.match(start):
            return "onnx"
        if text.lstrip().startswith(b"<"):
            return "tmva"
        if _TEXT_MESSAGE.match(text):
            return "lbann"
    if native.recognises(start):
        return "native"
    raise FormatError(_UNKNOWN)


def _zip_format(stream: BinaryIO) -> str:
    import zipfile

    try:
        with zipfile.ZipFile(stream) as archive:
            names = archive.namelist()
    except zipfile.BadZipFile:
        raise FormatError(f"{_UNKNOWN}: it is a zip that is truncated or damaged") from None
    if "configuration.json" in names:
        return "dl4j"
    if any(name.endswith(_NNABLA_ENTRIES) for name in names):
        return "nnabla"
    if any(name.endswith(("data.pkl", "model.weights.h5")) for name in names):
        raise FormatError("it is a PyTorch or Keras file; export the model to ONNX, and load that")
    raise FormatError(_UNKNOWN)
