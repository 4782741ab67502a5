"""`lamella inspect`."""

import re
from pathlib import Path
from typing import Annotated, BinaryIO

import typer

from lamella import nn
from lamella.cli import info, options
from lamella.cli.models import load_scorer, one_model
from lamella.core.atomic import write_atomically
from lamella.core.notices import printable, show
from lamella.core.overwriting import check_replaceable
from lamella.data.scans import are_scans
from lamella.segmentation.description import in_words
from lamella.segmentation.plan import Plan, has_plan
from lamella.train.checkpointing.run_files import MODEL_FILE

_DRAWING_START = re.compile(
    rb'<svg .* font-family="monospace" font-size="12" text-anchor="middle">'
)


def inspect(
    model_file: options.ModelFile,
    graph: Annotated[bool, typer.Option("--graph", help="Draw the net as SVG instead.")] = False,
    output: Annotated[
        Path | None, typer.Option("-o", "--output", help="Write the drawing to this file.")
    ] = None,
    input_shape: options.InputShape = None,
) -> None:
    """Check a model file, and show its layers, shapes and settings. Scans are listed."""
    if are_scans(str(model_file)) and not _is_a_run(model_file) and not (graph or output):
        info.info(str(model_file))
        return
    if output is not None:
        check_replaceable(output, "a drawing of a net", _is_drawing)
    whole = load_scorer(model_file, input_shape)
    model = one_model(whole)
    if output is not None:
        write_atomically(output, model.draw().encode())
        return
    if graph:
        show(model.draw().removesuffix("\n"))
        return
    activation = model.output_activation or "none"
    show(printable(f"{model_file}: {model.dtype}, output activation {activation}"))
    if isinstance(whole, nn.Folds):
        rule = (
            f"model k never saw, and scores, the samples with {whole.by!r} modulo {len(whole)} = k"
        )
        show(printable(f"{len(whole)} folds: {rule}"))
    for name, features in (model.feature_names or {}).items():
        show(printable(f"features of {name}: {', '.join(features)}"))
    if has_plan(model):
        show("\n".join(map(printable, in_words(Plan.of(model)))))
    elif model.class_names:
        show(printable(f"classes: {', '.join(model.class_names)}"))
    show(f"\n{whole.summary()}")
    if whole is not model:
        show("\nThe settings in fold 0:")
    configured = {printable(path[:-1]): layer for path, layer in model.walk() if layer.config()}
    width = max(map(len, configured), default=0)
    if configured:
        show()
    for name, layer in configured.items():
        show(printable(f"{name:<{width}}  {layer!r}"))


def _is_a_run(path: Path) -> bool:
    return (path / MODEL_FILE).exists()


def _is_drawing(stream: BinaryIO) -> bool:
    return bool(_DRAWING_START.match(stream.readline(2**10)))
