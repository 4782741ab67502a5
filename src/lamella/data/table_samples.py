"""The samples of one table, which are its rows or their objects, and formulas as their columns."""

import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from lamella.core.dtypes import Buffer
from lamella.core.errors import FormatError, ShapeError
from lamella.data import collections
from lamella.data.columns import Column, RowSubset, coarsened
from lamella.data.derived import as_sequences, as_type, finite, may_have_gaps, stacked
from lamella.data.fields import SCALARS, Per
from lamella.data.formulas.expressions import Expression
from lamella.data.per_object import Objects
from lamella.data.provenance import Rows
from lamella.data.ragged import cells
from lamella.data.table import MISSING, Table

_TEXTS_TRIED = 20
#: Lists are taken for one collection if they are equally long in so many samples.
_SAMPLES_COMPARED = 2000
_SAMPLES_AT_ONCE = 256


class TableSamples:
    """`columns` are those that `every` expression reads, of which `features` are some."""

    def __init__(
        self,
        table: Table,
        columns: Mapping[str, Column],
        per: Per | None,
        features: Sequence[Expression],
        every: Sequence[Expression],
    ) -> None:
        self._table, self._columns = table, columns
        for expression in features:
            self._check_numbers(expression)
        self._objects = None if per is None else Objects(table, per)
        self.per = self._objects.settled(features, every) if self._objects else None
        self._computed: dict[Expression, Column] = {}
        self._passing = self._objects.real() if self._objects else None
        self._entries = len(next(iter(every[0].parts(columns).values())))

    def cut(self, condition: Expression) -> None:
        """Leaves out the samples that fail it, from all that is asked for afterwards."""
        if self._objects:
            self._objects.check_cut(condition)
        column = self._numbers(condition)
        if column.sample_shape:
            raise ShapeError(
                f"the cut {condition.text!r} gives values of shape {column.sample_shape} for each "
                "sample, and must give one; use an index, or any(), all(), len() or sum(). To keep "
                "some of an event's objects, select them in the features, as in Jet_*[Jet_pt > 30]"
                + ", or make each a sample with `per`"
                * (not self._objects)
            )
        passing = np.flatnonzero(cells(self._kept(column)[:]))
        self._passing = passing if self._passing is None else self._passing[passing]

    def field(
        self, parts: Sequence[Expression], is_input: bool, missing: bool, lists: bool
    ) -> Column:
        """With `lists`, arrays of one axis are lists that happen to be equally long."""
        missing = missing or (not is_input and may_have_gaps(self._column(parts[0])))
        numbers = [self._numbers(part, missing) for part in parts]
        if lists:
            numbers = [as_sequences(x) if len(x.sample_shape) == 1 else x for x in numbers]
        if len(parts) == 1 and not is_input:
            return self._kept(numbers[0])
        return self._kept(stacked(numbers, [part.text for part in parts], self._table.origin))

    def labels(self, expression: Expression, named: bool) -> Column:
        """Of a plain column, which may hold text."""
        table, (name,) = self._table, expression.names
        column = self._columns[name] if table.is_attached(name) else table.labels(name, named)
        column = self._of(expression, {name: column})
        return self._kept(finite(column, expression.text, may_have_gaps(column)))

    def rows(self, features: Sequence[Expression]) -> Rows:
        table, objects, kept = self._table, self._objects, self._passing
        inputs = frozenset(name for part in features for name in part.names)
        about = (None, frozenset(map(table.address, inputs)), table.sources(inputs), self._entries)
        if objects is None:
            return Rows(table.origin, range(self._entries) if kept is None else kept, *about)
        events, index = objects.located(np.arange(objects.starts[-1]) if kept is None else kept)
        return Rows(
            table.origin, events, *about, None, objects.name, index.astype(np.int32), objects.counts
        )

    def collections(self, features: Sequence[Expression]) -> dict[str, list[str]]:
        """The features that are lists, by the name of their collection."""
        lists = {}
        for part in features:
            if (column := self._column(part)).sample_shape[1:] == (None,):
                objects = self._objects
                trial = objects.trial(part) if objects else part.trial(self._columns)
                lengths = _first_lengths(column) if len(features) > 1 else np.zeros(0)
                lists[part.text] = (trial.follows or part.text, lengths)
        return collections.grouped(self._table, lists)

    def inputs(
        self, features: list[Expression], groups: Mapping[str, list[str]], by_default: bool
    ) -> list[Expression] | dict[str, list[Expression]]:
        """One input if they fit into one. Otherwise single numbers form one, as each group does."""
        listed = {text for texts in groups.values() for text in texts}
        others = [part for part in features if part.text not in listed]
        scalars = [part for part in others if not self._column(part).sample_shape]
        if not (groups or (by_default and self._objects)):
            return features
        if not others and len(groups) > 1 and self._are_equally_long(features):
            return features
        inputs = {SCALARS: scalars} if scalars else {}
        for name, texts in groups.items():
            inputs[collections.free_name(name, inputs)] = [x for x in features if x.text in texts]
        for part in (part for part in others if part not in scalars):
            name = re.sub(r"\W+", "_", part.text).strip("_") or "array"
            inputs[collections.free_name(name, inputs)] = [part]
        return inputs if len(inputs) > 1 else features

    def _are_equally_long(self, lists: Sequence[Expression]) -> bool:
        first, *others = (_first_lengths(self._kept(self._column(part))) for part in lists)
        return bool(len(first)) and all(np.array_equal(first, other) for other in others)

    def _kept(self, column: Column) -> Column:
        return column if self._passing is None else RowSubset(column, self._passing)

    def _of(self, expression: Expression, columns: Mapping[str, Column]) -> Column:
        objects = self._objects
        return objects.column(expression, columns) if objects else expression.column(columns)

    def _column(self, expression: Expression) -> Column:
        if expression not in self._computed:
            self._check_numbers(expression)
            self._computed[expression] = self._of(expression, self._columns)
        return self._computed[expression]

    def _numbers(self, expression: Expression, missing: bool = False) -> Column:
        column = finite(self._column(expression), expression.text, missing)
        return as_type(column, np.uint8) if expression.is_condition else column

    def _check_numbers(self, expression: Expression) -> None:
        for name in expression.numeric_names():
            column = self._columns[name]
            if column.dtype.kind == "U":
                raise _text_error(self._table, name, column)
            if column.dtype.kind not in "biuf":
                found = f"got dtype {column.dtype}"
                raise FormatError(f"{self._table.origin}: {name!r} must hold real numbers, {found}")


def _first_lengths(column: Column) -> Buffer:
    """Slicing the column would have it find the lengths of all rows."""
    edges = np.unique(coarsened(column.edges, _SAMPLES_AT_ONCE).clip(max=_SAMPLES_COMPARED))
    found: Iterator[Any] = (column.take(np.arange(*pair)) for pair in itertools.pairwise(edges))
    return np.concatenate([np.zeros(0), *(sequences.lengths for sequences in found)])


def _text_error(table: Table, name: str, column: Column) -> FormatError:
    start = 0
    for piece in column.pieces():
        texts, first = np.unique(cells(piece), return_index=True)
        for position, text in sorted(zip(first.tolist(), texts.tolist(), strict=True)):
            if text.lower() not in MISSING and (reason := table.why_not_a_number(text)):
                row = start + position * len(piece) // cells(piece).size
                message = f"{column.place(row)}, column {name!r}: {text!r} {reason}"
                if all(map(table.why_not_a_number, texts[:_TEXTS_TRIED].tolist())):
                    message += "; if it is no feature, name it as the label, or name the features"
                return FormatError(message)
        start += len(piece)
    return FormatError(f"{table.origin}: {name!r} must hold real numbers, but is stored as text")
