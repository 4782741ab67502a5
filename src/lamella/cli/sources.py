"""The data that a command works on: files, or the demo's simulation."""

import math
from pathlib import Path

from lamella.cli.config import DataSection
from lamella.core.errors import ArgumentError, FileError
from lamella.data import Dataset, idx, load, showers
from lamella.data.files import has_names
from lamella.nn import Model

#: In place of a config or a data file, the built-in example.
DEMO = "demo"
DEMO_TRAINING_EVENTS = 8000
DEMO_VALIDATION_EVENTS = 2000


def demo_training_data() -> Dataset:
    return showers.simulate(DEMO_TRAINING_EVENTS, seed=1)


def demo_validation_data() -> Dataset:
    return showers.simulate(DEMO_VALIDATION_EVENTS, seed=2)


def configured_data(section: DataSection, seed: int) -> tuple[Dataset, Dataset | None]:
    """The training and the validation data."""
    if section.path is None:
        raise ArgumentError("no data is named: pass --data PATH, or set path under [data]")
    path = Path(section.path)
    if not path.exists():
        raise FileError(f"the data {path} does not exist; name a file or folder with --data")
    if path.is_dir() and section.train is not None:
        path = _in_folder(path, section.train)
    training = _read(path, section, section.label, section.weight)
    validation = None
    if isinstance(section.validation, float):
        training, validation = training.split(1 - section.validation, seed=seed)
    elif section.validation is not None:
        label = section.validation_label or _if_array_name(path, section.label, "label")
        weight = section.validation_weight or _if_array_name(path, section.weight, "weight")
        validation = _read(_in_folder(path.parent, section.validation), section, label, weight)
    return training.with_unit_weights(), validation and validation.with_unit_weights()


def shaped_for(model: Model, data: Dataset) -> Dataset:
    """Folds flat rows into the shape of the model's input, if they have its size."""
    shape = model.graph.inputs[0].data_shape
    if isinstance(data.x, dict) or data.x.ndim != 2 or None in shape:
        return data
    extents = [extent or 0 for extent in shape]
    if math.prod(extents) != data.x.shape[1]:
        return data
    return Dataset(data.x.reshape(len(data), *extents), data.y, data.weights, classes=data.classes)


def labelled(data: Dataset, source: object) -> Dataset:
    if data.y is None:
        raise ArgumentError(f"{source} comes with no labels; name them with --label")
    return data


def _read(path: Path, section: DataSection, label: str | None, weight: str | None) -> Dataset:
    label, weight = _beside(path, label), _beside(path, weight)
    return labelled(load(path, features=section.features, label=label, weight=weight), path)


def _in_folder(folder: Path, name: str) -> Path:
    return idx.existing_form(folder / name) or folder / name


def _beside(path: Path, name: str | None) -> str | None:
    """A file of labels or weights is looked for beside the data, then in the working folder."""
    if (
        name is not None
        and not has_names(path)
        and (found := idx.existing_form(path.parent / name))
    ):
        return str(found)
    return name


def _if_array_name(path: Path, name: str | None, key: str) -> str | None:
    """The name of an array holds for the validation file too; a file of labels does not."""
    if name is not None and not has_names(path):
        raise ArgumentError(f"{key} is the file {name}, so [data] needs validation_{key} as well")
    return name
