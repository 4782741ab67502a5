"""The arguments and options that several commands take."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from lamella.backends.cpu.machine import set_threads

ModelFile = Annotated[Path, Argument(metavar="MODEL", help="A .lamella file.")]
DataFile = Annotated[
    str,
    Argument(metavar="DATA", help="An IDX, .npy or .npz file, or 'demo' for simulated showers."),
]
TrainingData = Annotated[
    str | None, Option(metavar="PATH", help="The data file, or the folder of the config's files.")
]
Features = Annotated[
    list[str] | None,
    Option(metavar="NAMES", help="The input arrays of a .npz file, separated by commas."),
]
Label = Annotated[
    str | None,
    Option(metavar="NAME", help="The labels: an array of a .npz file, or else a second file."),
]
Weight = Annotated[
    str | None, Option(metavar="NAME", help="The samples' weights, given as for --label.")
]
BatchSize = Annotated[int | None, Option(min=1, metavar="N", help="Samples per batch.")]
Threads = Annotated[
    int | None, Option(min=1, metavar="N", help="Threads to use; by default all that are allowed.")
]


def feature_names(given: list[str] | None) -> list[str] | None:
    """`--features a,b` and `--features a --features b` are the same."""
    return [name.strip() for item in given for name in item.split(",")] if given else None


def use_threads(count: int | None) -> None:
    if count is not None:
        set_threads(count)
