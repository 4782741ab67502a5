"""The model that a command works on."""

from pathlib import Path

from lamella import formats, nn
from lamella.core.errors import FormatError


def load_model(path: Path) -> nn.Model:
    model = formats.load(path)
    if not isinstance(model, nn.Model):
        raise FormatError(f"{path} holds a single {type(model).__name__} layer, not a model")
    return model
