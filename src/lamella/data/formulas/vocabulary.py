"""The functions that a formula may call, by name and number of arguments."""

import math
import re
from dataclasses import dataclass
from functools import cache, partial

from lamella.core.spelling import suggest
from lamella.data.formulas import kinematics, lists
from lamella.data.formulas.functions import ELEMENTWISE, REDUCTIONS
from lamella.data.formulas.integers import Function, in_floats
from lamella.data.formulas.parsing import FormulaError, Parsed, parse

CONSTANTS = {"pi": math.pi, "m_pi": math.pi, "np.pi": math.pi, "true": 1, "false": 0}


@dataclass(frozen=True)
class Cellwise:
    """A function of numbers, which applies to each cell of lists and arrays."""

    compute: Function


@dataclass(frozen=True)
class OfLists:
    compute: Function
    #: As `terms.applied` takes them. What is in place follows the first argument.
    in_place: bool = False
    pairs: bool = True


@dataclass(frozen=True)
class Defined:
    """By a formula of its parameters."""

    parameters: tuple[str, ...]
    text: str

    @property
    def body(self) -> Parsed:
        return _parsed(self.text)


#: A name with capitals or a $ is ROOT's, and holds only in that spelling.
_DEFINITIONS = {
    "pi()": "pi",
    "twopi()": "2 * pi",
    "piover2()": "pi / 2",
    "e()": "exp(1)",
    "true()": "1",
    "false()": "0",
    "sq(x)": "x * x",
    "float(x)": "x * 1.0",
    "bool(x)": "x != 0",
    "fmod(a, b)": "a % b",
    "sign(a, b)": "b < 0 ? -abs(a) : abs(a)",
    "alt(x, other)": "isnan(x) ? other : x",
    "empty(x)": "len(x) == 0",
    "front(x)": "x[0]",
    "back(x)": "x[-1]",
    "sum(x, zero)": "sum(x) + zero",
    "countnonzero(x)": "sum(x != 0)",
    "dot(a, b)": "sum(a * b)",
    "var(x)": "mean((x - mean(x))^2)",
    "std(x)": "sqrt(var(x))",
    "Var(x)": "len(x) < 2 ? 0.0 : var(x) * len(x) / (len(x) - 1)",
    "stddev(x)": "sqrt(Var(x))",
    "maxif(x, condition)": "Max$(x[condition != 0])",
    "minif(x, condition)": "Min$(x[condition != 0])",
    "argmax(x)": "argmin(-x)",
    "ArgMax(x)": "empty(x) ? 0 : argmax(x)",
    "ArgMin(x)": "empty(x) ? 0 : argmin(x)",
    "sort(x)": "x[argsort(x)]",
    "descending(x)": "x[leading(x)]",
    "nonzero(x)": "float(index(x))[x != 0]",
    "leading(key)": "argsort(-key)",
    "leading(key, n)": "leading(key)[:n]",
    "leading(key, n, condition)": "nonzero(condition)[leading(key[condition != 0], n)]",
    "pad(x, n)": "pad(x, n, 0)",
    "deltaphi(a, b)": "Phi_mpi_pi(a - b)",
    "DeltaPhi(a, b)": "Phi_mpi_pi(b - a)",
    "deltar2(eta1, phi1, eta2, phi2)": "(eta1 - eta2)^2 + deltaPhi(phi1, phi2)^2",
    "mindeltar(eta1, phi1, eta2, phi2)": "to_nearest(eta1, phi1, eta2, phi2, "
    "nearest(eta1, phi1, eta2, phi2))",
    "tonearest(eta1, phi1, eta2, phi2, i)": "i < 0 ? 1 / 0 : "
    "deltaR(eta1, phi1, at(eta2, i), at(phi2, i))",
    "invariantmass(pt, eta, phi, m)": "restmass(sum(pt * cos(phi)), sum(pt * sin(phi)), "
    "sum(pt * sinh(eta)), sum(hypot(pt * cosh(eta), m)))",
}
_SYNONYMS = {
    "len": "size num",
    "prod": "product",
    "min": "minimum",
    "max": "maximum",
    "float": "double",
    "front": "firsts",
    "fill": "fillnone",
    "index": "enumerate localindex",
    "argsort": "stableargsort",
    "sort": "stablesort",
    "invariantmass": "invariantmasses",
    "isfinite": "finite",
    "rint": "nint",
    **{f"a{name}": f"arc{name}" for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh", "tan2")},
}
_MOST_JOINED = 16

_parsed = cache(parse)


def _functions() -> dict[tuple[str, int], Cellwise | OfLists | Defined]:
    cellwise = ELEMENTWISE | {
        ("phimpipi", 1): in_floats(kinematics.wrapped),
        ("deltar", 4): in_floats(kinematics.delta_r),
        ("restmass", 4): in_floats(kinematics.mass),
        **{("invariantmass", 4 * n): in_floats(kinematics.invariant_mass) for n in range(2, 7)},
    }
    found: dict[tuple[str, int], Cellwise | OfLists | Defined] = {
        **{key: Cellwise(each) for key, each in cellwise.items()},
        **{(name, 1): OfLists(function) for name, function in REDUCTIONS.items()},
        ("index", 1): OfLists(lists.index, True),
        ("argmin", 1): OfLists(lists.argmin),
        ("argsort", 1): OfLists(lists.argsort),
        ("reverse", 1): OfLists(lists.reverse),
        ("pad", 3): OfLists(lists.padded),
        ("nearest", 4): OfLists(partial(lists.nearest, kinematics.delta_r), True, pairs=False),
    }
    for count in range(2, _MOST_JOINED + 1):
        found["concatenate", count] = OfLists(lists.concatenate, pairs=False)
    for head, text in _DEFINITIONS.items():
        name, *parameters = re.findall(r"\w+", head)
        found[name, len(parameters)] = Defined(tuple(parameters), text)
    return found


_FUNCTIONS = _functions()
_USUAL_NAMES = {other: name for name, others in _SYNONYMS.items() for other in others.split()}
#: These look at their arguments before they are computed, and so are the evaluator's own.
_SPECIAL = ("take", "at", "event", "entry", "localentry", "iteration")


def plain(name: str) -> str:
    """The same for delta_phi and deltaPhi, and for Sum$ and sum."""
    name = name.lower().replace("_", "").removesuffix("$")
    return _USUAL_NAMES.get(name, name)


def function(name: str, count: int) -> Cellwise | OfLists | Defined:
    if found := _FUNCTIONS.get((name, count)) or _FUNCTIONS.get((plain(name), count)):
        return found
    known = [*(each for each, _ in _FUNCTIONS if each == plain(each)), *_SPECIAL]
    if plain(name) in known:
        raise FormulaError(f"{name} does not take {count} arguments")
    if plain(name) == "total":
        raise FormulaError("total() sums over files, and so is only for a weight")
    advice = suggest(plain(name), known)
    advice = advice if advice.startswith("did") else "the manual's page on formulas lists them"
    raise FormulaError(f"there is no function {name!r}; {advice}")
