"""`lamella info`."""

import platform
from typing import Annotated

import numpy as np
from typer import Argument, BadParameter, Option

import lamella
from lamella.backends.cpu import machine
from lamella.cli import running
from lamella.core.notices import abridged, show
from lamella.data.scans import Case, load_scans
from lamella.segmentation.description import product

_LABELS_SHOWN = 8


def info(
    scans: Annotated[
        str | None, Argument(metavar="[SCANS]", help="A file, a folder or a quoted pattern.")
    ] = None,
    label: Annotated[str | None, Option(metavar="PATH", help="Their label maps.")] = None,
) -> None:
    """Show the version, and the kernels and threads in use; or what scans hold."""
    if scans is not None:
        rows = {case.name: _about(case) for case in load_scans(scans, label)}
        keys = next(iter(rows.values()))
        show(running.as_table({key: {name: rows[name][key] for name in rows} for key in keys}))
        return
    if label is not None:
        raise BadParameter("name the scans too", param_hint="--label")
    facts = {
        "lamella": lamella.__version__,
        "python": platform.python_version(),
        "numpy": np.__version__,
        **machine.describe(),
    }
    width = max(map(len, facts))
    for name, text in facts.items():
        print(f"{name:<{width}}  {text}")


def _about(case: Case) -> dict[str, str]:
    """With the axes as a net sees them, which is how --patch and --spacing count them."""
    image, grid = case.image, case.image.grid.canonical()
    facts = {
        "size (z, y, x)" if grid.dims == 3 else "size (y, x)": " x ".join(map(str, grid.shape)),
        "spacing": product(grid.spacing) if grid.has_spacing else "none",
        "channels": f"{image.channels} of {image.dtype}",
    }
    if case.label is not None:
        counts = (f"{value}: {count:,}" for value, count in (case.label_counts or {}).items())
        facts["voxels by label"] = abridged(counts, _LABELS_SHOWN, "; ") or "no whole numbers"
        case.release()
    return facts
