"""From the bytes of a file to its lines."""

import io
import math
from collections.abc import Generator
from pathlib import Path

from lamella.core.extras import require
from lamella.core.paths import unreadable
from lamella.data.readers.table import unzipped

#: A line's number, counted from 1, and its text.
Line = tuple[int, str]

_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]
_SAMPLE_BYTES = 2**12


def encoding_of(sample: bytes) -> str | None:
    # Numbers and symbols are no prose. Judged as such, "η,φ" in UTF-8 is taken for cp1252, so only
    # one character is judged, and a byte-order mark or else the first encoding that fits wins.
    matches = require("charset_normalizer", "tables", "reading CSV").from_bytes(
        sample, steps=1, chunk_size=1, threshold=math.inf, cp_isolation=_ENCODINGS
    )
    return str(matches.best().encoding) if matches else None


def file_encoding(path: Path) -> str:
    """ASCII is the same in all that it could be, so the sample is the first piece that is not."""
    with unzipped(path) as stream:
        while (sample := bytearray(stream.read(_SAMPLE_BYTES))) and sample.isascii():
            pass
        while not sample[-1:].isascii() and (more := stream.read(4)):  # It may cut a character.
            sample += more
    if (encoding := encoding_of(bytes(sample))) is None:
        raise unreadable(path, "it is not UTF-8, UTF-16 or Windows-1252 text; save it as UTF-8")
    return encoding


def lines(path: Path, encoding: str) -> Generator[Line]:
    number = 0
    with unzipped(path) as stream, io.TextIOWrapper(stream, encoding) as decoded:
        try:
            for number, text in enumerate(decoded, start=1):
                # Files that were joined end to end have byte-order marks in the middle.
                yield number, text.strip("\n\ufeff")
        except UnicodeDecodeError as error:
            number += 1 + error.object[: error.start].count(b"\n")
            raise unreadable(
                path,
                f"line {number} has {error.object[error.start : error.end]!r}, which is not "
                f"{encoding} as the lines above are; save all of the file as UTF-8",
            ) from None
