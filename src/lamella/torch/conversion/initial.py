"""Tells the weights that a module has just drawn from those that were loaded or trained.

A run resumes whatever the former are, as it does for any model. PyTorch keeps no record of where a
weight came from, so this goes by biases and by the weights of norms. Initialisers leave those
constant, or as the constructor drew them, and training does not.
"""

from collections.abc import Mapping
from typing import Any

import torch


def drawn_at_random(module: Any, state: Mapping[str, Any]) -> set[str]:
    """Names in `state`, which has the tensors of the module's `state_dict`."""
    layers: dict[str, dict[str, Any]] = {}
    for name, tensor in state.items():
        # A weight norm or a spectral norm moves the weight of its layer into a submodule.
        head, found, _ = f".{name}".partition(".parametrizations.")
        layers.setdefault(head[1:] if found else name.rpartition(".")[0], {})[name] = tensor
    modules = dict(module.named_modules(remove_duplicate=False))
    drawn, undecided = set[str](), set[str]()
    for path, tensors in layers.items():
        if verdict := _is_new(modules.get(path), tensors):
            drawn.update(tensors)
        elif verdict is None:
            undecided.update(name for name, tensor in tensors.items() if tensor.requires_grad)
    # Trainable embeddings and the like show nothing, and are taken for new if any layer is.
    return drawn | undecided if drawn else drawn


def _is_new(layer: Any, tensors: Mapping[str, Any]) -> bool | None:
    """None if its parameters do not show it."""
    parameters = {
        name.rpartition(".")[2]: tensor
        for name, tensor in tensors.items()
        if isinstance(tensor, torch.nn.Parameter) and tensor.is_floating_point() and tensor.numel()
    }
    vectors = [
        x
        for name, x in parameters.items()
        if x.ndim == 1 and ("bias" in name or (name == "weight" and len(x) > 1))
    ]
    if any(x.min() == x.max() and (len(x) > 1 or not x.any()) for x in vectors):
        return True
    # PyTorch's constructors draw from a range that the number of a layer's inputs sets.
    if matrices := [x for x in parameters.values() if x.ndim > 1]:
        fan_in = max(matrices, key=torch.numel)[0].numel()
        if isinstance(layer, torch.nn.RNNBase | torch.nn.RNNCellBase):
            fan_in = layer.hidden_size
        in_range = [x for x in (*vectors, *matrices) if x.detach().abs().max() <= fan_in**-0.5]
        if any(map(_is_written_once, in_range)):
            return True
        if len(in_range) == len(vectors) + len(matrices):  # Drawn again, or loaded untrained.
            return None
    return False if vectors else None


def _is_written_once(tensor: Any) -> bool:
    """As by its constructor. `load_state_dict` and optimizers write it again."""
    return bool(tensor.is_inference() or tensor._version <= 1)
