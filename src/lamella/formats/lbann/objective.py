"""A file's objective and optimizer as what a Trainer takes, and an optimizer as a file has it."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from lamella import nn, ops, optim
from lamella.autograd.variable import Variable
from lamella.core.errors import ArgumentError, ArgumentTypeError, FormatError
from lamella.core.paths import PathLike, as_path
from lamella.formats import protobuf
from lamella.formats.lbann.description import metadata_of, read_text

Loss = Callable[[Variable, Variable], Variable]
# LBANN's fields, and our arguments of the same meaning.
_OPTIMIZERS: dict[str, tuple[Any, dict[str, str]]] = {
    "sgd": (optim.SGD, {"momentum": "momentum", "nesterov": "nesterov"}),
    "adagrad": (optim.Adagrad, {"eps": "eps"}),
    "rmsprop": (optim.RMSprop, {"decay_rate": "rho", "eps": "eps"}),
    "adam": (optim.Adam, {"eps": "eps"}),
}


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
        optimizer = _optimizer_of(block) if block else optim.Adam()
    _configure(optimizer, model, kept)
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


def _optimizer_of(block: Any) -> optim.Optimizer:
    kind, fields = next(iter(block.items())) if isinstance(block, dict) else (block, None)
    if kind not in _OPTIMIZERS or not isinstance(fields, dict):
        raise ArgumentError(f"the optimizer {kind!r} is not supported; pass optimizer=")
    fields, (make, renamed) = dict(fields), _OPTIMIZERS[kind]
    options = {
        ours: fields.pop(theirs, False if ours == "nesterov" else 0)
        for theirs, ours in renamed.items()
    }
    if kind == "sgd" and not options["momentum"]:
        options["nesterov"] = False
    if kind == "adam":
        options |= {
            "betas": (fields.pop("beta1", 0), fields.pop("beta2", 0)),
            "eps_uncorrected": True,
        }
        if decay := fields.pop("adamw_weight_decay", 0):
            make, options["weight_decay"] = optim.AdamW, decay
    rate = fields.pop("learn_rate", 0)
    if unknown := [key for key, value in fields.items() if value]:
        raise ArgumentError(f"{', '.join(unknown)} of {kind} is not supported; pass optimizer=")
    result: optim.Optimizer = make(rate, **options)
    return result


def _configure(optimizer: optim.Optimizer, model: nn.Model, kept: dict[str, Any]) -> None:
    """LBANN's penalty is scale / 2 * sum(w**2), and ours is l2 * sum(w**2)."""
    penalties = kept["penalties"]
    if common := sum(item["scale_factor"] for item in penalties if not item["weights"]):
        optimizer.l2 = common / 2
    variables = model.variables()
    for key, record in kept["weights"].items():
        if key not in variables or not variables[key].requires_grad:
            continue
        if own := sum(
            item["scale_factor"] for item in penalties if record["name"] in item["weights"]
        ):
            optimizer.configure([variables[key]], l2=(common + own) / 2)
        if record.get("optimizer") and "no_optimizer" not in record["optimizer"]:
            other = _optimizer_of(record["optimizer"])
            if _without_rate(other) != _without_rate(optimizer) or not optimizer.lr:
                raise ArgumentError(
                    f"the weights {record['name']!r} have an optimizer of their own, which may "
                    "differ from the model's only in its rate; set the Trainer up yourself"
                )
            optimizer.configure([variables[key]], lr_factor=other.lr / optimizer.lr)


def _without_rate(optimizer: optim.Optimizer) -> Any:
    return type(optimizer), [getattr(optimizer, name) for name in optimizer.rule_arguments]


def described(optimizer: Any) -> dict[str, Any]:
    """The content of the `optimizer` block that does what this optimizer does."""
    if not isinstance(optimizer, optim.Optimizer):
        raise ArgumentTypeError(f"expected an optimizer, such as SGD(0.1), got {optimizer!r}")
    kind = next((key for key, (make, _) in _OPTIMIZERS.items() if isinstance(optimizer, make)), "")
    lacking = ["l1", "clip_norm", "clip_value", "eps_inside", *["momentum"] * (kind == "rmsprop")]
    unsupported = [name for name in lacking if getattr(optimizer, name, None)]
    unsupported += ["a schedule"] * callable(optimizer.lr_or_schedule)
    unsupported += ["settings by parameter"] * bool(optimizer.configured_groups)
    if unsupported or not kind:
        what = ", ".join(unsupported) or type(optimizer).__name__
        raise ArgumentError(f"LBANN's optimizers cannot express {what}")
    fields = {theirs: getattr(optimizer, ours) for theirs, ours in _OPTIMIZERS[kind][1].items()}
    if isinstance(optimizer, optim.Adam):
        fields |= dict(zip(("beta1", "beta2"), optimizer.betas, strict=True))
        fields["adamw_weight_decay"] = optimizer.weight_decay or None
    return {kind: {"learn_rate": optimizer.lr * optimizer.lr_scale, **fields}}
