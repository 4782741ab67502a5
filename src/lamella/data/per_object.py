"""One sample for each object of a collection, such as each jet, in place of each event."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from lamella.core.dtypes import Buffer
from lamella.core.errors import ArgumentError
from lamella.core.notices import log_notice
from lamella.core.spelling import suggest
from lamella.data import collections
from lamella.data.columns import Box, Column, Nested, Sliced, cells_in_pieces
from lamella.data.derived import RowError, are_null_lists
from lamella.data.fields import Per
from lamella.data.formulas.expressions import Expression
from lamella.data.formulas.terms import Term
from lamella.data.ragged import Ragged, Values, cells, joined, runs_within, starts_of
from lamella.data.table import Table

#: Each object meets all of another collection, so events are computed a few at a time.
_PAIRS_AT_ONCE = 2**20
_EVENTS_LOOKED_AT = 1000


class Objects:
    """A table's objects, and the columns that have a row for each."""

    def __init__(self, table: Table, per: Per) -> None:
        self._table, self.per = table, per
        found = list_of(table, per.collection)
        if found is None:
            known = (collections.counted(table, name) for name in table.names)
            advice = suggest(per.collection, list(filter(None, known)) or table.names)
            raise ArgumentError(
                f"{table.origin} has no collection {per.collection!r}, that is, no list such as "
                f"{per.collection}_pt; {advice}"
            )
        self._list, self._column = found, table.columns([found])[found]
        self.counts: Buffer = np.asarray(collections.sizes(self._column))
        #: The collection that it names, where `per` names one of its columns.
        self.name = per.collection
        if table.find(per.collection) == found:
            self.name = collections.counted(table, found) or collections.common_name([found])
        self._pointers = [self._pointer(name) for name in per.constituents or ()]
        self._owners = dict(per.owners)

    def _pointer(self, name: str) -> str:
        table = self._table
        found = collections.members(collections.pointers(table, self.name), name)
        column = table.find(name) or collections.respelt(table, name)
        if column is None and len(found) != 1:
            raise ArgumentError(
                f"{table.origin} has no index such as {name}_{self.name.lower()}Idx; as the "
                f"constituents, name the column that holds each one's place among {self.name}"
            )
        column = column or found[0]
        held = table.columns([column])[column]
        if held.sample_shape[1:] not in ((), (None,)) or not held.sample_shape:
            raise ArgumentError(f"{table.origin}: {column!r} must be a list of indices")
        rows = min(len(held), len(self.counts), _EVENTS_LOOKED_AT)
        index = _objects_of(held[:rows])
        beyond = index.values[:, 0] >= np.repeat(self.counts[:rows], index.lengths)
        if 2 * beyond.sum() > max((index.values >= 0).sum(), _EVENTS_LOOKED_AT // 50):
            raise ArgumentError(
                f"{table.origin}: most of {column!r} point past the last {self.name}; the index of "
                "constituents must count from 0 within each event"
            )
        return column

    def real(self) -> Buffer | None:
        """The objects that exist, unless all do. A null list is stored as one missing value."""
        column = self._column
        if not column.ragged or isinstance(column, Nested) or column.dtype.kind != "f":
            return None
        null = np.concatenate([np.zeros(0, bool), *map(are_null_lists, cells_in_pieces(column))])
        return np.flatnonzero(~null) if null.any() else None

    def links(self) -> list[str]:
        """The indices that only say which object something belongs to."""
        return [*self._pointers, *collections.pointers(self._table, self.name)]

    def owner(self, name: str) -> str:
        """The collection, if the column is one of its own; the index of constituents; or ""."""
        if name not in self._owners:
            candidates = {self.per.collection: self._list} | {n: n for n in self._pointers}
            alike = [k for k, n in candidates.items() if collections.are_one(self._table, name, n)]
            own = collections.common_name([name])
            named = [key for key in alike if collections.common_name([candidates[key]]) == own]
            self._owners[name] = next(iter(named or alike * bool(self.starts[-1])), "")
        return self._owners[name]

    def settled(self, features: Sequence[Expression], every: Sequence[Expression]) -> Per:
        """With all that this table has decided, so that other files mean the same."""
        per, names = self.per, [name for expression in every for name in expression.names]
        if per.constituents is None:
            lists = [term.follows or "" for term in map(self.trial, features) if not term.is_own]
            pointers = collections.pointers(self._table, self.name)
            found = [name for name in pointers if self._are_constituents(name, lists, names)]
            self._pointers, self._owners = list(map(self._pointer, found)), {}
            for pointer in found:
                log_notice(f"Each {self.name} has the objects whose {pointer} points to it.")
            per = replace(per, constituents_are_guessed=True)
        for feature in features:
            self._check_is_of_one(feature)
        # Without objects, all empty lists are as long as theirs, which says nothing of other files.
        owners = {name: self.owner(name) for name in names} if self.starts[-1] else {}
        self.per = replace(per, constituents=tuple(self._pointers), owners=per.owners | owners)
        return self.per

    def _check_is_of_one(self, feature: Expression) -> None:
        term, name = self.trial(feature), self.name
        shared = term.is_list and not term.is_own and term.counts is None
        named = term.follows if shared and term.follows in feature.names_outside_event() else None
        if named and self.owner(named) == self.per.collection:
            raise ArgumentError(
                f"{feature.text!r} is a list of the event's {name}, the same for each of them. To "
                "choose the samples, give a cut; if the list is meant, write event(...)"
            )

    def _are_constituents(self, pointer: str, lists: list[str], names: list[str]) -> bool:
        """If they are a list among the features. Or if they are used, and are many to an object.

        So sum(PFCands_pt) is the jet's, but sum(Muon_pt) the event's, though muons point to jets.
        """
        table, start = self._table, collections.common_name([pointer])
        used = [name for name in names if collections.common_name([name]) == start]
        listed = [name for name in lists if name and name in used]
        if not used or collections.are_one(table, pointer, self._list):
            return False
        sizes = collections.sizes(table.columns([pointer])[pointer])
        many = sizes is not None and sizes.sum() > self.starts[-1]
        return any(collections.are_one(table, name, pointer) for name in (used if many else listed))

    def check_cut(self, cut: Expression) -> None:
        """A cut on the number of muons must not change its meaning with the features."""
        for name in cut.names_outside_event() if self.per.constituents_are_guessed else ():
            if (pointer := self.owner(name)) not in ("", self.per.collection):
                raise ArgumentError(
                    f"in the cut, {name!r} may be the event's list or each {self.name}'s own; for "
                    f"the first write event({name}), and for the second name {pointer} as the "
                    "constituents"
                )

    def trial(self, expression: Expression) -> Term:
        parts, compute = self._bound(expression, self._table.columns(expression.names))
        return compute(*(part.read(np.arange(0)) for part in parts))

    def column(self, expression: Expression, columns: Mapping[str, Column]) -> Column:
        parts, compute = self._bound(expression, columns)

        def by_object(*values: Values) -> Values:
            counts = cells(values[-1])
            lengths = [item.lengths for item in values if isinstance(item, Ragged)]
            pairs = counts.astype(np.int64) * np.max([np.ones_like(counts), *lengths], axis=0)
            found = []
            for rows in runs_within(pairs, _PAIRS_AT_ONCE) or [slice(0, 0)]:
                try:
                    result = compute(*(item[rows] for item in values)).by_object(counts[rows])
                except RowError as error:
                    raise RowError(rows.start + error.position, error.message) from None
                found.append(result if result.shape else np.full(counts[rows].sum(), result))
            return joined(found)

        return _ObjectRows(parts, expression.typed(parts, by_object), self)

    def _bound(
        self, expression: Expression, columns: Mapping[str, Column]
    ) -> tuple[list[Column], Callable[..., Term]]:
        """The columns to read, of which the counts are the last, and the formula of their rows."""
        own = expression.parts(columns)
        owners = {name: self.owner(name) for name in expression.names}
        helpers: dict[str, Column] = {}
        for name, owner in owners.items():
            if isinstance(part := own[name], Nested):
                helpers[name] = part.inner_lengths
            elif owner and owner != self.per.collection:
                pointer = collections.respelt(self._table, owner) or owner
                pointer = self._table.find(owner) or self._table.require(pointer)
                helpers[name] = self._table.columns([pointer])[pointer]
        extra = list(dict.fromkeys(helpers.values()))

        def compute(*values: Values) -> Term:
            read, counts = dict(zip(extra, values[len(own) :], strict=False)), cells(values[-1])
            known = {}
            for name, item in zip(own, values, strict=False):
                whole = expression.term(name, item)
                if isinstance(own[name], Nested):
                    # A row that is null has one missing value.
                    inner = self._own(name, read[helpers[name]], counts).values[:, 0]
                    lists = Ragged(
                        whole.values.values, np.nan_to_num(inner, nan=1).astype(np.int32)
                    )
                    stored = linked = replace(whole, values=lists, counts=counts)
                elif name in helpers:
                    lists = _grouped(name, whole.values, read[helpers[name]], counts)
                    stored, linked = whole, replace(whole, values=lists, counts=counts)
                elif owners.get(name):
                    stored = linked = _as_own(whole, self._own(name, whole.values, counts))
                else:
                    stored = linked = whole
                known[name] = [linked, stored, whole]
            return expression.computed(known, own)

        return [*own.values(), *extra, Sliced(self.counts, self._table.origin)], compute

    def _own(self, name: str, values: Values, counts: Buffer) -> Ragged:
        lists = _objects_of(values)
        if len(wrong := np.flatnonzero(lists.lengths != counts)):
            row = wrong[0]
            raise RowError(
                row,
                f": {name!r} has {lists.lengths[row]} values, but there are {counts[row]} of "
                f"{self.name}",
            )
        return lists

    @cached_property
    def starts(self) -> Buffer:
        """The first object of each event, and then the number of all."""
        return starts_of(np.append(self.counts, 0))

    def located(self, rows: Buffer) -> tuple[Buffer, Buffer]:
        """The event of each object, and its index there."""
        events = np.searchsorted(self.starts, rows, "right") - 1
        return events, rows - self.starts[events]

    def place(self, row: int) -> str:
        event, index = self.located(np.array(row))
        return f"{self._column.place(int(event))}, {self.name}[{index}]"


def list_of(table: Table, collection: str) -> str | None:
    """A column with a value for each of the objects, which `collection` may name itself."""
    name = table.find(collection)
    if name is not None and table.columns([name])[name].sample_shape:
        return name
    return collections.first_list(table, collection)


def sample_column(table: Table, text: str, per: Per | None) -> Column:
    """A name or a formula, unchecked, for each entry or else for each object."""
    expression = Expression(text, table)
    columns = table.columns(expression.names)
    return Objects(table, per).column(expression, columns) if per else expression.column(columns)


def _objects_of(values: Values) -> Ragged:
    """The first axis of an array of fixed size counts the objects."""
    if isinstance(values, Ragged):
        return values
    count, size, *rest = values.shape if values.ndim > 1 else (len(values), 1)
    return Ragged(values.reshape(count * size, *rest), np.full(count, size, np.int32))


def _as_own(whole: Term, lists: Ragged) -> Term:
    if lists.values.shape[1:] == (1,):
        return replace(whole, values=lists, is_own=True)
    return replace(whole, values=lists.values, counts=lists.lengths)


def _grouped(name: str, values: Values, pointer: Values, counts: Buffer) -> Ragged:
    """A row for each object, with the constituents that point to it, in the file's order."""
    lists, index = _objects_of(values), _objects_of(pointer)
    if len(wrong := np.flatnonzero(lists.lengths != index.lengths)):
        raise RowError(wrong[0], f": {name!r} is not as long as the index of its constituents")
    events, target = np.repeat(np.arange(len(counts)), index.lengths), index.values[:, 0]
    kept = np.flatnonzero((target >= 0) & (target < counts[events]))
    owners = starts_of(counts)[events[kept]] + target[kept].astype(np.int64)
    lengths = np.bincount(owners, minlength=counts.sum()).astype(np.int32)
    return Ragged(lists.values[kept[np.argsort(owners, kind="stable")]], lengths)


class _ObjectRows(Column):
    """`function` takes the parts' rows of some events, and gives a row for each object."""

    def __init__(
        self, parts: Sequence[Column], function: Callable[..., Values], objects: Objects
    ) -> None:
        trial = function(*(part.read(np.arange(0)) for part in parts))
        super().__init__(int(objects.starts[-1]), trial.shape[1:], trial.dtype)
        self._parts, self._function, self._objects = parts, function, objects

    @cached_property
    def edges(self) -> Buffer:
        coarsest = min((part.edges for part in self._parts[:-1]), key=len)
        return np.unique(self._objects.starts[coarsest])

    @cached_property
    def piece_edges(self) -> Buffer:
        read = np.unique(self._objects.starts[self._parts[0].piece_edges])
        return max(super().piece_edges, read, key=len)

    def take(self, rows: Buffer, box: Box = ()) -> Values:
        of_rows, index = self._objects.located(rows)
        events, which = np.unique(of_rows, return_inverse=True)
        try:
            values = self._function(*(part.take(events) for part in self._parts))
        except RowError as error:
            raise error.at(self._parts[0].place(int(events[error.position]))) from None
        values = values[starts_of(self._objects.counts[events])[which] + index]
        return values if isinstance(values, Ragged) else values[:, *box]

    def place(self, row: int) -> str:
        return self._objects.place(row)
