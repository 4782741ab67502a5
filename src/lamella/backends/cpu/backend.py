"""The CPU's back end, which hands each request to the adapter for its op."""

from functools import lru_cache

from lamella.backends.cpu import (
    activation,
    broadcast,
    conv,
    machine,
    movement,
    norm,
    pointwise,
    pool,
    recurrent,
    sample_norm,
    update,
)
from lamella.backends.cpu.binding import ADAPTERS
from lamella.core.backend import Kernel, Request

# Importing an adapter module registers its adapters.
__all__ = [
    "activation",
    "broadcast",
    "conv",
    "movement",
    "norm",
    "pointwise",
    "pool",
    "recurrent",
    "sample_norm",
    "select",
    "settings",
    "update",
]

settings = machine.current


def select(request: Request) -> Kernel | None:
    return _select(request, settings()) if type(request.op) in ADAPTERS else None


@lru_cache(maxsize=4096)
def _select(request: Request, _: machine.Machine) -> Kernel | None:
    if any(spec is not None and not spec.size for spec in (*request.inputs, *request.outputs)):
        return None
    return ADAPTERS[type(request.op)](request, request.op)
