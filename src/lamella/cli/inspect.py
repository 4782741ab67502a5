"""`lamella inspect`."""

from lamella.cli import options
from lamella.cli.models import load_model


def inspect(model_file: options.ModelFile) -> None:
    """Check a model file, and show its layers, shapes and settings."""
    model = load_model(model_file)
    print(f"{model_file}: {model.dtype}, output activation {model.output_activation or 'none'}")
    print(f"\n{model.summary()}")
    configured = {path[:-1]: layer for path, layer in model.walk() if layer.config()}
    width = max(map(len, configured), default=0)
    if configured:
        print("", *(f"{name:<{width}}  {layer!r}" for name, layer in configured.items()), sep="\n")
