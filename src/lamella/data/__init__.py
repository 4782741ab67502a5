"""Data sets, reading them from files, and writing predictions."""

import importlib
from typing import TYPE_CHECKING, Any

from lamella.data.dataset import Dataset
from lamella.data.fields import Samples

if TYPE_CHECKING:
    from lamella.data.loading import load
    from lamella.data.writing import write

__all__ = ["Dataset", "Samples", "load", "write"]

# Imported on first use, so that the readers do not slow down `import lamella`.
_MODULES = {"load": "loading", "write": "writing"}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
