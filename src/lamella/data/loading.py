"""From files to a data set: which arrays are the inputs, the labels and the weights."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from lamella.core import checks
from lamella.core.dtypes import Buffer, as_numbers
from lamella.core.errors import ArgumentError, ArgumentTypeError, FormatError, ShapeError
from lamella.core.spelling import suggest
from lamella.data import files, idx
from lamella.data.dataset import Arrays, Dataset
from lamella.data.paths import PathLike, as_path

Names = str | Sequence[str]
Features = Names | Mapping[str, Names]
Shapes = Sequence[int] | Mapping[str, Sequence[int]]

_USUAL_FEATURES = ("x", "images", "features")
_USUAL_LABELS = ("y", "label", "labels", "target", "targets")


def load(
    source: PathLike | Mapping[str, PathLike],
    *,
    features: Features | None = None,
    shapes: Shapes | None = None,
    label: PathLike | None = None,
    weight: PathLike | None = None,
) -> Dataset:
    """Reads an IDX, .npy or .npz file, or one for each class from a dict by class name.

    In a file of named arrays, `features`, `label` and `weight` are names; `features` may be a dict
    of lists by input. For a file of one array, `label` and `weight` are paths of other such files,
    and the labels of `*-images-idx3-ubyte` are found beside it. `shapes` reshapes each sample.
    """
    if not isinstance(source, Mapping):
        return _load_file(as_path(source), features, shapes, label, weight)
    if label is not None:
        raise ArgumentError("with one file per class, the class is the label; leave `label` out")
    if not source:
        raise ArgumentError("the dict of classes is empty")
    parts = [_load_file(as_path(path), features, shapes, None, weight) for path in source.values()]
    return Dataset(
        _joined([part.x for part in parts]),
        np.repeat(np.arange(len(parts)), [len(part) for part in parts]),
        None if weight is None else _joined([part.weights for part in parts]),
        classes=[str(name) for name in source],
    )


def load_inputs(source: PathLike, features: Features | None) -> Dataset:
    """The samples alone, for prediction: labels are neither looked for nor read."""
    path = as_path(source)
    content = files.read(path)
    return Dataset(_inputs(path, content, features, [_usual(content, _USUAL_LABELS)]))


def features_named(source: PathLike, inputs: Sequence[str]) -> Features | None:
    """The features that feed each input from the array of its name, if the file has them all."""
    path = as_path(source)
    if not (path.is_file() and files.has_names(path) and set(inputs) <= set(files.read(path))):
        return None
    return inputs if len(inputs) == 1 else {name: name for name in inputs}


def _load_file(
    path: Path, features: Features | None, shapes: Shapes | None, label: Any, weight: Any
) -> Dataset:
    content = files.read(path)
    if label is None and isinstance(content, Mapping):
        label = _usual(content, _USUAL_LABELS)
    elif label is None:
        label = idx.labels_beside(path)
    x = _inputs(path, content, features, [label, weight])
    y, weights = (None if name is None else _array(path, content, name) for name in (label, weight))
    try:
        return Dataset(x if shapes is None else _reshaped(x, shapes), y, weights)
    except ShapeError as error:
        raise ShapeError(f"{path}: {error}") from None


def _usual(content: files.Content, names: Sequence[str]) -> str | None:
    found = [key for key in content if key.lower() in names] if isinstance(content, Mapping) else []
    return found[0] if len(found) == 1 else None


def _inputs(
    path: Path, content: files.Content, features: Features | None, taken: Sequence[Any]
) -> Arrays:
    if not isinstance(content, Mapping):
        if features is not None:
            raise ArgumentError(f"{path} holds one array with no name, so it takes no `features`")
        return _numbers(content, str(path))
    if isinstance(features, Mapping):
        return {name: _stacked(path, content, names) for name, names in features.items()}
    if features is None:
        features = _usual(content, _USUAL_FEATURES)
        others = [name for name in content if name not in taken]
        # An x beside other columns is a coordinate, not the whole input.
        if features is None or (len(others) > 1 and content[features].ndim < 2):
            if len(others) != 1:
                raise ArgumentError(
                    f"{path} holds the arrays {list(content)}; "
                    "say which are the features and which is the label"
                )
            features = others
    return _stacked(path, content, features)


def _stacked(path: Path, content: Mapping[str, Buffer], names: Any) -> Buffer:
    """Columns go side by side, and images of one shape become channels."""
    names = [names] if isinstance(names, str) else names
    if not checks.is_sequence(names) or not len(names):
        raise ArgumentTypeError(f"features must be a list of names, got {names!r}")
    arrays = [_array(path, content, name) for name in names]
    if len(arrays) == 1 and arrays[0].ndim > 1:
        return arrays[0]
    if all(values.ndim <= 2 and len(values) == len(arrays[0]) for values in arrays):
        return np.column_stack(arrays)
    if all(values.shape == arrays[0].shape for values in arrays):
        return np.stack(arrays, axis=1)
    found = {name: values.shape for name, values in zip(names, arrays, strict=True)}
    raise ShapeError(f"{path}: features of shapes {found} cannot form one input")


def _array(path: Path, content: files.Content, name: Any) -> Buffer:
    """An array of `content` by name or, if that has no names, the one in the file `name`."""
    if not isinstance(content, Mapping):
        other = files.read(as_path(name))
        if isinstance(other, Mapping):
            raise FormatError(f"{name} holds named arrays; beside {path} it must hold a single one")
        return _numbers(other, str(name))
    if not isinstance(name, str) or name not in content:
        raise ArgumentError(f"{path} has no array {name!r}; {suggest(str(name), content)}")
    return _numbers(content[name], f"array {name!r} of {path}")


def _numbers(values: Buffer, what: str) -> Buffer:
    if not values.ndim:
        raise ShapeError(f"{what} must have one row per sample, but is a single value")
    return as_numbers(values, what)


def _reshaped(x: Arrays, shapes: Any) -> Arrays:
    if isinstance(x, dict):
        if not isinstance(shapes, Mapping) or not set(shapes) <= set(x):
            raise ArgumentError(f"shapes must be a dict with keys among {list(x)}, got {shapes!r}")
        return x | {name: _with_sample_shape(x[name], shape) for name, shape in shapes.items()}
    if isinstance(shapes, Mapping) and len(shapes) == 1:
        (shapes,) = shapes.values()
    return _with_sample_shape(x, shapes)


def _with_sample_shape(values: Buffer, shape: Any) -> Buffer:
    extents = checks.shape(shape)
    if math.prod(extents) != math.prod(values.shape[1:]):
        raise ShapeError(f"samples of shape {values.shape[1:]} cannot take the shape {extents}")
    return values.reshape(len(values), *extents)


def _joined(parts: Sequence[Any]) -> Any:
    if isinstance(parts[0], dict):
        return {name: _joined([part[name] for part in parts]) for name in parts[0]}
    shapes = [values.shape[1:] for values in parts]
    if len(set(shapes)) > 1:
        raise ShapeError(f"the classes' samples must have one shape, got {shapes}")
    return np.concatenate(parts)
