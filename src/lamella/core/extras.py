"""Optional dependencies, which are imported when they are first used."""

import importlib
from typing import Any

from lamella.core.errors import MissingExtraError


def require(module: str, extra: str, purpose: str) -> Any:
    """The module, or an error with the command that installs it. `purpose`: "reading HDF5"."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise MissingExtraError(
            f"{purpose} needs {module.partition('.')[0]} ({error}); "
            f"install it with: pip install 'lamella[{extra}]'"
        ) from error
