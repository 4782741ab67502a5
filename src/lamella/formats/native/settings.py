"""A layer's constructor arguments: finding them, and turning them into JSON and back.

A JSON array is a tuple. Any other value that JSON lacks is an object with one key, its tag.
"""

import inspect
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from lamella import nn, ops
from lamella.core.errors import ArgumentError, FormatError
from lamella.formats.catalog import is_built_in
from lamella.nn.interface import parameters_of


class UnstorableError(ArgumentError):
    """A constructor argument has no form in the file."""


def settings_of(layer: nn.Layer) -> dict[str, Any]:
    kind = type(layer)
    if has_stock_constructor(kind):
        return {}
    parameters = parameters_of(kind)
    settings = _current_settings(layer) if is_built_in(kind) else _given_settings(layer)
    # Initial values are of no use beside the weights, so they never stop a save.
    init = settings.get("init")
    if is_built_in(kind) and isinstance(init, np.ndarray):
        settings["init"] = parameters["init"].default if init.ndim else init.item()
    elif callable(init):
        default = parameters["init"].default if "init" in parameters else None
        settings["init"] = default if isinstance(default, str) else np.zeros
    return settings


def names_of(kind: type[nn.Layer]) -> set[str]:
    """The settings that a file may hold for a built-in layer."""
    if has_stock_constructor(kind):
        return set()
    parameters = inspect.signature(kind.__init__).parameters.values()
    return {*parameters_of(kind), *(p.name for p in parameters if p.kind is p.VAR_POSITIONAL)}


def has_stock_constructor(kind: type[nn.Layer]) -> bool:
    """Whether this is a model that its graph describes in full."""
    return kind.__init__ in (nn.Model.__init__, nn.Sequential.__init__)


def construct(kind: type[nn.Layer], settings: Mapping[str, Any]) -> nn.Layer:
    if is_built_in(kind):
        settings = _without_defaults(kind, settings)  # Keeps its repr as short as it was.
    args, kwargs = _arguments(kind, settings)
    return kind(*args, **kwargs)


def encode(value: Any, refer: Callable[[Any], dict[str, Any]]) -> Any:
    """`refer` encodes what lives elsewhere in the file, or raises UnstorableError."""
    if isinstance(value, np.bool_ | np.integer | np.floating | np.str_):
        value = float(value) if isinstance(value, np.floating) else value.item()
    kind = type(value)
    if kind is float and not math.isfinite(value):
        return {"float": str(value)}
    if value is None or kind in (bool, int, float, str):
        return value
    if kind in (tuple, range):
        return [encode(item, refer) for item in value]
    if kind is list:
        return {"list": encode(tuple(value), refer)}
    if kind is dict:
        return {"dict": encode(tuple(value.items()), refer)}
    if isinstance(value, np.dtype) or value is np.float32 or value is np.float64:
        return {"dtype": np.dtype(value).name}
    if isinstance(value, nn.Input):
        return {"input": encode(value.config(), refer)}
    if value is np.zeros:
        return {"function": "zeros"}
    if name := next((name for name in ops.__all__ if getattr(ops, name) is value), None):
        return {"op": name}
    return refer(value)


def decode(value: Any, resolve: Callable[[str, Any], Any]) -> Any:
    """The inverse of `encode`; `resolve` takes the tag and the content of a reference."""
    match value:
        case list():
            return tuple(decode(item, resolve) for item in value)
        case {"float": str(text)}:
            return float(text)
        case {"list": list(items)}:
            return list(decode(items, resolve))
        case {"dict": list(pairs)}:
            return dict(decode(pairs, resolve))
        case {"dtype": str(name)}:
            return np.dtype(name)
        case {"input": config}:
            return nn.Input(**decode(config, resolve))
        case {"function": "zeros"}:
            return np.zeros
        case {"op": name} if name in ops.__all__:
            return getattr(ops, name)
        case dict():
            if len(value) != 1:
                raise FormatError(f"a setting has the tags {list(value)}, and must have one")
            return resolve(*next(iter(value.items())))
    return value


def _current_settings(layer: nn.Layer) -> dict[str, Any]:
    """Every setting as it is now, defaults too: a later release may have other defaults."""
    given, attributes = layer.config(), vars(layer)
    settings = {}
    for key, parameter in parameters_of(type(layer)).items():
        # `bias` is a flag in a constructor but a Variable on the layer, which has `has_bias`.
        current = attributes.get(f"has_{key}", attributes.get(key, parameter.empty))
        settings[key] = given.get(key, parameter.default) if current is parameter.empty else current
    settings.pop("name", None)
    return settings | {key: value for key, value in given.items() if key not in settings}


def _given_settings(layer: nn.Layer) -> dict[str, Any]:
    kind = type(layer)
    # A built-in layer's own `config` describes its constructor, not that of a subclass.
    inherited = str(kind.config.__module__).startswith("lamella.")
    own_constructor = not str(kind.__init__.__module__).startswith("lamella.")
    settings = dict(nn.Layer.config(layer) if inherited and own_constructor else layer.config())
    name = parameters_of(kind).get("name")
    if name and (name.default is name.empty or name.kind is not name.KEYWORD_ONLY):
        settings.setdefault("name", layer.name and str(layer.name))
    try:
        args, kwargs = _arguments(kind, settings)
        inspect.signature(kind.__init__).bind(layer, *args, **kwargs)
    except TypeError as error:
        raise UnstorableError(f"its config() does not fit its constructor: {error}") from None
    return settings


def _without_defaults(kind: type[nn.Layer], settings: Mapping[str, Any]) -> dict[str, Any]:
    defaults = {key: repr(parameter.default) for key, parameter in parameters_of(kind).items()}
    return {key: value for key, value in settings.items() if repr(value) != defaults.get(key)}


def _arguments(
    kind: type[nn.Layer], settings: Mapping[str, Any]
) -> tuple[list[Any], dict[str, Any]]:
    """Settings go by keyword, except those that a constructor can only take by position."""
    _, *parameters = inspect.signature(kind.__init__).parameters.values()
    spread = any(p.kind is p.VAR_POSITIONAL and p.name in settings for p in parameters)
    args: list[Any] = []
    kwargs = dict(settings)
    for parameter in parameters:
        if parameter.name not in kwargs:
            continue
        if parameter.kind is parameter.VAR_POSITIONAL:
            args += kwargs.pop(parameter.name)
        elif parameter.kind is parameter.POSITIONAL_ONLY or (
            spread and parameter.kind is parameter.POSITIONAL_OR_KEYWORD
        ):
            args.append(kwargs.pop(parameter.name))
    return args, kwargs
