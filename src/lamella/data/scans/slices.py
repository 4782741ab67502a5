"""Volumes that are stored with a numbered file for each slice."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from lamella.core.dtypes import Buffer
from lamella.core.errors import ArgumentError, ShapeError
from lamella.data import kinship
from lamella.data.columns import Box
from lamella.data.scans.collection import Case, Scans
from lamella.data.scans.grid import Grid
from lamella.data.scans.scan import Scan

_LAST_NUMBER = re.compile(r"(\d+)[^\d/]*$")


def as_volumes(slices: Scans) -> Scans:
    """One of each series of flat images whose names differ only in their last number."""
    series = kinship.series_of([case.name for case in slices], [None] * len(slices), -1)
    cases = [_volume([slices[at] for at in own]) for own in series]
    for at, case in enumerate(cases):
        if len(cases) == 1 or not case.name:  # The next folder's files may have these names too.
            folder = case.paths[0].absolute().parent.name
            cases[at] = replace(case, name=f"{folder}_{case.name}".strip("_"))
    return Scans(cases, slices.channel_names)


def _volume(cases: Sequence[Case]) -> Case:
    first = cases[0]
    if len(cases) == 1:
        raise ArgumentError(
            f"volumes are expected, but {first.image.origin} is a flat image, and no other file's "
            "name differs from it only in the last number"
        )
    steps = np.diff([int(_LAST_NUMBER.findall(case.name)[0]) for case in cases])
    for before, case, step in zip(cases, cases[1:], steps, strict=False):
        both = f"{before.image.origin} and {case.image.origin}"
        if not step or step != steps.min():
            raise ArgumentError(f"a slice is missing between {both}, or comes twice")
        if case.image.shape != first.image.shape:
            raise ShapeError(f"{both} are slices of one volume, but differ in size")
    name = _LAST_NUMBER.sub("", os.path.commonprefix([c.name for c in cases]) + "0")  # noqa: RUF071
    name = name.rstrip("/_-. ")
    image = _Piled([case.image for case in cases])
    return Case(name, image, first.label and _Piled([case.label for case in cases if case.label]))


class _Piled(Scan):
    def __init__(self, slices: Sequence[Scan]) -> None:
        first, flat = slices[0], slices[0].grid
        spacing = (flat.spacing[-1], *flat.spacing) if flat.has_spacing else None
        grid = Grid.plain((len(slices), *flat.shape), spacing, flat.unit)
        dtype = np.result_type(*{scan.dtype for scan in slices})
        super().__init__(f"{first.origin} and the slices after it", grid, first.channels, dtype)
        self.sources, self.chunks = slices, (1, *flat.shape)

    def values(self, box: Box) -> Buffer:
        planes = [scan.values(box[1:]) for scan in self.sources[box[0]]]
        return np.stack(planes, 1, dtype=self.dtype)
