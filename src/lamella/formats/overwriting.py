"""A model takes the place of a model of its own format, and of that model's side files alone."""

import mmap
import re
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import BinaryIO

from lamella.core.errors import ArgumentError, FormatError
from lamella.core.overwriting import check_replaceable, has_content, starting_with
from lamella.core.paths import file_errors
from lamella.formats.limits import size_of
from lamella.formats.recognising import CPP_MARK, TITLES, format_of

#: What sets a model apart from other safetensors, protobuf, XML and prototext files.
_SIGNS = {
    "native": rb'\A.{8}\{"__metadata__":\{"lamella":',
    "onnx": rb"\A",
    "tmva": rb"<MethodSetup\s+Method=.DL::",
    "lbann": rb"(?m)^[ \t]*model\s*:?\s*[{<]",
}
_is_our_cpp = starting_with(CPP_MARK.encode())
_LBANN_EXPERIMENT = rb"(?m)^(trainer|optimizer|data_reader)\s*:?\s*[{<]"


def check_main_file(path: Path, name: str) -> None:
    if name == "cpp":  # The header too, so that a refusal comes before any work.
        for each in (path, path.with_suffix(".h")):
            check_replaceable(each, "a model that Lamella wrote as C++", _is_our_cpp)
        return
    check_replaceable(path, f"a model in {TITLES[name]}'s format", partial(_is_model, name))
    if name in ("native", "lbann") and has_content(path):
        with file_errors("read", path), path.open("rb") as stream:
            if name == "native" and _is_checkpoint(stream):
                lost = "the run that this checkpoint holds"
            elif name == "lbann" and _holds(stream, _LBANN_EXPERIMENT):
                lost = "the trainer, optimizer or data reader that it holds beside a model"
            else:
                return
        raise ArgumentError(f"writing to {path} would destroy {lost}; choose another name")


def check_side_files(path: Path, contents: Mapping[Path, bytes]) -> None:
    """Their names are not the user's choice, and another model may have taken them."""
    for side, content in contents.items():
        if side != path:
            kind = f"a part of the model in {path.name}"
            check_replaceable(side, kind, partial(_may_go, path, side, content))
            # Of two dumps of the same weights, LBANN's reader takes the binary one.
            if side.suffix == ".txt" and has_content(binary := side.with_suffix(".bin")):
                raise ArgumentError(
                    f"{binary} would be read in place of {side.name}; choose another folder, or "
                    "delete the binary dumps"
                )


def _is_model(name: str, stream: BinaryIO) -> bool:
    try:
        return format_of(stream) == name and _holds(stream, _SIGNS[name])
    except FormatError:
        return False


def _is_checkpoint(stream: BinaryIO) -> bool:
    size, length = size_of(stream), int.from_bytes(stream.read(8), "little")
    # Within the graph's text, every quote has a backslash before it.
    return b'".run":{' in stream.read(min(length, size))


def _may_go(main: Path, side: Path, content: bytes, stream: BinaryIO) -> bool:
    if stream.read(len(content) + 1) == content:
        return True
    if side.suffix == ".h":
        stream.seek(0)
        return _is_our_cpp(stream)
    if not has_content(main):
        return False
    with main.open("rb") as old:
        if side.suffix == ".data":
            return _holds(old, rb"location\x12..?" + re.escape(side.name.encode()))
        # LBANN's dumps are named after their weights, unless the file has the values itself.
        named = _holds(old, re.escape(f'name: "{side.stem}"'.encode()))
        return named and not _holds(old, b"value_initializer")


def _holds(stream: BinaryIO, pattern: bytes) -> bool:
    with mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return bool(re.search(pattern, content, re.DOTALL))
