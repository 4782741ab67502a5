"""`lamella info`."""

import platform

import numpy as np

import lamella
from lamella.backends.cpu import machine


def info() -> None:
    """Show the version, and the kernels and threads in use."""
    facts = {
        "lamella": lamella.__version__,
        "python": platform.python_version(),
        "numpy": np.__version__,
        **machine.describe(),
    }
    width = max(map(len, facts))
    for label, text in facts.items():
        print(f"{label:<{width}}  {text}")
