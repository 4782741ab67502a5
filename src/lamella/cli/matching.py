"""Matching columns and classes by name with those of a model, or of the training data."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from lamella.cli.config import as_list
from lamella.core.errors import ArgumentError
from lamella.core.notices import abridged
from lamella.data import Dataset
from lamella.data.labels import label_values
from lamella.data.parts import LABEL

#: The names of the columns of each input, or of each output.
Known = Mapping[str, Sequence[str]]

_AS = " as "
_NAMES_SHOWN = 12


def replacing(given: Any, known: Known) -> dict[str, list[str]] | None:
    """The columns to read, if some of those given have the form "NEW as OLD"."""
    groups = given.values() if isinstance(given, dict) else [given or []]
    items = [item for group in groups for item in as_list(group)]
    own = {name for names in known.values() for name in names}
    pairs = {item: item.rpartition(_AS) for item in items if item not in own}
    if not any(new and old in own for new, _, old in pairs.values()):
        return None
    replaced = {}
    for item, (new, _, old) in pairs.items():
        if not new or old not in own or old in replaced:
            raise ArgumentError(f"{item!r} must replace one of {_shown(sorted(own))}, each once")
        replaced[old] = new.strip()
    return {key: [replaced.get(name, name) for name in names] for key, names in known.items()}


def in_known_order(what: str, found: Any, known: Known, whose: str) -> dict[str, list[str]]:
    """`found` are the names that were read. One other name among known ones has only one place."""
    ordered = by_key(found, known)
    for key, names in ordered.items():
        wanted = list(known.get(key, names))
        if sorted(names) == sorted(wanted):
            ordered[key] = wanted
        elif min(len(names), len(wanted)) > 1:  # The columns of one array have no names.
            others = [(new, old) for new, old in zip(names, wanted, strict=False) if new != old]
            if len(names) != len(wanted) or len(others) > 1:
                new = next((name for name in names if name not in wanted), "NEW")
                old = next((name for name in wanted if name not in names), "OLD")
                raise ArgumentError(
                    f"the {what} are {_shown(names)}, but those of {whose} are {_shown(wanted)}; "
                    f"say which belong in the same place, as in '{new}{_AS}{old}'"
                )
    return ordered


def by_key(names: Any, known: Known) -> dict[str, list[str]]:
    """The names of a lone input or output come with no key."""
    if isinstance(names, dict):
        return dict(names)
    return {next(iter(known)): names} if names and len(known) == 1 else {}


def renamed(found: Any, known: Known) -> Any:
    """The known names in place of those that have been matched with them."""
    if isinstance(found, dict):
        return {key: renamed(names, {key: known.get(key, names)}) for key, names in found.items()}
    if not found or len(known) != 1:
        return found
    (wanted,) = known.values()
    return list(wanted) if len(wanted) == len(found) else None


def with_plain_numbers(data: Dataset, whose: str, remedy: str) -> Dataset:
    """For a model, or training data, whose labels are numbers with no names."""
    if data.classes is None:
        return data
    values = label_values(data.classes)
    if values is None or LABEL not in data.fields:
        raise ArgumentError(
            f"the classes are {_shown(data.classes)}, but the labels of {whose} are numbers with "
            f"no names; {remedy}"
        )
    result = data.with_fields(data.fields | {LABEL: np.array(values)[data.y]})
    result.classes = None
    return result


def check_named(data: Dataset, whose: str, remedy: str) -> None:
    """For classes that came by name alone. Which of them is 0 is then an accident."""
    if data.classes and not data.labels_are_names and label_values(data.classes) is None:
        raise ArgumentError(
            f"the labels are numbers, but {whose} has the classes {_shown(data.classes)}, and "
            f"nothing says which number is which; {remedy}"
        )


def _shown(names: Sequence[str]) -> str:
    return f"[{abridged(map(repr, names), _NAMES_SHOWN)}]"
