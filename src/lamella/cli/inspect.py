"""`lamella inspect`."""

from pathlib import Path
from typing import Annotated

import typer

from lamella.cli import options
from lamella.cli.models import load_model
from lamella.core.atomic import write_atomically


def inspect(
    model_file: options.ModelFile,
    graph: Annotated[bool, typer.Option("--graph", help="Draw the net as SVG instead.")] = False,
    output: Annotated[
        Path | None, typer.Option("-o", "--output", help="Write the drawing to this file.")
    ] = None,
    input_shape: options.InputShape = None,
) -> None:
    """Check a model file, and show its layers, shapes and settings."""
    model = load_model(model_file, input_shape)
    if output is not None:
        write_atomically(output, model.draw().encode())
        return
    if graph:
        print(model.draw(), end="")
        return
    print(f"{model_file}: {model.dtype}, output activation {model.output_activation or 'none'}")
    for name, features in (model.feature_names or {}).items():
        print(f"features of {name}: {', '.join(features)}")
    if model.class_names:
        print(f"classes: {', '.join(model.class_names)}")
    print(f"\n{model.summary()}")
    configured = {path[:-1]: layer for path, layer in model.walk() if layer.config()}
    width = max(map(len, configured), default=0)
    if configured:
        print("", *(f"{name:<{width}}  {layer!r}" for name, layer in configured.items()), sep="\n")
