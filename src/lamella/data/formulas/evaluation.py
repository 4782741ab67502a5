"""Walking a formula's tree, on the values of some rows."""

import ast
import enum
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial, reduce
from typing import Any

import numpy as np

from lamella.data.formulas import functions, integers, lists, vocabulary
from lamella.data.formulas.functions import OPERATORS, elementwise
from lamella.data.formulas.integers import Function
from lamella.data.formulas.parsing import FormulaError, is_condition, main_name, whole_number
from lamella.data.formulas.terms import Term, applied, check_aligned
from lamella.data.formulas.vocabulary import CONSTANTS, Cellwise, Defined
from lamella.data.numerals import seconds
from lamella.data.ragged import Ragged, cells

#: The name under which the rows' numbers are known. No column's has a backquote.
ENTRY = "`entry`"

_TESTS_OF_MISSING = ("fill", "isfinite", "isnan")
#: Those that give some of their arguments' values, from this argument on.
_PASSING = {"where": 1, "fill": 0, "pad": 0, "reverse": 0, "concatenate": 0}
_OF_DIRECTIONS = ("deltar", "deltar2", "mindeltar", "nearest")
_DESCENDING = {"argsort": "leading", "sort": "descending"}
#: They give flags if they are given flags.
_KEEPING_FLAGS = ("int", "float", "abs", "min", "max", "fill", "alt", "where")
# With fewer cells, an index may well have only two values.
_CELLS_OF_A_SURE_MASK = 30

_FIRST = Defined(("x", "n"), "x[n < 0 ? index(x) >= len(x) + n : index(x) < n]")
_BETWEEN = Defined(("x", "a", "b"), "x[index(x) >= a && index(x) < b]")
_STRETCHED = Defined(("x", "beyond", "like"), "index(like) < len(x) ? x[index(like)] : beyond")
_FROM_THE_END = Defined(("x", "n"), "len(x) + n")


class View(enum.IntEnum):
    """What a column means, where each object is a sample."""

    #: The object's own number, or its constituents.
    OBJECT = 0
    #: The same, but constituents are the event's list, in which the file's indices count.
    STORED = 1
    EVENT = 2


@dataclass(frozen=True)
class Scope:
    #: Each name's term in each view.
    known: Mapping[str, Sequence[Term]]
    view: View = View.OBJECT
    #: Whether the value will be tested for being missing.
    is_tested: bool = False
    #: The part of the formula whose lists Iteration$ counts.
    loop: ast.expr | None = None
    #: Entry$ in the table's first row.
    first_entry: int = 0


def evaluate(node: ast.expr, scope: Scope) -> Term:
    match node:
        case ast.Name(id=name) if name in scope.known:
            return scope.known[name][scope.view]
        case ast.Name(id=name):
            return _constant(CONSTANTS[name.lower()])
        case ast.Constant(value=int() | float() | str() as value):
            return _constant(value)
        case ast.Attribute():  # The parser has joined the member to the name.
            return evaluate(node.value, scope)
        case ast.UnaryOp():
            return _operated(node.op, evaluate(node.operand, scope))
        case ast.BinOp():
            operator: ast.AST = node.op
            if isinstance(operator, ast.BitAnd | ast.BitOr) and is_condition(node):
                operator = ast.And() if isinstance(operator, ast.BitAnd) else ast.Or()
            return _operated(operator, evaluate(node.left, scope), evaluate(node.right, scope))
        case ast.BoolOp():
            result = evaluate(node.values[0], scope)
            for term in node.values[1:]:
                result = _operated(node.op, result, evaluate(term, scope))
            return result
        case ast.Compare():
            operators = (getattr(side, "op", None) for side in node.comparators)
            if any(isinstance(each, ast.BitAnd | ast.BitOr) for each in operators):
                raise FormulaError("& and | bind more tightly than comparisons; use && and ||")
            return _compared(node, [evaluate(x, scope) for x in (node.left, *node.comparators)])
        case ast.IfExp():
            parts = (node.body, node.test, node.orelse)
            return _called("where", [evaluate(part, scope) for part in parts])
        case ast.Subscript():
            return _subscripted(node.value, node.slice, scope)
        case ast.Call(func=ast.Name(id=name)):
            return _call(_with_keywords(name, node, scope), node.args, scope)
    raise FormulaError("only columns, numbers, operators, indices and functions may be used")


def _constant(value: float | str) -> Term:
    if isinstance(value, int) and value > integers.LARGEST:
        raise OverflowError("a number is too large")
    return Term(integers.widened(value))


def _operated(operator: ast.AST, *operands: Term) -> Term:
    if type(operator) not in OPERATORS:
        raise FormulaError(f"it has no operator {type(operator).__name__}")
    result = _cellwise(OPERATORS[type(operator)], operands)
    logical = isinstance(operator, ast.cmpop | ast.boolop | ast.Not | ast.Invert)
    joins = isinstance(operator, ast.BitAnd | ast.BitOr | ast.Mult)
    return replace(result, is_condition=logical or (joins and _are_conditions(operands)))


def _cellwise(function: Function, terms: Sequence[Term]) -> Term:
    open_ended = any(term.beyond for term in terms)
    rigid = [term for term in terms if term.is_list and not term.beyond]
    if open_ended and rigid:
        terms = [_stretched(term, rigid[0]) for term in terms]
    check_aligned(terms)
    result = applied(partial(elementwise, function), terms, in_place=True)
    if open_ended and not rigid:
        return replace(result, beyond=_cellwise(function, [x.beyond or x for x in terms]))
    return result


def _stretched(term: Term, like: Term) -> Term:
    """As long as `like`, which is what Alt$ does to a list in TTree::Draw."""
    if term.beyond is None:
        return term
    return _expanded(_STRETCHED, term.as_whole(), term.beyond, like)


def _are_conditions(terms: Sequence[Term]) -> bool:
    """Beside conditions, true and false are too."""
    rest = [term.values for term in terms if not term.is_condition]
    return len(rest) < len(terms) and all(not x.shape and x in (0, 1) for x in rest)


def _compared(node: ast.Compare, sides: Sequence[Term]) -> Term:
    tests = (
        _operated(test, _comparable(a, b), _comparable(b, a))
        for test, a, b in zip(node.ops, sides, sides[1:], strict=False)
    )
    return reduce(partial(_operated, ast.And()), tests)


def _comparable(side: Term, other: Term) -> Term:
    """Dates are seconds, so a date in quotes must be too."""
    if side.values.dtype.kind == "U" != other.values.dtype.kind and not side.values.shape:
        return side if (time := seconds(str(side.values))) is None else _constant(time)
    return side


def _with_keywords(name: str, call: ast.Call, scope: Scope) -> str:
    """The function that is meant, where it has awkward's arguments by name."""
    plain = vocabulary.plain(name)
    for keyword in call.keywords:
        flag = getattr(keyword.value, "id", "")
        match keyword.arg, whole_number(keyword.value), flag:
            case "axis", 1 | -1, _ if call.args and _is_a_list(call.args[0], scope):
                pass
            case "ascending" | "stable", _, "True" if plain in _DESCENDING:
                pass
            case "ascending", _, "False" if plain in _DESCENDING:
                name = _DESCENDING[plain]
            case _:
                raise FormulaError(
                    f"{name} cannot take this {keyword.arg or '**'}; the only arguments by name "
                    "are axis=1 for a list, and ascending= for sorting"
                )
    return name


def _call(name: str, arguments: list[ast.expr], scope: Scope) -> Term:
    plain = vocabulary.plain(name)
    match plain, arguments:
        case "localentry", []:
            return scope.known[ENTRY][scope.view]
        case "entry", []:
            return _operated(
                ast.Add(), scope.known[ENTRY][scope.view], _constant(scope.first_entry)
            )
        case "length", []:
            return _called("len", [_looped(name, scope).as_whole()])
        case "iteration", []:
            return _called("index", [_looped(name, scope)])
        case "event", [inner]:
            return evaluate(inner, replace(scope, view=View.EVENT))
        case (("take" | "at"), [values, index, *default]) if len(default) < 2:
            return _taken(plain == "take", values, index, default, scope)
    # ROOT gives 0 for an empty list, but fill(Max$(x), -1) can only mean that to be missing.
    name = plain if scope.is_tested and name in functions.ZERO_IF_EMPTY else name
    if plain in _OF_DIRECTIONS and len(arguments) == 4:
        arguments = _directions(name, arguments)
    if plain in functions.REDUCTIONS and len(arguments) == 1:
        scope = replace(scope, loop=arguments[0])
    first = replace(scope, is_tested=True) if plain in _TESTS_OF_MISSING else scope
    return _called(name, [evaluate(x, scope if at else first) for at, x in enumerate(arguments)])


def _called(name: str, terms: Sequence[Term]) -> Term:
    function, plain = vocabulary.function(name, len(terms)), vocabulary.plain(name)
    if isinstance(function, Defined):
        result = _expanded(function, *terms)
        open_ended = plain == "alt" and terms[0].is_list and not terms[1].is_list
        of_events = not result.is_own and result.counts is None
        return replace(result, beyond=terms[1]) if open_ended and of_events else result
    if isinstance(function, Cellwise):
        result = _cellwise(function.compute, terms)
    else:
        like = terms[0] if function.in_place else None
        result = applied(
            function.compute, terms, in_place=bool(like), pairs=function.pairs, like=like
        )
    passed = plain in _PASSING and _are_conditions(terms[_PASSING[plain] :])
    return replace(result, is_condition=passed or plain in ("isnan", "isfinite", "any", "all"))


def _expanded(function: Defined, *terms: Term) -> Term:
    known = {
        name: [term] * len(View) for name, term in zip(function.parameters, terms, strict=True)
    }
    return evaluate(function.body.tree, Scope(known))


def _directions(name: str, arguments: list[ast.expr]) -> list[ast.expr]:
    """As (eta1, phi1, eta2, phi2). Conventions differ, so the columns' names have the first say."""
    phis = [x for x in arguments if "phi" in main_name(x).lower()]
    if len(phis) != 2:
        phis = arguments[2:] if name.startswith("DeltaR") else arguments[1::2]
    etas = [x for x in arguments if x not in phis]
    return [etas[0], phis[0], etas[1], phis[1]]


def _looped(special: str, scope: Scope) -> Term:
    """The first list that is gone through in full."""
    for name in _unsubscripted(scope.loop) if scope.loop else ():
        if name in scope.known and (term := scope.known[name][scope.view]).is_list:
            return term
    raise FormulaError(
        f"{special} needs a list beside it; index(Jet_pt) numbers the jets, and len(Jet_pt) counts"
    )


@lru_cache(16)
def _unsubscripted(tree: ast.expr) -> list[str]:
    nodes = list(ast.walk(tree))
    others = {node.value for node in nodes if isinstance(node, ast.Subscript)}
    others |= {node.func for node in nodes if isinstance(node, ast.Call)}
    names = (node.id for node in nodes if isinstance(node, ast.Name) and node not in others)
    return list(dict.fromkeys(names))


def _subscripted(values: ast.expr, key: ast.expr, scope: Scope) -> Term:
    items = key.elts if isinstance(key, ast.Tuple) else [key]
    if len(items) == 2 and _written_out(items[0]) == slice(None) and _is_a_list(values, scope):
        return _subscripted(values, items[1], scope)  # Awkward's x[:, 0].
    written = tuple(found for item in items if (found := _written_out(item)) is not None)
    if len(written) == len(items):
        whole = evaluate(values, scope).as_whole()
        result = applied(partial(functions.indexed, index=written), [whole])
        return replace(result, is_condition=whole.is_condition)
    if isinstance(key, ast.Slice) and key.step is None:
        whole = evaluate(values, scope).as_whole()
        start, stop = (_bound(whole, end, scope) for end in (key.lower, key.upper))
        return _expanded(_BETWEEN, whole, start or _constant(0), stop or _constant(np.inf))
    if isinstance(key, ast.Slice):
        raise FormulaError("a slice takes no step; reverse(x) turns a list round")
    if isinstance(key, ast.Tuple):
        raise FormulaError("each of several indices must be a whole number, or a slice such as :10")
    index = evaluate(key, scope)
    if index.is_condition:
        whole = evaluate(values, scope).as_whole()
        check_aligned([whole, index])
        result = applied(lists.selected, [whole, index], pairs=False)
        return replace(result, is_condition=whole.is_condition)
    whole = _indexed_by(key, values, scope)
    if _may_be_a_mask(key, whole, index, scope):
        raise FormulaError(
            "numbers in brackets are indices, but these look like flags; to select by them write "
            "x[flags != 0], and otherwise at(x, indices)"
        )
    return _gathered(whole, index)


def _is_a_list(node: ast.expr, scope: Scope) -> bool:
    """Whether its columns are lists of numbers, and have no further axes to be confused with."""
    names = (x.id for x in ast.walk(node) if isinstance(x, ast.Name) and x.id in scope.known)
    shapes = {scope.known[name][View.EVENT].values.shape[1:] for name in names}
    return shapes - {()} == {(1, None)}


def _written_out(node: ast.expr) -> int | slice | None:
    if not isinstance(node, ast.Slice):
        return whole_number(node)
    ends = (node.lower, node.upper)
    if node.step is None and all(end is None or whole_number(end) is not None for end in ends):
        return slice(*map(whole_number, ends))
    return None


def _bound(whole: Term, node: ast.expr | None, scope: Scope) -> Term | None:
    """Only a negative number that is written out counts from the end."""
    if node is None:
        return None
    term = evaluate(node, scope)
    return _expanded(_FROM_THE_END, whole, term) if (whole_number(node) or 0) < 0 else term


def _indexed_by(key: ast.expr, values: ast.expr, scope: Scope) -> Term:
    view = max(scope.view, View.STORED) if _is_stored(key) else scope.view
    return evaluate(values, replace(scope, view=view)).as_whole()


def _gathered(whole: Term, index: Term) -> Term:
    like = index if index.is_list else None
    result = applied(lists.gathered, [whole, index], in_place=True, pairs=False, like=like)
    return replace(result, is_condition=whole.is_condition)


def _taken(
    counts: bool, values: ast.expr, key: ast.expr, default: list[ast.expr], scope: Scope
) -> Term:
    """ROOT's x.at(i) and Take. If it `counts`, a single number says how many to take."""
    index, others = evaluate(key, scope), [evaluate(node, scope) for node in default]
    if counts and not index.is_list:
        whole = evaluate(values, scope).as_whole()
        if others:
            return _called("pad", [whole, index, *others])
        return _expanded(_FIRST, whole, index)
    result = _gathered(_indexed_by(key, values, scope), index)
    return replace(_called("alt", [result, *others]), beyond=None) if others else result


def _is_stored(node: ast.AST) -> bool:
    """Whether an index comes from the file, and not from counting or sorting objects."""
    match node:
        case ast.Name():
            return True
        case ast.Subscript() | ast.Attribute():
            return _is_stored(node.value)
        case ast.BinOp():
            return _is_stored(node.left) or _is_stored(node.right)
        case ast.IfExp():
            return _is_stored(node.test) or _is_stored(node.orelse)
        case ast.Call(func=ast.Name(id=name)):
            passes = (plain := vocabulary.plain(name)) in (*_PASSING, "alt", "take", "at", "int")
            return passes and any(map(_is_stored, node.args[_PASSING.get(plain, 0) :]))
    return False


def _may_be_a_mask(key: ast.expr, whole: Term, index: Term, scope: Scope) -> bool:
    """RDataFrame keeps its conditions as integers, and selects by any list in brackets."""
    if index.is_list and not index.is_own and _gives_flags(key, scope):
        return True
    return _is_stored(key) and _look_like_flags(whole.values, index.values)


def _gives_flags(tree: ast.expr, scope: Scope) -> bool:
    """Whether it is made of nothing but conditions, tests of bits, 0 and 1."""
    waiting = [tree]
    while waiting:
        match node := waiting.pop():
            case ast.BinOp(op=ast.BitAnd() | ast.BitOr()):
                pass
            case ast.BinOp():
                waiting += [node.left, node.right]
            case ast.IfExp():
                waiting += [node.test, node.orelse]
            case ast.Subscript():
                waiting.append(node.value)
            case ast.Call(func=ast.Name(id=name)) if vocabulary.plain(name) in _KEEPING_FLAGS:
                waiting += node.args[_PASSING.get(vocabulary.plain(name), 0) :]
            case ast.Name(id=name):
                if name in scope.known and not scope.known[name][scope.view].is_condition:
                    return False
            case _ if not (is_condition(node) or whole_number(node) in (0, 1)):
                return False
    return True


def _look_like_flags(values: Any, index: Any) -> bool:
    if not (isinstance(values, Ragged) and isinstance(index, Ragged)):
        return False
    numbers = cells(index)[:, 0]
    if len(numbers) < _CELLS_OF_A_SURE_MASK or not np.array_equal(values.lengths, index.lengths):
        return False
    # Lists of one or two may hold true indices that are all 0 or 1, but none past their end.
    telling = index.lengths.max() > 2 or (numbers >= np.repeat(index.lengths, index.lengths)).any()
    return bool(telling and ((numbers == 0) | (numbers == numbers.max())).all())
