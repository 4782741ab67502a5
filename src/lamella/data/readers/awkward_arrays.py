"""Awkward's arrays, which are a source themselves and are what uproot reads."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial, reduce
from operator import getitem
from typing import Any

import numpy as np

from lamella.core.dtypes import Buffer
from lamella.core.errors import ArgumentError
from lamella.core.extras import require
from lamella.data.columns import Column, Nested, Sliced
from lamella.data.derived import NULL_LIST
from lamella.data.ragged import Ragged, Values, starts_of
from lamella.data.readers.cells import decoded, with_missing
from lamella.data.table import Columnwise, Entry, Reader, refuse


def _awkward() -> Any:
    return require("awkward", "root", "reading ROOT files")


def is_awkward(source: object) -> bool:
    return any(kind.__module__ == "awkward.highlevel" for kind in type(source).__mro__)


def is_records(source: Any) -> bool:
    """Whether it is a table, and neither a plain array nor one row."""
    return is_awkward(source) and isinstance(source, _awkward().Array) and bool(source.fields)


class Records(Columnwise):
    """The fields of records within records are called as in Jet.pt."""

    noun = "field"

    def __init__(self, array: Any) -> None:
        origin = "the awkward array"
        if not isinstance(array, _awkward().Array):
            raise ArgumentError(
                "a single awkward record is no data set; slice it, as in events[:1]"
            )
        fields = _leaves(array).items()
        super().__init__(origin, (Entry[Reader](n, partial(column, x, origin)) for n, x in fields))


def by_field(columns: Mapping[Any, Any]) -> dict[Any, Any]:
    """With a column for each field of those that are records."""
    found: dict[Any, Any] = {}
    for name, values in columns.items():
        if is_awkward(values) and values.fields:
            found |= {f"{name}.{field}": inner for field, inner in _leaves(values).items()}
        else:
            found[name] = values
    return found


def _leaves(array: Any) -> dict[str, Any]:
    return {".".join(path): reduce(getitem, path, array) for path in field_paths(array.layout.form)}


def field_paths(form: Any) -> Iterator[tuple[str, ...]]:
    while not form.is_record and hasattr(form, "content"):
        form = form.content
    if not form.is_record:
        yield ()
        return
    for name, content in zip(form.fields, form.contents, strict=True):
        yield from ((name, *rest) for rest in field_paths(content))


def column(array: Any, origin: str) -> Column:
    if is_nested(array):
        return Nested(
            *(Sliced(converted(part(array)), origin) for part in (inner_values, inner_lengths))
        )
    return decoded(Sliced(converted(array, whole=True), origin))


def is_nested(array: Any) -> bool:
    """Whether each row is a list of lists of numbers."""
    types, kind, depth = _awkward().types, array.type.content, 0
    while isinstance(kind, types.ListType | types.OptionType) and not _is_text(kind):
        kind, depth = kind.content, depth + isinstance(kind, types.ListType)
    return depth == 2 and isinstance(kind, types.NumpyType)


def inner_values(array: Any) -> Any:
    return _awkward().flatten(array, axis=2)


def inner_lengths(array: Any) -> Any:
    """A null list within a list is empty."""
    return _awkward().fill_none(_awkward().num(array, axis=2), 0, axis=1)


def nested_from_arrow(
    batches: Callable[[], Iterable[Any]], path: tuple[str, ...], keep: Callable[..., Column]
) -> Column | None:
    """The field at `path`, if that is lists of lists. `keep` makes a column of blocks."""

    def arrays() -> Iterator[Any]:
        return (reduce(getitem, path, _awkward().from_arrow(batch)) for batch in batches())

    if not all(map(is_nested, arrays())):
        return None
    parts = (inner_values, inner_lengths)
    return Nested(*(keep(converted(part(x), whole=True) for x in arrays()) for part in parts))


def converted(array: Any, whole: bool = False) -> Values:
    """A part of a column must have the type that all parts have, with gaps or without."""
    awkward = _awkward()
    kind, lengths, null = array.type.content, None, None
    optional = isinstance(kind, awkward.types.OptionType)
    rows = kind.content if optional else kind
    if isinstance(rows, awkward.types.ListType) and not _is_text(rows):
        if optional:  # As one missing value, which is reported if its row is used.
            null = awkward.to_numpy(awkward.is_none(array))
            array = awkward.fill_none(array, [None], axis=0)
        lengths = awkward.to_numpy(awkward.num(array)).astype(np.int32)
        array, rows = awkward.flatten(array), rows.content
    while hasattr(rows, "content") and not isinstance(rows, awkward.types.ListType):
        optional, rows = optional or isinstance(rows, awkward.types.OptionType), rows.content
    values: Buffer
    if _is_text(rows):
        values = np.array(awkward.fill_none(array, "", axis=None).to_list(), "U")
    elif isinstance(rows, awkward.types.UnknownType):  # All lists are empty.
        values = np.full(len(array), np.nan)
    elif not isinstance(rows, awkward.types.NumpyType):
        refuse(f"holds {kind}, and not numbers, text or lists of numbers")
    elif optional:
        masked = awkward.to_numpy(array)
        values, missing = np.ma.getdata(masked), np.ma.getmaskarray(masked)
        values = with_missing(values, missing) if missing.any() or not whole else values
    else:
        values = awkward.to_numpy(array)
    if lengths is None:
        return values
    if null is not None and values.dtype.kind == "f":
        values[starts_of(lengths)[null]] = NULL_LIST
    return Ragged(values, lengths)


def _is_text(kind: Any) -> bool:
    return bool(kind.parameter("__array__") == "string")
