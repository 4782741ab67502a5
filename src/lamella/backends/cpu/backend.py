"""The CPU's back end, which hands each request to the adapter for its op."""

from functools import lru_cache

from lamella.backends.cpu import (  # noqa: F401 (importing a module registers its adapters)
    conv,
    gather,
    lines,
    loss,
    machine,
    matmul,
    movement,
    noise,
    norm,
    pointwise,
    pool,
    ranking,
    recurrent,
    sample_norm,
    update,
)
from lamella.backends.cpu.binding import ADAPTERS
from lamella.core.backend import Kernel, Request

settings = machine.current


def select(request: Request) -> Kernel | None:
    return _select(request, settings()) if type(request.op) in ADAPTERS else None


@lru_cache(maxsize=4096)
def _select(request: Request, _: machine.Machine) -> Kernel | None:
    return ADAPTERS.select(request)
