"""Data frames and their columns as arrays, whichever library they come from."""

import math
from collections import Counter
from typing import Any

import numpy as np

from lamella.core.dtypes import Buffer, as_numbers
from lamella.core.errors import ArgumentError, ArgumentTypeError


def named_array(values: Any, what: str) -> tuple[Any, list[str] | None]:
    """A frame's columns side by side, or a series as an array, and their names if they have any.

    Anything else comes back as it is. `what` names the values in errors.
    """
    names = names_of(values)
    if is_series(values):
        return _numbers(values, what), names
    if not is_frame(values):
        return values, None
    types = list(getattr(values, "dtypes", [None]))
    if all(isinstance(dtype, np.dtype) and dtype.kind in "iuf" for dtype in types):
        return np.asarray(values), names  # pandas can often give it without a copy.
    columns = [
        _numbers(column, f"the column {name!r} of {what}")
        for name, column in columns_of(values).items()
    ]
    if not columns or any(column.ndim > 2 for column in columns):
        raise ArgumentTypeError(f"{what} is no table of numbers; read it with lm.data.load")
    return np.column_stack(columns), names


def is_frame(values: Any) -> bool:
    """As those of pandas and polars are, an Arrow table, or a NumPy array of records."""
    return _keys(values) is not None


def is_series(values: Any) -> bool:
    """One column of pandas, polars or Arrow."""
    library = type(values).__module__.partition(".")[0]
    known = library in ("pandas", "polars", "pyarrow") and hasattr(values, "to_numpy")
    return known and hasattr(values, "__len__") and not is_frame(values)


def names_of(values: Any) -> list[str] | None:
    """Those of a frame's columns, or that of a series. pandas' default 0, 1, 2 are no names."""
    if is_series(values):
        name = getattr(values, "name", None)
        return [name] if name and isinstance(name, str) else None
    keys = _keys(values)
    return None if keys is None or keys == list(range(len(keys))) else _distinct(keys)


def columns_of(frame: Any) -> dict[str, Any]:
    keys = _keys(frame) or []
    return {name: frame[key] for name, key in zip(_distinct(keys), keys, strict=True)}


def plain_array(values: Any) -> Buffer:
    """What is masked or null becomes NaN, NaT or empty text."""
    if is_series(values) and getattr(getattr(values, "dtype", None), "kind", None) == "M":
        # With a time zone, pandas would give objects.
        values = values.to_numpy(f"datetime64[{getattr(values.dtype, 'unit', 'us')}]")
    array = np.asanyarray(values)
    plain = np.asarray(array)
    if plain.dtype.names or not np.ma.is_masked(array):
        return plain
    missing = np.array("", plain.dtype) if plain.dtype.kind in "SUMm" else np.nan
    return np.where(np.ma.getmaskarray(array), missing, plain)


def seconds(values: Buffer) -> Buffer:
    """Dates as seconds since 1970 in UTC and durations as seconds, whatever their unit."""
    if (kind := values.dtype.kind) not in "Mm":
        return values
    if kind == "m" and np.datetime_data(values.dtype)[0] in ("Y", "M"):
        raise ArgumentTypeError("months and years have no fixed length; give them as numbers")
    # Through one unit, so that the same time is rounded in the same way.
    whole = values.astype(f"{kind}8[us]")
    return np.asarray(whole.astype(np.int64) / 1e6 + (values - whole) / np.timedelta64(1, "s"))


def is_null(value: object) -> bool:
    return value is None or type(value).__name__ in ("NAType", "NaTType")


def is_gap(value: object) -> bool:
    """Among texts, where pandas also uses NaN."""
    return is_null(value) or (isinstance(value, float) and math.isnan(value))


def _keys(values: Any) -> list[Any] | None:
    if isinstance(dtype := getattr(values, "dtype", None), np.dtype):
        return list(dtype.names) if dtype.names else None
    if not (hasattr(values, "__getitem__") and hasattr(values, "columns")):
        return None
    # Arrow's `columns` are the values.
    return list(values.column_names if hasattr(type(values), "column_names") else values.columns)


def _distinct(keys: list[Any]) -> list[str]:
    names = list(map(str, keys))
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise ArgumentError(f"the data frame has more than one column {repeated[0]!r}")
    return names


def _numbers(column: Any, what: str) -> Buffer:
    array = seconds(plain_array(column))
    if array.dtype.kind == "O":  # Such as truth values with gaps, or decimals.
        items = [np.nan if is_null(item) else item for item in array.tolist()]
        if any(isinstance(item, str | bytes) for item in items):
            raise ArgumentTypeError(
                f"{what} must hold real numbers, got text; lm.data.load((x, y)) numbers text "
                "labels, and a text feature must be left out or given as numbers"
            )
        try:
            array = np.array(items, float)
        except (TypeError, ValueError) as error:
            raise ArgumentTypeError(f"{what} must hold real numbers: {error}") from None
    return as_numbers(array, what)
