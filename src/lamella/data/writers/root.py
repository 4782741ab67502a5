"""Trees in ROOT files."""

import shutil
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from lamella.core.array_files import renamed
from lamella.core.atomic import replacing
from lamella.core.dtypes import Buffer
from lamella.core.errors import ArgumentError
from lamella.core.extras import require
from lamella.core.overwriting import PREDICTIONS, Destination, has_content, inspecting
from lamella.data.writers import Block

_DIRECTORIES = ("TDirectory", "TDirectoryFile")


def write(destination: Destination, empty: Block, blocks: Iterator[Block], name: str) -> None:
    uproot, path = require("uproot", "root", "writing ROOT"), destination.path
    branches = renamed(empty, r"[/:\[\]\0]")
    types = {
        branch: "string"
        if item.dtype.kind == "U"
        else np.dtype((_stored(item).dtype, item.shape[1:]))
        for branch, item in zip(branches, empty.values(), strict=True)
    }
    title = PREDICTIONS if destination.mark == PREDICTIONS else ""
    with replacing(path, adding=True) as draft:
        cycles, others = _held(destination, name, branches) if has_content(path) else ([], False)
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
            tree = directory.mktree(last, types, title)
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


def _stored(values: Buffer) -> Any:
    if values.dtype.kind == "U":
        return require("awkward", "root", "writing ROOT").Array(values)
    return values.astype(np.float32) if values.dtype == np.float16 else values
