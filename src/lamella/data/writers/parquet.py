"""Parquet files."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from lamella.core.array_files import MARK_KEY
from lamella.core.atomic import replacing
from lamella.core.overwriting import PREDICTIONS, Destination, has_content, inspecting
from lamella.data.ragged import Ragged, Values
from lamella.data.table import pyarrow
from lamella.data.writers import Block, items


def write(destination: Destination, empty: Block, blocks: Iterator[Block]) -> None:
    arrow, parquet, path = pyarrow(), pyarrow(".parquet"), destination.path
    if has_content(path) and not destination.overwrite:
        with inspecting(path, "a Parquet file"), path.open("rb") as old:
            held = {field.name: _mark(field) for field in parquet.read_schema(old)}
        destination.check_table(held, empty)
    marks = {MARK_KEY: PREDICTIONS} if destination.mark == PREDICTIONS else None
    schema = arrow.schema(
        arrow.field(name, _nested(values).type, metadata=marks) for name, values in empty.items()
    )
    with replacing(path) as stream, parquet.ParquetWriter(stream, schema) as file:
        for block in blocks:
            file.write_table(arrow.table(list(map(_nested, block.values())), schema=schema))


def _mark(field: Any) -> str:
    return bytes((field.metadata or {}).get(MARK_KEY.encode(), b"")).decode()


def _nested(values: Values) -> Any:
    arrow = pyarrow()
    if isinstance(values, Ragged):
        offsets = np.append(values.starts, len(values.values)).astype(np.int32)
        return arrow.ListArray.from_arrays(offsets, _nested(items(values)))
    # From NumPy's own text, Arrow would drop what follows a NUL.
    text, flat = values.dtype.kind == "U", values.ravel()
    array = arrow.array(flat.tolist(), arrow.string()) if text else arrow.array(flat)
    for extent in reversed(values.shape[1:]):
        array = arrow.FixedSizeListArray.from_arrays(array, extent)
    return array
