"""The model that a command works on."""

from pathlib import Path
from typing import Any

from lamella import formats, nn
from lamella.cli import options
from lamella.cli.config import shape_of
from lamella.core.errors import ArgumentError, FormatError
from lamella.train.checkpointing.run_files import MODEL_FILE


def model_file(path: Path) -> Path:
    """The folder of a run stands for its model."""
    return path / MODEL_FILE if (path / MODEL_FILE).is_file() else path


def load_model(path: Path, input_shape: str | None = None, **settings: Any) -> nn.Model:
    """`input_shape` is as it was typed. `settings` are a format's own, or None if not given."""
    model = _loaded(path, input_shape, settings)
    if isinstance(model, nn.Folds):
        raise ArgumentError(
            f"{path} holds a model for each of {len(model)} folds, and one is needed here; name "
            "a fold's folder in the run, such as fold-0, or take one out with `convert --fold 0`"
        )
    return model


def load_scorer(
    path: Path, input_shape: str | None, fold_by: str | None = None, **settings: Any
) -> nn.Model | nn.Folds:
    """A model, or those of a run with folds. `fold_by` replaces what these go by."""
    model = _loaded(path, input_shape, settings)
    if fold_by is None:
        return model
    if not isinstance(model, nn.Folds):
        raise ArgumentError(
            f"--fold-by is for a model that was trained with --folds, unlike {path}"
        )
    return nn.Folds(model.models, fold_by)


def one_model(model: nn.Model | nn.Folds) -> nn.Model:
    """For what all folds have in common: their inputs, outputs and classes."""
    return model[0] if isinstance(model, nn.Folds) else model


def _loaded(path: Path, input_shape: str | None, settings: dict[str, Any]) -> nn.Model | nn.Folds:
    path = model_file(path)
    if path.is_dir() and any(path.glob("fold-*")):
        raise ArgumentError(
            f"{path} has no {MODEL_FILE} yet; run its `train` command again, without --fold, which "
            "trains what is left and puts the folds together"
        )
    shape = input_shape and shape_of(options.extents(input_shape, "--input-shape"))
    given = {key: value for key, value in settings.items() if value is not None}
    model = formats.load(path, input_shape=shape or None, **given)
    if not isinstance(model, nn.Model | nn.Folds):
        raise FormatError(f"{path} holds a single {type(model).__name__} layer, not a model")
    return model
