"""Data frames and series as pandas' `to_hdf` stores them, in the fixed or the table layout."""

import math
import pickletools
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from lamella.data.columns import Column, Sliced
from lamella.data.derived import Derived
from lamella.data.readers.cells import as_text, period_dtype
from lamella.data.table import Entry, Reader, refuse

#: From the path of a data set inside the frame's group, and keys to index its rows with.
Part = Callable[..., Column]

_LITERALS = ("UNICODE", "STRING", "BINSTRING", "INT", "INT1", "INT2", "LONG", "LONG1", "FLOAT")
_FIRST_FIELD = "index"
_ODD_NAMES = "is a frame of pandas with column names of several levels or types; make them text"


def is_frame(item: Any) -> bool:
    return hasattr(item, "keys") and "pandas_type" in item.attrs


def entries(group: Any, part: Part) -> list[Entry[Reader]]:
    """The columns in the frame's order, and then its index."""
    kind = _text(group.attrs, "pandas_type")
    if kind in ("frame_table", "series_table"):
        return _table(group, part)
    if kind == "series":
        name = _text(group.attrs, "name")  # With none, it goes by its key.
        return [Entry(name, _block(group, "values", part)), *_index(group, "index", part)]
    if kind != "frame":
        refuse(f"is a {kind} of pandas; store a data frame")
    if "axis0" not in group or group["axis0"].dtype.kind == "O":
        refuse(_ODD_NAMES)
    found_by_name = {}
    for block in range(group.attrs["nblocks"]):
        for position, name in enumerate(_names(group, f"block{block}_items")):
            found_by_name[name] = (f"block{block}_values", position)
    columns = [
        Entry(name, _block(group, found_by_name[name][0], part, np.s_[:, found_by_name[name][1]]))
        for name in _names(group, "axis0")
    ]
    return _with_index(columns, _index(group, "axis1", part))


def _with_index(columns: list[Entry[Reader]], index: list[Entry[Reader]]) -> list[Entry[Reader]]:
    taken = {entry.name for entry in columns}
    return columns + [entry for entry in index if entry.name not in taken]


def _names(group: Any, path: str) -> list[str]:
    values = group[path]
    if "shape" in values.attrs:  # pandas stores a stand-in for an empty array.
        return []
    names = values[:]
    return list(map(str, as_text(names, _encoding(group)) if names.dtype.kind == "S" else names))


def _block(group: Any, path: str, part: Part, *keys: Any) -> Reader:
    """Of the fixed layout."""
    values = group[path]
    attributes = values.attrs
    if "shape" in attributes:
        return partial(Sliced, np.empty(0), path)
    if values.dtype.kind == "O":
        reason = "is pickled by pandas, and a pickle could run code; save it with format='table'"
        return partial(refuse, reason)
    kind = _text(attributes, "value_type") or _text(attributes, "kind")
    # A block of one column with a type of pandas' own, such as a zoned time, has one axis.
    keys = keys if values.ndim > 1 else ()
    return partial(_typed, partial(part, path, *keys), kind, _encoding(group))


def _index(group: Any, axis: str, part: Part) -> list[Entry[Reader]]:
    if axis in group:
        name = _text(group[axis].attrs, "name") or _FIRST_FIELD
        return [Entry(name, _block(group, axis, part), listed=False)]
    levels = []
    for level in range(group.attrs[f"{axis}_nlevels"]):
        path = f"{axis}_level{level}"
        codes = partial(part, f"{axis}_label{level}")
        reader = partial(_looked_up, codes, _block(group, path, part))
        levels.append(Entry[Reader](_text(group[path].attrs, "name") or path, reader, listed=False))
    return levels


def _table(group: Any, part: Part) -> list[Entry[Reader]]:
    # The names follow the number of their axis.
    order = [str(name) for name in _literals(group.attrs["non_index_axes"])[1:]]
    levels = group.attrs.get("levels")
    index = set(map(str, _literals(levels))) if isinstance(levels, bytes) else set()
    readers = dict(_table_columns(group, "", part))
    if sorted(order) != sorted(readers):
        refuse(_ODD_NAMES)
    # A series with no name is stored as "values", and goes by its key.
    unnamed = "values" if _text(group.attrs, "pandas_type") == "series_table" else None
    columns = [Entry("" if n == unnamed else n, readers[n], n not in index) for n in order]
    kind = _text(group["table"].attrs, "index_kind")
    rows = partial(_typed, partial(part, "table", _FIRST_FIELD), kind, _encoding(group))
    return _with_index(columns, [Entry(_index_name(group), rows, listed=False)])


def _index_name(group: Any) -> str:
    """From the frame's notes on its axes, which hold {"index": {"index_name": name}}."""
    notes = _literals(group.attrs.get("info", b"N."))
    return str(notes[notes.index("index_name") + 1]) if "index_name" in notes[:-1] else _FIRST_FIELD


def _table_columns(group: Any, inside: str, part: Part) -> Iterator[tuple[str, Reader]]:
    table = group[f"{inside}table"]
    attributes, dtype, frame = table.attrs, table.dtype, table.parent
    for field in dtype.names[1:]:
        kind = _text(attributes, f"{field}_dtype")
        missing = _text(attributes, f"{field}_nan_rep") or _text(frame.attrs, "nan_rep") or "nan"
        names = _literals(attributes[f"{field}_kind"])
        if len(names) != math.prod(dtype[field].shape):  # They are tuples, or other objects.
            return
        for position, name in enumerate(names):
            keys = (field, np.s_[:, position]) if dtype[field].shape else (field,)
            stored = partial(part, f"{inside}table", *keys)
            reader: Reader = partial(_typed, stored, kind, _encoding(frame), missing)
            if _text(attributes, f"{field}_meta") == "category":
                path = f"{inside}meta/{field}/meta/"
                categories: Reader = partial(Sliced, np.empty(0), path)
                if path in group:
                    ((_, categories),) = _table_columns(group, path, part)
                reader = partial(_looked_up, stored, categories)
            yield str(name), reader


def _typed(stored: Reader, kind: str, encoding: str, missing: str = "") -> Column:
    column = stored()
    name, _, detail = kind.rstrip("]").partition("[")
    if name in ("datetime64", "timedelta64", "period"):
        # Old files name no unit. A time zone changes how a time is shown, but not the time.
        unit = detail.partition(",")[0] or "ns"
        dtype = period_dtype(unit) if name == "period" else np.dtype(f"{name}[{unit}]")
        return Derived([column], lambda ticks: ticks.astype(np.int64).view(dtype))
    if column.dtype.kind != "S":
        return column
    widest = f"U{4 * column.dtype.itemsize}"

    def texts(values: Any) -> Any:
        text = as_text(values, encoding)
        return np.where(text == missing, "", text).astype(widest)

    return Derived([column], texts)


def _looked_up(codes: Reader, categories: Reader) -> Column:
    """The code of a missing value is -1."""
    column, values = codes(), np.asarray(categories())
    if any(np.any(np.asarray(piece) < 0) for piece in column.pieces()):
        kind = values.dtype.kind
        absent = "" if kind == "U" else np.array("NaT", values.dtype) if kind in "Mm" else np.nan
        values = np.append(values, absent)
    return Derived([column], values.take)


def _encoding(group: Any) -> str:
    return _text(group.attrs, "encoding") or "utf-8"


def _text(attributes: Any, name: str) -> str:
    """Empty for what PyTables pickled in place of text, which is None or a number."""
    value = attributes.get(name)
    text = value.decode(errors="replace") if isinstance(value, bytes) else value
    return text if isinstance(text, str) and text != "N." else ""


def _literals(pickle: bytes) -> list[Any]:
    """The texts and numbers in a pickle. It is only taken apart, so nothing in it runs."""
    steps = pickletools.genops(bytes(pickle))
    return [value for code, value, _ in steps if code.name.endswith(_LITERALS)]
