"""Expressions over a table's columns, in Python's spelling or ROOT's.

Python's parser only builds the tree. The tree is walked here, and nothing in it is ever executed.
"""

import ast
import math
import re
import warnings
from collections.abc import Mapping
from functools import reduce
from typing import Any

import numpy as np

from lamella.core.errors import ArgumentError
from lamella.core.spelling import suggest
from lamella.data import functions
from lamella.data.columns import Column
from lamella.data.derived import Derived
from lamella.data.functions import CELLWISE, OPERATORS, REDUCTIONS, cellwise
from lamella.data.ragged import Values, mapped
from lamella.data.readers.table import Table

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


class Expression:
    """The name of a column of `table`, or a formula."""

    def __init__(self, text: str, table: Table) -> None:
        self.text, self._table = text, table
        #: The column that each of the tree's names stands for.
        self._columns: dict[str, str] = {}
        if (name := table.find(text)) is not None:
            self._tree: ast.expr = ast.Name(self._placeholder(name))
        else:
            self._tree = self._parsed()
        #: The columns that it reads.
        self.names = list(self._columns.values())
        if not self.names:
            table.require(text)
        self.is_name = isinstance(self._tree, ast.Name)
        self.is_condition = _is_condition(self._tree)

    def numeric_names(self) -> list[str]:
        """The columns that it uses other than by comparing them with text."""
        comparisons = (node for node in ast.walk(self._tree) if isinstance(node, ast.Compare))
        sides = [[node.left, *node.comparators] for node in comparisons]
        textual = [node for nodes in sides if any(map(_is_text, nodes)) for node in nodes]
        return [
            self._columns[node.id]
            for node in ast.walk(self._tree)
            if isinstance(node, ast.Name) and node.id in self._columns and node not in textual
        ]

    def column(self, columns: Mapping[str, Column]) -> Column:
        parts = [columns[name] for name in self.names]
        if self.is_name:
            return parts[0]
        # Computed in double precision, as in ROOT, but an image does not double in size.
        narrow = all(part.dtype.itemsize <= 4 for part in parts)

        def compute(*values: Values) -> Values:
            known = dict(zip(self._columns, (mapped(item, _wide) for item in values), strict=True))
            with np.errstate(all="ignore"):  # What is not finite is reported if it is used.
                result: Values = self._value(self._tree, known)
                if narrow and len(result.shape) > 1 and result.dtype.kind == "f":
                    return mapped(result, lambda numbers: numbers.astype(np.float32))
            return result

        try:
            return Derived(parts, compute)
        except ArgumentError:
            raise
        except (TypeError, ValueError, IndexError, OverflowError, RecursionError) as error:
            held = {name: f"{columns[name].dtype}{columns[name].shape[1:]}" for name in self.names}
            raise self._error(f"it does not apply to {held}: {error}") from None

    def _parsed(self) -> ast.expr:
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
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            if not re.search(r"[=<>&|(*+]", formula):
                self._table.require(self.text)
            raise self._error(
                "it is not well formed; compare with ==, and close brackets"
            ) from None
        for name in wanted:
            self._table.require(name)
        return tree

    def _placeholder(self, column: str) -> str:
        """Columns may have any name, Python's keywords among them."""
        known = {name: placeholder for placeholder, name in self._columns.items()}
        placeholder = known.get(column, f"c_{len(known)}")
        self._columns[placeholder] = column
        return placeholder

    def _value(self, node: ast.expr, known: Mapping[str, Values]) -> Any:
        def apply(operator: ast.AST, *operands: ast.expr) -> Values:
            if type(operator) not in OPERATORS:
                raise self._error(f"it has no operator {type(operator).__name__}")
            return cellwise(OPERATORS[type(operator)], *(self._value(x, known) for x in operands))

        match node:
            case ast.Name(id=name):
                return known[name]
            case ast.Constant(value=int() | float() | str() as value):
                return np.asarray(value, np.int64 if isinstance(value, int) else None)
            case ast.UnaryOp():
                return apply(node.op, node.operand)
            case ast.BinOp(op=ast.BitAnd() | ast.BitOr()) if _is_condition(node):
                logical = ast.And() if isinstance(node.op, ast.BitAnd) else ast.Or()
                return apply(logical, node.left, node.right)
            case ast.BinOp():
                return apply(node.op, node.left, node.right)
            case ast.BoolOp():
                terms = (self._value(term, known) for term in node.values)
                return reduce(lambda a, b: cellwise(OPERATORS[type(node.op)], a, b), terms)
            case ast.Compare():
                sides = [node.left, *node.comparators]
                if any(
                    isinstance(getattr(x, "op", None), ast.BitAnd | ast.BitOr) for x in sides[1:]
                ):
                    raise self._error("& and | bind more tightly than comparisons; use && and ||")
                tests = map(apply, node.ops, sides, sides[1:])
                return reduce(lambda a, b: cellwise(functions.both, a, b), tests)
            case ast.Subscript():
                items = node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]
                index = tuple(map(self._index, items))
                return functions.indexed(self._value(node.value, known), index)
            case ast.Call(func=ast.Name(id=name), keywords=[]):
                return self._call(name[2:], [self._value(item, known) for item in node.args])
        raise self._error("only columns, numbers, operators, indices and functions may be used")

    def _call(self, name: str, arguments: list[Any]) -> Any:
        if (name, len(arguments)) in CELLWISE:
            return mapped(cellwise(CELLWISE[name, len(arguments)], *arguments), _wide)
        if name in REDUCTIONS and len(arguments) == 1:
            return REDUCTIONS[name](*arguments)
        if name in _CONSTANTS and not arguments:
            return np.asarray(_CONSTANTS[name])
        known = [*REDUCTIONS, *(name for name, _ in CELLWISE)]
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
        return ArgumentError(f"cannot compute {self.text!r} for {self._table.origin}: {reason}")


def _wide(values: Any) -> Any:
    kind = values.dtype.kind
    return values if kind == "U" else values.astype(np.float64 if kind == "f" else np.int64)


def _is_text(node: ast.expr) -> bool:
    return isinstance(node, ast.Constant) and isinstance(node.value, str)


def _is_condition(node: ast.expr) -> bool:
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.BitAnd | ast.BitOr):
        return _is_condition(node.left) or _is_condition(node.right)
    negation = isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not | ast.Invert)
    return negation or isinstance(node, ast.Compare | ast.BoolOp)
