"""From files, or from Python's objects, to a data set."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from lamella.core import checks
from lamella.core.dtypes import Buffer
from lamella.core.errors import ArgumentError, ArgumentTypeError, FormatError
from lamella.data import labels, non_features, order, weighting
from lamella.data.columns import Column, SampleShape
from lamella.data.dataset import Dataset
from lamella.data.derived import concatenated, finite, reshaped
from lamella.data.fields import (
    SCALARS,
    Classes,
    Key,
    Per,
    checked_classes,
    is_single,
    keyed,
    of_role,
    title,
)
from lamella.data.memory import budget, fits
from lamella.data.model_schema import schema_of
from lamella.data.parts import INPUT, LABEL, WEIGHT, Part, Request, read_parts
from lamella.data.scans import datasets
from lamella.data.scratch import Scratch, has_room
from lamella.data.table import Resources

Names = str | Sequence[str]
Features = Names | Mapping[str, Names]
Shapes = Sequence[int | None] | Mapping[str, Sequence[int | None]]

# Of the budget: for what is unpacked before it is known to fit, and for small inputs of a stream.
_MINOR_SHARE = 4


def load(
    source: Any,
    *,
    features: Features | None = None,
    shapes: Shapes | None = None,
    label: Any = None,
    weight: Any = None,
    cut: str | None = None,
    per: str | Per | None = None,
    constituents: Names | None = None,
    ignore: Names = (),
    missing: bool = False,
    classes: Sequence[str] | None = None,
    model: Any = None,
    memory: float | str | None = None,
) -> Dataset:
    """Reads ROOT, HDF5, Parquet, CSV, NumPy or IDX files, a tree, a table, arrays or any iterable.

    `source` may be a pattern or a list of paths, end in ":tree", or be a dict of those by class.
    `features`, `label`, `weight` and `cut` are columns or formulas of them; `features` is a list,
    or a dict of lists by input. Beside a single array, `label` and `weight` are arrays or their
    files. `label=False` reads none. `shapes` reshapes each sample, and `classes` fixes the numbers
    of the labels. A trained `model` supplies its own features, shapes and classes. Data that needs
    more than `memory` (such as "2GB") streams. The columns that `ignore` names, or reads in its
    formulas, are no default features and match no pattern. With `missing`, or a `model` that fills
    them in, the features may have missing values, which come as NaN.

    Each NIfTI, TIFF, PNG, JPEG or Zarr file is one sample, as are the .npy or HDF5 files of a
    folder. Their `label` is label maps of the same names, or else the folder that each lies in.
    `shapes` brings them to one size.

    With `per`, such as "Jet", each object of that collection is a sample. `constituents` are the
    columns, such as "PFCands_jetIdx", by which others point to theirs. `weight` may be a dict of
    factors by class or by file, as in {"*": "genWeight", "signal": 0.3, "tt*.root": 831.8}.
    """
    schema, allowed = schema_of(model), budget(memory)
    positions = classes is not None or schema.numbered
    classes = checked_classes(schema.classes if classes is None else classes)
    features, shapes = _by_input(features, shapes)
    ignored = tuple(map(str, ignore if checks.is_sequence(ignore) else [ignore]))
    missing = checks.flag("missing", missing) or schema.takes_missing
    factors, objects = weighting.factors(weight), _per(per, constituents, schema.per)
    weight = None if factors or isinstance(weight, Mapping) else weight
    request = Request(
        features,
        label,
        weight,
        cut,
        schema,
        classes is not None,
        ignored,
        missing,
        objects,
        factors,
        _lists(schema.shapes if shapes is None else shapes),
    )
    if features is None and datasets.are_samples(source, label, bool(shapes or schema.shapes)):
        return _of_files(source, request, shapes, classes, allowed)
    resources = Resources(allowed // _MINOR_SHARE)
    try:
        data = _data_set(source, request, resources, shapes, classes, positions, allowed)
    except BaseException:
        resources.close()  # Or a notebook's traceback would keep the file locked.
        raise
    if data.in_memory:
        resources.close()
    return data


def _of_files(
    source: Any, request: Request, shapes: Any, classes: Classes | None, allowed: int
) -> Dataset:
    """Images or volumes, with a sample in each file."""
    given = {"weight": request.factors or request.weight, "cut": request.cut, "per": request.per}
    if refused := [name for name, value in given.items() if value is not None]:
        raise ArgumentError(f"images and volumes have no columns, so they take no `{refused[0]}`")
    schema = request.schema
    # A net that gives a map for each image must see it at its own scale.
    resize = shapes is not None or not schema.gives_maps
    shape = next(iter(keyed("x", shapes or schema.shapes).values()), None)
    found = datasets.samples(source, request.label, shape, classes, resize)
    fields: dict[Key, Any] = {INPUT: finite(found.images, None, request.missing)}
    if found.class_names is not None:
        classes, fields[LABEL] = _numbered(found.class_names, classes, "the folders")
    elif found.label_maps is not None:
        maps = found.label_maps
        fields[LABEL] = labels.numbered_cells(maps, classes) if classes else maps
    fields = _read_what_fits(fields, allowed, shuffled=False)
    for key, field in fields.items() if request.label is not False else ():
        if isinstance(field, Column) and has_room(len(field) * field.row_bytes):
            fields[key] = Scratch(0).column(field.pieces(), title(key))  # Unpacked only once.
    data = Dataset(fields[INPUT], fields.get(LABEL), classes=classes, memory=allowed)
    data.labels_are_names = found.class_names is not None
    # What is only to be predicted is not read a second time.
    to_split = request.label is not False or not isinstance(fields[INPUT], Column)
    data.provenance = datasets.provenance_of(found, fields[INPUT], to_split)
    return data


def _lists(shapes: Any) -> dict[Key, int | None]:
    """The number of features of each input whose length is free."""
    given = keyed("x", shapes)
    if len(given) == 1:  # A lone input may go without its name.
        (given["x", None],) = given.values()
    shaped = {key: tuple(shape) for key, shape in given.items() if checks.is_sequence(shape)}
    return {key: shape[0] for key, shape in shaped.items() if shape[1:] == (None,)}


def _per(per: str | Per | None, constituents: Any, trained: Per | None) -> Per | None:
    """A model's own holds unless something else is asked for."""
    if not isinstance(per, str | Per | None):
        raise ArgumentTypeError(f"per must be the name of a collection, such as 'Jet', got {per!r}")
    if isinstance(per, str):
        per = re.sub(r"[._]\*$", "", per)
        per = trained if trained and trained.collection == per else Per(per)
    if constituents is None:
        return per
    if (per := per or trained) is None:
        raise ArgumentError("constituents belong to objects; name those with `per`")
    names = tuple(map(str, constituents if checks.is_sequence(constituents) else [constituents]))
    return Per(per.collection, names)


def _data_set(
    source: Any,
    request: Request,
    resources: Resources,
    shapes: Any,
    classes: Classes | None,
    positions: bool,
    allowed: int,
) -> Dataset:
    """With `positions`, the labels 0, 1, ... may count the `classes`."""
    schema, label, cut = request.schema, request.label, request.cut
    read = read_parts(source, request, resources)
    parts, names = read.each, read.names
    fields: dict[Key, Any] = {}
    labels_are_names = parts[0].class_name is not None
    for key in parts[0].fields:
        shape = () if key == WEIGHT else _shape(shapes, key, parts[0].fields)
        columns = [part.fields[key] for part in parts]
        for index, (column, part) in enumerate(zip(columns, parts, strict=True)):
            wanted = schema.shape(key, column.sample_shape) if shape is None else shape
            if wanted is not None:
                columns[index] = reshaped(column, wanted, f"{title(key)} of {part.rows.origin}")
        single = key[0] == "y" and is_single(columns[0].sample_shape)
        if single and _are_classes(key, columns, classes):
            name = names[key][0] if key in names else None
            labels_are_names |= labels.are_names(columns)
            fields[key], classes = labels.numbered(columns, name, classes, positions)
        else:
            fields[key] = concatenated(columns)
            if key == LABEL and classes:
                fields[key] = labels.numbered_cells(fields[key], classes)
    # A file in which nothing passes still gets its friend tree.
    to_score = label is False and bool(schema.shapes)
    if cut is not None and not to_score and not len(next(iter(fields.values()))):
        raise ArgumentError(f"no sample passes the cut {cut!r}")
    if parts[0].class_name is not None and label is None:
        fields[LABEL], classes = _class_labels(parts, classes)
    if request.factors:
        if WEIGHT in fields:
            raise ArgumentError("the samples bring their own weights; leave `weight` out")
        fields[WEIGHT] = weighting.weights(
            request.factors, parts, fields.get(LABEL), classes, read.per, resources
        )
    fields = _read_what_fits(fields, allowed, shuffled=label is not False)
    data = Dataset(
        *(of_role(role, fields) for role in ("x", "y", "weights")),
        classes=classes,
        feature_names=of_role("x", names),
        label_names=of_role("y", names),
        memory=allowed,
    )
    data.provenance, data.labels_are_names = [part.rows for part in parts], labels_are_names
    data.per, data.collections = read.per, read.collections
    if not read.features_are_named:
        non_features.refuse_copies_of_labels(data, fields)
    return data


def _by_input(features: Any, shapes: Any) -> tuple[Any, Any]:
    """A key of `shapes` may name a column, and not an input. That column is then an input."""
    if not isinstance(shapes, Mapping):
        return features, shapes
    if isinstance(features, Mapping):
        lone = {
            str(names[0]): name
            for name, given in features.items()
            if len(names := given if checks.is_sequence(given) else [given]) == 1
        }
        return features, {
            key if key in features else lone.get(key, key): shape for key, shape in shapes.items()
        }
    listed = checks.is_sequence(features) and len(features) > 1
    if not (listed and shapes and all(key in features for key in shapes)):
        return features, shapes
    scalars = [name for name in features if not (isinstance(name, str) and name in shapes)]
    return ({SCALARS: scalars} if scalars else {}) | {key: [key] for key in shapes}, shapes


def _shape(shapes: Any, key: Key, fields: Mapping[Key, Column]) -> SampleShape | None:
    if shapes is None or key[0] != "x":
        return None
    if key[1] is None and isinstance(shapes, Mapping) and len(shapes) == 1:
        (shapes,) = shapes.values()
    inputs = [name for role, name in fields if role == "x"]
    given = keyed("x", shapes)
    if len(inputs) == 1 and not isinstance(shapes, Mapping):
        given = {key: shapes}
    if not given.keys() <= fields.keys():
        wanted = "one shape" if key[1] is None else f"a dict with keys among {inputs}"
        raise ArgumentTypeError(f"shapes must be {wanted}, got {shapes!r}")
    if key not in given:
        return None
    extents = given[key] if checks.is_sequence(given[key]) else [given[key]]
    return tuple(None if n is None else checks.integer("each extent", n, 1) for n in extents)


def _are_classes(key: Key, columns: Sequence[Column], classes: Classes | None) -> bool:
    textual = any(column.dtype.kind == "U" for column in columns)
    return textual or (classes is not None and key == LABEL)


def _class_labels(parts: Sequence[Part], classes: Classes | None) -> tuple[Any, Any]:
    names = [str(part.class_name) for part in parts]
    counts = [len(next(iter(part.fields.values()))) for part in parts]
    for name, part in zip(names, parts, strict=True):
        if not any(count for other, count in zip(names, counts, strict=True) if other == name):
            raise ArgumentError(f"the class {name!r} has no samples: {part.rows.origin} gives none")
    classes, numbers = _numbered(names, classes, "the dict of classes")
    return np.repeat(numbers, counts), classes


def _numbered(names: Sequence[str], classes: Classes | None, where: str) -> tuple[Classes, Buffer]:
    """The classes, and the number of each name among them."""
    own_numbers = tuple(map(str, range(len(set(names)))))
    # In {1: signal, 0: background} the keys are the labels, whatever their order.
    classes = classes or (
        own_numbers if set(names) == set(own_numbers) else tuple(dict.fromkeys(names))
    )
    numbers = {name: labels.position(name, classes, where) for name in dict.fromkeys(names)}
    first: dict[int, str] = {}
    for name, number in numbers.items():
        if (other := first.setdefault(number, name)) != name:
            raise ArgumentError(
                f"the classes {other!r} and {name!r} would both be {classes[number]!r}; "
                f"name each as one of {list(classes)}"
            )
    return classes, np.array([numbers[name] for name in names])


def _read_what_fits(fields: Mapping[Key, Any], allowed: int, shuffled: bool) -> dict[Key, Any]:
    """Reads all fields if they fit, and otherwise the small ones."""
    columns = {key: field for key, field in fields.items() if isinstance(field, Column)}
    for key, column in columns.items():
        if column.dtype.kind not in "biuf":
            raise FormatError(
                f"{column.place(0)}: {title(key)} must hold real numbers, got {column.dtype}"
            )
    sizes = {key: len(column) * column.row_bytes for key, column in columns.items()}
    room = sum(sizes.values())
    if not fits(room, allowed):
        room = min(allowed // _MINOR_SHARE, room // _MINOR_SHARE)
    placed = dict(fields)
    for key in sorted(sizes, key=sizes.__getitem__):
        if (room := room - sizes[key]) >= 0 or (key[0] != "x" and not columns[key].sample_shape):
            placed[key] = columns.pop(key)[:]
    for key, column in columns.items() if shuffled else ():
        if order.is_too_coarse(column, list(columns.values()), allowed) and has_room(sizes[key]):
            placed[key] = Scratch(0).column(column.pieces(), title(key))
    return placed
