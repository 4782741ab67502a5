"""Numbers as they are spelt in text tables."""

import re
from collections.abc import Sequence
from typing import Any

from lamella.core.dtypes import Buffer
from lamella.data.readers.arrow import pyarrow
from lamella.data.readers.table import MISSING, NUMBER

_MINUS = "\u2212"
_SPACES = "' \xa0\u202f"
_DECIMAL_COMMA = re.compile(r"[+-]?\d*,\d+(e[+-]?\d+)?", re.IGNORECASE)
#: Either a fraction, or thousands.
_AMBIGUOUS = re.compile(r"[+-]?[1-9]\d{0,2}[,.]\d{3}")
#: Thousands that cannot be taken for a fraction, by whether the decimal mark is a comma.
_GROUPED = {
    comma: rf"^[+-]?\d{{1,3}}(([{group}]\d{{3}})+[{mark}]\d+|([{_SPACES}]\d{{3}})+([{mark}]\d+)?)$"
    for comma, group, mark in ((True, ".", ","), (False, ",", "."))
}
_SPELLINGS = ((_MINUS, "-"), (r"(\d\.?)d([+-]?\d)", r"\1e\2"), ("^true$", "1"), ("^false$", "0"))


def is_number(cell: str) -> bool:
    """With either decimal mark."""
    return _fits(cell, True) or _fits(cell, False)


def _fits(cell: str, comma: bool) -> bool:
    cell = cell.replace(_MINUS, "-")
    plain = _DECIMAL_COMMA.fullmatch(cell) if comma else NUMBER.fullmatch(cell)
    return bool(plain or re.match(_GROUPED[comma], cell))


def has_decimal_commas(cells: Sequence[str], semicolons: bool) -> bool:
    """Where commas could as well group thousands, only semicolons speak for decimals."""
    commas = [cell for cell in cells if "," in cell and _fits(cell, True)]
    points = [cell for cell in cells if "." in cell and _fits(cell, False)]
    sure_commas, sure_points = (
        sum(not _AMBIGUOUS.fullmatch(cell) for cell in found) for found in (commas, points)
    )
    if sure_commas or sure_points:
        return sure_commas > sure_points
    return semicolons and len(commas) >= len(points)


def numbers(cells: Any, comma: bool) -> Buffer | None:
    """From Arrow's text: integers or floats, NaN where one is missing. None if any is no number."""
    if (values := _cast(cells, comma)) is not None:
        return values
    arrow, compute = pyarrow(), pyarrow(".compute")
    cells = compute.utf8_lower(compute.utf8_trim_whitespace(cells))
    for pattern, plain in _SPELLINGS:
        cells = compute.replace_substring_regex(cells, pattern, plain)
    ungrouped = compute.replace_substring_regex(cells, f"[{'.' if comma else ','}{_SPACES}]", "")
    cells = compute.if_else(compute.match_substring_regex(cells, _GROUPED[comma]), ungrouped, cells)
    return _cast(compute.if_else(compute.is_in(cells, arrow.array(MISSING)), None, cells), comma)


def _cast(cells: Any, comma: bool) -> Buffer | None:
    arrow, compute = pyarrow(), pyarrow(".compute")
    if comma:
        if compute.any(compute.match_substring(cells, ".")).as_py():
            return None
        cells = compute.replace_substring(cells, ",", ".")
    for kind in (arrow.int64(), arrow.float64()):
        try:
            cells[:16].cast(kind)  # Failing is slow in proportion to the length.
            values: Buffer = cells.cast(kind).to_numpy(zero_copy_only=False)
        except arrow.ArrowInvalid:
            continue
        return values
    return None
