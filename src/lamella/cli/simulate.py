"""`lamella simulate`."""

import os
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from typer import Argument, Option

from lamella.cli import collisions
from lamella.core.atomic import replacing
from lamella.core.errors import ArgumentError
from lamella.core.extras import require
from lamella.core.notices import printable, show
from lamella.core.paths import file_errors

#: Whether each holds the signal.
_FILES = {"signal.root": True, "background.root": False}
_EVENTS_AT_ONCE, _MOST_EVENTS = 10_000, 10**9


def simulate(
    folder: Annotated[Path, Argument(metavar="FOLDER", help="Where the files go.")] = Path(),
    events: Annotated[
        int, Option(min=1, max=_MOST_EVENTS, metavar="N", help="How many each file gets.")
    ] = 5000,
) -> None:
    """Write toy collider events in NanoAOD's layout, to try Lamella on."""
    for name in _FILES:
        if os.path.lexists(folder / name):
            raise ArgumentError(f"{folder / name} exists already; name another folder")
    with file_errors("make the folder", folder):
        folder.mkdir(parents=True, exist_ok=True)
    for number, (name, signal) in enumerate(_FILES.items(), start=1):
        _write(folder / name, events, signal, number)
        show(printable(f"wrote {folder / name}: the tree Events, with {events:,} entries"))


def _write(path: Path, events: int, signal: bool, number: int) -> None:
    uproot, awkward = (require(name, "root", "writing ROOT") for name in ("uproot", "awkward"))
    generator = np.random.default_rng(number)
    # uproot closes the stream that it is given, and ours has yet to be synced.
    with (
        replacing(path, adding=True) as draft,
        open(draft.fileno(), "r+b", closefd=False) as own,
        uproot.recreate(own) as file,
    ):
        for start in range(0, events, _EVENTS_AT_ONCE):
            entries = number * _MOST_EVENTS + np.arange(start, min(start + _EVENTS_AT_ONCE, events))
            scalars, collections = collisions.simulate(generator, entries, signal)
            branches: dict[str, Any] = scalars | {
                name: awkward.unflatten(awkward.zip(quantities), counts)
                for name, (counts, quantities) in collections.items()
            }
            if not start:
                types = {name: awkward.Array(x).type.content for name, x in branches.items()}
                tree = file.mktree("Events", types)
            tree.extend(branches)
