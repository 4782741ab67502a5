"""The model that a command works on."""

from pathlib import Path

from lamella import formats, nn
from lamella.cli import options
from lamella.cli.config import shape_of
from lamella.core.errors import FormatError
from lamella.train.run_folder import MODEL_FILE


def load_model(path: Path, input_shape: str | None = None) -> nn.Model:
    """`path` may be the folder of a run. `input_shape` is as it was typed."""
    if (path / MODEL_FILE).is_file():
        path = path / MODEL_FILE
    shape = input_shape and shape_of(options.extents(input_shape, "--input-shape"))
    model = formats.load(path, input_shape=shape or None)
    if not isinstance(model, nn.Model):
        raise FormatError(f"{path} holds a single {type(model).__name__} layer, not a model")
    return model
