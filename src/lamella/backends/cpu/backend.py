"""The CPU's back end, which hands each request to the adapter for its op."""

from functools import lru_cache

from lamella.backends.cpu import (  # noqa: F401 (importing a module registers its adapters)
    attention,
    conv,
    dropout,
    gather,
    lines,
    loss,
    machine,
    map,
    matmul,
    movement,
    noise,
    norm,
    pool,
    ranking,
    recurrent,
    sets,
    staged,
    steps,
    transform,
    update,
)
from lamella.backends.cpu.binding import ADAPTERS
from lamella.core.backend import Kernel, Request

settings = machine.current


def select(request: Request) -> Kernel | None:
    return _select(request, settings())


@lru_cache(maxsize=4096)
def _select(request: Request, _: machine.Machine) -> Kernel | None:
    return ADAPTERS.select(request)
