"""Numbers and dates as they are spelt in text tables."""

import math
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any, Literal

import numpy as np

from lamella.core import frames
from lamella.core.dtypes import Buffer
from lamella.data.table import MISSING, NUMBER, pyarrow

Kind = Literal["number", "date", "truth", "missing", "text"]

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
_DATE = r"^\d{4}[-/]\d\d[-/]\d\d([T ]\d\d(:\d\d(:\d\d([.,]\d+)?)?)? ?(Z|UTC|[+-]\d\d(:?\d\d)?)?)?$"
_DATE_SPELLINGS = (("/", "-"), (r"[.,](\d{1,6})\d*", r".\1"), ("UTC", "Z"), (" ([Z+-])", r"\1"))
_DECIMAL = re.compile(r"(-?)0*(\d+?)(?:[.,](\d*?)0*)?")


def kind_of(cell: str) -> Kind:
    """A number may have either decimal mark."""
    if NUMBER.fullmatch(cell) or _fits(cell, True) or _fits(cell, False):
        return "number"
    if (lower := cell.lower()) in MISSING:
        return "missing"
    return "truth" if lower in ("true", "false") else "date" if re.match(_DATE, cell) else "text"


def value_of(cell: str) -> float:
    """Roughly, for a look at the first lines. NaN if it has none."""
    try:
        return float(cell.replace(",", "."))
    except ValueError:
        return math.nan


def padded_pair(spellings: Iterable[str]) -> tuple[str, str] | None:
    """Two that differ only in leading or trailing zeros: 1 and 01, or 1.1 and 1.10, but not 1.0."""
    seen: dict[tuple[str, ...], str] = {}
    for text in spellings:
        if match := _DECIMAL.fullmatch(text):
            other = seen.setdefault(match.groups(""), text)
            if len({re.sub(r"\.0*$", "", each.replace(",", ".")) for each in (text, other)}) > 1:
                return other, text
    return None


def _fits(cell: str, comma: bool) -> bool:
    cell = cell.replace(_MINUS, "-")
    plain = _DECIMAL_COMMA.fullmatch(cell) if comma else NUMBER.fullmatch(cell)
    return bool(plain or re.match(_GROUPED[comma], cell))


def has_decimal_commas(cells: Sequence[str], semicolons: bool) -> bool | None:
    """Where commas could as well group thousands, only semicolons speak for decimals.

    None if no number has a mark.
    """
    commas = [cell for cell in cells if "," in cell and _fits(cell, True)]
    found = (cell for cell in cells if "." in cell and _fits(cell, False))
    if not commas:
        return False if any(found) else None
    points = list(found)
    sure_commas, sure_points = (
        sum(not _AMBIGUOUS.fullmatch(cell) for cell in each) for each in (commas, points)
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
    fraction = "." in (cells[0].as_py() or "")
    for kind in (arrow.float64(),) if fraction else (arrow.int64(), arrow.float64()):
        try:
            cells[:16].cast(kind)  # Failing is slow in proportion to the length.
            values: Buffer = cells.cast(kind).to_numpy(zero_copy_only=False)
        except arrow.ArrowInvalid:
            continue
        if values.dtype.kind == "f" and values.max() >= 2**63:
            with suppress(arrow.ArrowInvalid):
                values = cells.cast(arrow.uint64()).to_numpy(zero_copy_only=False)
        return values
    return None


def dates(cells: Any) -> Buffer | None:
    """From Arrow's text: seconds since 1970, NaN where one is missing. None if any is no date."""
    arrow, compute = pyarrow(), pyarrow(".compute")
    cells = compute.utf8_trim_whitespace(cells)
    missing = compute.is_in(compute.utf8_lower(cells), arrow.array(MISSING))
    cells = compute.if_else(missing, None, cells)
    if compute.all(compute.match_substring_regex(cells, _DATE)).as_py() is False:
        return None
    for pattern, plain in _DATE_SPELLINGS:
        cells = compute.replace_substring_regex(cells, pattern, plain)
    # Either all name their time zone, or none does and they count as UTC.
    for kind in (arrow.timestamp("us"), arrow.timestamp("us", "UTC")):
        with suppress(arrow.ArrowInvalid):
            cells[:16].cast(kind)
            return frames.seconds(cells.cast(kind).to_numpy(zero_copy_only=False))
    return None


def seconds(text: str) -> float | None:
    """Those since 1970, of a date in a formula. A month or a year stands for its beginning."""
    if re.fullmatch(r"\d{4}(-\d\d)?", text):
        text = f"{text}-01-01"[:10]
    values = dates(pyarrow().array([text]))
    return None if values is None or np.isnan(values[0]) else float(values[0])
