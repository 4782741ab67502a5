"""Finds the formulas in an expression for which the evaluator has one faster instruction."""

import itertools
from functools import lru_cache

from lamella.core.dtypes import FLOAT32
from lamella.primitives import expression as ex
from lamella.primitives.activation import GELU, SATURATED
from lamella.primitives.expression import Expression, Term
from lamella.primitives.special import PEAK_DENSITY, bell, normal_given_bell

_X, _SECOND, _THIRD = ex.operands([FLOAT32] * 3)
_CLIPPED = ex.clip(_X, -SATURATED, SATURATED)
# Each instruction, and what it computes from its arguments. The last that matches is taken.
_IDIOMS = [
    (name, Expression.of([formula], [FLOAT32] * 3))
    for name, formula in (
        *(("bell", bell(x)) for x in (_X, _CLIPPED)),
        *(("normal", normal_given_bell(x, _SECOND)) for x in (_X, _CLIPPED)),
        ("gated", ex.maximum(_X, -SATURATED) * _SECOND),
        ("gelu_slope", _THIRD + _CLIPPED * (_SECOND * PEAK_DENSITY)),
    )
]

_GELU = GELU()(_X)
_SLOPE = GELU().derivative(_X, _GELU)
# In the order of `Loop` in csrc/kernels/map/steps.h.
_LOOPS = [
    Expression.of(outputs, [FLOAT32] * 2)
    for outputs in ([_GELU], [_GELU, _SLOPE], [_SECOND * _SLOPE])
]


@lru_cache(maxsize=1024)
def whole_loop(expression: Expression) -> tuple[int, ...] | None:
    """The number of a loop that computes all of it, and then that loop's four operands."""
    first = len(expression.operands)
    for number, loop in enumerate(_LOOPS):
        if len(loop.outputs) != len(expression.outputs):
            continue
        for order in itertools.permutations(range(len(loop.outputs))):
            found: dict[int, int] = {}
            pairs = zip(loop.outputs, (expression.outputs[n] for n in order), strict=True)
            if all(_matches(loop, part, expression, position, found) for part, position in pairs):
                x, grad = (expression.instructions[found.get(slot, found[0])] for slot in (0, 1))
                if x.code == grad.code == "operand":
                    return number, *x.numbers, *grad.numbers, first + order[0], first + order[-1]
    return None


@lru_cache(maxsize=1024)
def with_idioms(expression: Expression) -> Expression:
    """The result is for the native evaluator alone."""
    made: list[Term] = []
    for position, (code, dtype, args, numbers) in enumerate(expression.instructions):
        for name, idiom in _IDIOMS:
            found: dict[int, int] = {}
            if _matches(idiom, idiom.outputs[0], expression, position, found):
                code, args, numbers = name, tuple(found[slot] for slot in sorted(found)), ()
        made.append(Term(code, dtype, tuple(made[arg] for arg in args), numbers))
    if all(
        term.code == step.code for term, step in zip(made, expression.instructions, strict=True)
    ):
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
