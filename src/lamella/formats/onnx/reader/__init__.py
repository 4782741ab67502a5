"""From an ONNX file to a model."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from lamella import nn
from lamella.core import checks
from lamella.core.errors import FormatError, LamellaError
from lamella.formats.catalog import Classes, custom_layers
from lamella.formats.composing import given_shapes
from lamella.formats.importing import warn
from lamella.formats.onnx import conventions
from lamella.formats.onnx.reader.file import File
from lamella.formats.onnx.reader.free_lengths import LengthSearch
from lamella.formats.onnx.reader.whole import as_one_graph


def read(
    path: Path,
    *,
    input_shape: Any = None,
    batch_axis: int | None = 0,
    as_layers: bool | None = None,
    layers: Iterable[type[nn.Layer]] = (),
) -> nn.Model:
    """`input_shape` fixes free lengths. With `batch_axis=None`, a whole input is one sample.

    `as_layers` insists on ordinary layers, or on one `OnnxGraph`. By default they are preferred.
    `layers` are the user's own layers, for a file that was written from them.
    """
    if batch_axis is not None:
        checks.integer("batch_axis", batch_axis, 0)
    if as_layers is not None:
        checks.flag("as_layers", as_layers)
    file = File(path, batch_axis, thorough=bool(as_layers))
    model = _model_of(file, input_shape, as_layers, custom_layers(layers))
    _set_names(model, file)
    if file.lengths and len(model.graph.inputs) < len(file.all_inputs):
        warn(
            f"{path}: the input {min(file.lengths)!r} only gives the lengths of sequences, so the "
            "model does without it: pass mask=, which all later layers respect too"
        )
    return model


def _model_of(file: File, input_shape: Any, as_layers: bool | None, classes: Classes) -> nn.Model:
    try:
        wanted = file.batch_axis == 0 and as_layers is not False
        model = file.described_model(classes) if wanted else None
    except FormatError as first:
        try:
            return _from_nodes(file, input_shape, as_layers)
        except FormatError as second:
            raise FormatError(
                f"its description of its layers is of no use, as {first}. And without it, {second}"
            ) from None
    if model is None:
        return _from_nodes(file, input_shape, as_layers)
    if input_shape is not None:
        shapes = given_shapes(input_shape, model.graph.input_names)
        for name, shape in shapes.items():
            model.graph.check_sample(model.graph.input_names.index(name), shape)
        with suppress(FormatError):  # Its own layers take that shape too.
            return _as_layers(file, input_shape)
    return model


def _from_nodes(file: File, input_shape: Any, as_layers: bool | None) -> nn.Model:
    if as_layers or (as_layers is None and file.has_only_layers()):
        try:
            return _as_layers(file, input_shape)
        except FormatError as first:
            if as_layers:
                raise
            try:
                return as_one_graph(file, input_shape)
            except LamellaError as second:
                raise FormatError(f"{second}\nNor can it be read as layers: {first}") from None
    return as_one_graph(file, input_shape)


def _as_layers(file: File, input_shape: Any) -> nn.Model:
    usual = file.metadata(conventions.USUAL_SHAPES)
    try:
        return LengthSearch(file, input_shape).model()
    except FormatError:
        if usual is None or input_shape is not None:
            raise
        return LengthSearch(file, usual).model()


def _set_names(model: nn.Model, file: File) -> None:
    def texts(value: Any) -> bool:
        return isinstance(value, list) and all(isinstance(item, str) for item in value)

    features, classes = map(file.metadata, (conventions.FEATURE_NAMES, conventions.CLASS_NAMES))
    # The masks come last, and are no inputs of the model.
    whole = len(model.graph.inputs) == len(file.all_inputs)
    names = [item.name for item in (file.all_inputs if whole else file.inputs)]
    ours = dict(zip(names, model.graph.input_names, strict=False))
    if isinstance(features, dict) and features.keys() <= ours.keys():
        model.feature_names = {ours[k]: v for k, v in features.items() if texts(v)} or None
    if texts(classes):
        model.class_names = tuple(classes)
    if isinstance(per := file.metadata(conventions.PER), dict):
        model.metadata[conventions.PER] = per
