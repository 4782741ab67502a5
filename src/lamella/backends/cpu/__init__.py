"""The CPU back end: threaded vector kernels for float32, with channels last."""

import itertools
from collections.abc import Sequence
from functools import lru_cache, partial

from lamella.backends.cpu import (
    _native,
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
from lamella.core.backend import Kernel, Launch, Request, run_all

# Importing an adapter module registers its adapters.
__all__ = [
    "activation",
    "broadcast",
    "conv",
    "join",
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


def join(launches: Sequence[Launch]) -> Launch:
    """Native launches in a row become one call, made without the GIL."""
    runs: list[Launch] = []
    for _, group in itertools.groupby(launches, key=type):
        alike = list(group)
        natives = [launch for launch in alike if isinstance(launch, _native.Launch)]
        runs += [_native.join(natives)] if natives else alike
    return runs[0] if len(runs) == 1 else partial(run_all, runs)
