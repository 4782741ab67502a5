"""From the text of a formula, in Python's spelling or ROOT's, to a tree.

Python's parser only builds the tree, and nothing in it is ever executed. In the tree, the `id` of
a name is the column or the function as the text spells it, and a method is a call of a function.
"""

import ast
import re
import warnings
from dataclasses import dataclass
from typing import Any

#: The types of C++ and ROOT, by the function that a cast to them is.
_TYPES = {
    "int": r"(?:(?:unsigned|long|short|int) ?){1,4}|(?:std::)?size_t|U?(?:Int|Short|Long|Long64)_t",
    "float": "float|double|Float_t|Double_t",
    "bool": "bool|Bool_t",
}
_TYPE = "|".join(_TYPES.values())
# An operand must follow a cast, since in `(long) - lat` the word is a column.
_TOKEN = re.compile(
    rf"""(?P<literal>"[^"]*"|'[^']*'|0[xX][\da-fA-F]+|(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?)
        (?:(?<=[\d.])(?:[fF]|[uUlL]{{1,3}})\b)?
    |`(?P<quoted>[^`]+)`
    |static_cast<(?P<static_cast>(?-x:{_TYPE}))>
    |\((?P<cast>(?-x:{_TYPE}))\)(?=\s*+(?!(?:and|or)\b)(?:[\w(`]|!(?!=)))
    |(?P<idle>\[\s*\]|@)
    |(?:[^\W\d]\w*+::|np\.|ak\.){{0,3}}(?P<function>[^\W\d]\w*+\$?)(?=\s*\()
    |(?P<special>[^\W\d]\w*+\$)
    |(?P<name>[^\W\d]\w*+(?:\.\w++(?!\s*\())*)
    |(?P<operator>&&|\|\||!(?!=)|\^|\#|->)
    |(?P<bracket>[][()?:])""",
    re.VERBOSE,
)
# ROOT's ! binds as tightly as Python's ~, and its ^ is a power. A # must not start a comment.
_SPELLINGS = {"&&": " and ", "||": " or ", "!": "~", "^": "**", "#": "?", "->": "."}
#: NumPy rounds a half to the even number, and C++ away from 0.
_OF_NUMPY = {"np.round": "rint", "ak.round": "rint"}
_KEYWORDS = ("and", "or", "not")
_MOST_CHARACTERS = 100_000
#: Of operations within each other. Each takes a frame of Python's stack.
_MOST_LEVELS = 400
TOO_DEEP = (
    f"it has more than {_MOST_LEVELS} operations within each other; "
    "group the terms of a long sum in brackets"
)


class FormulaError(Exception):
    """The reason, without the formula's text."""


class MalformedError(FormulaError):
    pass


@dataclass(frozen=True)
class Parsed:
    """In `tree`, `a ? b : c` is the `IfExp` whose body, test and orelse are a, b and c."""

    tree: ast.expr
    #: The nodes that name columns or constants, from left to right.
    names: list[ast.Name]


def parse(text: str) -> Parsed:
    if len(text) > _MOST_CHARACTERS:
        raise FormulaError(f"a formula may have at most {_MOST_CHARACTERS:,} characters")
    # TMVA names a formula as in "ratio := a / b".
    python, words = _in_python(" ".join(re.sub(r"^\s*\w+\s*:=", "", text).splitlines()))
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(python.strip(), mode="eval").body
    except (RecursionError, MemoryError):
        raise FormulaError(TOO_DEEP) from None
    except (SyntaxError, ValueError):
        raise MalformedError(
            "it is not well formed; compare with ==, close brackets, and nest fewer than 200"
        ) from None
    if _depth(tree) > _MOST_LEVELS:
        raise FormulaError(TOO_DEEP)
    tree = _with_casts_as_calls(tree, words)
    return Parsed(tree, _restored_names(tree, words))


def _in_python(formula: str) -> tuple[str, dict[str, str]]:
    """With a placeholder for each word, since columns may be called anything, even `lambda`."""
    words: dict[str, str] = {}
    opened: list[str] = []

    def placeholder(word: str) -> str:
        words[key := f"w{len(words)}"] = word
        return f" {key}"

    def bracket(sign: str) -> str:
        # Python's conditional has the same precedence and grouping as C's, if not its order.
        if sign in "([?":
            opened.append(sign)
            return " if (" if sign == "?" else sign
        if opened and (sign != ":" or opened[-1] == "?"):
            return ") else " if opened.pop() == "?" and sign == ":" else sign
        return sign

    def python(token: re.Match[str]) -> str:
        if kind := token["cast"] or token["static_cast"]:
            function = next(name for name, types in _TYPES.items() if re.fullmatch(types, kind))
            # Only a power binds as tightly as a cast does, and to what is on its right.
            return f"{placeholder(f'({function})')}()**" if token["cast"] else placeholder(function)
        word = _OF_NUMPY.get(token[0]) or token["name"] or token["function"]
        if word in _KEYWORDS:
            return word
        if word or token["quoted"]:
            return placeholder(word or token["quoted"])
        if token["special"]:
            return f"{placeholder(token[0])}()"
        if token["bracket"]:
            return bracket(token[0])
        return token["literal"] or _SPELLINGS.get(token[0], " ")

    return _TOKEN.sub(python, formula), words


def _with_casts_as_calls(tree: ast.expr, words: dict[str, str]) -> ast.expr:
    """`(int)x` has been parsed as `(int)() ** x`."""

    def called(node: Any) -> Any:
        match node:
            case ast.BinOp(left=ast.Call(func=ast.Name(id=key) as function, args=[]), op=ast.Pow()):
                if words.get(key, "").startswith("("):
                    words[key] = words[key].strip("()")
                    return ast.Call(function, [node.right], [])
        return node

    for parent in reversed(list(ast.walk(tree))):
        for field, child in ast.iter_fields(parent):
            setattr(parent, field, [*map(called, child)] if type(child) is list else called(child))
    return called(tree)  # type: ignore[no-any-return]


def _restored_names(tree: ast.expr, words: dict[str, str]) -> list[ast.Name]:
    nodes = list(ast.walk(tree))
    functions = set()
    for call in nodes:
        if isinstance(call, ast.Call):
            if isinstance(method := call.func, ast.Attribute):
                call.func, call.args = ast.Name(method.attr), [method.value, *call.args]
            functions |= {method, call.func}
    for keyword in nodes:
        if isinstance(keyword, ast.keyword):
            keyword.arg = words.get(keyword.arg or "")
    named = (node for node in ast.walk(tree) if isinstance(node, ast.Name))
    names = []
    for node in named:
        if node.id not in words:
            raise MalformedError("it is not well formed; put a name with signs in backquotes")
        node.id = words[node.id]
        names += [] if node in functions else [node]
    # The member in Jet[0].pt belongs to the name. The walk comes to the innermost last.
    for member in reversed(nodes):
        if isinstance(member, ast.Attribute) and member not in functions:
            owner = subscripted(member)
            if not isinstance(owner, ast.Name) or member.attr not in words:
                raise FormulaError("only a collection has members, as in Jet[0].pt")
            owner.id += f".{words[member.attr]}"
    return sorted(names, key=lambda node: node.col_offset)


def _depth(tree: ast.AST) -> int:
    depth, level = 0, [tree]
    while level := [child for node in level for child in ast.iter_child_nodes(node)]:
        depth += 1
    return depth


def is_condition(node: ast.expr) -> bool:
    """By its operators alone."""
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.BitAnd | ast.BitOr):
        return is_condition(node.left) or is_condition(node.right)
    negation = isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not | ast.Invert)
    return negation or isinstance(node, ast.Compare | ast.BoolOp)


def whole_number(node: ast.expr | None) -> int | None:
    """That which is written out, as in -1."""
    match node:
        case ast.Constant(value=int() as value):
            return value
        case ast.UnaryOp(op=ast.USub(), operand=ast.Constant(value=int() as value)):
            return -value
    return None


def subscripted(node: ast.expr) -> ast.expr:
    """What is left without indices and members."""
    while isinstance(node, ast.Attribute | ast.Subscript):
        node = node.value
    return node


def main_name(node: ast.expr) -> str:
    """The column that it begins with, as "Jet_phi" in abs(Jet_phi[Jet_pt > 30]), or ""."""
    while not isinstance(node, ast.Name):
        inner = node.args if isinstance(node, ast.Call) else list(ast.iter_child_nodes(node))
        found = [item for item in inner if isinstance(item, ast.expr)]
        if not (found := [item for item in found if not isinstance(item, ast.Constant)]):
            return ""
        node = found[0]
    return node.id
