"""Models and optimizers from the tables of a config."""

from collections.abc import Mapping
from inspect import isabstract
from typing import Any

from lamella import nn, optim
from lamella.cli.config import ModelSection, Table, check_keys
from lamella.core.dtypes import Shape
from lamella.core.errors import ArgumentError
from lamella.core.spelling import suggest
from lamella.formats.catalog import built_in_layers, parameters_of

# In a layer's table, the names of the layers that feed it; and the name of the model's input there.
_FROM, _INPUT = "from", "input"


def make_optimizer(table: Table) -> optim.Optimizer:
    exported = {name: getattr(optim, name) for name in optim.__all__}
    kinds = {name: kind for name, kind in exported.items() if not isabstract(kind)}
    optimizer: optim.Optimizer = _instance({"type": "Adam"} | table, kinds, "[optimizer]")
    return optimizer


def make_layers(section: ModelSection) -> list[nn.Layer]:
    kinds = {
        name: kind for name, kind in built_in_layers().items() if not issubclass(kind, nn.Model)
    }
    return [
        _instance(table, kinds, f"layer {number}", ignore=(_FROM,))
        for number, table in enumerate(section.layers, start=1)
    ]


def make_model(
    section: ModelSection, layers: list[nn.Layer], sample: Shape, input_name: str | None
) -> nn.Model:
    """Connects `layers`, for data whose samples have the shape `sample`."""
    if any(layer.name == input_name for layer in layers):
        input_name = None
    shape = section.input or _input_shape(sample, layers, section.channels_last)
    first = nn.Input(shape, channels_last=section.channels_last, name=input_name)
    if all(_FROM not in table for table in section.layers):
        return nn.Sequential(first, *layers)
    named: dict[str, nn.Symbol] = {_INPUT: first}
    latest: nn.Symbol = first
    for number, (table, layer) in enumerate(zip(section.layers, layers, strict=True), start=1):
        sources = table.get(_FROM, [])
        sources = sources if isinstance(sources, list) else [sources]
        for name in map(str, sources):
            if name not in named:
                raise ArgumentError(f"layer {number} follows no {name!r}; {suggest(name, named)}")
        latest = layer(*([named[str(name)] for name in sources] or [latest]))
        if layer.name:
            named[layer.name] = latest
    model = nn.Model(first, latest)
    for number, layer in enumerate(layers, start=1):
        if layer not in model.layers:
            raise ArgumentError(f"nothing uses the result of layer {number}")
    return model


def _input_shape(sample: Shape, layers: list[nn.Layer], channels_last: bool) -> Shape:
    """Signals and images without a channel axis get one, if a window is to slide over them."""
    kernel = next((vars(layer)["kernel"] for layer in layers if "kernel" in vars(layer)), None)
    if kernel is None:
        return sample or (1,)
    spatial = len(kernel) if isinstance(kernel, list) else min(len(sample), 2)
    if len(sample) != spatial:
        return sample
    return (*sample, 1) if channels_last else (1, *sample)


def _instance(
    table: Table, kinds: Mapping[str, type], where: str, ignore: tuple[str, ...] = ()
) -> Any:
    name = table.get("type")
    if not isinstance(name, str):
        raise ArgumentError(f"{where} needs a type, such as type = {next(iter(kinds))!r}")
    kind = next((kinds[known] for known in kinds if known.casefold() == name.casefold()), None)
    if kind is None:
        raise ArgumentError(f"{where} has the unknown type {name!r}; {suggest(name, kinds)}")
    where = f"{where} ({kind.__name__})"
    parameters = parameters_of(kind)
    check_keys(table, [*parameters, "type", *ignore], where)
    for key, parameter in parameters.items():
        if parameter.default is parameter.empty and key not in table:
            raise ArgumentError(f"{where} needs the setting {key!r}")
    try:
        return kind(**{key: value for key, value in table.items() if key in parameters})
    except ArgumentError as error:
        raise ArgumentError(f"{where}: {error}") from None
