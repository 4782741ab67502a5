"""The data that a command works on: files, or the demo's simulation."""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from lamella.cli import folding, matching, metadata, overlap, readings, showers, weights
from lamella.cli.config import DataSection, absolute, as_list, shape_of
from lamella.core import checks
from lamella.core.errors import ArgumentError, FileError
from lamella.data import Dataset, files, load
from lamella.data.columns import SampleShape
from lamella.data.dataset import BALANCE_METHODS
from lamella.data.readers.arrays import existing_form
from lamella.data.scans import are_scans
from lamella.nn import Model
from lamella.train.metrics.metric import signal_among

#: In place of a config or a data file, the built-in example.
DEMO = "demo"
#: As the method of balancing.
UNBALANCED = "none"
DEMO_TRAINING_EVENTS = 8000
DEMO_VALIDATION_EVENTS = 2000


@dataclass(frozen=True)
class Splits:
    #: As it is in the files, and as it is trained on: balanced and augmented.
    training: Dataset
    prepared: Dataset
    validation: Dataset | None
    test: Dataset | None


def demo_training_data() -> Dataset:
    return showers.simulate(DEMO_TRAINING_EVENTS, seed=1)


def demo_validation_data() -> Dataset:
    return showers.simulate(DEMO_VALIDATION_EVENTS, seed=2)


def located(section: DataSection) -> DataSection:
    """The section with each of its files found, and named by its absolute path."""
    if isinstance(section.classes, dict):
        classes = {name: _inside(section.path, item) for name, item in section.classes.items()}
        section = replace(section, path=None, classes=classes)
    elif not section.path:
        raise ArgumentError("no data is named: pass --data PATH, or set path under [data]")
    elif isinstance(section.path, str) and Path(section.path).is_dir():
        if section.train is not None:
            path = _in_folder(Path(section.path), section.train)
            section = replace(section, path=path, train=None)
        elif first_file(section).is_dir() and not are_scans(section.path):
            raise FileError(f"{section.path} is a folder; name a file, or a pattern as in 'a/*.h5'")
    first = first_file(section)
    # A Parquet data set is a folder, and stands for one file.
    whole = [Path(name) for name in as_list(section.path or []) if Path(name).is_dir()]
    folder = (whole[0] if whole else first).parent
    keys = ["validation", "test"]
    if are_scans(str(first)) or not files.has_names(first):
        keys += [key for key in section.__struct_fields__ if key.endswith(("label", "weight"))]
    return replace(section, **{key: _beside(folder, key, getattr(section, key)) for key in keys})


def read(section: DataSection, model: Model, *, labels: bool = True) -> Dataset:
    """The features and the targets are in the trained model's order, under its names."""
    features, targets = model.feature_names or {}, _known_targets(model) if labels else {}
    reader = partial(loaded, model=model, labels=labels)
    return _matched(section, features, targets, "the model", reader)


def _known_targets(model: Model) -> matching.Known:
    label = model.metadata.get(metadata.LABEL) or {}
    remembered = label if isinstance(label, dict) else {model.graph.output_names[0]: label}
    return model.target_names or {name: as_list(names) for name, names in remembered.items()}


def loaded(section: DataSection, model: Model | None = None, *, labels: bool = True) -> Dataset:
    """The columns that the section names, or else the model's. Its own fold is left out."""
    whole = _whole(section, model, labels)
    return whole.data if section.fold is None else folding.for_training(section, whole)


def _whole(section: DataSection, model: Model | None, labels: bool) -> readings.Reading:
    source = section.classes if isinstance(section.classes, dict) else section.path
    call = partial(
        _loader(section, model),
        source,
        features=section.features,
        label=section.label if labels else False,
        weight=weights.for_files(section.weight, section, source),
        per=section.per,
        constituents=section.constituents,
        classes=section.classes if isinstance(section.classes, list) else None,
    )

    def reading() -> readings.Reading:
        data = call()
        if labels and data.label_shape is None:
            raise ArgumentError(
                f"{first_file(section)} comes with no labels; name them with --label, or give a "
                "file or a tree for each class with --class NAME=PATH"
            )
        by = section.fold_by if section.folds else None
        return readings.Reading(data, data.values_of(by) if by else None)

    return readings.once(repr(call), reading) if model is None else reading()


def unseen(section: DataSection, model: Model | None, channels_last: bool) -> dict[str, Dataset]:
    """By name, the parts of the data that `loaded` leaves out for its fold, or for any."""
    parts = folding.unseen(section, _whole(section, model, True))
    return {
        name: cropped(section, part, channels_last).with_unit_weights()
        for name, part in parts.items()
    }


def _matched(
    section: DataSection,
    features: matching.Known,
    targets: matching.Known,
    whose: str,
    reader: Callable[[DataSection], Dataset],
) -> Dataset:
    def plain(names: dict[str, list[str]]) -> Any:
        return names if len(names) > 1 else next(iter(names.values()))

    roles = {
        "features": ("features", "feature_names", features),
        "label": ("targets", "label_names", targets),
    }
    stated = {
        key: plain(names)
        for key, (_, _, known) in roles.items()
        if (names := matching.replacing(getattr(section, key), known))
    }
    section = replace(section, **stated)
    data = reader(section)
    # Only the file can tell what a pattern stands for, and in which order.
    for key, (what, attribute, known) in roles.items():
        if key not in stated and known:
            found = getattr(data, attribute)
            ordered = matching.in_known_order(what, found, known, whose)
            if ordered != matching.by_key(found, known):
                section = replace(section, **{key: plain(ordered)})
                data = reader(section)
    for _, attribute, known in roles.values():
        setattr(data, attribute, matching.renamed(getattr(data, attribute), known))
    return data


def reread(
    section: DataSection, data: Dataset, changed: DataSection, model: Model | None = None
) -> tuple[DataSection, Dataset]:
    """Compares text, since tables are equal whatever the order of their classes."""
    return changed, data if repr(changed) == repr(section) else loaded(changed, model)


def split(
    section: DataSection,
    data: Dataset,
    model: Model | None,
    channels_last: bool = False,
    *,
    in_order: bool = False,
) -> Splits:
    """The test data is set aside first. A share for validation is one of what is left.

    With `in_order`, the shares are cut off the end.
    """
    given = {"validation": section.validation, "test": section.test}
    held = {
        part: _held_out(section, part, data, model)
        for part, names in given.items()
        if names and not isinstance(names, float)
    }
    overlap.check_disjoint({"training": data} | held)
    if section.fold is not None and "validation" in held:
        held["validation"] = folding.for_validation(section, held["validation"])
    for part, share in reversed(given.items()):
        # With folds, the share for the test has been left out already.
        if share and isinstance(share, float) and (part != "test" or section.fold is None):
            data, held[part] = data.split(1 - share, shuffle=not in_order, seed=section.split_seed)
    prepared = data = data.with_unit_weights()
    method = section.balance or UNBALANCED
    if checks.choice("balance", method, (*BALANCE_METHODS, UNBALANCED)) != UNBALANCED:
        prepared = prepared.balanced(method, seed=section.split_seed).with_unit_weights()
    if section.flip is not None or section.crop is not None:
        flip = () if section.flip is None else section.flip
        prepared = prepared.augmented(flip=flip, crop=section.crop, channels_last=channels_last)
    evaluated = {
        name: cropped(section, part, channels_last).with_unit_weights()
        for name, part in ({"training": data} | held).items()
    }
    validation, test = map(evaluated.get, given)
    return Splits(evaluated["training"], prepared, validation, test)


def cropped(section: DataSection, data: Dataset, channels_last: bool) -> Dataset:
    """Centrally, where the batches are not shuffled."""
    if section.crop is None:
        return data
    return data.augmented(crop=section.crop, channels_last=channels_last)


def has_numbered_classes(section: DataSection, data: Dataset) -> bool:
    """Not so if they came by name alone, with no list to say which is 0."""
    return isinstance(section.classes, list) or bool(data.classes and not data.labels_are_names)


def input_shapes(data: Dataset) -> dict[str, SampleShape]:
    """By input. A lone input is named after its array, so that exports show that name."""
    if isinstance(data.shapes, dict):
        return data.shapes
    names: Any = data.feature_names or ()
    usable = len(names) == 1 and re.fullmatch(r"\w+", names[0])
    return {names[0] if usable else "input": data.shapes}


def folded(section: DataSection, data: Dataset, wanted: Any) -> DataSection:
    """With `shapes` for flat rows that have the size of an input in `wanted`, as model.input is."""
    found = input_shapes(data)
    by_input = wanted if isinstance(wanted, dict) else dict.fromkeys(found, wanted or [])
    shapes = {
        name: shape
        for name, shape in by_input.items()
        if len(shape) > 1 and "free" not in shape and found.get(name) == (math.prod(shape),)
    }
    if not shapes:
        return section
    if len(found) == 1:
        return replace(section, shapes=next(iter(shapes.values())))
    return replace(section, shapes=shapes | dict(section.shapes or {}))  # type: ignore[arg-type]


def _held_out(section: DataSection, part: str, training: Dataset, model: Model | None) -> Dataset:
    """Its columns and classes are in the order of the training data's."""
    given, own = getattr(section, part), {}
    for key in ("label", "weight"):
        own[key] = getattr(section, f"{part}_{key}") or getattr(section, key)
        inherited = own[key] is not None and getattr(section, f"{part}_{key}") is None
        inherited &= key == "label" or not isinstance(own[key], dict)
        # The name of a column holds for the other file too; a file of labels does not.
        if inherited and not files.has_names(first_file(section)):
            raise ArgumentError(f"{key} is the file {own[key]}, so [data] needs {part}_{key} too")
    if isinstance(section.classes, dict) and not isinstance(given, dict) and not own["label"]:
        raise ArgumentError(
            f"the {part} data needs a file for each class, as in --{part} NAME=PATH, or its "
            f"{part}_label under [data]"
        )
    label = None if isinstance(given, dict) else own["label"]
    whose, names = "the training data", training.label_names
    several = isinstance(names, dict) or len(names or ()) > 1
    if label is not None and label == section.label and several:
        label = names  # A pattern would take them in the order of the other file.
    same = {"features": training.feature_names, "per": training.per}
    read_files = partial(_loader(section, model), given, **same)

    def reader(named: DataSection) -> Dataset:
        weight = weights.for_files(own["weight"], section, given)
        return read_files(label=named.label, weight=weight, classes=training.classes)

    targets = names if isinstance(names, dict) else {"": names} if names else {}
    data = _matched(DataSection(label=label), {}, targets, whose, reader)
    if data.label_shape is None:
        raise ArgumentError(f"{given} comes with no labels; name them with {part}_label")
    if training.classes is None:
        remedy = f"name the {part} data's classes by those, as in --{part} 1=PATH"
        return matching.with_plain_numbers(data, whose, remedy)
    if not has_numbered_classes(section, training):
        remedy = f"give the {part} data a file for each class, as in --{part} NAME=PATH"
        matching.check_named(data, whose, remedy)
    return data


def _loader(section: DataSection, model: Model | None) -> Callable[..., Dataset]:
    """`load`, with the settings that hold for the training and the held-out data alike."""
    shapes: Any = section.shapes
    if isinstance(shapes, dict):
        shapes = {name: shape_of(extents) for name, extents in shapes.items()}
    elif shapes:
        shapes = shape_of(shapes)
    settings = {key: getattr(section, key) for key in ("cut", "missing", "memory")}
    return partial(load, shapes=shapes, model=model, ignore=section.fold_by or (), **settings)


def first_file(section: DataSection) -> Path:
    classes = section.classes
    paths = next(iter(classes.values())) if isinstance(classes, dict) else section.path
    return files.located(paths)[0][0]


def _beside(folder: Path, key: str, given: Any) -> Any:
    """Files lie beside the data. Those of labels or weights may also be in the working folder."""
    if isinstance(given, list):
        return [_beside(folder, key, name) for name in given]
    if not isinstance(given, str):
        return given
    found = _in_folder(folder, given)
    return found if key in ("validation", "test") or is_data(found) else absolute(given)


def _in_folder(folder: Path, name: str) -> str:
    return str(existing_form(folder / name) or absolute(name, folder))


def _inside(data: Any, paths: Any) -> Any:
    """Beside a data file, a class is one of its trees or groups."""
    if data is None:
        return paths
    whole = {path for path, _ in files.located(data)}
    inside = []
    for path in as_list(paths):
        if not is_data(path):
            inside += [f"{item}:{Path(path).name.rpartition(':')[2]}" for item in as_list(data)]
        elif {found for found, _ in files.located(path)} <= whole:
            inside.append(path)
        else:
            raise ArgumentError(f"the data is named twice, as {data} and by class; keep one")
    return inside[0] if len(inside) == 1 else inside


def is_data(name: str) -> bool:
    """Whether any file has this name, which may be a pattern and end in a tree."""
    try:
        return bool(files.located(name))
    except (FileError, ArgumentError):
        return False


def signal_comes_first(classes: Sequence[str] | None) -> bool:
    """Of two classes, TMVA takes the second for the signal."""
    return classes is not None and len(classes) == 2 and signal_among(classes) == 0
