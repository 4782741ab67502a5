"""Data sets, reading them from files, and writing predictions."""

import importlib
from typing import TYPE_CHECKING, Any

from lamella.data.dataset import Dataset
from lamella.data.fields import Samples

if TYPE_CHECKING:
    from lamella.data.loading import load
    from lamella.data.patches import Patches
    from lamella.data.scans import Scans, load_scans, open_scan, write_scan
    from lamella.data.series.data_set import Windows
    from lamella.data.series.loading import windows
    from lamella.data.writing import write

__all__ = [
    "Dataset",
    "Patches",
    "Samples",
    "Scans",
    "Windows",
    "load",
    "load_scans",
    "open_scan",
    "windows",
    "write",
    "write_scan",
]

# Imported on first use, so that the readers do not slow down `import lamella`.
_MODULES = {"Patches": "patches", "load": "loading", "write": "writing"} | dict.fromkeys(
    ("Scans", "load_scans", "open_scan", "write_scan"), "scans"
)
_MODULES |= {"Windows": "series.data_set", "windows": "series.loading"}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
