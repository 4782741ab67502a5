"""Trees in ROOT files."""

import itertools
import shutil
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from lamella.core.array_files import renamed
from lamella.core.atomic import replacing
from lamella.core.errors import ArgumentError
from lamella.core.extras import require
from lamella.core.overwriting import PREDICTIONS, Destination, has_content, inspecting
from lamella.data.ragged import Ragged, Values
from lamella.data.writers import TIMES, Block, items, refuse_columns

_DIRECTORIES = ("TDirectory", "TDirectoryFile")


def write(destination: Destination, empty: Block, blocks: Iterator[Block], name: str) -> None:
    uproot, path = require("uproot", "root", "writing ROOT"), destination.path
    branches = renamed(empty, r"[/:\[\]\0]")
    refuse_columns(empty, "a ROOT tree", _not_for_trees)
    types = dict(zip(branches, map(_type, empty.values()), strict=True))
    lists = [isinstance(values, Ragged) for values in empty.values()]
    counters = _counters(itertools.compress(branches, lists), branches)
    names = [*branches, *counters.values()]
    title = PREDICTIONS if destination.mark == PREDICTIONS else ""
    with replacing(path, adding=True) as draft:
        cycles, others = _held(destination, name, names) if has_content(path) else ([], False)
        if others:
            shutil.copyfile(path, draft.name)
        # uproot closes the stream that it is given, and ours has yet to be synced.
        with (
            open(draft.fileno(), "r+b", closefd=False) as own,
            _updated(own, path) if others else uproot.recreate(own) as file,
        ):
            folder, _, last = name.rpartition("/")
            directory = file.mkdir(folder) if folder else file
            for cycle in cycles if others else ():
                del directory[f"{last};{cycle}"]
            tree = directory.mktree(last, types, title, counter_name=counters.__getitem__)
            for block in blocks:
                if len(next(iter(block.values()))):
                    tree.extend(dict(zip(branches, map(_stored, block.values()), strict=True)))


def _updated(stream: BinaryIO, path: Path) -> Any:
    try:
        return require("uproot", "root", "writing ROOT").update(stream)
    except (AssertionError, ValueError) as error:
        raise ArgumentError(
            f"cannot add to {path}: uproot cannot update files of its layout, such as Geant4's; "
            "write the tree to a file of its own"
        ) from error


def _held(destination: Destination, name: str, branches: Collection[str]) -> tuple[list[str], bool]:
    """The cycles of the tree to be replaced, and whether the file holds anything else."""
    uproot, path = require("uproot", "root", "writing ROOT"), destination.path
    cycles, others, names = [], False, set(branches)
    with inspecting(path, "a ROOT file"), path.open("rb") as stream, uproot.open(stream) as file:
        # ROOT can still recover trees that such a file does not list, and adding would erase them.
        if not file.file.fSeekFree or file.file.fEND > path.stat().st_size:
            raise ArgumentError(
                f"cannot add to {path}: it is cut short, or the program that writes it has not "
                "closed it; write the tree to a file of its own"
            )
        for key, kind in file.classnames().items():
            place, _, cycle = key.rpartition(";")
            above = name.startswith(f"{place}/") and kind not in _DIRECTORIES
            if above or (place == name and kind != "TTree"):
                raise ArgumentError(f"{place!r} in {path} is a {kind}; name another tree")
            if place == name:
                marked = file[key].title == PREDICTIONS
                # A branch that was added to a tree of predictions leaves its title as it was.
                held = {
                    item.name: PREDICTIONS if marked and item.name in names else None
                    for item in file[key].branches
                }
                destination.check_table(held, names, f"its tree {name!r}")
                cycles.append(cycle)
            else:
                others = True
    return cycles, others


def _counters(lists: Iterable[str], branches: Collection[str]) -> dict[str, str]:
    """For each branch of lists, a name of its own for the branch that holds their lengths."""
    counters, taken = {}, set(branches)
    for branch in lists:
        name = f"n{branch}"
        while name in taken:
            name += "_"
        counters[branch] = name
        taken.add(name)
    return counters


def _not_for_trees(values: Values) -> str | None:
    if values.dtype.kind in "Mm":
        return TIMES
    return "several texts in a row" if values.dtype.kind == "U" and values.shape[1:] else None


def _type(empty: Values) -> Any:
    if isinstance(empty, Ragged):
        return _stored(empty).type.content
    return (
        "string" if empty.dtype.kind == "U" else np.dtype((_stored(empty).dtype, empty.shape[1:]))
    )


def _stored(values: Values) -> Any:
    if isinstance(values, Ragged):
        awkward = require("awkward", "root", "writing ROOT")
        flat = awkward.from_numpy(_stored(items(values)), regulararray=True)
        return awkward.unflatten(flat, values.lengths)
    if values.dtype.kind == "U":
        return require("awkward", "root", "writing ROOT").Array(values)
    return values.astype(np.float32) if values.dtype == np.float16 else values
