"""Sample weights with a factor for each class or file, as cross sections need.

The files that the same keys name, within one class, are one *process*. `total` sums over those.
"""

import fnmatch
import itertools
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from numbers import Real
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from lamella.core.dtypes import Buffer
from lamella.core.errors import ArgumentError, ArgumentTypeError, FormatError, ShapeError
from lamella.core.notices import abridged
from lamella.data import files, labels
from lamella.data.columns import RowSubset, cells_in_pieces
from lamella.data.derived import finite
from lamella.data.fields import Classes, Per, is_single
from lamella.data.formulas.expressions import Expression
from lamella.data.per_object import Objects
from lamella.data.provenance import Location, Rows, is_location
from lamella.data.table import NUMBER, Resources, Table

#: The key of the factor that all samples have.
ALL = "*"

_TOTAL = re.compile(r"\btotal\s*\(", re.IGNORECASE)
_QUOTED = re.compile("`[^`]*`")
#: NanoAOD's tree of the sums that were taken before events were skimmed away.
_RUNS = "Runs"
_KEYS_SHOWN = 8


class Weighed(Protocol):
    """The samples of one file."""

    @property
    def rows(self) -> Rows: ...
    @property
    def class_name(self) -> str | None: ...
    @property
    def table(self) -> Table | None: ...


def factors(weight: Any) -> dict[str, str] | None:
    """The formulas by key, unless `weight` is an ordinary column, formula, file or array."""
    if isinstance(weight, str) and _TOTAL.search(weight):
        return {ALL: weight}
    if not isinstance(weight, Mapping):
        return None
    for key, value in weight.items():
        number = isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)
        if not (number or isinstance(value, str)):
            raise ArgumentTypeError(
                f"the weight of {key!r} must be a number or a formula, got {value!r}"
            )
    return {str(k): v if isinstance(v, str) else repr(float(v)) for k, v in weight.items()} or None


def columns_read(formulas: Mapping[str, str], table: Table) -> list[str]:
    """Those that this table has. Another file's weight may need others."""
    names = []
    for text in _for_table(formulas, table).values():
        for part in (_without_totals(text), *(inner for _, _, inner in _totals(text))):
            with suppress(ArgumentError):
                names += Expression(part, table, may_be_constant=True).names
    return names


def _for_table(formulas: Mapping[str, str], table: Table | None) -> dict[str, str]:
    """With backquotes round the name of a column such as "Total (kg)", which is no call."""
    return {
        key: f"`{text}`" if table and _TOTAL.search(text) and table.find(text) else text
        for key, text in formulas.items()
    }


def weights(
    formulas: Mapping[str, str],
    parts: Sequence[Weighed],
    label: Any,
    classes: Classes | None,
    per: Per | None,
    resources: Resources,
) -> Buffer:
    """For each sample, the product of the factors of its file and of its class."""
    by_class = {part.class_name for part in parts} - {None}
    of_labels = {}
    if not by_class:
        of_labels = {key: n for key in formulas if (n := _label(key, label, classes)) is not None}
    classed = {ALL, *by_class, *of_labels, *(classes or ())}
    of_files = [key for key in formulas if key not in classed]
    named = [[key for key in of_files if _names_part(key, part)] for part in parts]
    unused = [key for key in of_files if not any(key in own_keys for own_keys in named)]
    for part, own_keys in zip(parts, named, strict=True):
        # A key that names nothing may have been meant for this file.
        if not own_keys and (unused or (of_files and part.class_name not in formulas)):
            listed = abridged(map(repr, unused or of_files), _KEYS_SHOWN)
            raise ArgumentError(
                f"the weights name {listed}, but nothing that matches {part.rows.origin}; "
                "correct the name, or give this file a factor, if only 1"
            )
    processes = [
        (part.class_name, tuple(key for key in formulas if key in (*own_keys, part.class_name)))
        for part, own_keys in zip(parts, named, strict=True)
    ]
    labelled = np.split(np.ravel(label), _ends(parts)) if of_labels else [None] * len(parts)
    totals: dict[tuple[Any, str], float] = {}

    def with_totals(text: str, process: Any) -> str:
        for start, stop, inner in reversed(list(_totals(text))):
            if (process, inner) not in totals:
                alike = [part for part, own in zip(parts, processes, strict=True) if own == process]
                totals[process, inner] = _total(inner, alike, resources)
            text = f"{text[:start]}({totals[process, inner]!r}){text[stop:]}"
        return text

    found = []
    for part, process, own in zip(parts, processes, labelled, strict=True):
        keys = [*[ALL] * (ALL in formulas), *process[1]]
        texts = _for_table(formulas, part.table)
        _check_distinct([texts[key] for key in keys], part)
        product = np.ones(len(part.rows))
        for key in keys:
            product *= _factor(with_totals(texts[key], process), part, per)
        for key, number in of_labels.items():
            if any(_totals(texts[key])):
                raise ArgumentError(f"total() sums over files, and the class {key!r} has none")
            _check_distinct([texts[each] for each in (*keys, key)], part)
            product[own == number] *= _factor(texts[key], part, per, own == number)
        found.append(product)
    return np.concatenate(found)


def _ends(parts: Sequence[Weighed]) -> Buffer:
    return np.cumsum([len(part.rows) for part in parts])[:-1]


def names_file(key: str, location: Location) -> bool:
    """Whether a pattern matches the end of its path, with its tree or no suffix, or the tree."""
    path, tree = location[0].absolute(), location[1]
    names = [path, path.with_name(path.name.partition(".")[0] or path.name)]
    names += [Path(f"{path}:{tree}"), Path(tree)] if tree else []
    steps = tuple(step for step in Path(key).parts if step not in ("..", "/"))
    ends = (name.parts[-len(steps) :] for name in names if len(name.parts) >= len(steps))
    matches = (end == steps or all(map(fnmatch.fnmatch, end, steps)) for end in ends)
    return key != ALL and bool(steps) and any(matches)


def _names_part(key: str, part: Weighed) -> bool:
    """A file with one tree may have been read without that name."""
    if not is_location(part.rows.source):
        return False
    path, tree = part.rows.source
    _, named, read = part.rows.origin.rpartition(f"{path.name}:")
    return names_file(key, (path, tree or (read if named else None)))


def _label(key: str, label: Any, classes: Classes | None) -> float | None:
    """The label that a key names, if any."""
    if label is None or not is_single(label.shape[1:]):
        return None
    if classes is None:
        return float(key) if re.fullmatch(r"-?\d+(\.0*)?", key) else None
    with suppress(FormatError):
        return labels.position(key, classes, "the weights")
    return None


def _check_distinct(texts: Sequence[str], part: Weighed) -> None:
    if part.table is not None:
        each = [Expression(_without_totals(t), part.table, may_be_constant=True) for t in texts]
        for first, second in itertools.combinations(each, 2):
            for name in set(first.names) & set(second.names):
                raise ArgumentError(
                    f"the factors of a weight are multiplied, and for {part.rows.origin} both "
                    f"{first.text!r} and {second.text!r} have {name!r}; leave it out of one"
                )


def _factor(text: str, part: Weighed, per: Per | None, used: Any = slice(None)) -> Any:
    table = part.table
    if NUMBER.fullmatch(text) and math.isfinite(number := float(text.lower().replace("d", "e"))):
        return number
    if table is None:
        raise ArgumentError(f"{part.rows.origin} has no columns, so its weight must be a number")
    expression = Expression(text, table, may_be_constant=True)
    columns = table.columns(expression.names)
    column = Objects(table, per).column(expression, columns) if per else expression.column(columns)
    if not is_single(column.sample_shape) or column.dtype.kind not in "biuf":
        raise ShapeError(f"{table.origin}: the weight {text!r} must be one number for each sample")
    return np.ravel(np.asarray(RowSubset(finite(column, text), part.rows.places()[used])))


def _totals(text: str) -> Iterator[tuple[int, int, str]]:
    """Where each call of total starts and stops, and its argument."""
    bare, stop = _QUOTED.sub(lambda name: " " * len(name[0]), text), 0
    while call := _TOTAL.search(bare, stop):
        depths = itertools.accumulate((c == "(") - (c == ")") for c in bare[call.end() - 1 :])
        if (size := next((at for at, depth in enumerate(depths) if not depth), None)) is None:
            return
        stop = call.end() + size
        yield call.start(), stop, text[call.end() : stop - 1]


def _without_totals(text: str) -> str:
    for start, stop, _ in reversed(list(_totals(text))):
        text = f"{text[:start]}(1){text[stop:]}"
    return text


def _total(text: str, parts: Sequence[Weighed], resources: Resources) -> float:
    """Over all entries, whether or not they pass the cut."""
    sums = []
    for part in parts:
        if (table := part.table) is None:
            raise ArgumentError(f"{part.rows.origin} has no columns to take a total of")
        try:
            expression = Expression(text, table, may_be_constant=True)
        except ArgumentError as error:
            try:
                runs = files.read((part.rows.source[0], _RUNS), resources)
                assert isinstance(runs, Table)
                table, expression = runs, Expression(text, runs)
            except (ArgumentError, TypeError, LookupError):
                raise error from None
        column = finite(expression.column(table.columns(expression.names)), text)
        if column.dtype.kind not in "biuf":
            raise FormatError(f"{table.origin}: total({text}) needs numbers")
        sums += [float(piece.sum(dtype=np.float64)) for piece in cells_in_pieces(column)]
    if not (total := math.fsum(sums)):
        raise ArgumentError(f"total({text}) is 0 for {parts[0].rows.origin}")
    return total
