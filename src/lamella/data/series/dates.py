"""The spellings of dates that only a whole column of times can settle."""

import re
from collections.abc import Sequence

import numpy as np

from lamella.core import frames
from lamella.core.dtypes import Buffer
from lamella.data import numerals
from lamella.data.table import pyarrow

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_NAME = rf"(?P<month>{'|'.join(_MONTHS)})[a-z]*\.?"
_YEAR = r"(?P<year>\d{4}|\d\d)"
_CLOCK = r"(?:,?[ T]+(?P<hour>\d\d?)(?P<rest>:\d\d[\d:.,]*) ?(?P<half>[ap]m)?(?P<zone>.*))?"
_OPEN_ORDER = re.compile(rf"(?P<first>\d\d?)(?P<mark>[-./])(?P<second>\d\d?)(?P=mark){_YEAR}")
_SPELLINGS = [
    re.compile(spelling + _CLOCK, re.IGNORECASE)
    for spelling in (
        r"(?P<year>\d{4})[-./](?P<month>\d\d?)[-./](?P<day>\d\d?)",
        r"(?P<year>\d{4})[-/M](?P<month>\d\d?)",
        _OPEN_ORDER.pattern,
        rf"(?P<day>\d\d?)\.?[- ]?{_NAME}[- ]?{_YEAR}",
        rf"{_NAME}[- ](?:(?P<day>\d\d?),?[- ])?(?P<year>\d{{4}})",
        r"(?P<year>\d{4})[- ]?Q(?P<quarter>[1-4])",
    )
]
_LOCAL_MIDNIGHT = re.compile(r"[ T]00:00(:00(\.0+)?)? ?[+-]\d\d(:?\d\d)?$")
#: As POSIX has it, a smaller year of two digits is in this century.
_FIRST_SHORT_YEAR = 69
#: The years in which digits such as 20240131 count as a date.
_YEARS = range(1800, 2200)


def is_a_date(text: str) -> bool:
    return any(spelling.fullmatch(text.strip()) for spelling in _SPELLINGS)


def are_midnights(texts: Sequence[str]) -> bool:
    """Whether all begin a day in a time zone that they name."""
    return all(map(_LOCAL_MIDNIGHT.search, texts))


def parsed(texts: Sequence[str]) -> Buffer | None:
    """Seconds since 1970, or None if any is no date.

    Where 1/2/2024 can be read both ways in all rows, the reading with the more even steps holds.
    Local midnights stand for their days, which in UTC may be the days before.
    """
    if are_midnights(texts):
        texts = [_LOCAL_MIDNIGHT.sub("", text) for text in texts]
    if (plain := _seconds(texts)) is not None:
        return plain
    ambiguous = any(_OPEN_ORDER.match(text.strip()) for text in texts)
    orders = ("dmy", "mdy", "ymd") if ambiguous else ("dmy",)
    readings = (_seconds([_plain(text, order) for text in texts]) for order in orders)
    return min((each for each in readings if each is not None), key=_unevenness, default=None)


def from_digits(numbers: Buffer) -> Buffer | None:
    """Seconds since 1970, if all are as 202401, 20240131, 2024013112 and so on to the second."""
    if not len(numbers) or numbers.dtype.kind not in "iuf":
        return None
    with np.errstate(invalid="ignore"):
        whole = numbers.astype(np.int64)
    pairs, odd = divmod(len(str(whole[0])) - 4, 2)
    if odd or not 1 <= pairs <= 5 or (whole != numbers).any():
        return None
    year = whole // 100**pairs
    if year.min() not in _YEARS or year.max() not in _YEARS:
        return None
    if pairs == 1 and len(whole) > 1 and not np.ptp(whole % 100):  # Steps of 100 are a count.
        return None
    return from_fields([year, *(whole // 100**n % 100 for n in reversed(range(pairs)))])


def from_fields(fields: Sequence[Buffer]) -> Buffer | None:
    """Seconds since 1970 from years and months, and maybe days, hours, minutes and seconds."""
    if any(each.dtype.kind not in "iuf" or (each % 1 != 0).any() for each in fields):
        return None
    every = [*fields, *np.array([1, 0, 0, 0])[len(fields) - 2 :]]
    year, month, day, hour, minute, second = (each.astype(np.int64) for each in every)
    months = np.asarray(12 * (year - 1970) + month - 1).astype("M8[M]")
    days = months.astype("M8[D]") + (day - 1)
    limits = ((month, 1, 12), (hour, 0, 24), (minute, 0, 59), (second, 0, 60))
    if (days.astype("M8[M]") != months).any() or any(
        np.min(values) < low or np.max(values) > high for values, low, high in limits
    ):
        return None
    return np.asarray(frames.seconds(days) + 3600 * hour + 60 * minute + second)


def _plain(text: str, order: str) -> str:
    """As ISO has it. `order` is that of the day, the month and the year, where it is open."""
    found = next(filter(None, (each.fullmatch(text.strip()) for each in _SPELLINGS)), None)
    if found is None:
        return text
    parts = found.groupdict()
    year, month, day = parts["year"], parts.get("month"), parts.get("day") or "1"
    if "mark" in parts:
        if order == "ymd" and len(year) == 2 and parts["mark"] == "-":
            year, month, day = parts["first"], parts["second"], year
        elif order == "mdy" and parts["mark"] != ".":
            month, day = parts["first"], parts["second"]
        else:
            day, month = parts["first"], parts["second"]
    if month is None:
        month = str(3 * int(parts["quarter"]) - 2)
    elif month.isalpha():
        month = str(_MONTHS.index(month.lower()) + 1)
    if len(year) <= 2:
        year = str(int(year) + (2000 if int(year) < _FIRST_SHORT_YEAR else 1900))
    date = f"{year}-{month:0>2}-{day:0>2}"
    if parts["hour"] is None:
        return date
    hour = int(parts["hour"])
    if parts["half"]:
        hour = hour % 12 + 12 * (parts["half"].lower() == "pm")
    return f"{date} {hour:02}{parts['rest']}{parts['zone']}"


def _seconds(texts: Sequence[str]) -> Buffer | None:
    return numerals.dates(pyarrow().array(texts, pyarrow().string()))


def _unevenness(seconds: Buffer) -> tuple[float, float]:
    """The spread of the steps in units of their mean, and then that mean."""
    steps = np.diff(seconds[~np.isnan(seconds)])
    mean = float(abs(steps).mean()) if len(steps) else 0
    return (float(steps.std()) / mean, mean) if mean else (0, 0)
