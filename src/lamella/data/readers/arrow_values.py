"""From Arrow's arrays to NumPy's."""

import json
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from lamella.core.dtypes import Buffer
from lamella.data.columns import Column, Joined, rows_of
from lamella.data.derived import NULL_LIST, Derived
from lamella.data.ragged import Ragged, Values, starts_of
from lamella.data.readers.cells import decoded, period_dtype, refuse_rounding, too_large
from lamella.data.scratch import Scratch
from lamella.data.table import UnreadableError, pyarrow, refuse


def texts(array: Any) -> Buffer:
    """A null becomes empty text."""
    coded = array.cast(pyarrow().large_string()).fill_null("").dictionary_encode()
    values: Buffer = np.array(coded.dictionary.to_pylist(), "U")[coded.indices.to_numpy()]
    return values


def leaves(kind: Any) -> Iterator[tuple[str, ...]]:
    """The path to each field of records, or of lists of them."""
    types = pyarrow().types
    kind = getattr(kind, "storage_type", kind)
    if types.is_struct(kind):
        yield from ((field.name, *rest) for field in kind for rest in leaves(field.type))
    elif hasattr(kind, "value_type") and not types.is_map(kind):
        yield from leaves(kind.value_type)
    else:
        yield ()


class UnevenError(UnreadableError):
    """The lists within lists differ in length, and so are no features of a step."""


class Converter:
    """Of the batches of one column. `path` leads through its records to one of their fields."""

    def __init__(self, field: Any, path: tuple[str, ...], scratch: Scratch, origin: str) -> None:
        self._field, self._path, self._scratch, self._origin = field, path, scratch, origin
        #: The lengths that the lists at each depth have had, nulls aside.
        self._lengths: dict[int, set[int]] = {}
        self._large: int | None = None
        self._blocks: list[Column] = []
        #: The batches that have no shape yet, as the lengths of their inner lists are unknown.
        self._waiting: list[Any] = []

    def add(self, array: Any) -> None:
        values = self._batch(array)
        if all(lengths for depth, lengths in self._lengths.items() if depth):
            self._keep_waiting()
            self._blocks.append(self._scratch.keep(values, self._origin))
        else:
            self._waiting.append(array)

    def column(self) -> Column:
        """Of all batches."""
        if not self._blocks and not self._waiting:
            self._waiting.append(pyarrow().nulls(0, self._field.type))
        self._keep_waiting()
        column: Column = Joined(self._blocks, rows_of(self._origin))
        if self._large is not None and column.dtype.kind == "f":
            refuse_rounding(self._large)
        if column.ragged and len(lengths := self._lengths[0]) == 1 and (length := max(lengths)):
            # Lists of one length are how images are usually stored.
            column = Derived([column], lambda lists: _dense(lists, length))
        return decoded(column)

    def _keep_waiting(self) -> None:
        while self._waiting:
            self._blocks.append(self._scratch.keep(self._batch(self._waiting.pop(0)), self._origin))

    def _batch(self, array: Any) -> Values:
        if (frequency := self._frequency()) is not None:
            ordinals = getattr(array, "storage", array).fill_null(np.iinfo(np.int64).min)
            periods: Buffer = ordinals.to_numpy().view(period_dtype(frequency))
            return periods
        return self._values(array, self._path, 0)

    def _frequency(self) -> str | None:
        """Of pandas' periods. pyarrow knows the type only once pandas has told it."""
        kind, notes = self._field.type, self._field.metadata or {}
        if getattr(kind, "extension_name", None) == "pandas.period":
            return str(kind.freq)
        if notes.get(b"ARROW:extension:name") == b"pandas.period":
            return str(json.loads(notes[b"ARROW:extension:metadata"])["freq"])
        return None

    def _values(self, array: Any, path: tuple[str, ...], depth: int) -> Values:
        arrow, kind = pyarrow(), array.type
        if isinstance(kind, arrow.BaseExtensionType):
            return self._extension(array, path, depth)
        if arrow.types.is_dictionary(kind):
            values = array.dictionary
            if str(values.type) == "string_view":  # As polars has text. Arrow cannot pick from it.
                values = values.cast(arrow.large_string())
            return self._values(values.take(array.indices), path, depth)
        if arrow.types.is_run_end_encoded(kind):
            return self._values(pyarrow(".compute").run_end_decode(array), path, depth)
        if arrow.types.is_map(kind):
            refuse(f"holds a {kind}, and not numbers; store a column for each key")
        if hasattr(array, "value_lengths"):
            return self._lists(array, path, depth)
        if path:
            # Unlike `array.field`, this is null wherever the record is.
            field = pyarrow(".compute").struct_field(array, [kind.get_field_index(path[0])])
            return self._values(field, path[1:], depth)
        return self._cells(array)

    def _extension(self, array: Any, path: tuple[str, ...], depth: int) -> Values:
        """A type that is not named here means what its storage means."""
        kind, arrow = array.type, pyarrow()
        match kind.extension_name:
            case "arrow.bool8":
                return self._cells(array.storage.cast(arrow.bool_()))
            case "arrow.uuid":
                return np.array([str(each or "") for each in array.to_pylist()], "U")
            case "arrow.variable_shape_tensor":
                refuse("holds tensors that differ in shape; pad them to one")
            case "arrow.fixed_shape_tensor":
                flat = np.asarray(self._values(array.storage, path, depth))
                order = kind.permutation or range(len(kind.shape))
                stored = flat.reshape(len(flat), *kind.shape)
                return np.ascontiguousarray(stored.transpose(0, *(axis + 1 for axis in order)))
        return self._values(array.storage, path, depth)

    def _lists(self, array: Any, path: tuple[str, ...], depth: int) -> Values:
        steps = np.asarray(self._values(array.flatten(), path, depth + 1))
        null = np.asarray(array.is_null())
        lengths = array.value_lengths().fill_null(0).to_numpy().astype(np.int32)
        seen = self._lengths.setdefault(depth, set())
        fixed = hasattr(array.type, "list_size")
        seen |= {array.type.list_size} if fixed else set(np.unique(lengths[~null]).tolist())
        if depth and len(seen) > 1:
            raise UnevenError(
                f"holds lists of lists, and the inner ones have the lengths {sorted(seen)[:5]}"
            )
        dense = bool(depth or fixed)
        length = max(seen, default=0) if dense else 1
        if null.any():  # As missing values, which are reported if their row is used.
            if steps.dtype.kind in "biuf":
                steps = steps.astype(np.result_type(steps, np.float32))
            absent = {"f": NULL_LIST, "U": ""}.get(steps.dtype.kind, "NaT")
            gap = np.array(absent, steps.dtype)
            steps = np.insert(steps, np.repeat(starts_of(lengths)[null], length), gap, axis=0)
            lengths[null] = length
        if dense:
            return steps.reshape(len(array), length, *steps.shape[1:])
        return Ragged(steps, lengths)

    def _cells(self, array: Any) -> Buffer:
        arrow, kind = pyarrow(), array.type
        types = arrow.types
        if "string" in str(kind) and not types.is_nested(kind):
            return texts(array)
        if "binary" in str(kind) and not types.is_nested(kind):
            try:  # Some writers do not mark their text as such.
                return texts(array)
            except arrow.ArrowInvalid:
                refuse("holds bytes that are no text, such as encoded images; store the numbers")
        if types.is_time(kind):
            ticks = array.view(arrow.int32() if types.is_time32(kind) else arrow.int64())
            array = ticks.cast(arrow.int64()).cast(arrow.duration(kind.unit))
        elif types.is_decimal(kind):
            array = _from_decimal(array)
        elif types.is_null(kind) or (types.is_boolean(kind) and array.null_count):
            array = array.cast(arrow.float64())
        elif not types.is_primitive(kind) or types.is_interval(kind):
            refuse(f"holds {kind}, and not numbers")
        if types.is_integer(array.type):
            self._large = self._large or too_large(array.drop_null().to_numpy())
        # A null becomes NaN or NaT. The copy lets go of the rest of the batch.
        numbers: Buffer = array.to_numpy(zero_copy_only=False, writable=True)
        return numbers


def _from_decimal(array: Any) -> Any:
    arrow = pyarrow()
    if array.type.scale == 0:
        with suppress(arrow.ArrowInvalid):
            return array.cast(arrow.int64())
    # Through text, as the direct cast may miss the nearest double.
    return array.cast(arrow.string()).cast(arrow.float64())


def _dense(lists: Ragged, length: int) -> Buffer:
    """A null list, which is one missing step, becomes `length` of them."""
    repeats = np.repeat(np.where(lists.lengths == length, 1, length), lists.lengths)
    steps = lists.values if (repeats == 1).all() else np.repeat(lists.values, repeats, axis=0)
    return steps.reshape(len(lists), length, *(steps.shape[1:] if steps.shape[1:] != (1,) else ()))
