"""Sharing out the factors of files among the training, the validation and the test data."""

from typing import Any

from lamella.cli.config import DataSection
from lamella.data import files
from lamella.data.provenance import Location
from lamella.data.weighting import names_file


def for_files(weight: Any, section: DataSection, given: Any) -> Any:
    """Without the keys of the other parts' files, which `load` would take for slips.

    They stay if one of the `given` files has no factor, so that `load` asks for one.
    """
    if not isinstance(weight, dict):
        return weight
    own = [{key for key in weight if key == name or names_file(key, at)} for name, at in _of(given)]
    training = section.classes if isinstance(section.classes, dict) else section.path
    every = [at for part in (training, section.validation, section.test) for _, at in _of(part)]
    foreign = {key for key in weight if any(names_file(key, at) for at in every)}
    foreign -= set(section.classes or ())
    foreign = foreign.difference(*own) if all(own) else set()
    return {key: factor for key, factor in weight.items() if key not in foreign}


def _of(given: Any) -> list[tuple[str | None, Location]]:
    """Each file, after its class."""
    if not given or isinstance(given, float):
        return []
    by_class = given if isinstance(given, dict) else {None: given}
    return [(name, at) for name, paths in by_class.items() for at in files.located(paths)]
