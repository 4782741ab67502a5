"""Telling a model file's format from its content, and what to do with those that are not read."""

import re
from pathlib import Path
from typing import BinaryIO

from lamella.core.errors import FormatError
from lamella.formats import limits

_READ = {
    "native": "Lamella",
    "onnx": "ONNX",
    "tmva": "TMVA",
    "nnabla": "nnabla",
    "dl4j": "Deeplearning4j",
    "lbann": "LBANN",
}
TITLES = _READ | {"cpp": "C++"}
#: How both files of a model in C++ start.
CPP_MARK = "/* Written by Lamella"
_START_BYTES = 2**16
_UNKNOWN = "it is not a Lamella model file, nor one of " + ", ".join([*_READ.values()][1:])
_NNABLA_ENTRIES = ("nnp_version.txt", ".nntxt", ".prototxt", ".protobuf")
# Protobuf text: comments, and then a field that opens a message.
_TEXT_MESSAGE = re.compile(rb"(?:\s|#[^\n]*+)*+\w++\s*+:?\s*+[{<]")
# A ModelProto starts with field 1, its small version number, and goes on to another of its fields.
_ONNX_START = re.compile(rb"\x08[\x01-\x7f][\x12\x1a\x22\x28\x32\x3a\x42\x72]")
# In UTF-8 or UTF-16, with or without a byte order mark.
_XML_START = re.compile(rb"(?:\xef\xbb\xbf|\xff\xfe|\xfe\xff)?[\s\0]*+<")

_FROM_KERAS = 'export the model to ONNX with model.export("net.onnx", format="onnx"), and load that'
_FROM_PYTORCH = (
    'export the model to ONNX with torch.onnx.export(net.eval(), (x,), "net.onnx"), and load that'
)
_KERAS = f"it is a Keras file; open it in Keras, {_FROM_KERAS}"
_PYTORCH = f"it is a PyTorch file; open it in PyTorch, {_FROM_PYTORCH}"
_TENSORFLOW = (
    "it is a TensorFlow {}; convert it to ONNX with `python -m tf2onnx.convert --{} --output "
    "net.onnx`, and load that"
)
_SAVED_MODEL = _TENSORFLOW.format("SavedModel", "saved-model FOLDER")
_WEIGHTS_ALONE = (
    "it is {}, with arrays and no network; put them into the net in its own framework, export "
    "that to ONNX, and load the export"
)
_LENGTH = rb"[\x80-\xff]{0,4}[\0-\x7f]"
#: How the files start that people take for one that is read. The first match counts.
_ADVICE = {
    rb"\x89HDF.*(?:keras_version|model_weights|layer_names)": _KERAS,
    rb"\x89HDF": f"it is an HDF5 file; if it holds a model or weights of Keras, {_FROM_KERAS}",
    rb"\x80.\x8a\x0a\x6c\xfc\x9c\x46": _PYTORCH,
    rb"\x80[\x02-\x05]": (
        "it is a pickle, which is never opened as it can run any code; open it in the framework "
        "that made it, such as PyTorch, export the model to ONNX, and load that"
    ),
    rb"....TFL3": _TENSORFLOW.format("Lite model", "tflite FILE"),
    rb"....ORTM": "it is in onnxruntime's own format; load the ONNX file that it was made from",
    # Where ONNX has the name of its producer, these two have a message.
    rb"\x08\x01\x12" + _LENGTH + rb"\x0a.*(?:serve|train|Placeholder)": _SAVED_MODEL,
    rb"\x08.\x12" + _LENGTH + rb"\x0a": (
        "it is a Core ML model; export the net that it was made from to ONNX, and load that"
    ),
    rb"(?:\x0a" + _LENGTH + rb"\x0a|node \{).*Placeholder": _TENSORFLOW.format(
        "graph", "graphdef FILE --inputs NAME:0 --outputs NAME:0"
    ),
    re.escape(CPP_MARK.encode()): (
        "it is a model in C++, which can only be compiled; load the .lamella file that it came from"
    ),
    rb"\x93NUMPY": _WEIGHTS_ALONE.format("a NumPy file"),
    rb"root\0": "it is a ROOT file; TMVA keeps a trained net in DATASET/weights/*.weights.xml",
    rb"\s*#GEN -\*-": (
        "it is a TMVA weight file in the text format of TMVA 3, and only the XML of later "
        "releases is read; use the .weights.xml beside it, or train the net again"
    ),
    rb"version https://git-lfs": "it is a Git LFS pointer; fetch the file with `git lfs pull`",
    rb"BZh\d|\xfd7zXZ|\x28\xb5\x2f\xfd|.{257}ustar": "it is packed or compressed; unpack it first",
}
#: The same, by how the name of an entry ends in a zip.
_ZIP_ADVICE = {
    "data.pkl": _PYTORCH,
    "archive_format": _PYTORCH,
    "model.weights.h5": _KERAS,
    "saved_model.pb": _SAVED_MODEL,
    ".npy": _WEIGHTS_ALONE.format("a NumPy file"),
    **dict.fromkeys((".onnx", ".xml", ".lamella", ".prototext"), "it is a zip; unpack it first"),
}


def check_is_no_folder(path: Path) -> None:
    """Some frameworks save a model as a folder."""
    for name, advice in _ZIP_ADVICE.items():
        if (path / name).is_file():
            raise FormatError(advice)


def format_of(stream: BinaryIO) -> str:
    """The name of the package that reads this file. The stream is left at its start."""
    try:
        unpacked = limits.gunzipped(stream)
        name = _format_of(unpacked)
    finally:
        stream.seek(0)
    if name == "native" and unpacked is not stream:
        raise FormatError("it is a Lamella or safetensors file that was gzipped; unpack it first")
    return name


def _format_of(stream: BinaryIO) -> str:
    start = stream.read(_START_BYTES)
    if not start:
        raise FormatError("it is empty")
    # safetensors starts with the 64-bit length of its JSON, whose low bytes can look like anything.
    if start[4:9] == b"\0\0\0\0{":
        return "native"
    if start.startswith(b"PK\3\4"):
        return _zip_format(stream)
    for pattern, advice in _ADVICE.items():
        if re.match(pattern, start, re.DOTALL):
            raise FormatError(advice)
    if _ONNX_START.match(start):
        return "onnx"
    if _XML_START.match(start):
        return "tmva"
    if _TEXT_MESSAGE.match(start.removeprefix(b"\xef\xbb\xbf")):
        return "lbann"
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
    for ending, advice in _ZIP_ADVICE.items():
        if any(name.endswith(ending) for name in names):
            raise FormatError(advice)
    raise FormatError(_UNKNOWN)
