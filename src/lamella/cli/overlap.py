"""Keeping the training, the validation and the test data in different files."""

import itertools
from collections.abc import Mapping
from typing import Any, NamedTuple

from msgspec.structs import replace

from lamella.cli.config import DataSection, as_list, is_pattern
from lamella.core.errors import ArgumentError
from lamella.core.notices import abridged, log_notice
from lamella.data import Dataset, files, provenance

_PARTS = ("training", "validation", "test")
_FILES_SHOWN = 5


class _File(NamedTuple):
    location: provenance.Location
    class_name: str | None
    #: Whether a pattern or a folder brought it in, and not its own name.
    matched: bool


def separated(section: DataSection) -> DataSection:
    """Without the files that one part's pattern matches, but that belong to another part.

    What is named outright twice stays, for `check_disjoint`: two groups of a file may differ.
    """
    found = {part: _files(getattr(section, _key(section, part))) for part in _PARTS}
    # Training gives way first. If that would leave it nothing, the other's pattern is too wide.
    for part, other in itertools.permutations(filter(found.get, _PARTS), 2):
        own = found[part]
        locations = ([file.location for file in each] for each in (own, found[other]))
        free = set(provenance.without(*locations))
        kept = [file.location in free or not file.matched for file in own]
        staying = list(itertools.compress(own, kept))
        if all(kept) or {file.class_name for file in staying} != {file.class_name for file in own}:
            continue
        left = (_name(file.location) for file, keep in zip(own, kept, strict=True) if not keep)
        log_notice(f"Left out of the {part} data, as {other} data: {abridged(left, _FILES_SHOWN)}.")
        section = _reduced(section, part, own, kept)
        found[part] = staying
    return section


def check_disjoint(parts: Mapping[str, Dataset]) -> None:
    for (first, one), (second, other) in itertools.combinations(parts.items(), 2):
        if shared := one.shared_rows(other):
            raise ArgumentError(
                f"{shared} are both {first} and {second} data, so the figures would be too good; "
                f"name other files for one of them, or give a share, as in --{second} 0.2"
            )


def _key(section: DataSection, part: str) -> str:
    if part != "training":
        return part
    return "classes" if isinstance(section.classes, dict) else "path"


def _files(given: Any) -> list[_File]:
    if not given or isinstance(given, float):
        return []
    found = []
    for class_name, names in (given if isinstance(given, dict) else {None: given}).items():
        for name in as_list(names):
            locations = files.located(name)
            matched = is_pattern(name) or len(locations) > 1
            found += [_File(location, class_name, matched) for location in locations]
    return found


def _name(location: provenance.Location) -> str:
    path, inside = location
    return f"{path}:{inside}" if inside else str(path)


def _reduced(section: DataSection, part: str, own: list[_File], kept: list[bool]) -> DataSection:
    by_class: dict[str | None, list[str]] = {}
    for file in itertools.compress(own, kept):
        by_class.setdefault(file.class_name, []).append(_name(file.location))
    changes: dict[str, Any] = {_key(section, part): by_class.get(None, by_class)}
    # Beside arrays, the labels and the weights are in a file for each.
    for role in () if files.has_names(own[0].location[0]) else ("label", "weight"):
        key = role if part == "training" else f"{part}_{role}"
        given = getattr(section, key)
        if not isinstance(given, dict) and len(beside := _files(given)) == len(own):
            names = [_name(file.location) for file in itertools.compress(beside, kept)]
            changes[key] = names if len(names) > 1 else names[0]
    return replace(section, **changes)
