"""From files, data frames and arrays to series."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from lamella.core import checks, frames
from lamella.core.dtypes import Buffer
from lamella.core.errors import ArgumentError, ArgumentTypeError, ShapeError
from lamella.data import files, provenance
from lamella.data.columns import Column, Place, Sliced, rows_of
from lamella.data.derived import reshaped
from lamella.data.memory import fits
from lamella.data.provenance import File, Rows
from lamella.data.readers import objects
from lamella.data.selection import selection
from lamella.data.series import choosing, time_column
from lamella.data.series.series import Series
from lamella.data.series.settings import Name
from lamella.data.series.times import Times
from lamella.data.source_kinds import by_paths
from lamella.data.table import Content, Resources, Table


@dataclass(frozen=True)
class Wanted:
    """What is empty or None is left to the first series."""

    features: Sequence[Name]
    labels: Sequence[Name]
    #: A column, an array, or False for none.
    time: Any
    cut: str | None
    labelled: bool

    @property
    def columns(self) -> list[Name]:
        return list(dict.fromkeys([*self.features, *(self.labels if self.labelled else ())]))


def read(source: Any, wanted: Wanted, allowed: int) -> tuple[list[Series], Wanted]:
    """With all that was left open filled in. Series that do not fit in `allowed` stay on disk."""
    resources = Resources(allowed // 4)
    found: list[Series] = []
    try:
        for content, given, place in _contents(by_paths(source), resources):
            if found and np.ndim(wanted.time):
                raise ArgumentError("with several series, the time must be one of their columns")
            if isinstance(content, Table):
                wanted = wanted if found else _of_table(content, wanted)
                series = _from_table(content, given, wanted)
            else:
                series, wanted = _from_array(content, given, wanted)
            values = series.values
            if isinstance(values, Column) and fits(size := len(values) * values.row_bytes, allowed):
                values, allowed = np.asarray(values[:]), allowed - size
            found.append(replace(series, values=values, rows=replace(series.rows, **place)))
    except BaseException:
        resources.close()
        raise
    if not any(isinstance(series.values, Column) for series in found):
        resources.close()
    repeated = provenance.repeats([series.rows for series in found], [None] * len(found))
    return [series for index, series in enumerate(found) if index not in repeated], wanted


def _contents(source: Any, resources: Resources) -> Iterator[tuple[Content, Any, dict[str, Any]]]:
    """Each with the user's object, and what its `Rows` are to say of where it is from."""
    several = isinstance(source, list | tuple) and all(map(_is_a_series, source))
    if several and not source:
        raise ArgumentError("the list of series is empty")
    for index, given in enumerate(source if several else [source]):
        if files.is_path(given):
            for location in files.located(given):
                place = {"file": File(location[0]), "source": files.absolute(location)}
                yield files.read(location, resources), None, place
            continue
        given = np.asarray(given) if isinstance(given, list | tuple) else _with_its_index(given)
        yield (
            objects.adopt(given, resources),
            given,
            {"origin": f"series {index}"} if several else {},
        )


def _is_a_series(item: Any) -> bool:
    return files.is_path(item) or isinstance(item, Mapping) or bool(getattr(item, "shape", ()))


def _with_its_index(given: Any) -> Any:
    """pandas keeps the times there."""
    if not type(given).__module__.startswith("pandas") or not hasattr(given, "index"):
        return given
    frame = given.to_frame(given.name or "value") if frames.is_series(given) else given
    index = frame.index
    if hasattr(index, "to_timestamp"):
        frame = frame.set_axis(index := index.to_timestamp())
    names = [name or f"level_{n}" for n, name in enumerate(index.names)]
    if index.nlevels == 1:
        names = [index.name or "time"] * (index.name is not None or index.dtype.kind in "Mm")
    if names and not set(names) & set(frame.columns):
        frame = frame.reset_index(names=names)
    zoned = [name for name, dtype in frame.dtypes.items() if getattr(dtype, "tz", None)]
    frame = frame.copy(deep=False)
    for name in zoned:
        frame[name] = _as_days(frame[name])
    return frame


def _as_days(column: Any) -> Any:
    """pandas' local midnights stand for their days, which in UTC may be the days before."""
    if not getattr(getattr(column, "dtype", None), "tz", None):
        return column
    local = column.dt.tz_localize(None)
    return local if (local == local.dt.normalize()).all() else column


def _of_table(table: Table, wanted: Wanted) -> Wanted:
    features, labels = (list(map(str, names)) for names in (wanted.features, wanted.labels))
    time = time_column.usual_time(table, labels) if wanted.time is None else wanted.time
    time = str(time) if isinstance(time, int) and time is not False else time
    if features and labels and not wanted.labelled:  # Then it need not have the labels.
        return replace(wanted, features=features, time=False if time is None else time)
    named = time if isinstance(time, str) else None
    features, labels = choosing.columns(table, features, labels, named)
    return replace(wanted, features=features, labels=labels, time=False if time is None else time)


def _from_table(table: Table, given: Any, wanted: Wanted) -> Series:
    names = list(map(str, wanted.columns))
    applied = selection(names, False, None, wanted.cut).apply(table, missing=True)
    (values,) = applied.fields.values()
    if values.sample_shape != (len(names),):
        raise ShapeError(
            f"{table.origin}: a series has one number in each row of {names}, but these rows have "
            f"the shape {values.sample_shape}; name the features, with an index for each as in a[0]"
        )
    times, rows = None, applied.rows
    if wanted.time is not False:
        named = isinstance(wanted.time, str)
        every = time_column.time_of(table, wanted.time) if named else _given(wanted.time, rows)
        name = wanted.time if named else "time"
        times = _times(every[0][rows.array()], every[1], name, values.place)
    memory = None
    if given is not None and (own := table.find(names[0])):
        column = frames.columns_of(given).get(own) if frames.is_frame(given) else None
        memory = None if column is None else np.asarray(column)
    return Series(values, list(range(len(names))), times, rows, memory)


def _from_array(column: Column, given: Any, wanted: Wanted) -> tuple[Series, Wanted]:
    origin, time = (
        getattr(column, "origin", "the array"),
        False if wanted.time is None else wanted.time,
    )
    if len(column.sample_shape) > 1 or column.ragged or column.dtype.kind not in "biuf":
        raise ShapeError(
            f"a series is numbers of the shape (time,) or (time, columns), but {origin} holds "
            f"{column.dtype} of the shape {column.shape}; give several series as a list"
        )
    if wanted.cut is not None:
        raise ArgumentError(f"{origin} is one array with no name, so it takes no `cut`")
    width = (column.sample_shape or (1,))[0] or 1

    def number(name: Any) -> int:
        if isinstance(name, str) and not name.removeprefix("-").isdecimal():
            raise ArgumentError(f"{origin} has no column {name!r}; give its number, from 0")
        return checks.integer(f"a column of {origin}", int(name), -width, width - 1) % width

    values: Any = column if column.sample_shape else reshaped(column, (1,), origin)
    if isinstance(column, Sliced) and isinstance(column.array, np.ndarray):
        values = column.array if column.sample_shape else column.array[:, None]
    rows, times = Rows(origin, range(len(column)), entries=len(column)), None
    if np.ndim(time):
        times = _times(*_given(time, rows), "time", rows_of(origin))
    elif time is not False:
        time = number(time)
        every = values.read(rows.array(), (slice(time, time + 1),)) if values is column else None
        stamps = np.asarray(values[:, time] if every is None else every).ravel()
        times = _times(stamps, False, time, rows_of(origin))
    others = [n for n in range(width) if not (type(time) is int and n == time)]
    features = list(dict.fromkeys(map(number, wanted.features or others)))
    labels = list(map(number, wanted.labels)) if wanted.labelled else wanted.labels
    wanted = replace(wanted, features=features, labels=labels or features, time=time)
    memory = given if isinstance(given, np.ndarray) else None
    return Series(values, list(map(int, wanted.columns)), times, rows, memory), wanted


def _given(time: Any, rows: Rows) -> tuple[Buffer, bool]:
    values = frames.plain_array(_as_days(time.to_series() if hasattr(time, "to_series") else time))
    if values.dtype.kind not in "iufMm":
        raise ArgumentTypeError(f"the times must be numbers or dates, got {values.dtype}")
    if values.shape != (rows.entries,):
        raise ShapeError(f"{rows.entries} rows came with times of the shape {values.shape}")
    return frames.seconds(values), values.dtype.kind == "M"


def _times(values: Buffer, are_dates: bool, name: Name, place: Place) -> Times:
    times = Times(values.astype(float if values.dtype.kind == "f" else np.int64), are_dates)
    times.check_order(name, lambda row: place(int(row)))
    return times
