"""Names, strings and bytes as C source. All of it is ASCII, whatever it was made from."""

import re
import textwrap
from collections.abc import Iterable

import numpy as np

WIDTH = 100
_LONGEST_NAME = 60
_BYTES_IN_A_LINE, _LINES_AT_ONCE = 256, 2**12
#: Each byte in a string literal, filled up with zeros. Three digits, so that no digit can join.
_ESCAPES = np.array(
    [bytes([n]) if 32 <= n < 127 and chr(n) not in '"\\?' else b"\\%03o" % n for n in range(256)],
    "S4",
)
# What ends a string or a line, starts an escape, or completes a trigraph, "/*" or "*/".
_UNSAFE = re.compile(rb'[^ -~]|["\\]|(?<=\?)\?|(?<=/)\*|(?<=\*)/')


class Names:
    """Hands out identifiers that differ even in capitals, which the macros have."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self._taken = {name.upper() for name in taken}

    def new(self, name: str, endings: Iterable[str] = ()) -> str:
        """The name with each of the `endings` is taken too."""
        endings, free, count = ["", *endings], name, 1
        while any(f"{free}{ending}".upper() in self._taken for ending in endings):
            count += 1
            free = f"{name}_{count}"
        self._taken.update(f"{free}{ending}".upper() for ending in endings)
        return free


def word(text: str) -> str:
    """A part of an identifier. A letter beyond ASCII is spelt by its number, as in `u3bc`."""
    spelt = "".join(f"u{ord(c):x}" if c.isalnum() and not c.isascii() else c for c in text)
    return "_".join(re.findall("[A-Za-z0-9]+", spelt))


def short_word(text: str) -> str:
    return word(text)[:_LONGEST_NAME].rstrip("_")


def quoted(text: object) -> str:
    """A string literal in UTF-8, which is as safe inside a comment."""

    def escaped(found: re.Match[bytes]) -> bytes:
        return b"\\" + found[0] if found[0] in b'"\\?' else b"\\%03o" % found[0][0]

    return f'"{_UNSAFE.sub(escaped, str(text).encode(errors="backslashreplace")).decode()}"'


def comment(*paragraphs: str) -> str:
    """A user's text must be `quoted`. A paragraph that starts with a space keeps its lines."""
    blocks = [
        text.splitlines()
        if text.startswith(" ")
        else textwrap.wrap(text, WIDTH - 6, break_long_words=False, break_on_hyphens=False)
        for text in paragraphs
    ]
    first, *others = [line for block in blocks for line in (*block, "")][:-1]
    return "\n".join([f"/* {first}", *(f" * {line}".rstrip() for line in others)]) + " */"


def bytes_literal(content: bytes) -> bytes:
    """Compilers read a string many times faster than a list of numbers, and in less memory."""
    values, lines = np.frombuffer(content, np.uint8), []
    for start in range(0, len(values), _BYTES_IN_A_LINE * _LINES_AT_ONCE):
        padded = _ESCAPES[values[start : start + _BYTES_IN_A_LINE * _LINES_AT_ONCE]].tobytes()
        starts = range(0, len(padded), 4 * _BYTES_IN_A_LINE)
        lines += [padded[at : at + 4 * _BYTES_IN_A_LINE].replace(b"\0", b"") for at in starts]
    return b'"' + b'"\n"'.join(lines) + b'"'
