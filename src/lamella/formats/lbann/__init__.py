"""LBANN's prototext files and weight dumps; docs/formats/lbann.md says what is supported."""

from pathlib import Path
from typing import Any

from lamella import nn
from lamella.core import checks
from lamella.core.paths import PathLike, as_path
from lamella.formats.lbann import description, reading, writing
from lamella.formats.lbann.objective import training
from lamella.formats.lbann.strategy import parallel
from lamella.optim import Optimizer

__all__ = ["parallel", "training"]


def read(path: Path, *, input_shape: Any = None, weights: PathLike | None = None) -> nn.Model:
    """The network up to its predictions. `weights` is a folder that `dump_weights` has filled."""
    dumps = None if weights is None else as_path(weights)
    return reading.build(description.read_text(path), input_shape, path.parent, dumps)


def files(
    model: nn.Model,
    path: Path,
    *,
    weights: str | None = "inline",
    optimizer: Optimizer | None = None,
) -> dict[Path, bytes]:
    """`weights` go "inline", into "text" or "binary" dumps beside the file, or nowhere (None)."""
    if weights is not None:
        checks.choice("weights", weights, ("inline", "text", "binary"))
    return writing.files(model, path, weights, optimizer)


def check(model: nn.Model) -> None:
    writing.files(model, Path("model.prototext"), None, None)
