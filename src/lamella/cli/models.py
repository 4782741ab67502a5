"""The model that a command works on."""

from pathlib import Path
from typing import Any

from lamella import formats, nn
from lamella.cli import options
from lamella.cli.config import shape_of
from lamella.core.errors import FormatError
from lamella.train.run_folder import MODEL_FILE

#: In a model's metadata, what `evaluate` and `predict` would otherwise have to be told again.
LABEL, LOSS, TARGET_NAMES = "label", "loss", "target_names"


def load_model(path: Path, input_shape: str | None = None, **settings: Any) -> nn.Model:
    """`path` may be the folder of a run. `input_shape` is as it was typed.

    `settings` are a format's own, and None where they were not given.
    """
    if (path / MODEL_FILE).is_file():
        path = path / MODEL_FILE
    shape = input_shape and shape_of(options.extents(input_shape, "--input-shape"))
    given = {key: value for key, value in settings.items() if value is not None}
    model = formats.load(path, input_shape=shape or None, **given)
    if not isinstance(model, nn.Model):
        raise FormatError(f"{path} holds a single {type(model).__name__} layer, not a model")
    return model
