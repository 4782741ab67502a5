"""Calls into constructors and into `build` and `forward`: their mode, and their mistakes."""

import inspect
import itertools
from abc import ABCMeta
from collections.abc import Callable
from contextvars import ContextVar
from functools import lru_cache
from typing import Any

from lamella.core import checks
from lamella.core.errors import ArgumentTypeError, LamellaError
from lamella.core.recording import Origin, active_recorder, current_origin

# Without it, a sublayer whose caller forgot to pass `training` on would silently never train.
_enclosing_mode: ContextVar[bool] = ContextVar("lamella_training", default=False)
#: True while `forward` is tried on zeros for its shape, which must leave no trace in a layer.
probing: ContextVar[bool] = ContextVar("lamella_probing", default=False)
#: Where all layers compute whatever they were told, during a `predict` that names a device.
forced_device: ContextVar[str | None] = ContextVar("lamella_device", default=None)
_recomputed_blocks = itertools.count()


class Constructed(ABCMeta):
    """Turns arguments that a constructor does not take into an error that shows those it does."""

    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        try:
            return super().__call__(*args, **kwargs)
        except TypeError as error:
            if isinstance(error, LamellaError) or ".__init__() " not in str(error):
                raise
            signature = inspect.signature(cls.__init__)  # type: ignore[misc]
            plain = [item.replace(annotation=item.empty) for item in signature.parameters.values()]
            usage = f"{cls.__name__}{inspect.Signature(plain[1:])}"
            raise ArgumentTypeError(f"{error}; the form is {usage}") from error


def resolved_mode(training: bool | None) -> bool:
    """None stands for the mode of the layer that is running, and outside any for inference."""
    return _enclosing_mode.get() if training is None else checks.flag("training", training)


def in_mode(forward: Callable[..., Any], inputs: Any, training: bool, /, **options: Any) -> Any:
    """Runs `forward`, telling it the mode if it asks."""
    if {"training", "**"} & _parameters(getattr(forward, "__func__", forward)):
        options["training"] = training
    token = _enclosing_mode.set(training)
    try:
        return invoke(forward, *inputs, **options)
    finally:
        _enclosing_mode.reset(token)


def invoke(method: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Calls a user's method. A TypeError from within it is left as it is."""
    try:
        return method(*args, **kwargs)
    except TypeError as error:
        if error.__traceback__ and error.__traceback__.tb_next:
            raise
        raise ArgumentTypeError(str(error)) from None


def origin_of(layer: Any, name: str | None) -> Origin:
    """On whose behalf the ops of this call run. Only a recording needs more than the device."""
    outer, device = current_origin.get(), forced_device.get() or layer.device
    if active_recorder.get() is None:
        return outer if outer.device == device else outer._replace(device=device)
    block = outer.recompute
    if block is None and layer.recompute:
        block = next(_recomputed_blocks)
    path = (*outer.path, name) if name else outer.path
    return outer._replace(path=path, recompute=block, timers=(), device=device)


def accepts(method: Callable[..., Any], argument: str) -> bool:
    return argument in _parameters(getattr(method, "__func__", method))


@lru_cache(maxsize=1024)
def parameters_of(kind: type) -> dict[str, inspect.Parameter]:
    """The constructor's named arguments, with those that it hands to its base as `**options`."""
    found: dict[str, inspect.Parameter] = {}
    for base in kind.__mro__[:-1]:
        if "__init__" not in vars(base):
            continue
        _, *parameters = inspect.signature(vars(base)["__init__"]).parameters.values()
        for parameter in parameters:
            if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
                found.setdefault(parameter.name, parameter)
        if all(parameter.kind is not parameter.VAR_KEYWORD for parameter in parameters):
            break
    return found


def overrides(layer: Any, hook: str) -> bool:
    """Whether its class has another `hook` than `Layer`, which cannot be imported from here."""
    return bool(getattr(type(layer), hook).__qualname__ != f"Layer.{hook}")


def is_built_in(method: Callable[..., Any]) -> bool:
    return str(method.__module__).startswith("lamella.")


@lru_cache(maxsize=1024)
def _parameters(function: Callable[..., Any]) -> frozenset[str]:
    """Their names, with "**" for one that takes any keyword."""
    parameters = inspect.signature(function).parameters.values()
    return frozenset("**" if item.kind is item.VAR_KEYWORD else item.name for item in parameters)
