"""Columns that give the labels away, and so are no default features.

Identifiers and weights are left out, and a column that is the label in disguise is refused.
Names decide wherever they can, since they are the same in every file of a kind.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from lamella.core.dtypes import Buffer
from lamella.core.errors import ArgumentError
from lamella.core.notices import abridged, log_notice
from lamella.data.columns import Column
from lamella.data.dataset import Dataset
from lamella.data.fields import Key, keyed

IDENTIFIER, WEIGHT = "identifiers", "weights"

_RECORD = (
    "event|evt|ev|run|subrun|lumi|lumiblock|entry|row|record|sample|serial|patient|subject|case"
    "|participant|obj|object|specobj|user|customer|file|image|dataset|mcchannel|unique|id"
)
_NUMBERED = re.compile(rf"({_RECORD})(id|number|num|no|nr|index|idx)")
_IDENTIFIER = re.compile(
    r"(g|u|uu|gu|ds)?id|ids|idx|index|event|evt|ievent|ievt|run|subrun|entry|ientry|serial|patient"
    r"|subject|lumi|(lumi|luminosity)(block|section|sec)|unnamed\d+|(index)?level0|indexlevel\d+"
)
#: With these words an "id" says what kind of thing was measured, or where, and not which sample.
_KIND = re.compile(
    r"p|pdg|particle|parent|mother|jet|pu|ele|electron|mu|muon|tau|photon|lep|lepton|tight|medium"
    r"|loose|soft|veto|mva|cell|layer|module|det|detector|sensor|token|word|type|category|element"
)
#: Such a column is an identifier if each row has a whole number of its own.
_PERHAPS_IDENTIFIER = re.compile(
    r"\w*(id|key|code)|ident(ifier)?|pk|(s[rl]?)?no"
    r"|(row|record|sample|case|instance|shot|trial|frame|seq|ev)?(no|nr|num|number|index|idx)?"
)
_WEIGHT = re.compile(r"\w*(weights?|wgts?|wght)")
_WEIGHED = "event|evt|ev|mc|gen|sample|total|nominal"
_SHORT_WEIGHT = re.compile(rf"w|({_WEIGHED})_?wt?|wt?_({_WEIGHED})|n?sig_sw|x_?sec(tion)?")
#: Corrections to a simulated event's weight. A scale factor with no cause may be the universe's.
_CORRECTION = re.compile(
    r"(scale_?factor|sf)_(pileup|pu|ele|mu|lep|photon|tau|b_?tag|f?tag|trig|jv[tf]|z_?vertex)\w*"
)
#: With these words a weight is a mass.
_MASS = re.compile(
    r"(mol|molecular|molar|atomic|formula|body|birth|over|under|patient|dry|wet|fresh|net|gross"
    r"|curb|kerb|vehicle|shell|shucked|viscera|whole|brain|heart|seed|fruit|item|unit)(weight)?"
    r"|loss|gain|percent|pct|fraction|kg|g|mg|grams?|kilograms?|lbs?|pounds|oz|tons|tonnes|k?da"
)
#: Beside these columns a plain "weight" may be a mass too.
_OF_A_BODY = re.compile(r"(.* )?(age|sex|gender|bmi|waist|horsepower)\b|(height|length|diameter)\b")
# Fewer numbers may be 1, 2, 3, ... by chance.
_FEWEST_COUNTED = 30
# With fewer, a column may well follow the label by chance.
_FEWEST_ROWS = 40
_CELLS_LOOKED_AT = 2**20
_ROWS_OF_A_STREAM = 256
_ROWS_LOOKED_AT = 64
_MOST_NAMES_SHOWN = 5


def by_name(names: Iterable[str]) -> dict[str, str]:
    """What each of the columns is that its name shows to be no feature."""
    words = {name: _words(name) for name in names}
    of_bodies = any(_OF_A_BODY.match(" ".join(each)) for each in words.values())
    # A width beside a height, or a velocity beside u and v.
    sized = "h" in words or {"u", "v"} <= words.keys()
    found = {}
    for name, each in words.items():
        if _is_identifier(name, each):
            found[name] = IDENTIFIER
        elif _is_weight(each):
            spared = name == "W" or (name == "w" and sized) or (each == ["weight"] and of_bodies)
            found |= {} if spared else {name: WEIGHT}
    return found


def by_values(columns: Mapping[str, Column]) -> dict[str, str]:
    """The same, of the columns that `by_name` has spared."""
    found = {}
    for name, column in columns.items():
        if column.sample_shape or column.dtype.kind not in "iuf":
            continue
        words = _words(name)
        hinted = bool(words and _PERHAPS_IDENTIFIER.fullmatch("".join(words)))
        if (hinted or column.dtype.kind != "f") and _numbers_rows(column, with_gaps=hinted):
            found[name] = IDENTIFIER
        # A mass is given in a unit that makes it more than 1, which few sample weights all are.
        elif words == ["weight"] and (np.asarray(column[:_ROWS_LOOKED_AT]) <= 1).any():
            found[name] = WEIGHT
    return found


def described(found: Mapping[str, str]) -> str:
    groups = {
        kind: [name for name in found if found[name] == kind] for kind in (IDENTIFIER, WEIGHT)
    }
    return " and ".join(
        f"{kind} ({abridged(map(repr, names), _MOST_NAMES_SHOWN)})"
        for kind, names in groups.items()
        if names
    )


def announce(found: Mapping[str, str]) -> None:
    weighing = " To weigh the samples, name the weight." * (WEIGHT in found.values())
    log_notice(
        f"Left out of the features as {described(found)}. To learn from them, name the features; "
        f"'*' is all columns.{weighing}"
    )


def _words(name: str) -> list[str]:
    """Of snake_case, camelCase and the like, in lower case."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})", " ", name)
    return re.findall(r"[^\W\d_]+|\d+", spaced.lower())


def _is_identifier(name: str, words: list[str]) -> bool:
    leaf = _words(re.split(r"[./]", name)[-1])
    if any(_NUMBERED.fullmatch("".join(words[-count:])) for count in (1, 2, 3)):
        return True
    if any(map(_KIND.fullmatch, words)):
        return False
    tagged = not {"id", "uid", "uuid"}.isdisjoint(words[:1] + words[-1:])
    return tagged or any(_IDENTIFIER.fullmatch("".join(each)) for each in (words, leaf))


def _is_weight(words: list[str]) -> bool:
    named = any(map(_WEIGHT.fullmatch, words)) and not any(map(_MASS.fullmatch, words))
    return named or any(each.fullmatch("_".join(words)) for each in (_SHORT_WEIGHT, _CORRECTION))


def _numbers_rows(column: Column, with_gaps: bool) -> bool:
    """Whether no two rows have the same whole number.

    Years and times have none twice either, so unless `with_gaps` they must count from 0 or 1.
    """
    if len(column) < _FEWEST_COUNTED:
        return False
    for count in (_ROWS_LOOKED_AT, len(column)):  # The first rows mostly settle it.
        values = np.sort(np.asarray(column[:count]))
        if (values[1:] == values[:-1]).any() or (values != np.trunc(values)).any():
            return False
        if not with_gaps and (values[0] < 0 or values[-1] > len(column)):
            return False
    return with_gaps or int(values[-1]) - int(values[0]) == len(column) - 1


def refuse_copies_of_labels(data: Dataset, fields: Mapping[Key, Any]) -> None:
    """A measurement that merely separates the classes well is a good feature, and passes."""
    if copies := list(dict.fromkeys(_copies(data, fields))):
        raise ArgumentError(
            f"the label can be read off {abridged(map(repr, copies), _MOST_NAMES_SHOWN)}, which "
            "would be a feature as no features are named; name them, with such a column only if "
            "it will be known in prediction ('*' is all columns)"
        )


def _copies(data: Dataset, fields: Mapping[Key, Any]) -> Iterator[str]:
    names, kinds = keyed("x", data.feature_names), keyed("y", data.label_kind)
    if len(data) < _FEWEST_ROWS or sum(map(len, names.values())) < 2:
        return
    for key, listed in names.items():
        values = fields[key]
        if values.shape[1:] != (len(listed),):
            continue
        most = _CELLS_LOOKED_AT // len(listed) if data.in_memory else _ROWS_OF_A_STREAM
        rows = np.linspace(0, len(data) - 1, min(len(data), max(most, _FEWEST_ROWS)), dtype=int)
        columns = values[rows]
        for output, kind in kinds.items():
            shape = fields[output].shape[1:]
            if shape not in ((), (1,), (len(keyed("y", data.label_names).get(output, ())),)):
                continue
            for labels in fields[output][rows].reshape(len(rows), -1).T:
                copied = _follow(columns, labels, kind == "class")
                yield from np.compress(copied, listed).tolist()


def _follow(columns: Buffer, labels: Buffer, classes: bool) -> Buffer:
    """For each column, whether it equals the labels, or has one value of its own for each class."""
    _, first, which, counts = np.unique_all(labels)
    # The rows beside the commonest label must be no chance either.
    if 4 * (len(labels) - counts.max()) < _FEWEST_ROWS:
        return np.zeros(columns.shape[1], bool)
    if not classes or 2 * len(first) > len(labels):
        return np.asarray((columns == labels[:, None]).all(axis=0))
    distinct = np.diff(np.sort(columns[first], axis=0), axis=0).all(axis=0)
    return np.asarray(distinct & (columns == columns[first][which]).all(axis=0))
