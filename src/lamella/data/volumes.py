"""Telling the slices of a volume from a stack of images, and splitting volumes file by file.

`edges` are the rows between a data set's files, from 0 to its length.
"""

from collections.abc import Mapping

import numpy as np

from lamella.core.dtypes import Buffer
from lamella.core.errors import ArgumentError
from lamella.data import sampling
from lamella.data.fields import Field, Key
from lamella.data.slice_order import changes_gradually

#: An axis that is shorter than this is taken for channels.
SHORTEST_AXIS = 8
_FILES_LOOKED_AT = 3


def are_slices(fields: Mapping[Key, Field], edges: Buffer, from_files: bool) -> bool:
    """Whether the samples are images, and each file is one object."""
    planes = {key: _plane(field) for key, field in fields.items()}
    inputs, labels = ({planes[key] for key in planes if key[0] == role} - {()} for role in "xy")
    depths, masks = np.diff(edges), inputs & labels
    proportioned = bool(inputs) and depths.max() <= 2 * max(map(max, masks or inputs))
    # Keeping files whole costs little where there are several, so their proportions are enough.
    if masks and proportioned and len(depths) > 1:
        return True
    # With one label each, images also change gradually in a long scan of some parameter.
    if not (masks or (proportioned and from_files)):
        return False
    return any(
        changes_gradually(field, int(edges[file]), int(edges[file + 1]))
        for file in np.argsort(-depths, kind="stable")[:_FILES_LOOKED_AT]
        for key, field in fields.items()
        if planes[key] in (masks or inputs)
    )


def split(edges: Buffer, first: int, labels: Buffer | None, seed: int | None) -> Buffer:
    """Marks the rows of some files of each class, which together have about `first` rows."""
    depths, classes = np.diff(edges), _classes(edges, labels)
    order, marked = sampling.generator(seed).permutation(len(depths)), np.zeros(len(depths), bool)
    for label in np.unique(classes):
        files = order[classes[order] == label]
        _check_enough(len(files), 2, " in a class" * (len(files) < len(depths)))
        rows = np.cumsum(depths[files])
        marked[files[: 1 + np.abs(rows[:-1] - rows[-1] * first / edges[-1]).argmin()]] = True
    return np.repeat(marked, depths)


def folds(edges: Buffer, number: int, labels: Buffer | None, seed: int | None) -> Buffer:
    """The fold of each row, which is that of its file."""
    depths = np.diff(edges)
    _check_enough(len(depths), number)
    return np.repeat(sampling.folds(len(depths), number, _classes(edges, labels), seed), depths)


def _classes(edges: Buffer, labels: Buffer | None) -> Buffer:
    """That of each file. All are 0 unless each file holds one class, which others share."""
    if labels is not None:
        firsts = labels[edges[:-1]]
        whole = (np.repeat(firsts, np.diff(edges)) == labels).all()
        if whole and len(np.unique(firsts)) <= max(len(firsts) // 2, 2):
            return firsts
    return np.zeros(len(edges) - 1)


def _check_enough(files: int, parts: int, where: str = "") -> None:
    if files < parts:
        found = ("one volume" if files == 1 else f"only {files} volumes") + where
        raise ArgumentError(
            f"the samples to be split into {parts} parts are the slices of {found}: neighbours "
            "resemble each other, so a held-out slice would be all but trained on. Give more "
            "volumes, a file each; name another file as the validation or test data; or hold "
            "nothing back (--validation 0). In Python, split(shuffle=False) cuts off one end"
        )


def _plane(field: Field) -> tuple[int, ...]:
    """The extents of a sample that is an image, without its channels. Otherwise ()."""
    shape = [extent or 0 for extent in field.shape[1:]]
    if len(shape) == 3 and min(shape[0], shape[-1]) < SHORTEST_AXIS:
        del shape[0 if shape[0] <= shape[-1] else -1]
    return tuple(shape) if len(shape) == 2 and min(shape) > 1 else ()
