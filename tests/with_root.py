"""Has ROOT's own Python run a script in root/. `make test-root` installs it, at ROOT_PREFIX."""

import os
import subprocess
from pathlib import Path

import numpy as np
import pytest

PREFIX = os.environ.get("ROOT_PREFIX")
WEIGHTS = "model.weights.xml"

needs_root = pytest.mark.skipif(not PREFIX, reason="it needs ROOT; run make test-root")


def run_in_root(top):
    """Once for all of the folders in `top`, since ROOT is slow to start."""
    run_script("in_root.py", *top.iterdir())


def environment():
    """As if ROOT's conda environment were active."""
    prefix = Path(PREFIX).resolve()
    found = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
    found["PATH"] = f"{prefix / 'bin'}{os.pathsep}{os.environ['PATH']}"
    found["CONDA_PREFIX"] = str(prefix)
    if compiler := next(prefix.glob("bin/*-conda-*-c++"), None):
        found["CXX"] = str(compiler)
    return found


def run_script(name, *arguments):
    python, script = Path(PREFIX).resolve() / "bin/python", Path(__file__).parent / "root" / name
    subprocess.run([python, script, *arguments], env=environment(), check=True)


def readers_answers(folder):
    assert (folder / "y.npy").exists(), (folder / "log.txt").read_text()[:3000]
    return np.load(folder / "y.npy")
