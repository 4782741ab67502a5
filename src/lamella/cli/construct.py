"""Optimizers, losses, callbacks and layouts from the tables of a config."""

import fnmatch
from collections.abc import Callable, Collection, Mapping
from inspect import isabstract, signature
from typing import Any

from lamella import nn, optim
from lamella.cli.config import Table, as_list, check_keys
from lamella.core.errors import ArgumentError, ArgumentTypeError
from lamella.core.spelling import suggest
from lamella.nn.interface import parameters_of
from lamella.parallel import world
from lamella.parallel.layout import Parallel
from lamella.primitives.loss import CROSS_ENTROPY
from lamella.train import callbacks
from lamella.train.objective import Objective

Maker = Callable[..., Any]

# In [optimizer], the settings of single layers.
_CONFIGURE = "configure"


def make_optimizer(table: Table, model: nn.Model | None = None) -> optim.Optimizer:
    """Without a `model`, the settings of single layers are left out."""
    settings = {"type": "Adam"} | {key: _rate(value) for key, value in table.items()}
    kinds = _exported(optim)
    optimizer: optim.Optimizer = instance(settings, kinds, "[optimizer]", [_CONFIGURE])
    for own in as_list(table.get(_CONFIGURE, [])):
        if not isinstance(own, dict) or "layers" not in own:
            raise ArgumentError(
                'optimizer.configure lists tables such as { layers = "conv*", lr_factor = 0.1 }'
            )
        if model is not None:
            layers = layers_matching(model, own["layers"], "optimizer.configure")
            optimizer.configure(layers, **{key: own[key] for key in own if key != "layers"})
    return optimizer


def make_callbacks(tables: list[Table]) -> list[callbacks.Callback]:
    kinds = _exported(callbacks)
    kinds = {name: kind for name, kind in kinds.items() if name not in ("Callback", "Run")}
    return [instance(table, kinds, f"callback {n}") for n, table in enumerate(tables, start=1)]


def make_loss(given: str | Table) -> Any:
    """A name, a table of `type` and options, or a table of either by output."""
    if isinstance(given, dict) and is_by_output(given):
        return {name: make_loss(item) for name, item in given.items()}
    options = dict(given) if isinstance(given, dict) else {"type": given}
    return Objective(options.pop("type"), **options)


def ignoring(loss: str | Table | None, label: int) -> Table:
    """The loss, by default cross-entropy, with a label that it leaves out."""
    if isinstance(loss, dict) and is_by_output(loss):
        return {name: ignoring(item, label) for name, item in loss.items()}
    table = loss if isinstance(loss, dict) else {"type": loss or CROSS_ENTROPY}
    return table | {"ignore": label}


def is_by_output(loss: Table) -> bool:
    """The loss of an output that is itself called "type" is a table."""
    return isinstance(loss.get("type", {}), dict)


def by_output(losses: Mapping[Any, str]) -> str | Table:
    """As a config has them. A lone output's key is None."""
    if None in losses:
        return losses[None]
    return {name: {"type": loss} if name == "type" else loss for name, loss in losses.items()}


def make_layout(table: Table) -> Parallel | None:
    """From [parallel]. Under a launcher, an empty table splits the samples."""
    return _parallel(table, "[parallel]") if table or world.size() > 1 else None


def _parallel(table: Any, where: str) -> Parallel:
    if not isinstance(table, dict):
        raise ArgumentError(f"{where} must be a table, such as {{ channel = 2 }}, got {table!r}")
    if isinstance(layers := table.get("layers"), dict):
        own = {name: _parallel(item, f"{where}, {name!r}") for name, item in layers.items()}
        table = table | {"layers": own}
    parallel: Parallel = called(Parallel, table, where)
    return parallel


def layers_matching(model: nn.Model, patterns: Any, where: str) -> list[nn.Layer]:
    named = {path[:-1]: layer for path, layer in model.walk() if path}
    found = []
    for pattern in map(str, as_list(patterns)):
        names = [name for name in named if name == pattern or fnmatch.fnmatchcase(name, pattern)]
        if not names:
            raise ArgumentError(f"{where}: no layer matches {pattern!r}; {suggest(pattern, named)}")
        found += [named[name] for name in names]
    return found


def kind_of(table: Table, kinds: Mapping[str, Maker], where: str) -> Maker:
    name = table.get("type")
    if not isinstance(name, str):
        raise ArgumentError(f"{where} needs a type, such as type = {next(iter(kinds))!r}")
    for known, kind in kinds.items():
        if known.casefold() == name.casefold():
            return kind
    raise ArgumentError(f"{where} has the unknown type {name!r}; {suggest(name, kinds)}")


def instance(
    table: Table, kinds: Mapping[str, Maker], where: str, ignore: Collection[str] = ()
) -> Any:
    kind = kind_of(table, kinds, where)
    return called(kind, table, f"{where} ({kind.__name__})", ["type", *ignore])


def called(maker: Maker, table: Table, where: str, ignore: Collection[str] = ()) -> Any:
    """`maker` with the settings of a table. Except as a name, "none" stands for None."""
    parameters = parameters_of(maker) if isinstance(maker, type) else signature(maker).parameters
    check_keys(table, [*parameters, *ignore], where)
    for key, parameter in parameters.items():
        if parameter.default is parameter.empty and key not in table:
            raise ArgumentError(f"{where} needs the setting {key!r}")
    given = {key: table[key] for key in parameters if key in table}
    given |= {key: None for key, value in given.items() if value == "none" and key != "name"}
    try:
        return maker(**given)
    except (ArgumentError, ArgumentTypeError) as error:
        raise ArgumentError(f"{where}: {error}") from None


def _rate(value: Any) -> Any:
    """A table with a type is a schedule, which may hold others."""
    if isinstance(value, list):
        return [_rate(item) for item in value]
    if not isinstance(value, dict) or "layers" in value:
        return value
    settings = {key: _rate(item) for key, item in value.items()}
    return instance(settings, _exported(optim.schedules), "the schedule")


def _exported(module: Any) -> dict[str, Maker]:
    exported = {name: getattr(module, name) for name in module.__all__}
    return {name: kind for name, kind in exported.items() if not isabstract(kind)}
