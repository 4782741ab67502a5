"""`from_torch` and `to_torch`. They import PyTorch only when they are called."""

import importlib
from collections.abc import Mapping
from typing import Any

from lamella.core.errors import MissingExtraError
from lamella.nn import Layer, Model


def from_torch(
    module: Any, /, *examples: Any, batch_axis: int | Mapping[str, int] = 0, **named: Any
) -> Model:
    """A Model that computes what a PyTorch module does, with copies of its weights.

    The examples are the arguments of one call of the module. Tensors and NumPy arrays among them
    become the model's inputs, and other arguments are fixed. `batch_axis` is the axis on which the
    module wants the batch, for all inputs or by their names. The model always takes it on axis 0.

    `state()` has the names and the shapes of `state_dict()`. The module is left as it is.
    """
    _check_pytorch_is_there("from_torch")
    from lamella.torch.releases import require_served

    require_served()
    from lamella.torch.conversion.building import convert

    return convert(module, examples, named, batch_axis)


def to_torch(model: Layer, module: Any) -> None:
    """Copies the weights and the running statistics into a PyTorch module that has their names.

    If a name or a shape is off, nothing is changed.
    """
    _check_pytorch_is_there("to_torch")
    from lamella.torch.conversion.weights import copy_back

    copy_back(model, module)


def _check_pytorch_is_there(function: str) -> None:
    try:
        importlib.import_module("torch")
    except ImportError as error:
        raise MissingExtraError(f"{function} needs PyTorch ({error})") from error
