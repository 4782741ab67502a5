"""Finds the formulas in an expression for which the evaluator has one faster instruction."""

from functools import lru_cache

from lamella.core.dtypes import FLOAT32
from lamella.primitives import expression as ex
from lamella.primitives.expression import Expression, Term
from lamella.primitives.special import bell, normal_given_bell

_X, _BELL = ex.operands([FLOAT32] * 2)
# Each instruction, and what it computes from its arguments.
_IDIOMS = {
    "bell": Expression.of([bell(_X)], [FLOAT32]),
    "normal": Expression.of([normal_given_bell(_X, _BELL)], [FLOAT32] * 2),
}


@lru_cache(maxsize=1024)
def with_idioms(expression: Expression) -> Expression:
    """The result is for the native evaluator alone."""
    made: list[Term] = []
    for position, (code, dtype, args, numbers) in enumerate(expression.instructions):
        for name, idiom in _IDIOMS.items():
            found: dict[int, int] = {}
            if _matches(idiom, idiom.outputs[0], expression, position, found):
                code, args, numbers = name, tuple(found[slot] for slot in sorted(found)), ()
        made.append(Term(code, dtype, tuple(made[arg] for arg in args), numbers))
    if not any(term.code in _IDIOMS for term in made):
        return expression
    return Expression.of([made[position] for position in expression.outputs], expression.operands)


def _matches(
    idiom: Expression, part: int, expression: Expression, position: int, found: dict[int, int]
) -> bool:
    """`found` collects the position of the value that stands for each operand of the idiom."""
    wanted, step = idiom.instructions[part], expression.instructions[position]
    if wanted.code == "operand":
        return step.dtype == FLOAT32 and found.setdefault(wanted.numbers[0], position) == position
    return step._replace(args=wanted.args) == wanted and all(
        _matches(idiom, theirs, expression, ours, found)
        for theirs, ours in zip(wanted.args, step.args, strict=True)
    )
