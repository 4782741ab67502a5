"""The model that a command works on."""

from pathlib import Path
from typing import Any

import numpy as np

from lamella import formats, nn
from lamella.cli import options
from lamella.cli.config import shape_of
from lamella.cli.metadata import TARGET_NAMES
from lamella.core.dtypes import Buffer
from lamella.core.errors import FormatError
from lamella.data.labels import label_values
from lamella.train.checkpointing.run_files import MODEL_FILE


def model_file(path: Path) -> Path:
    """The folder of a run stands for its model."""
    return path / MODEL_FILE if (path / MODEL_FILE).is_file() else path


def load_model(path: Path, input_shape: str | None = None, **settings: Any) -> nn.Model:
    """`input_shape` is as it was typed. `settings` are a format's own, or None if not given."""
    path = model_file(path)
    shape = input_shape and shape_of(options.extents(input_shape, "--input-shape"))
    given = {key: value for key, value in settings.items() if value is not None}
    model = formats.load(path, input_shape=shape or None, **given)
    if not isinstance(model, nn.Model):
        raise FormatError(f"{path} holds a single {type(model).__name__} layer, not a model")
    return model


def target_names(model: nn.Model) -> list[str] | None:
    """Those of the columns of a regression with one output."""
    names = (model.target_names or {}).get(model.graph.output_names[0], [])
    several = len(names) > 1 and not model.output_activation
    return names if several else model.metadata.get(TARGET_NAMES)


def label_map(model: nn.Model, probabilities: Buffer) -> dict[str, Buffer]:
    """The likeliest label of each cell, if the classes are named by their values in a mask."""
    values, activation = label_values(model.class_names), model.output_activation
    if values is None or probabilities.ndim < 3:
        return {}
    if activation == "softmax" and probabilities.shape[1] == len(values):
        chosen, unknown = probabilities.argmax(axis=1), np.isnan(probabilities[:, 0])
    elif activation == "sigmoid" and len(values) == 2:
        each = probabilities[:, 0] if probabilities.shape[1] == 1 else probabilities
        chosen, unknown = (each > 0.5).astype(np.uint8), np.isnan(each)
    else:
        return {}
    labels = np.array(values, np.result_type(*map(np.min_scalar_type, values)))[chosen]
    # After its end, a sequence has no label.
    free = None in model.graph.outputs[0].shape
    return {"label": np.where(unknown, np.nan, labels) if free else labels}
