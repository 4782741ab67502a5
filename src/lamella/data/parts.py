"""The fields of each file, tree or object that a source names."""

from dataclasses import dataclass
from typing import Any

from lamella.core.errors import ArgumentError, FormatError
from lamella.data import files, idx
from lamella.data.columns import Column
from lamella.data.derived import finite
from lamella.data.expected import Expectations
from lamella.data.fields import Key, title
from lamella.data.readers import objects
from lamella.data.readers.table import Content, Resources, Table
from lamella.data.selection import Selection, check_counts, selection

INPUT: Key = ("x", None)
LABEL: Key = ("y", None)
WEIGHT: Key = ("weights", None)


@dataclass(frozen=True)
class Request:
    """The arguments of `load`, as they came."""

    features: Any
    label: Any
    weight: Any
    cut: Any
    expected: Expectations


@dataclass(frozen=True)
class Part:
    origin: str
    fields: dict[Key, Column]
    class_name: str | None


def read_parts(
    source: Any, request: Request, resources: Resources
) -> tuple[list[Part], Selection | None]:
    """The parts, which all have the same fields, and their names if they have any."""
    by_class, label = _is_by_class(source), request.label
    if by_class and label is not None and label is not False:
        raise ArgumentError("with one source per class, the class is the label; leave `label` out")
    label = False if by_class else label
    items = [
        (str(name) if by_class else None, location, given)
        for name, given in (source if by_class else {"": source}).items()
        for location in (files.located(given) if files.are_paths(given) else [None])
    ]
    parts: list[Part] = []
    chosen = None
    for index, (class_name, location, given) in enumerate(items):
        content = files.read(location, resources) if location else objects.adopt(given, resources)
        origin = str(location[0]) if location else "the array"
        if parts and isinstance(content, Table) != bool(chosen):
            raise FormatError(f"only one of {parts[0].origin} and {origin} has named columns")
        if isinstance(content, Table):
            # Arrays may come beside a table, as labels do beside a data frame.
            names = [
                content.attach(f"the {role}", _companion(value, index, len(items), resources))
                if hasattr(value, "shape")
                else value
                for role, value in (("label", label), ("weight", request.weight))
            ]
            if chosen is None:
                features = request.features
                features = request.expected.features(content) if features is None else features
                chosen = selection(features, names[0], names[1], request.cut).settled(content)
            parts.append(Part(content.origin, chosen.fields(content), class_name))
            continue
        for name, value in (("features", request.features), ("cut", request.cut)):
            if value is not None:
                raise ArgumentError(f"{origin} is one array with no name, so it takes no `{name}`")
        fields = {INPUT: finite(content, None)}
        for key, beside in ((LABEL, label), (WEIGHT, request.weight)):
            if beside is not None and beside is not False:
                fields[key] = _companion(beside, index, len(items), resources)
            elif key == LABEL and beside is None and location:
                fields |= _idx_labels(location, resources)
        check_counts(origin, {title(key): column for key, column in fields.items()})
        if parts and fields.keys() != parts[0].fields.keys():
            raise FormatError(f"only one of {parts[0].origin} and {origin} has labels beside it")
        parts.append(Part(origin, fields, class_name))
    return parts, chosen


def _is_by_class(source: Any) -> bool:
    """Any other dict holds columns."""
    if not isinstance(source, dict):
        return False
    if not source:
        raise ArgumentError("the dict of classes is empty")
    return all(files.are_paths(item) or objects.is_frame(item) for item in source.values())


def _idx_labels(location: files.Location, resources: Resources) -> dict[Key, Column]:
    found = idx.labels_beside(location[0])
    return {LABEL: _companion(found, 0, 1, resources)} if found else {}


def _companion(given: Any, index: int, count: int, resources: Resources) -> Column:
    """The labels or weights of the `index`th of `count` arrays that have no names."""
    content: Content
    if files.is_path(given) or (count > 1 and files.are_paths(given)):
        if len(found := files.located(given)) != count:
            raise ArgumentError(f"{count} files of samples came with {len(found)} files in {given}")
        content = files.read(found[index], resources)
    elif count > 1:
        raise ArgumentError("with several files, give the labels or weights in a file for each")
    else:
        content = objects.column_of(given, "the labels or weights", resources)
    if isinstance(content, Table):
        if len(names := content.chosen or content.names) != 1:
            raise FormatError(f"{content.origin} must hold a single column, not {content.names}")
        (content,) = content.columns(names).values()
    return finite(content, None)
