"""The data that a command works on: files, or the demo's simulation."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from lamella.cli.config import DataSection, anchored, listed, shape_of
from lamella.core.errors import ArgumentError, FileError
from lamella.data import Dataset, files, idx, load, showers
from lamella.data.columns import SampleShape
from lamella.nn import Model
from lamella.train.metrics._metric import signal_among
from lamella.train.source import check_order

#: In place of a config or a data file, the built-in example.
DEMO = "demo"
DEMO_TRAINING_EVENTS = 8000
DEMO_VALIDATION_EVENTS = 2000


@dataclass(frozen=True)
class Parts:
    #: As it is in the files, and as it is learnt from: balanced and augmented.
    training: Dataset
    learnt: Dataset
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
        if section.train is None:
            raise FileError(f"{section.path} is a folder; name a file, or a pattern as in 'a/*.h5'")
        section = replace(section, path=_in_folder(Path(section.path), section.train), train=None)
    first = first_file(section)
    found: dict[str, Any] = {}
    for part in ("validation", "test"):
        if isinstance(name := getattr(section, part), str):
            found[part] = _in_folder(first.parent, name)
    if not files.has_names(first):
        for key in section.__struct_fields__:
            if key.endswith(("label", "weight")) and isinstance(name := getattr(section, key), str):
                # Files of labels or weights lie beside the data, or else in the working folder.
                found[key] = anchored(str(idx.existing_form(first.parent / name) or name))
    return replace(section, **found)


def read(section: DataSection, model: Model | None = None, *, labels: bool = True) -> Dataset:
    by_class, shapes = isinstance(section.classes, dict), section.shapes
    data = load(
        section.classes if by_class else section.path,
        features=_in_the_models_order(section.features, model),
        shapes=_shapes(shapes),
        label=section.label if labels else False,
        weight=section.weight,
        cut=section.cut,
        classes=section.classes if isinstance(section.classes, list) else None,
        model=model,
        memory=section.memory,
    )
    if labels and data.label_shape is None:
        raise ArgumentError(
            f"{first_file(section)} comes with no labels; name them with --label, or give a file "
            "or a tree for each class with --class NAME=PATH"
        )
    return data


def _in_the_models_order(features: Any, model: Model | None) -> Any:
    """Other names stand for the model's by position, but its own must keep their places."""
    known = dict(model.feature_names or {}) if model is not None else {}
    if isinstance(features, dict):
        return {name: _placed(columns, known.get(name)) for name, columns in features.items()}
    return _placed(features, *known.values()) if len(known) == 1 else features


def _placed(columns: Any, known: Sequence[str] | None) -> Any:
    if not known or not isinstance(columns, list):
        return columns
    if sorted(columns) == sorted(known):
        return list(known)
    if len(columns) == len(known):  # Else there are patterns, or the shapes will not fit.
        check_order("features", known, columns, "the model")
    return columns


def reread(
    section: DataSection, data: Dataset, changed: DataSection
) -> tuple[DataSection, Dataset]:
    """Compares text, since tables are equal whatever the order of their classes."""
    return changed, data if repr(changed) == repr(section) else read(changed)


def divided(
    section: DataSection, data: Dataset, model: Model | None, channels_last: bool = False
) -> Parts:
    """The test data is set aside first. A share for validation is one of what is left."""
    held: dict[str, Dataset | None] = {}
    for part in ("test", "validation"):
        given, held[part] = getattr(section, part), None
        if isinstance(given, float) and given:
            data, held[part] = data.split(1 - given, seed=section.split_seed)
        elif given:
            held[part] = _held_back(section, part, data, model)
    learnt = data = data.with_unit_weights()
    if section.balance is not None:
        learnt = learnt.balanced(section.balance, seed=section.split_seed).with_unit_weights()
    if section.flip is not None or section.crop is not None:
        flip = () if section.flip is None else section.flip
        learnt = learnt.augmented(flip=flip, crop=section.crop, channels_last=channels_last)

    def evaluated(part: Dataset) -> Dataset:
        if section.crop is not None:  # Central, as these batches are not shuffled.
            part = part.augmented(crop=section.crop, channels_last=channels_last)
        return part.with_unit_weights()

    validation, test = (part and evaluated(part) for part in (held["validation"], held["test"]))
    return Parts(evaluated(data), learnt, validation, test)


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


def _held_back(section: DataSection, part: str, training: Dataset, model: Model | None) -> Dataset:
    """Its columns and classes are in the order of the training data's."""
    given, own = getattr(section, part), {}
    for key in ("label", "weight"):
        own[key] = getattr(section, f"{part}_{key}") or getattr(section, key)
        inherited = own[key] is not None and getattr(section, f"{part}_{key}") is None
        # The name of a column holds for the other file too; a file of labels does not.
        if inherited and not files.has_names(first_file(section)):
            raise ArgumentError(f"{key} is the file {own[key]}, so [data] needs {part}_{key} too")
    if isinstance(section.classes, dict) and not isinstance(given, dict) and not own["label"]:
        raise ArgumentError(
            f"the {part} data needs a file for each class, as in --{part} NAME=PATH, or its "
            f"{part}_label under [data]"
        )
    data = load(
        given,
        features=training.feature_names,
        shapes=_shapes(section.shapes),
        label=None if isinstance(given, dict) else own["label"],
        weight=own["weight"],
        cut=section.cut,
        classes=training.classes,
        model=model,
        memory=section.memory,
    )
    if data.label_shape is None:
        raise ArgumentError(f"{given} comes with no labels; name them with {part}_label")
    return data


def _shapes(shapes: Any) -> Any:
    if isinstance(shapes, Mapping):
        return {name: shape_of(extents) for name, extents in shapes.items()}
    return shapes and shape_of(shapes)


def first_file(section: DataSection) -> Path:
    classes = section.classes
    paths = next(iter(classes.values())) if isinstance(classes, dict) else section.path
    return files.located(paths)[0][0]


def _in_folder(folder: Path, name: str) -> str:
    return str(idx.existing_form(folder / name) or anchored(name, folder))


def _inside(data: Any, paths: Any) -> Any:
    """Beside a data file, a class is one of its trees or groups."""
    if data is None:
        return paths
    whole = {path for path, _ in files.located(data)}
    inside = []
    for path in listed(paths):
        if not is_data(path):
            inside += [f"{item}:{Path(path).name.rpartition(':')[2]}" for item in listed(data)]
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
