"""Symbolic derivatives of formulas.

They are taken forward, from an operand to the result. Element by element that gives the same as
going backward, and a branch of a `where` that is not taken cannot leak its NaN.
"""

from collections.abc import Callable, Sequence

from lamella.primitives import expression as ex
from lamella.primitives.expression import Term

#: Of (change, y, *arguments): how the value y changes when one argument does.
Rule = Callable[..., Term | None]


def sign(x: Term) -> Term:
    """-1, 0 or 1, and NaN for NaN. It is flat everywhere."""
    otherwise = x if x.dtype.kind == "u" else ex.where(x < 0, -1, abs(x))
    return defined(ex.where(x > 0, 1, otherwise), [], lambda: None)


def _share(change: Term, wins: Term, tied: Term) -> Term:
    """At a tie of a maximum or a minimum, each side gets half."""
    return ex.where(wins, change, ex.where(tied, change * 0.5, 0))


def _by_base(change: Term, y: Term, base: Term, exponent: Term) -> Term:
    # x**0 is flat even at x = 0, where 0 * x**-1 would be NaN.
    return change * (exponent * base ** ex.where((exponent == 0) & (base == 0), 0, exponent - 1))


def _by_exponent(change: Term, y: Term, base: Term, exponent: Term) -> Term:
    # Likewise 0**y is flat, where 0 * log(0) would be NaN.
    return change * (base**exponent * ex.log(ex.where(base == 0, 1, base)))


def _over_squares(top: Term, a: Term, b: Term) -> Term:
    """top / (a² + b²) without overflow, and 0 at the origin."""
    size = defined(
        ex.maximum(abs(a), abs(b)), [], lambda: None
    )  # It cancels, so it counts as flat.
    a, b = a / size, b / size
    return ex.where(size == 0, 0, top / size / (a * a + b * b) / size)


_RULES: dict[str, tuple[Rule | None, ...]] = {
    "add": (lambda d, y, a, b: d, lambda d, y, a, b: d),
    "subtract": (lambda d, y, a, b: d, lambda d, y, a, b: -d),
    "multiply": (lambda d, y, a, b: d * b, lambda d, y, a, b: d * a),
    "divide": (lambda d, y, a, b: d / b, lambda d, y, a, b: -(d / b * (a / b))),
    "negative": (lambda d, y, x: -d,),
    "absolute": (lambda d, y, x: d * sign(x),),
    "minimum": (
        lambda d, y, a, b: _share(d, a < b, a == b),
        lambda d, y, a, b: _share(d, b < a, a == b),
    ),
    "maximum": (
        lambda d, y, a, b: _share(d, b < a, a == b),
        lambda d, y, a, b: _share(d, a < b, a == b),
    ),
    "floor_divide": (None, None),
    "remainder": (lambda d, y, a, b: d, lambda d, y, a, b: -(d * (a // b))),
    "sqrt": (lambda d, y, x: d / (y + y),),
    "exp": (lambda d, y, x: d * y,),
    "expm1": (lambda d, y, x: d * ex.exp(x),),  # y + 1 would cancel far below zero.
    "log": (lambda d, y, x: d / x,),
    "log1p": (lambda d, y, x: d / (1 + x),),
    "sin": (lambda d, y, x: d * ex.cos(x),),
    "cos": (lambda d, y, x: -(d * ex.sin(x)),),
    "tanh": (lambda d, y, x: d * (1 - y * y),),
    "logistic": (lambda d, y, x: d * (y * (1 - y)),),
    "floor": (None,),
    "power": (_by_base, _by_exponent),
    "copysign": (lambda d, y, a, b: d * sign(a) * ex.copysign(1, b), None),
    "arctan2": (
        lambda d, y, a, b: d * _over_squares(b, a, b),
        lambda d, y, a, b: d * _over_squares(-a, a, b),
    ),
}


def defined(value: Term, args: Sequence[Term], rule: Rule) -> Term:
    """`value` as a function of `args` whose derivative is given, not derived from how it is made.

    `rule(slot, change, y, *args)` is the change of y, or None for none, when one argument changes.
    """
    return Term("defined", value.dtype, (value, *args), rule=rule)


def alias(x: Term) -> Term:
    """The same value, as a term that can be told from every other use of `x`."""
    return defined(x, [x], lambda slot, change, y, x: change)


def _sources(term: Term) -> Sequence[Term]:
    return term.args[1:] if term.code == "defined" else term.args


def derivative(root: Term, x: Term, change: Term, result: Term | None = None) -> Term | None:
    """`change` times the derivative of `root` by `x`, or None where that is zero everywhere.

    Where it needs the value of `root` itself, it reads `result` if that is given.
    """
    changes = {x: change}
    for term in ex.in_order([root], lambda term: () if term is x else _sources(term)):
        given = [changes.get(source) for source in _sources(term)]
        if term is x or term.dtype.kind != "f" or all(one is None for one in given):
            continue
        found = _pushed(term, result if term is root and result is not None else term, given)
        if found is not None:
            changes[term] = found
    return changes.get(root)


def _pushed(term: Term, y: Term, changes: list[Term | None]) -> Term | None:
    args, first = _sources(term), changes[0]
    if term.code == "where":
        return ex.where(args[0], *(0 if change is None else change for change in changes[1:]))
    if term.code == "cast" and first is not None:
        return first.astype(term.dtype)
    if term.code == "polynomial" and first is not None:
        powers = range(len(term.numbers) - 1, 0, -1)
        lowered = [power * number for power, number in zip(powers, term.numbers, strict=False)]
        return first * ex.polynomial(args[0], lowered)
    total = None
    for slot, change in enumerate(changes):
        if change is None:
            continue
        if term.rule is not None:
            part = term.rule(slot, change, y, *args)
        else:
            rule = _RULES[term.code][slot]
            part = None if rule is None else rule(change, y, *args)
        if part is not None:
            total = part if total is None else total + part
    return total
