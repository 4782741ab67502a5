"""Running the command line within the tests' own process."""

import io
import json
import shlex
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path

import numpy as np
import pytest

from lamella.cli import main


def run(line, *more, status=0):
    """The standard output of a command that must succeed, or the message of one that must fail."""
    out, err = io.StringIO(), io.StringIO()
    with redirect_stdout(out), redirect_stderr(err), pytest.raises(SystemExit) as stop:
        main([*shlex.split(line), *map(str, more)])
    assert stop.value.code == status, err.getvalue()
    assert status != 1 or err.getvalue().startswith("error: ")
    return (err if status else out).getvalue()


def results(folder):
    return json.loads(Path(folder, "results.json").read_text())


def logged(folder="runs/net"):
    return list(map(json.loads, Path(folder, "metrics.jsonl").read_text().splitlines()))


def table(text):
    return np.loadtxt(io.StringIO(text), "float32", delimiter=",", skiprows=1)
