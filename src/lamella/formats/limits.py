"""What a stranger's model file may ask for; docs/formats/limits.md states the same numbers."""

import io
import json
import math
import os
import re
from collections.abc import Iterable
from pathlib import Path, PureWindowsPath
from typing import Any, BinaryIO

from lamella.core.errors import FormatError
from lamella.core.paths import file_errors

#: The bytes of a file, or of all that is unpacked from an archive.
MAX_BYTES = 2**32
#: The bytes of a description in text, which takes many times its size once parsed.
MAX_TEXT_BYTES = 2**28
#: The elements of one weight, or of one sample's value at any layer.
MAX_ELEMENTS = 2**30
#: The weights that a file may ask for without holding their values.
MAX_UNSTORED_WEIGHTS = 2**28
MAX_AXES = 8
MAX_LAYERS = 10_000
MAX_NESTING = 64
#: The blocks of protobuf text, or the lists and objects of JSON. A tiny zip can hold millions.
MAX_BLOCKS = 50 * MAX_LAYERS
MAX_ENTRIES = 10_000
#: An archive may unpack to this many times its size, or to `ALWAYS_UNPACKED` if that is more.
MAX_RATIO = 100
ALWAYS_UNPACKED = 2**24

_JSON_STRING = re.compile(r'"(?:[^"\\]++|\\.)*+"?', re.DOTALL)
_JSON_BRACKET = re.compile(r"[\[\]{}]")


def check_count(what: str, count: int, limit: int) -> None:
    """`what` is a plural: "layers"."""
    if count > limit:
        raise FormatError(f"it has {count:,} {what}, and the limit is {limit:,}")


def check_shape(what: str, shape: Iterable[int | None]) -> None:
    """Refuses a shape before its memory is touched. None is a free length."""
    extents = tuple(shape)
    check_count(f"axes in {what}", len(extents), MAX_AXES)
    fixed = [int(extent) for extent in extents if extent is not None]
    if any(extent < 0 for extent in fixed):
        raise FormatError(f"{what} has a negative size in its shape {extents}")
    # An empty axis must not excuse an absurd one beside it.
    if math.prod(max(extent, 1) for extent in fixed) > MAX_ELEMENTS:
        raise FormatError(f"{what} has shape {extents}, and the limit is {MAX_ELEMENTS:,} elements")


def check_nesting(depth: int) -> None:
    if depth > MAX_NESTING:
        raise FormatError(f"it is nested more than {MAX_NESTING} levels deep")


def size_of(stream: BinaryIO) -> int:
    """The length of a stream, which is left at its start."""
    size = stream.seek(0, io.SEEK_END)
    stream.seek(0)
    return size


def read_whole(path: Path, limit: int = MAX_BYTES) -> bytes:
    with file_errors("read", path), path.open("rb") as stream:
        size = size_of(stream)
        check_count("bytes", size, limit)
        return stream.read(size)


def gunzipped(stream: BinaryIO) -> BinaryIO:
    """What a gzip file holds, within the limits. Any other stream is given back, at its start."""
    start, size = stream.read(10), size_of(stream)
    # A Lamella file can start in the same way, but then has zeros and the brace of its header.
    if not start.startswith(b"\x1f\x8b\x08") or start[4:] == b'\0\0\0\0{"':
        return stream
    import gzip
    import zlib

    content, most = io.BytesIO(), allowance(size)
    try:
        with gzip.GzipFile(fileobj=stream, mode="rb") as packed:
            while content.tell() <= most and (piece := packed.read(2**20)):
                content.write(piece)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise FormatError(f"it is a truncated or damaged gzip file ({error})") from None
    if content.tell() > most:
        raise FormatError(
            f"it unpacks to more than the {most:,} bytes that a gzip file of this size may; "
            "if you trust it, unpack it first"
        )
    content.seek(0)
    return content


def read_model(path: Path, limit: int = MAX_BYTES) -> bytes:
    """The content of a model's main file, which may be gzipped."""
    content = gunzipped(io.BytesIO(read_whole(path, limit))).read()
    check_count("bytes", len(content), limit)
    return content


def allowance(packed_bytes: int) -> int:
    return min(MAX_BYTES, max(ALWAYS_UNPACKED, MAX_RATIO * packed_bytes))


def as_text(what: str, content: bytes) -> str:
    check_count(f"bytes of text in {what}", len(content), MAX_TEXT_BYTES)
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise FormatError(f"{what} is not UTF-8 text, at byte {error.start}") from None


def parse_json(what: str, content: bytes) -> Any:
    text, depth = as_text(what, content), 0
    bare = _JSON_STRING.sub("", text)
    check_count(f"lists and objects in {what}", bare.count("[") + bare.count("{"), MAX_BLOCKS)
    for bracket in _JSON_BRACKET.finditer(bare):
        depth += 1 if bracket[0] in "[{" else -1
        check_nesting(depth)
    try:
        return json.loads(text)
    except ValueError as error:
        raise FormatError(f"{what} is truncated or is not JSON: {error}") from None


def side_file(folder: Path, name: str) -> Path:
    """The file that a model calls `name`: a plain file inside `folder`, links followed."""
    _check_relative(name)
    root = Path(os.path.realpath(folder))
    path = Path(os.path.realpath(root / name))
    if not path.is_relative_to(root):
        raise FormatError(f"it names {name!r}, a link that leaves the folder {folder}")
    if not os.path.isfile(path):  # noqa: PTH113 (Path.is_file raises on a name that is too long)
        raise FormatError(f"it needs the file {name!r}, which is not in {folder}")
    return path


class Archive:
    """A zip file whose entries are read into memory, within the limits. None goes to disk."""

    def __init__(self, stream: BinaryIO) -> None:
        import zipfile  # With its codecs, it would be a large part of `import lamella`.

        size = size_of(stream)
        check_count("bytes", size, MAX_BYTES)
        self._allowance = allowance(size)
        try:
            self._zip = zipfile.ZipFile(stream)
        except Exception as error:  # On damaged files, zipfile raises far more than BadZipFile.
            raise FormatError(f"it is a truncated or damaged zip file ({error})") from None
        entries = self._zip.infolist()
        check_count("entries", len(entries), MAX_ENTRIES)
        for entry in entries:
            _check_relative(entry.filename)
            # zipfile unpacks the other methods with no bound on what one step may give.
            if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise FormatError(f"{entry.filename!r} is neither stored nor deflated")
        self.names = [entry.filename for entry in entries if not entry.is_dir()]
        if len(set(self.names)) != len(self.names):
            raise FormatError("two of its entries have the same name")

    def read(self, name: str) -> bytes:
        if name not in self.names:
            raise FormatError(f"it has no {name}")
        size = self._zip.getinfo(name).file_size
        if size > self._allowance:
            raise FormatError(
                f"{name} would unpack to {size:,} bytes, beyond the {self._allowance:,} that a "
                "zip file of this size may; if you trust it, pack it again without compression"
            )
        self._allowance -= size
        try:
            with self._zip.open(name) as entry:
                content = entry.read(size + 1)  # A bound that holds even if `size` is a lie.
        except Exception as error:
            raise FormatError(f"{name} is truncated or damaged ({error})") from None
        if len(content) != size:
            raise FormatError(f"{name} is truncated: it has {len(content):,} of {size:,} bytes")
        return content


def _check_relative(name: str) -> None:
    path = PureWindowsPath(name)  # It takes both kinds of slash, and knows drives.
    if not name or "\0" in name or path.anchor or ".." in path.parts:
        raise FormatError(f"it names the path {name!r}, which leaves its folder")
