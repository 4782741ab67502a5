"""Steps that are no fixed number of seconds: months, and the days that an exchange is open.

All times are seconds since 1970. A week is NumPy's mask from Monday on, as in "1111100".
"""

import numpy as np

from lamella.core.dtypes import Buffer

DAY = 86_400
#: So many days may be missing in a row, as at the Chinese New Year.
_LONGEST_HOLIDAY = 6
#: A shorter series may lack a day of the week by chance.
_FEWEST_DAYS = 21
#: How far a monthly date may move within its month, to avoid a weekend and a holiday.
_MOVE = 4 * DAY
_MONDAY_TO_FRIDAY = "1111100"


def week_of(times: Buffer) -> str | None:
    """Of a daily series that leaves out one or two days of every week."""
    if times[-1] - times[0] < _FEWEST_DAYS * DAY:
        return None
    counts = np.bincount((_days(times).astype(np.int64) + 3) % 7, minlength=7)
    used = counts > counts.max() / 10
    return "".join(map(str, used.astype(int))) if used.sum() in (5, 6) else None


def follow_in_week(times: Buffer, week: str) -> Buffer:
    """For each but the first, whether no more than a weekend and a holiday came before it."""
    days = _days(times)
    missed = np.busday_count(days[:-1] + 1, days[1:], week)
    return np.asarray((np.diff(times) > DAY / 2) & (missed <= _LONGEST_HOLIDAY))


def days_later(last: Buffer, count: Buffer, week: str) -> Buffer:
    later = np.busday_offset(_days(last), count, "backward", week)
    return np.asarray(_seconds(later) + last % DAY)


def months_later(every: Buffer, last: Buffer, months: Buffer) -> Buffer | None:
    """None unless `every` time is about as far from the start of its month, or from the end."""
    # From the middle, so that the eve of a month, as UTC may have it, counts from its start.
    middles = [every + 15 * DAY, every]
    offsets = [every - _month(middle, 0) for middle in middles] + [every - _month(every, 1)]
    best = int(np.argmin([np.ptp(each) for each in offsets]))
    spread = np.ptp(offsets[best])
    if spread > _MOVE or (spread and len(every) > 3 and not np.ptp(np.diff(every))):
        return None
    start = _month(last + 15 * DAY * (best == 0), months + (best == 2))
    if spread < DAY:
        return np.asarray(start + offsets[best][-1])
    values, counts = np.unique(offsets[best], return_counts=True)
    usual = values[counts.argmax()]
    later = start + usual
    if np.is_busday(_days(every), _MONDAY_TO_FRIDAY).all():
        forward = usual < values.mean()
        day = np.busday_offset(_days(later), 0, "forward" if forward else "backward")
        later = _seconds(day) + later % DAY
    return np.asarray(later)


def _month(times: Buffer, later: Buffer | int) -> Buffer:
    return _seconds(_days(times).astype("M8[M]") + later)


def _days(times: Buffer) -> Buffer:
    return (times // DAY).astype(np.int64).astype("M8[D]")


def _seconds(dates: Buffer) -> Buffer:
    return dates.astype("M8[s]").astype(np.int64)
