"""Parquet and Feather files, and Arrow tables."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from lamella.core.paths import reading
from lamella.data.columns import PIECE_BYTES, Column, Sliced
from lamella.data.readers.arrow_values import Converter, UnevenError, leaves
from lamella.data.readers.awkward_arrays import nested_from_arrow
from lamella.data.readers.partitions import Key
from lamella.data.table import Catalog, Entry, Resources, Table, naming, pyarrow

_PARQUET = b"PAR1"
_FEATHER = b"ARROW1\0\0"
_STREAM = b"\xff\xff\xff\xff"

#: Given the positions of some fields, gives their arrays: the position, and its next batch.
Batches = Callable[[list[int]], Iterable[tuple[int, Any]]]
#: A field's position, and the way to a leaf of its records.
Leaf = tuple[int, tuple[str, ...]]


def recognises(start: bytes) -> bool:
    """Text may begin with PAR1 too, but has no NUL."""
    return start.startswith((_PARQUET, _FEATHER, _STREAM)) and b"\0" in start


def read(path: Path, start: bytes, keys: Mapping[str, Key], resources: Resources) -> Table:
    reader = _parquet if start.startswith(_PARQUET) else _feather
    with reading(path):
        return _Arrow(str(path), *reader(path.absolute(), resources), keys, resources)


def adopt(table: Any, resources: Resources) -> Table:
    def batches(positions: list[int]) -> Iterator[tuple[int, Any]]:
        for position in positions:
            column = table.column(position)
            yield position, column.combine_chunks() if hasattr(column, "chunks") else column

    return _Arrow("the table", table.schema, batches, {}, resources)


def _parquet(path: Path, resources: Resources) -> tuple[Any, Batches]:
    with resources.opened(path, _open_parquet) as file:
        schema = file.schema_arrow

    def batches(positions: list[int]) -> Iterator[tuple[int, Any]]:
        for position in positions:
            name = schema.field(position).name
            with resources.opened(path, _open_parquet) as file:
                # A first look shows how many rows make a piece.
                first = next(file.iter_batches(16, columns=[name], use_threads=False), None)
                if first is None:
                    continue
                rows = max(PIECE_BYTES * len(first) // max(first.get_total_buffer_size(), 1), 1)
                for batch in file.iter_batches(rows, columns=[name], use_threads=False):
                    yield position, batch.column(name)

    return schema, batches


def _open_parquet(path: Path) -> Any:
    return pyarrow(".parquet").ParquetFile(
        path,
        buffer_size=PIECE_BYTES,
        pre_buffer=False,
        page_checksum_verification=True,
        coerce_int96_timestamp_unit="us",  # As Spark counts. Nanoseconds wrap round after 2262.
    )


def _feather(path: Path, resources: Resources) -> tuple[Any, Batches]:
    """Arrow's IPC format, as a file or as a stream."""
    ipc = pyarrow(".ipc")

    def reader(file: Any, positions: list[int] | None) -> Any:
        whole = file.read_at(len(_FEATHER), 0) == _FEATHER
        file.seek(0)
        options = ipc.IpcReadOptions(included_fields=positions, use_threads=False)
        return (ipc.open_file if whole else ipc.open_stream)(file, options=options)

    def batches(positions: list[int]) -> Iterator[tuple[int, Any]]:
        with resources.opened(path, _open_feather) as file:
            stored = reader(file, positions)
            if isinstance(stored, ipc.RecordBatchFileReader):
                stored = map(stored.get_batch, range(stored.num_record_batches))
            for batch in stored:
                batch.validate(full=True)  # Reading takes the file's offsets on trust.
                yield from zip(positions, batch.columns, strict=True)

    with resources.opened(path, _open_feather) as file:
        return reader(file, None).schema, batches


def _open_feather(path: Path) -> Any:
    return pyarrow().OSFile(str(path))


class _Arrow(Catalog[Leaf | Key]):
    def __init__(
        self,
        origin: str,
        schema: Any,
        batches: Batches,
        keys: Mapping[str, Key],
        resources: Resources,
    ) -> None:
        notes = schema.pandas_metadata or {}
        index = {name for name in notes.get("index_columns", ()) if isinstance(name, str)}
        entries = [
            Entry[Leaf | Key](
                ".".join((field.name, *path)),
                (position, path),
                listed=field.name not in index and not field.name.startswith("__index_level_"),
            )
            for position, field in enumerate(schema)
            for path in leaves(field.type)
        ]
        stored = {entry.name for entry in entries}
        entries += [
            Entry(name, key, key.listed and name not in index)
            for name, key in keys.items()
            if name not in stored
        ]
        super().__init__(origin, entries)
        self._schema, self._batches, self._scratch = schema, batches, resources.scratch

    def _read_columns(self, names: Collection[str]) -> dict[str, Column]:
        sources = {name: self._sources[name] for name in names}
        columns = self._stored({n: s for n, s in sources.items() if not isinstance(s, Key)})
        for name, key in sources.items():
            if isinstance(key, Key):
                count = len(next(iter(columns.values()))) if columns else self._count
                columns[name] = Sliced(np.broadcast_to(key.value, count), self.origin)
        return columns

    @cached_property
    def _count(self) -> int:
        with reading(self.origin):
            return sum(len(array) for _, array in self._batches([0]))

    def _stored(self, wanted: Mapping[str, Leaf]) -> dict[str, Column]:
        """All in one pass, since the fields of records lie together, and so do Feather's."""
        by_field: dict[int, dict[str, Converter]] = {}
        for name, (position, path) in wanted.items():
            converter = Converter(self._schema.field(position), path, self._scratch, self.origin)
            by_field.setdefault(position, {})[name] = converter
        columns: dict[str, Column] = {}
        with reading(self.origin):
            uneven: dict[str, UnevenError] = {}
            for position, array in self._batches(sorted(by_field)) if by_field else ():
                for name, converter in by_field[position].items():
                    with naming(self.origin, self.noun, name):
                        try:
                            if name not in uneven:
                                converter.add(array)
                        except UnevenError as error:
                            uneven[name] = error
            for name, (position, _) in wanted.items():
                with naming(self.origin, self.noun, name):
                    if name in uneven:
                        columns[name] = self._nested(*wanted[name], uneven[name])
                    else:
                        columns[name] = by_field[position][name].column()
        return columns

    def _nested(self, position: int, path: tuple[str, ...], error: UnevenError) -> Column:
        def batches() -> Iterator[Any]:
            return (array for _, array in self._batches([position]))

        keep = partial(self._scratch.column, origin=self.origin)
        if (column := nested_from_arrow(batches, path, keep)) is None:
            raise error
        return column
