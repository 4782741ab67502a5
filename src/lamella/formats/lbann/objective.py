"""A file's objective, as what a Trainer takes."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from lamella import nn, ops, optim
from lamella.autograd.variable import Variable
from lamella.core.errors import ArgumentError, FormatError
from lamella.core.paths import PathLike, as_path
from lamella.formats import protobuf
from lamella.formats.lbann.description import metadata_of, read_text
from lamella.formats.lbann.optimizers import configure, optimizer_of

Loss = Callable[[Variable, Variable], Variable]


def _cross_entropy(logits: Variable, labels: Variable) -> Variable:
    classes = np.arange(logits.shape[1]).reshape(-1, *[1] * (logits.ndim - 2))
    chosen = labels.reshape(len(labels), 1, *logits.shape[2:]) == Variable(classes)
    return -ops.where(chosen, ops.log_softmax(logits), 0).sum(1)


def _binary_cross_entropy(logits: Variable, targets: Variable) -> Variable:
    return ops.softplus(logits) - logits * targets


# For each of LBANN's losses: the activation that it needs before it, our name for it, and its
# unreduced values, for where it has a factor.
_LOSSES: dict[str, tuple[str | None, str, Loss]] = {
    "cross_entropy": ("softmax", "cross_entropy", _cross_entropy),
    "binary_cross_entropy": ("sigmoid", "binary_cross_entropy", _binary_cross_entropy),
    "sigmoid_binary_cross_entropy": (None, "binary_cross_entropy", _binary_cross_entropy),
    "mean_squared_error": (None, "mse", lambda y, targets: (y - targets) ** 2),
    "mean_absolute_error": (None, "mae", lambda y, targets: ops.abs(y - targets)),
}
_ACTIVATIONS: dict[str, Callable[[Variable], Variable]] = {
    "softmax": ops.softmax,
    "sigmoid": ops.sigmoid,
}


def training(
    model: nn.Model, optimizer: optim.Optimizer | PathLike | None = None
) -> dict[str, Any]:
    """The `loss` and `optimizer` of an LBANN file, for `lm.Trainer(model, **training(model))`.

    `optimizer` is one of Lamella's, or the path of a prototext file that holds one. By default it
    is that of the model's own file, or else Adam. It is given the objective's L2 penalties.
    """
    kept = metadata_of(model)
    block = kept["file"].get("optimizer")
    if optimizer is not None and not isinstance(optimizer, optim.Optimizer):
        path = as_path(optimizer)
        block = protobuf.from_text(str(path), read_text(path)).message("optimizer").plain()
        if not block:
            raise FormatError(f"{path} holds no optimizer")
    if not isinstance(optimizer, optim.Optimizer):
        optimizer = optimizer_of(block) if block else optim.Adam()
    configure(optimizer, model, kept)
    return {"loss": _losses(model, kept["terms"]), "optimizer": optimizer}


def _losses(model: nn.Model, terms: list[dict[str, Any]]) -> Any:
    graph = model.graph
    if sorted(term["output"] for term in terms) != sorted(graph.output_names):
        raise ArgumentError(
            f"the objective must have one term for each of the outputs {graph.output_names}, and "
            f"has terms for {[term['output'] for term in terms]}; give the Trainer a loss yourself"
        )
    losses = {}
    for term in terms:
        position = graph.output_names.index(term["output"])
        shape = [extent or 1 for extent in graph.outputs[position].shape]
        losses[term["output"]] = _loss(term, model.activation_names()[position], shape)
    return losses if len(losses) > 1 else losses[terms[0]["output"]]


def _loss(term: dict[str, Any], activation: str | None, shape: list[int]) -> Any:
    needed, name, values = _LOSSES[term["type"]]
    if activation != needed and name not in ("mse", "mae"):
        raise ArgumentError(
            f"{term['layer']!r} ({term['type']}) is supported after {needed or 'no activation'}, "
            f"but comes after {activation or 'none'}; give the Trainer a loss yourself"
        )
    # LBANN sums a sample's cross entropies, where we take their mean.
    summed = {"cross_entropy": shape[1:], "binary_cross_entropy": shape}.get(name, [])
    factor = term["scale_factor"] * math.prod(summed)
    if factor == 1 and activation == needed:
        return name

    def loss(outputs: Variable, targets: Variable) -> Variable:
        scored = outputs if activation == needed else _ACTIVATIONS[str(activation)](outputs)
        return values(scored, targets) * float(factor)

    loss.__name__, loss.plannable = name, True  # type: ignore[attr-defined]
    return loss
