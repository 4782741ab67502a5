"""The fields of each file, tree or object that a source names."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from lamella.core import frames
from lamella.core.errors import ArgumentError, FormatError
from lamella.data import files, provenance, weighting
from lamella.data.columns import Column, is_hdf5
from lamella.data.derived import finite, may_have_gaps
from lamella.data.fields import Key, Per, keyed, of_role, title
from lamella.data.model_schema import ModelSchema
from lamella.data.provenance import File, Rows
from lamella.data.readers import arrays, awkward_arrays, objects
from lamella.data.selection import Selection, check_counts, in_order, selection
from lamella.data.source_kinds import are_tables, by_paths, is_by_class
from lamella.data.table import Content, Resources, Table

#: The columns that each field is made of, where they have names.
Names = dict[Key, list[str]]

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
    schema: ModelSchema
    #: Whether the labels are to be matched with a list of classes.
    named_classes: bool
    #: Names and formulas whose columns are features only if they are named as such.
    ignore: tuple[str, ...] = ()
    #: Whether the features may hold NaN.
    missing: bool = False
    per: Per | None = None
    #: The factors of a weight that differs by class or file, in place of `weight`.
    factors: Mapping[str, str] | None = None
    #: The inputs that are to have a free length, with their numbers of features.
    lists: Mapping[Key, int | None] = field(default_factory=dict)


@dataclass(frozen=True)
class Part:
    rows: Rows
    fields: dict[Key, Column]
    class_name: str | None
    table: Table | None = None


@dataclass(frozen=True)
class Parts:
    #: They all have the same fields.
    each: list[Part]
    names: Names
    features_are_named: bool
    per: Per | None
    collections: dict[str, list[str]]


def read_parts(source: Any, request: Request, resources: Resources) -> Parts:
    source, request = _without_awkward(by_paths(source), request, resources)
    by_class = is_by_class(source)
    if by_class and request.label is not None and request.label is not False:
        raise ArgumentError("with one source per class, the class is the label; leave `label` out")
    request = replace(request, label=False) if by_class else request
    source, request, names = _without_frames(source, request, resources)
    items = [
        (str(name) if by_class else None, location, given)
        for name, several in (source if by_class else {"": source}).items()
        for given in (several if are_tables(several) else [several])
        for location in (files.located(given) if files.are_paths(given) else [None])
    ]
    parts: list[Part] = []
    chosen, collections = None, {}
    for index, (class_name, location, given) in enumerate(items):
        content = files.read(location, resources) if location else objects.adopt(given, resources)
        origin = str(location[0]) if location else "the array"
        file = File(location[0]) if location else _file_of(given)
        lasting = _as_it_is_now(given)
        place: Any = {"file": file, "source": files.absolute(location) if location else lasting}
        first = parts[0].rows.origin if parts else origin
        if parts and isinstance(content, Table) != bool(chosen):
            raise FormatError(f"only one of {first} and {origin} has named columns")
        companion = partial(_labels_or_weights, index=index, count=len(items), resources=resources)
        if isinstance(content, Table):
            content.keeps_padding = index < len(items) - 1
            if parts and (last := parts[-1]).table and last.class_name == class_name:
                content.first_entry = last.table.first_entry + (last.rows.entries or 0)
            if by_class:
                content.expect_labels(())
            # Arrays may come beside a table, as labels do beside a data frame.
            label, weight = (
                content.attach(f"the {role}", companion(value, named))
                if hasattr(value, "shape")
                else value
                for role, value, named in (
                    ("label", request.label, request.named_classes),
                    ("weight", request.weight, False),
                )
            )
            if chosen is None:
                chosen = _resolved(content, replace(request, label=label, weight=weight), by_class)
            if parts and chosen.by_default:
                _check_width(content, chosen)
            fields, rows, chosen, found = chosen.apply(
                content, request.named_classes, request.missing
            )
            if not parts:
                collections, beside = found, hasattr(request.label, "shape")
                names = {
                    key: texts
                    for key, texts in chosen.texts.items()
                    if not (objects.is_nameless(content, texts) or (beside and key == LABEL))
                } | names
            parts.append(Part(replace(rows, **place), fields, class_name, content))
            continue
        for name, value in (
            ("features", request.features),
            ("cut", request.cut),
            ("per", request.per),
        ):
            if value is not None:
                raise ArgumentError(f"{origin} is one array with no name, so it takes no `{name}`")
        fields = {INPUT: finite(content, None, request.missing)}
        if (
            request.label is None
            and location
            and (file_beside := arrays.labels_beside(location[0]))
        ):
            fields[LABEL] = _labels_or_weights(file_beside, False, 0, 1, resources)
        for key, given_beside in ((LABEL, request.label), (WEIGHT, request.weight)):
            if given_beside is not None and given_beside is not False:
                fields[key] = companion(given_beside, key == LABEL and request.named_classes)
        check_counts(origin, {title(key): column for key, column in fields.items()})
        if parts and fields.keys() != parts[0].fields.keys():
            raise FormatError(f"only one of {first} and {origin} has labels beside it")
        rows = Rows(origin, range(len(content)), entries=len(content), **place)
        parts.append(Part(rows, fields, class_name))
    repeated = provenance.repeats([part.rows for part in parts], [item[0] for item in items])
    parts = [part for index, part in enumerate(parts) if index not in repeated]
    named = not (chosen and chosen.by_default)
    return Parts(parts, names, named, chosen.per if chosen else None, collections)


def _without_awkward(source: Any, request: Request, resources: Resources) -> tuple[Any, Request]:
    """Awkward's arrays have no shape, by which the others beside a table or in (x, y) are known."""

    def column(values: Any) -> Any:
        plain = awkward_arrays.is_awkward(values) and not values.fields
        return objects.column_of(values, "the array", resources) if plain else values

    if type(source) is tuple and len(source) in (2, 3) and awkward_arrays.is_awkward(source[0]):
        if not source[0].fields:
            source = tuple(map(column, source))
        elif not are_tables(source) and request.label is None:
            weight = source[2] if len(source) > 2 else request.weight
            source, request = source[0], replace(request, label=source[1], weight=weight)
    return source, replace(request, label=column(request.label), weight=column(request.weight))


def _resolved(table: Table, request: Request, by_class: bool) -> Selection:
    features, label = request.features, request.label
    if isinstance(table, objects.TupleTable):
        label = (table.outputs or None) if label is None else label
    elif features is None:
        features = request.schema.features(table)
    chosen = selection(features, label, request.weight, request.cut, request.per)
    ignore = [*request.ignore, *weighting.columns_read(request.factors or {}, table)]
    return replace(chosen.resolved(table, request.schema, by_class, ignore), lists=request.lists)


def _check_width(table: Table, chosen: Selection) -> None:
    """Without a header, c0, c1, ... are places, which mean nothing in a table of another width."""
    first, own = chosen.first_names, frozenset(table.names)
    if own != first and all(re.fullmatch(r"c\d+", name) for name in own | first):
        raise FormatError(
            f"{table.origin} has {len(own)} columns and the first file has {len(first)}, with no "
            "names by which to match them; give each file a header"
        )


def _without_frames(
    source: Any, request: Request, resources: Resources
) -> tuple[Any, Request, Names]:
    """Turns each data frame that is a whole input or label into one column, by its names."""
    names: Names = {}
    features, schema = keyed("x", request.features), request.schema

    def column(key: Key, values: Any) -> Any:
        if (own := frames.names_of(values)) is None:
            return values
        names[key] = own
        if not frames.is_frame(values):
            return values
        table: Any = objects.adopt(values, resources)
        if key[0] == "y":
            chosen = Selection({key: in_order(own, schema.targets_of(key))}, None, False)
        else:
            wanted = features.pop(key, None) or schema.features_of(key) or own
            chosen = selection(of_role("x", {key: wanted}), False, None, None)
            chosen = chosen.resolved(table, schema)
        names[key] = chosen.texts[key]
        return replace(chosen, may_regroup=False).apply(table, missing=request.missing).fields[key]

    def columns(role: str, given: Any) -> Any:
        return of_role(role, {key: column(key, item) for key, item in keyed(role, given).items()})

    if objects.is_tuple_of_arrays(source):
        source = (columns("x", source[0]), columns("y", source[1]), *source[2:])
        if not features:
            request = replace(request, features=None)
        if request.label is not None:
            names = {key: listed for key, listed in names.items() if key[0] != "y"}
    if not isinstance(request.label, Mapping):
        request = replace(request, label=column(LABEL, request.label))
    return source, request, names


def _as_it_is_now(source: Any) -> Any:
    """To read more columns from, even after the user has changed a data frame."""
    if isinstance(source, Iterator):
        return None
    if frames.is_frame(source) and type(source).__module__.startswith("pandas"):
        return source.copy(deep=False)
    return dict(source) if type(source) is dict else source


def _file_of(source: Any) -> File | None:
    """That of an open HDF5 object."""
    if is_hdf5(source) and (path := Path(source.file.filename)).is_file():
        return File(path)
    return None


def _labels_or_weights(
    given: Any, named: bool, index: int, count: int, resources: Resources
) -> Column:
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
        content = content.labels(names[0], named)
    return finite(content, None, may_have_gaps(content))
