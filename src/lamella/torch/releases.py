"""Which releases of PyTorch we can serve. We use names that it does not promise to keep."""

import re
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from importlib import import_module

import torch

from lamella.core.errors import MissingExtraError

RELEASE = tuple(map(int, torch.__version__.split(".")[:2]))
#: The oldest and the newest that have been tested.
OLDEST, NEWEST = (2, 8), (2, 14)

_changed: set[str] = set()


@cache
def obstacle() -> str:
    """Why this release cannot be served. Empty if it can."""
    span = "{}.{} to {}.{}".format(*OLDEST, *NEWEST)
    refusal = f"Lamella works with PyTorch {span}, but not with {torch.__version__}"
    if RELEASE < OLDEST:
        return refusal
    try:
        import_module("lamella.torch.compiled_graph")
        if RELEASE > NEWEST:
            trials = import_module("lamella.torch.trials")
            # A new thread is in none of the caller's modes, such as no_grad.
            with ThreadPoolExecutor(1) as pool:
                _changed.update(pool.submit(trials.changed_ops).result())
    except Exception as error:
        return f"{refusal} ({type(error).__name__}: {error})"
    return ""


def require_served() -> None:
    if reason := obstacle():
        raise MissingExtraError(reason)


def has_changed(op: str) -> bool:
    """Whether this release gives other results or gradients for the op than we do."""
    return any(re.search(rf"(\b|_){word}", op) for word in _changed)
