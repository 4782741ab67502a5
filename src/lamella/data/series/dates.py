"""The spellings of dates that only a whole column of times can settle."""

import re
from collections.abc import Sequence

import numpy as np

from lamella.core.dtypes import Buffer
from lamella.data import numerals
from lamella.data.table import pyarrow

_MONTH = re.compile(r"\d{4}-\d\d")
_YEAR_LAST = re.compile(r"(\d\d?)([-./])(\d\d?)\2(\d{4})(?:[ T](\d\d?)(:.*))?")


def is_a_date(text: str) -> bool:
    return bool(_MONTH.fullmatch(text) or _YEAR_LAST.fullmatch(text))


def parsed(texts: Sequence[str]) -> Buffer | None:
    """Seconds since 1970, or None if any is no date.

    Where 1/2/2024 can be read both ways in all rows, the reading with the more even steps holds.
    """
    if (plain := _seconds(texts)) is not None:
        return plain
    readings = (_seconds([_plain(text, first) for text in texts]) for first in (True, False))
    return min((each for each in readings if each is not None), key=_unevenness, default=None)


def _plain(text: str, day_first: bool) -> str:
    if found := _YEAR_LAST.fullmatch(text):
        first, mark, second, year, hour, rest = found.groups()
        day, month = (first, second) if day_first or mark == "." else (second, first)
        return f"{year}-{month:0>2}-{day:0>2}" + (f" {hour:0>2}{rest}" if hour else "")
    return f"{text}-01" if _MONTH.fullmatch(text) else text


def _seconds(texts: Sequence[str]) -> Buffer | None:
    return numerals.dates(pyarrow().array(texts, pyarrow().string()))


def _unevenness(seconds: Buffer) -> tuple[float, float]:
    """The spread of the steps in units of their mean, and then that mean."""
    steps = np.diff(seconds[~np.isnan(seconds)])
    mean = float(abs(steps).mean()) if len(steps) else 0
    return (float(steps.std()) / mean, mean) if mean else (0, 0)
