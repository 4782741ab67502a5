"""The `VarTransform` option."""

import re
from collections.abc import Callable, Sequence
from functools import partial

from lamella import nn
from lamella.core.errors import ArgumentError
from lamella.formats.tmva import fields
from lamella.formats.tmva.vocabulary import CURVE_SAMPLES
from lamella.nn.interface import Transform

_LAYERS: dict[str, Callable[..., Transform]] = {
    "N": partial(nn.MinMax, -1, 1),
    "S": partial(nn.MinMax, -1, 1, keep_zero=True),
    "D": partial(nn.Decorrelate, keep_zero=True),
    "P": nn.PCA,
    "G": partial(nn.Gaussianize, CURVE_SAMPLES, even=True),
    "U": partial(nn.Uniformize, CURVE_SAMPLES, even=True),
}
_SPELLINGS = (
    "N Norm Normalise Normalize",
    "S Scale ScaleNorm",
    "D Deco Decorrelate",
    "P PCA",
    "G Gauss",
    "U Uniform",
    "I Ident Identity None",
)
_LETTERS = {name: names[0] for names in _SPELLINGS for name in names.split()}
_STEP = re.compile(r"\s*(\w+)\s*(?:\(([^()]*)\))?\s*(?:[,+]|$)")


def transforms(
    text: str, variables: Sequence[str], targets: int
) -> tuple[list[Transform], list[Transform]]:
    """The layers for the variables, and the steps for the targets."""
    of_variables: list[Transform] = []
    of_targets: list[Transform] = []
    position = 0
    while position < len(text):
        if not (step := _STEP.match(text, position)):
            raise ArgumentError(f"the form is N,D(x0,x2), but it has {text[position:]!r}")
        position, name = step.end(), step[1].removesuffix("_AllClasses")
        if "_" in name:
            raise ArgumentError(
                f"{name} is fitted to one class, which TMVA's Reader does not use either; "
                f"write {name.partition('_')[0]}"
            )
        letter = _LETTERS[fields.choice("transformation", name, _LETTERS)]
        if letter == "I":
            continue
        selection = fields.parts(step[2] or "", ",") or ["_V_", "_T_"][: 1 + (letter in "NSU")]
        columns, target_columns = _selected(selection, variables, targets)
        if columns:
            of_variables.append(_LAYERS[letter](columns=_unless_all(columns, len(variables))))
        if target_columns:
            # The inverse of a rank is flat beyond the data, where a net would get no gradient.
            make = _LAYERS["N" if letter in "GU" else letter]
            of_targets.append(make(columns=_unless_all(target_columns, targets)))
    return of_variables, of_targets


def _selected(
    selection: Sequence[str], variables: Sequence[str], targets: int
) -> tuple[set[int], set[int]]:
    counts = {"V": len(variables), "T": targets}
    chosen: dict[str, set[int]] = {"V": set(), "T": set()}
    for item in selection:
        if keyword := re.fullmatch(r"_([VT])(\d*)_", item):
            kind, index = keyword.groups()
            one = [fields.integer(item, index, 0, counts[kind] - 1)] if index else None
            chosen[kind].update(one or range(counts[kind]))
        else:
            elements = [at for at, name in enumerate(variables) if name.startswith(f"{item}[")]
            chosen["V"].update(
                elements or [variables.index(fields.choice("variable", item, variables))]
            )
    return chosen["V"], chosen["T"]


def _unless_all(columns: set[int], count: int) -> tuple[int, ...] | None:
    return None if len(columns) == count else tuple(sorted(columns))
