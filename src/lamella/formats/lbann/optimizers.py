"""A file's optimizer as one of Lamella's, and the other way round."""

from typing import Any

from lamella import nn, optim
from lamella.core.errors import ArgumentError, ArgumentTypeError

# LBANN's fields, and our arguments of the same meaning.
_OPTIMIZERS: dict[str, tuple[Any, dict[str, str]]] = {
    "sgd": (optim.SGD, {"momentum": "momentum", "nesterov": "nesterov"}),
    "adagrad": (optim.Adagrad, {"eps": "eps"}),
    "rmsprop": (optim.RMSprop, {"decay_rate": "rho", "eps": "eps"}),
    "adam": (optim.Adam, {"eps": "eps"}),
}


def optimizer_of(block: Any) -> optim.Optimizer:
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


def configure(optimizer: optim.Optimizer, model: nn.Model, kept: dict[str, Any]) -> None:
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
            other = optimizer_of(record["optimizer"])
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
