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
            f"install it with: {install_command(extra)}"
        ) from error


def install_command(extra: str) -> str:
    """It names the extra's own packages, since pip would look for Lamella on PyPI in vain."""
    # These would slow down `import lamella`.
    import shlex
    from importlib import metadata

    try:
        requirements = [line.partition(";") for line in metadata.requires("lamella") or ()]
    except metadata.PackageNotFoundError:
        return f"pip install '.[{extra}]' (in Lamella's checkout)"
    packages = [package for package, _, marker in requirements if f'"{extra}"' in marker]
    return shlex.join(["pip", "install", *packages])
