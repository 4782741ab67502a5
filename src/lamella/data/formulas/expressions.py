"""A formula bound to a table: the columns that it reads, and the column that it gives."""

import ast
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from lamella.core.dtypes import FLOAT32, FLOAT64, INT64, Buffer, DType
from lamella.core.errors import ArgumentError
from lamella.core.notices import abridged
from lamella.data import collections
from lamella.data.columns import Column, RowNumbers
from lamella.data.derived import Derived, RowError
from lamella.data.formulas import integers, parsing, vocabulary
from lamella.data.formulas.evaluation import ENTRY, Scope, View, evaluate
from lamella.data.formulas.parsing import FormulaError, MalformedError
from lamella.data.formulas.terms import Term
from lamella.data.ragged import Values, cells, mapped
from lamella.data.table import Table

_CHARACTERS_SHOWN = 200


class Expression:
    """The name of a column of `table`, or a formula."""

    def __init__(self, text: str, table: Table, *, may_be_constant: bool = False) -> None:
        self.text, self._table = text, table
        #: The column that each name in the text was taken for.
        self.spellings: dict[str, str] = {}
        if (name := table.find(text)) is not None:
            self.spellings[text] = name
            self._tree: ast.expr = ast.Name(name)
        else:
            self._tree = self._parsed()
        #: The columns that it reads.
        self.names = list(dict.fromkeys(self.spellings.values()))
        self._counts_rows = bool(self._calls("entry", "localentry"))
        if not (self.names or self._counts_rows or may_be_constant or self._calls("iteration")):
            table.require(text)
        self.is_name = isinstance(self._tree, ast.Name) and bool(self.names)
        self.is_condition = parsing.is_condition(self._tree)
        #: Whether it takes some of a list's values.
        self._selects = any(isinstance(node, ast.Subscript) for node in ast.walk(self._tree))

    def numeric_names(self) -> list[str]:
        """The columns that it uses other than by comparing them with text."""
        comparisons = (node for node in ast.walk(self._tree) if isinstance(node, ast.Compare))
        sides = [[node.left, *node.comparators] for node in comparisons]
        textual = {node for nodes in sides if any(map(_is_text, nodes)) for node in nodes}
        numeric = self._named(textual)
        return [name for name in self.names if name in numeric]

    def names_outside_event(self) -> list[str]:
        """The columns that it uses other than within event()."""
        outside = self._named({node for call in self._calls("event") for node in ast.walk(call)})
        return [name for name in self.names if name in outside]

    def parts(self, columns: Mapping[str, Column]) -> dict[str, Column]:
        """All that it is computed from."""
        parts = {name: columns[name] for name in self.names}
        if self._counts_rows or not parts:
            some = parts or self._table.columns(self._table.names[:1])
            parts[ENTRY] = RowNumbers(next(iter(some.values())))
        return parts

    def column(self, columns: Mapping[str, Column]) -> Column:
        parts = self.parts(columns)
        for name, part in parts.items():
            collections.refuse_nested(self._table, name, part)
        if self.is_name:
            return parts[self.names[0]]

        def compute(*values: Values) -> Values:
            result: Values = self._of_entries(parts, values).values
            return result if result.shape else np.full(len(values[0]), result)

        every = list(parts.values())
        return Derived(every, self.typed(every, compute))

    def trial(self, columns: Mapping[str, Column]) -> Term:
        """Its value in no rows."""
        parts = self.parts(columns)
        return self._of_entries(parts, [part.read(np.arange(0)) for part in parts.values()])

    def _of_entries(self, parts: Mapping[str, Column], values: Sequence[Values]) -> Term:
        known = {n: [self.term(n, x)] * len(View) for n, x in zip(parts, values, strict=True)}
        return self.computed(known, parts)

    def term(self, name: str, values: Values) -> Term:
        """Of one of its parts."""
        wide = values if self.is_name else mapped(values, integers.widened)
        return Term(wide, values.dtype.kind == "b", name if len(values.shape) > 1 else None)

    def computed(self, known: Mapping[str, Sequence[Term]], parts: Mapping[str, Column]) -> Term:
        """From the terms of its `parts`, in each view."""
        scope = Scope(known, loop=self._tree, first_entry=self._table.first_entry)
        try:
            with np.errstate(all="ignore"):  # What is not finite is reported if it is used.
                return evaluate(self._tree, scope)
        except FormulaError as error:
            raise self._error(str(error)) from None
        except RecursionError:
            raise self._error(parsing.TOO_DEEP) from None
        except ArgumentError:
            raise
        except (TypeError, ValueError, IndexError, OverflowError) as error:
            held = (f"{name!r}: {parts[name].dtype}{parts[name].shape[1:]}" for name in self.names)
            raise self._error(f"it does not apply to {abridged(held, 10)}: {error}") from None

    def typed(
        self, parts: Sequence[Column], compute: Callable[..., Values]
    ) -> Callable[..., Values]:
        """`compute` of some rows of the parts, with results of the same type for all rows.

        The formula's own `parts` come first.
        """
        if self.is_name:
            return compute
        dtype = _result_type(parts, len(self.names) or 1, compute, self._selects)
        return lambda *values: self._converted(compute(*values), dtype)

    def _converted(self, result: Values, dtype: DType) -> Values:
        if dtype == INT64 and not integers.fits_int64(cells(result)):
            raise self._error("a result is too large for an integer; multiply a column by 1.0")
        with np.errstate(over="ignore"):
            return mapped(result, lambda numbers: numbers.astype(dtype, copy=False))

    def _parsed(self) -> ast.expr:
        try:
            parsed = parsing.parse(self.text)
        except FormulaError as error:
            if isinstance(error, MalformedError) and not any(c in self.text for c in "=<>&|(*+?["):
                self._table.require(self.text)
            raise self._error(str(error)) from None
        self._tree = parsed.tree
        lengths = self._calls("len", "length", "empty")
        counted = {parsing.subscripted(node) for call in lengths for node in call.args}
        for node in parsed.names:
            found = self._table.find(node.id)
            if found is None and node.id.lower() in vocabulary.CONSTANTS:
                continue
            found = found or collections.respelt(self._table, node.id)
            if found is None and node in counted:  # As in len(Jet).
                found = collections.first_list(self._table, node.id)
            self.spellings[node.id] = node.id = found or self._table.require(node.id)
        return parsed.tree

    def _calls(self, *names: str) -> list[ast.Call]:
        calls = (node for node in ast.walk(self._tree) if isinstance(node, ast.Call))
        return [call for call in calls if vocabulary.plain(getattr(call.func, "id", "")) in names]

    def _named(self, ignored: set[ast.AST] | set[ast.expr]) -> set[str]:
        nodes = list(ast.walk(self._tree))
        unused = {*ignored, *(node.func for node in nodes if isinstance(node, ast.Call))}
        return {node.id for node in nodes if isinstance(node, ast.Name) and node not in unused}

    def _error(self, reason: str) -> ArgumentError:
        shown = self.text[:_CHARACTERS_SHOWN] + "..." * (len(self.text) > _CHARACTERS_SHOWN)
        return ArgumentError(f"cannot compute {shown!r} for {self._table.origin}: {reason}")


def _result_type(
    parts: Sequence[Column], own: int, compute: Callable[..., Values], selects: bool
) -> DType:
    """That of a trial on no rows, but float64 for whole numbers that outgrow int64 or have gaps."""
    trial = compute(*(part.read(np.arange(0)) for part in parts))
    if trial.dtype.kind == "U":
        return trial.dtype
    if trial.dtype.kind == "f":
        # Computed in double precision, as in ROOT, but an image does not double in size.
        narrow = all(np.can_cast(part.dtype, FLOAT32) for part in parts[:own])
        return FLOAT32 if narrow and len(trial.shape) > 1 else FLOAT64
    # Images of bytes are not read through for what they hardly can reach.
    wide = (part.dtype.kind in "iu" and part.dtype.itemsize >= 4 for part in parts)
    arrays = all(part.sample_shape and not (selects and len(part.shape) < 4) for part in parts)
    if trial.dtype.kind == "i" and not any(wide) and arrays:
        return INT64

    def too_large(*values: Values) -> Buffer:
        try:
            fits = integers.fits_int64(cells(compute(*values)))
        except RowError:  # It is reported if its row is used.
            fits = True
        return np.full(len(values[0]), not fits)

    outgrown = any(np.any(cells(piece)) for piece in Derived(parts, too_large).pieces())
    return FLOAT64 if outgrown else INT64


def _is_text(node: ast.expr) -> bool:
    return isinstance(node, ast.Constant) and isinstance(node.value, str)
