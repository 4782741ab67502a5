"""Expressions over a table's columns, in Python's spelling or ROOT's.

Python's parser only builds the tree. The tree is walked here, and nothing in it is ever executed.
"""

import ast
import math
import re
import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from typing import Any

import numpy as np

from lamella.core.dtypes import FLOAT32, FLOAT64, INT64, Buffer, DType
from lamella.core.errors import ArgumentError
from lamella.core.notices import abridged
from lamella.core.spelling import suggest
from lamella.data.columns import Column
from lamella.data.derived import Derived, RowError
from lamella.data.formulas import functions, integers
from lamella.data.formulas.functions import ELEMENTWISE, OPERATORS, REDUCTIONS, elementwise
from lamella.data.numerals import seconds
from lamella.data.ragged import Values, cells, mapped
from lamella.data.table import Table

_TOKEN = re.compile(
    r"""(?P<literal>"[^"]*"|'[^']*'|0[xX][\da-fA-F]+|(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?)
    |`(?P<quoted>[^`]+)`
    |(?:TMath::|std::|np\.)?(?P<function>[^\W\d]\w*)\$?(?=\s*\()
    |(?P<name>[^\W\d]\w*(?:\.\w+)*)
    |(?P<operator>&&|\|\||!(?!=)|\^|\#)""",
    re.VERBOSE,
)
# ROOT's ! binds as tightly as Python's ~, and its ^ is a power. A # must not start a comment.
_SPELLINGS = {"&&": " and ", "||": " or ", "!": "~", "^": "**", "#": "?"}
_KEYWORDS = ("and", "or", "not")
_CONSTANTS = {"pi": math.pi, "true": 1, "false": 0}
_MOST_CHARACTERS = 100_000
#: Of operations within each other. Each takes a frame of Python's stack.
_MOST_LEVELS = 400
_CHARACTERS_SHOWN = 200


class Expression:
    """The name of a column of `table`, or a formula."""

    def __init__(self, text: str, table: Table) -> None:
        self.text, self._table = text, table
        #: What each column is called in the tree.
        self._placeholders: dict[str, str] = {}
        #: The column that each name in the text was taken for.
        self.spellings: dict[str, str] = {}
        if (name := table.find(text)) is not None:
            self.spellings[text] = name
            self._tree: ast.expr = ast.Name(self._placeholder(name))
        else:
            self._tree = self._parsed()
        #: The columns that it reads.
        self.names = list(self._placeholders)
        if not self.names:
            table.require(text)
        self.is_name = isinstance(self._tree, ast.Name)
        self.is_condition = _is_condition(self._tree)

    def numeric_names(self) -> list[str]:
        """The columns that it uses other than by comparing them with text."""
        if self.is_name:
            return self.names
        comparisons = (node for node in ast.walk(self._tree) if isinstance(node, ast.Compare))
        sides = [[node.left, *node.comparators] for node in comparisons]
        textual = {node for nodes in sides if any(map(_is_text, nodes)) for node in nodes}
        names = (node for node in ast.walk(self._tree) if isinstance(node, ast.Name))
        numeric = {node.id for node in names if node not in textual}
        return [name for name in self.names if self._placeholders[name] in numeric]

    def column(self, columns: Mapping[str, Column]) -> Column:
        parts = [columns[name] for name in self.names]
        if self.is_name:
            return parts[0]

        def compute(*values: Values) -> Values:
            wide = (mapped(item, integers.widened) for item in values)
            known = dict(zip(self._placeholders.values(), wide, strict=True))
            try:
                with np.errstate(all="ignore"):  # What is not finite is reported if it is used.
                    result: Values = self._value(self._tree, known)
            except ArgumentError:
                raise
            except (TypeError, ValueError, IndexError, OverflowError) as error:
                held = (
                    f"{name!r}: {part.dtype}{part.shape[1:]}"
                    for name, part in zip(self.names, parts, strict=True)
                )
                raise self._error(f"it does not apply to {abridged(held, 10)}: {error}") from None
            return result

        dtype = _result_type(parts, compute)
        return Derived(parts, lambda *values: self._converted(compute(*values), dtype))

    def _converted(self, result: Values, dtype: DType) -> Values:
        if dtype == INT64 and not integers.fits_int64(cells(result)):
            raise self._error("a result is too large for an integer; multiply a column by 1.0")
        with np.errstate(over="ignore"):
            return mapped(result, lambda numbers: numbers.astype(dtype, copy=False))

    def _parsed(self) -> ast.expr:
        if len(self.text) > _MOST_CHARACTERS:
            raise self._error(f"a formula may have at most {_MOST_CHARACTERS:,} characters")
        # TMVA names a formula as in "ratio := a / b".
        formula = " ".join(re.sub(r"^\s*\w+\s*:=", "", self.text).splitlines()).strip()
        wanted: list[str] = []

        def python(token: re.Match[str]) -> str:
            word = token["name"] or token["function"]
            if token["literal"] or word in _KEYWORDS:
                return token[0]
            if token["operator"]:
                return _SPELLINGS[token[0]]
            if token["function"]:
                return f"f_{word.lower()}"
            name = word or token["quoted"]
            if (found := self._table.find(name)) is None and name.lower() in _CONSTANTS:
                return str(_CONSTANTS[name.lower()])
            wanted.append(name)
            return self._placeholder(found or name)

        try:
            with warnings.catch_warnings(action="ignore"):
                tree = ast.parse(_TOKEN.sub(python, formula), mode="eval").body
        except (RecursionError, MemoryError):
            tree = None
        except (SyntaxError, ValueError):
            if not re.search(r"[=<>&|(*+]", formula):
                self._table.require(self.text)
            raise self._error(
                "it is not well formed; compare with ==, close brackets, and nest fewer than 200"
            ) from None
        if tree is None or _depth(tree) > _MOST_LEVELS:
            raise self._error(
                f"it has more than {_MOST_LEVELS} operations within each other; "
                "group the terms of a long sum in brackets"
            )
        for name in wanted:
            self.spellings[name] = self._table.require(name)
        return tree

    def _placeholder(self, column: str) -> str:
        """Columns may have any name, Python's keywords among them."""
        return self._placeholders.setdefault(column, f"c_{len(self._placeholders)}")

    def _value(self, node: ast.expr, known: Mapping[str, Values]) -> Any:
        match node:
            case ast.Name(id=name):
                return known[name]
            case ast.Constant(value=int() | float() | str() as value):
                if isinstance(value, int) and value > integers.LARGEST:
                    raise OverflowError("a number is too large")
                return integers.widened(value)
            case ast.UnaryOp():
                return self._apply(node.op, self._value(node.operand, known))
            case ast.BinOp():
                operator: ast.AST = node.op
                if isinstance(operator, ast.BitAnd | ast.BitOr) and _is_condition(node):
                    operator = ast.And() if isinstance(operator, ast.BitAnd) else ast.Or()
                left = self._value(node.left, known)
                return self._apply(operator, left, self._value(node.right, known))
            case ast.BoolOp():
                result = self._value(node.values[0], known)
                for term in node.values[1:]:
                    result = self._apply(node.op, result, self._value(term, known))
                return result
            case ast.Compare():
                if any(
                    isinstance(getattr(side, "op", None), ast.BitAnd | ast.BitOr)
                    for side in node.comparators
                ):
                    raise self._error("& and | bind more tightly than comparisons; use && and ||")
                sides = [self._value(side, known) for side in (node.left, *node.comparators)]
                tests = (
                    self._apply(test, _comparable(a, b), _comparable(b, a))
                    for test, a, b in zip(node.ops, sides, sides[1:], strict=False)
                )
                return reduce(lambda a, b: elementwise(functions.both, a, b), tests)
            case ast.Subscript():
                items = node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]
                index = tuple(map(self._index, items))
                return functions.indexed(self._value(node.value, known), index)
            case ast.Call(func=ast.Name(id=name), keywords=[]):
                return self._call(name[2:], [self._value(item, known) for item in node.args])
        raise self._error("only columns, numbers, operators, indices and functions may be used")

    def _apply(self, operator: ast.AST, *operands: Any) -> Values:
        if type(operator) not in OPERATORS:
            raise self._error(f"it has no operator {type(operator).__name__}")
        return elementwise(OPERATORS[type(operator)], *operands)

    def _call(self, name: str, arguments: list[Any]) -> Any:
        if (name, len(arguments)) in ELEMENTWISE:
            return elementwise(ELEMENTWISE[name, len(arguments)], *arguments)
        if name in REDUCTIONS and len(arguments) == 1:
            return REDUCTIONS[name](*arguments)
        if name in _CONSTANTS and not arguments:
            return np.asarray(_CONSTANTS[name])
        known = [*REDUCTIONS, *(name for name, _ in ELEMENTWISE)]
        if name in known:
            raise self._error(f"{name} does not take {len(arguments)} arguments")
        raise self._error(f"there is no function {name!r}; {suggest(name, known)}")

    def _index(self, node: ast.expr | None) -> Any:
        match node:
            case None:
                return None
            case ast.Slice(step=None):
                return slice(self._index(node.lower), self._index(node.upper))
            case ast.Constant(value=int() as value):
                return value
            case ast.UnaryOp(op=ast.USub(), operand=ast.Constant(value=int() as value)):
                return -value
        raise self._error("an index must be a whole number, or a slice such as :10")

    def _error(self, reason: str) -> ArgumentError:
        shown = self.text[:_CHARACTERS_SHOWN] + "..." * (len(self.text) > _CHARACTERS_SHOWN)
        return ArgumentError(f"cannot compute {shown!r} for {self._table.origin}: {reason}")


def _result_type(parts: Sequence[Column], compute: Callable[..., Values]) -> DType:
    """That of a trial on no rows, but float64 for whole numbers that outgrow int64."""
    trial = compute(*(part.read(np.arange(0)) for part in parts))
    if trial.dtype.kind == "U":
        return trial.dtype
    if trial.dtype.kind == "f":
        # Computed in double precision, as in ROOT, but an image does not double in size.
        narrow = all(np.can_cast(part.dtype, FLOAT32) for part in parts)
        return FLOAT32 if narrow and len(trial.shape) > 1 else FLOAT64
    # Images of bytes are not read through for what they hardly can reach.
    wide = (part.dtype.kind in "iu" and part.dtype.itemsize >= 4 for part in parts)
    if trial.dtype.kind == "i" and not any(wide) and all(part.sample_shape for part in parts):
        return INT64

    def too_large(*values: Values) -> Buffer:
        try:
            fits = integers.fits_int64(cells(compute(*values)))
        except RowError:  # It is reported if its row is used.
            fits = True
        return np.full(len(values[0]), not fits)

    outgrown = any(np.any(cells(piece)) for piece in Derived(parts, too_large).pieces())
    return FLOAT64 if outgrown else INT64


def _comparable(side: Any, other: Any) -> Any:
    """Dates are seconds, so a date in quotes must be too."""
    if side.dtype.kind == "U" != other.dtype.kind and not side.shape:
        return side if (time := seconds(str(side))) is None else np.asarray(time)
    return side


def _depth(tree: ast.AST) -> int:
    depth, level = 0, [tree]
    while level := [child for node in level for child in ast.iter_child_nodes(node)]:
        depth += 1
    return depth


def _is_text(node: ast.expr) -> bool:
    return isinstance(node, ast.Constant) and isinstance(node.value, str)


def _is_condition(node: ast.expr) -> bool:
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.BitAnd | ast.BitOr):
        return _is_condition(node.left) or _is_condition(node.right)
    negation = isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not | ast.Invert)
    return negation or isinstance(node, ast.Compare | ast.BoolOp)
