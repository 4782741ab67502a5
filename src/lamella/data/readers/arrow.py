"""Parquet files and Arrow tables."""

from collections.abc import Callable, Collection, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from lamella.core.dtypes import Buffer
from lamella.core.extras import require
from lamella.core.paths import reading, unreadable
from lamella.data.columns import PIECE_BYTES, Column
from lamella.data.derived import Derived
from lamella.data.ragged import Ragged, Values
from lamella.data.readers.table import Resources, Table

PARQUET = b"PAR1"

#: Gives the record batches of one column, at least one.
Batches = Callable[[str], Iterable[Any]]


def pyarrow(part: str = "") -> Any:
    return require(f"pyarrow{part}", "tables", "reading and writing CSV or Parquet")


def read_parquet(path: Path, resources: Resources) -> Table:
    absolute = path.absolute()
    with reading(path), resources.opened(absolute, _open) as file:
        schema = file.schema_arrow

    def batches(name: str) -> Iterator[Any]:
        with resources.opened(absolute, _open) as file:
            # A first look shows how many rows make a piece.
            first = next(file.iter_batches(16, columns=[name], use_threads=False), None)
            if first is None:
                yield pyarrow().array([], schema.field(name).type)
                return
            rows = max(PIECE_BYTES * len(first) // max(first.nbytes, 1), 1)
            for batch in file.iter_batches(rows, columns=[name], use_threads=False):
                yield batch.column(name)

    return _Arrow(str(path), schema, batches, resources)


def adopt(table: Any, resources: Resources) -> Table:
    def batches(name: str) -> list[Any]:
        column = table.column(name)
        return [column.combine_chunks() if hasattr(column, "chunks") else column]

    return _Arrow("the table", table.schema, batches, resources)


def _open(path: Path) -> Any:
    return pyarrow(".parquet").ParquetFile(
        path, buffer_size=PIECE_BYTES, pre_buffer=False, page_checksum_verification=True
    )


class _Arrow(Table):
    def __init__(self, origin: str, schema: Any, batches: Batches, resources: Resources) -> None:
        # pandas stores its row index as a column.
        fields = [field for field in schema if not field.name.startswith("__index_level_")]
        paths = [(field.name, *rest) for field in fields for rest in _leaves(field.type)]
        super().__init__(origin, [".".join(path) for path in paths])
        self._paths = dict(zip(self.names, paths, strict=True))
        self._batches, self._scratch = batches, resources.scratch

    def _read_columns(self, names: Collection[str]) -> dict[str, Column]:
        return {name: self._column(name) for name in names}

    def _column(self, name: str) -> Column:
        with reading(self.origin):
            outer, *inner = self._paths[name]
            blocks = (self._values(array, name, inner) for array in self._batches(outer))
            column = self._scratch.column(blocks, self.origin)
        if not column.ragged or len(lengths := np.unique(column.lengths)) != 1:
            return column
        # Lists of one length are how images are usually stored.
        features, _, *rest = column.sample_shape
        shape = (int(lengths[0]), *([features, *rest] if features != 1 or rest else []))
        return Derived([column], lambda lists: lists.values.reshape(len(lists), *shape))

    def _values(self, array: Any, name: str, inner: list[str]) -> Values:
        """`inner` leads through records to one of their fields."""
        arrow = pyarrow()
        types = arrow.types
        if types.is_dictionary(array.type):
            array = array.dictionary_decode()
        if isinstance(array.type, arrow.BaseExtensionType):
            array = array.storage
        kind = array.type
        if hasattr(array, "value_lengths"):
            return self._lists(array, name, inner)
        if inner:
            return self._values(pyarrow(".compute").struct_field(array, inner[0]), name, inner[1:])
        if types.is_string(kind) or types.is_large_string(kind) or types.is_string_view(kind):
            return texts(array)
        if types.is_decimal(kind) or types.is_null(kind) or types.is_boolean(kind):
            exact = types.is_boolean(kind) and not array.null_count
            array = array if exact else array.cast(arrow.float64())
        elif not (types.is_integer(kind) or types.is_floating(kind)):
            raise unreadable(self.origin, f"the column {name!r} holds {kind}, and not numbers")
        numbers: Buffer = array.to_numpy(zero_copy_only=False)  # A null becomes NaN.
        return numbers

    def _lists(self, array: Any, name: str, inner: list[str]) -> Ragged:
        if array.null_count:  # As one missing value, which is reported if its row is used.
            missing = [None] * getattr(array.type, "list_size", 1)
            array = array.fill_null(pyarrow().scalar(missing, array.type))
        steps = self._values(array.flatten(), name, inner)
        if isinstance(steps, Ragged):
            if len(lengths := np.unique(steps.lengths)) > 1:
                raise unreadable(self.origin, f"the inner lists of {name!r} differ in length")
            extents = steps.values.shape[1:] if steps.values.shape[1:] != (1,) else ()
            steps = steps.values.reshape(len(steps), lengths.max(initial=0), *extents)
        return Ragged(steps, array.value_lengths().to_numpy().astype(np.int32))


def _leaves(kind: Any) -> list[tuple[str, ...]]:
    """The path to each field of records, or of lists of them."""
    kind = getattr(kind, "storage_type", kind)
    if pyarrow().types.is_struct(kind):
        return [(field.name, *rest) for field in kind for rest in _leaves(field.type)]
    return _leaves(kind.value_type) if hasattr(kind, "value_field") else [()]


def texts(array: Any) -> Buffer:
    """A null becomes empty text."""
    coded = array.cast(pyarrow().large_string()).fill_null("").dictionary_encode()
    values: Buffer = np.array(coded.dictionary.to_pylist(), "U")[coded.indices.to_numpy()]
    return values
