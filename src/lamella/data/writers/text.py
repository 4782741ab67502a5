"""CSV and TSV files."""

import csv
import math
import os
import re
from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from lamella.core.array_files import distinct
from lamella.core.atomic import replacing
from lamella.core.notices import printable
from lamella.core.overwriting import PREDICTIONS, Destination, has_content, inspecting
from lamella.data.table import NUMBER
from lamella.data.writers import Block, arrays_of

_KIND = "a text table"
# Readers find the delimiter by themselves, skip comments, and strip cells.
_NEEDS_QUOTES = re.compile(r'[",;|\t\r\n]|^[#%\s]|\s$|^$')
_STEERS_A_TERMINAL = re.compile(r"[\0-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
# Text has no room for a mark, so that of predictions is in the nanoseconds of the file's time,
# from which any edit removes it.
_MILLISECOND, _MARK = 10**6, 271_900


def write(destination: Destination, empty: Block, blocks: Iterator[Block], delimiter: str) -> None:
    path, names = destination.path, set(_header(empty))
    if has_content(path) and not destination.overwrite:
        with inspecting(path, _KIND), path.open(encoding="utf-8-sig", newline="") as old:
            header = next(csv.reader(old, delimiter=delimiter)) or ["the text"]
            marked = set(header) == names and path.stat().st_mtime_ns % _MILLISECOND == _MARK
        destination.check_table(dict.fromkeys(header, PREDICTIONS if marked else None), names)
    with replacing(path) as stream:
        for text in lines(empty, blocks, delimiter, in_file=True):
            stream.write(text.encode())
        if destination.mark == PREDICTIONS:
            stream.flush()
            with suppress(OSError):  # Without the mark, the file is only harder to replace.
                written = os.fstat(stream.fileno()).st_mtime_ns
                os.utime(stream.name, ns=(written, written + (_MARK - written) % _MILLISECOND))


def lines(
    empty: Block, blocks: Iterator[Block], delimiter: str, *, in_file: bool = False
) -> Iterator[str]:
    """A block's lines at a time. The header comes with the first, so a failure leaves none."""
    names = _header(empty)
    alone = len(names) == 1
    # A line of bare numbers would be read back as a row.
    numbers = in_file and all(map(NUMBER.fullmatch, names))
    header = delimiter.join(f'"{name}"' if numbers else _quoted(name, alone) for name in names)
    header += "\n"
    for block in blocks:
        columns = []
        for values in arrays_of(block, _KIND).values():
            for column in values.reshape(len(values), math.prod(values.shape[1:])).T:
                # NumPy prints the fewest digits that read back as the same bits.
                texts = column.astype(str).tolist()
                if values.dtype.kind == "U":
                    columns.append([_quoted(_no_formula(text), alone) for text in texts])
                else:
                    columns.append([text.removesuffix(".0") for text in texts])
        yield header + "".join(delimiter.join(row) + "\n" for row in zip(*columns, strict=True))
        header = ""


def for_the_terminal(text: str) -> str:
    return _STEERS_A_TERMINAL.sub(lambda found: printable(found[0]), text)


def _header(block: Block) -> list[str]:
    names = [
        "_".join([name, *map(str, cell)]) if math.prod(values.shape[1:]) > 1 else name
        for name, values in arrays_of(block, _KIND).items()
        for cell in np.ndindex(values.shape[1:])
    ]
    return distinct(list(map(_no_formula, names)))


def _no_formula(text: str) -> str:
    """A cell that no spreadsheet takes for a formula."""
    plain_number = NUMBER.fullmatch(text) and text[-1].isdigit()
    formula = text.lstrip().startswith(("=", "+", "-", "@")) and not plain_number
    return f"'{text}" if formula else text


def _quoted(text: str, alone: bool) -> str:
    """In a table of one column, a space would pass for the delimiter."""
    if _NEEDS_QUOTES.search(text) or (alone and " " in text):
        return '"' + text.replace('"', '""') + '"'
    return text
