"""`lamella simulate`."""

import gzip
import itertools
import math
import os
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from typer import Argument, BadParameter, Option

from lamella.cli import collisions, phantoms
from lamella.core.atomic import replacing, write_atomically
from lamella.core.errors import ArgumentError
from lamella.core.extras import require
from lamella.core.notices import printable, show
from lamella.core.paths import file_errors

#: Whether each holds the signal.
_FILES = {"signal.root": True, "background.root": False}
_EVENTS, _EVENTS_AT_ONCE, _MOST_EVENTS = 5000, 10_000, 10**9
#: Of the images and their label maps: to train on, and to predict.
_FOLDERS = (("images", "labels"), ("new", "new_labels"))
_MOST_SCANS = 10_000


def simulate(
    folder: Annotated[Path, Argument(metavar="FOLDER", help="Where the files go.")] = Path(),
    events: Annotated[
        int | None,
        Option(min=1, max=_MOST_EVENTS, metavar="N", help="How many each file gets; 5000."),
    ] = None,
    scans: Annotated[
        int | None,
        Option(min=1, max=_MOST_SCANS, metavar="N", help="Write N scans with label maps instead."),
    ] = None,
) -> None:
    """Write toy collider events in NanoAOD's layout, or toy scans, to try Lamella on."""
    if events and scans:
        raise BadParameter("give --events or --scans, not both")
    for name in itertools.chain(*_FOLDERS) if scans else _FILES:
        if os.path.lexists(folder / name):
            raise ArgumentError(f"{folder / name} exists already; name another folder")
    if scans:
        _write_scans(folder, scans)
        return
    with file_errors("make the folder", folder):
        folder.mkdir(parents=True, exist_ok=True)
    events = events or _EVENTS
    for number, (name, signal) in enumerate(_FILES.items(), start=1):
        _write(folder / name, events, signal, number)
        show(printable(f"wrote {folder / name}: the tree Events, with {events:,} entries"))


def _write_scans(folder: Path, count: int) -> None:
    """With a quarter as many new ones, on which to try what has been learnt."""
    nibabel = require("nibabel", "images", "writing NIfTI")
    parts = (range(count), range(count, count + math.ceil(count / 4)))
    for names, numbers in zip(_FOLDERS, parts, strict=True):
        images, labels = places = [folder / name for name in names]
        for place in places:
            with file_errors("make the folder", place):
                place.mkdir(parents=True)
        for number in numbers:
            *arrays, affine = phantoms.simulate(np.random.default_rng(number))
            for place, values in zip(places, arrays, strict=True):
                image = nibabel.Nifti1Image(values, affine)
                image.header.set_xyzt_units("mm")
                content = gzip.compress(image.to_bytes(), compresslevel=1, mtime=0)
                write_atomically(place / f"scan_{number:03}.nii.gz", content)
        show(printable(f"wrote {len(numbers)} scans to {images}, and their label maps to {labels}"))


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
