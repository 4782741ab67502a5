"""The model that a command works on."""

from pathlib import Path
from typing import Any

from lamella import formats, nn
from lamella.cli import options
from lamella.cli.config import shape_of
from lamella.core.errors import FormatError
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
