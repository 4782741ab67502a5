"""Telling what a source is: one table, several to be joined, or some for each class."""

from typing import Any

from lamella.core import frames
from lamella.core.errors import ArgumentError
from lamella.data import files
from lamella.data.readers import awkward_arrays, root


def by_paths(source: Any) -> Any:
    """What uproot has open is read from its file, and so is known as that file's rows."""
    if root.is_open(source):
        return root.path_of(source) or source
    if are_tables(source):
        return list(map(by_paths, source))
    if type(source) is dict and any(root.is_open(x) or are_tables(x) for x in source.values()):
        return {name: by_paths(item) for name, item in source.items()}
    return source


def are_tables(source: Any) -> bool:
    """Whether it is a list of sources to be joined, of which some are no paths."""
    if not isinstance(source, list | tuple) or not source or files.are_paths(source):
        return False
    return all(_is_table(item) or files.is_path(item) for item in source)


def is_by_class(source: Any) -> bool:
    """Any other dict holds columns."""
    if not isinstance(source, dict):
        return False
    if not source:
        raise ArgumentError("the dict of classes is empty")
    items = list(source.values())
    if not all(files.are_paths(x) or _is_object(x) or are_tables(x) for x in items):
        return False
    # Lists of records that are equally many are the collections of the same events.
    records = all(map(awkward_arrays.is_records, items))
    if records and any(x.ndim > 1 for x in items) and len(set(map(len, items))) == 1:
        return False
    first: dict[int, Any] = {}
    for name, item in source.items():
        if _is_object(item) and (other := first.setdefault(id(item), name)) != name:
            kind = "data frame" if frames.is_frame(item) else "table"
            raise ArgumentError(f"one {kind} is given for both classes {other!r} and {name!r}")
    return True


def _is_table(source: Any) -> bool:
    return root.is_open(source) or awkward_arrays.is_records(source)


def _is_object(source: Any) -> bool:
    return frames.is_frame(source) or _is_table(source)
