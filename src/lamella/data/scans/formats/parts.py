"""What files of several named arrays have in common: choosing one, its attributes, its chunks."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from lamella.core.dtypes import Buffer, Shape
from lamella.core.errors import ArgumentError
from lamella.core.notices import abridged
from lamella.core.paths import unreadable
from lamella.data.columns import Box
from lamella.data.scans.axes import kinds_of
from lamella.data.scans.grid import slabs
from lamella.data.scans.scan import BLOCK_VALUES, Scan
from lamella.data.scans.stored import FileScan
from lamella.data.scans.units import millimetres
from lamella.data.scans.words import IMAGE_WORDS, LABEL_WORDS, words

#: Each gives the spacing in the order of the array's axes. The first is Fiji's.
_SPACINGS = ("element_size_um", "voxel_size", "spacing", "resolution")
_UNITS = ("spacing_unit", "units", "unit")
#: The attributes that a result takes over, as they describe space and not the values.
_GEOMETRY = (*_SPACINGS, *_UNITS, "affine", "direction", "offset", "origin")
_CHUNK_EDGES = {2: 512, 3: 64}


def chosen(path: Path, names: Sequence[str], wanted: str | None, labels: bool) -> str:
    """The `wanted` one, or the only one, or the only one that is called as images or labels are."""
    if not names:
        raise unreadable(path, "it holds no array of two or more dimensions")
    if wanted is not None:
        wanted = wanted.strip("/")
        found = [name for name in names if name == wanted] or [
            name for name in names if f"/{wanted}/" in f"/{name}/"
        ]
    else:
        said = [name for name in names if LABEL_WORDS.intersection(words(name))]
        rest = [name for name in names if name not in said]
        images = [name for name in rest if not name or IMAGE_WORDS.intersection(words(name))]
        found = (said if labels else images or rest) or list(names)
    if len(found) == 1:
        return found[0]
    listed = [name for name in found or names if name] or ["only its image"]
    problem = "holds several arrays" if found else f"has no array {wanted!r}"
    raise ArgumentError(
        f"{path} {problem}; it has {abridged(listed, 8)}. Name one after a colon, as in "
        f"{path.name}:{(found or names)[-1] or 'NAME'}"
    )


def described(
    shape: Sequence[int], names: Sequence[str | None], attributes: Mapping[str, Any]
) -> dict[str, Any]:
    """The fields of a `Stored` that follow from the names of an array's axes and its attributes."""
    with suppress(KeyError, TypeError, ValueError):  # ilastik's way to name axes.
        names = [axis["key"] for axis in json.loads(attributes["axistags"])["axes"]]
    kinds = kinds_of(names) if len(names) == len(shape) else "?" * len(shape)
    header = {key: attributes[key] for key in _GEOMETRY if key in attributes}
    found: dict[str, Any] = {"kinds": kinds, "header": header}
    for key in _SPACINGS:
        steps = np.asarray(header.get(key, ()))
        if steps.ndim == 1 and len(steps) in (2, 3, len(shape)) and steps.dtype.kind in "iuf":
            named = next((_text(header[key]) for key in _UNITS if key in header), None)
            unit = millimetres("um" if key == _SPACINGS[0] else named)
            found |= {"steps": (steps.astype(float) * (unit or 1)).tolist(), "unit": unit}
            # Fiji gives z, y and x whatever the axes are.
            return found | {
                "steps_are_of_all_axes": len(steps) == len(shape) and key != _SPACINGS[0]
            }
    return found


def attributes_for(scan: Scan, given: Mapping[str, Any]) -> dict[str, Any]:
    """Those that say where a result lies, from those of its input."""
    kept = dict(given)
    if scan.grid.has_spacing and not any(
        np.size(kept.get(k, ())) == scan.grid.dims for k in _SPACINGS
    ):
        kept = {key: value for key, value in kept.items() if key not in (*_SPACINGS, *_UNITS)}
        kept["spacing"] = list(scan.grid.spacing)
        if scan.grid.unit is not None:
            kept["spacing_unit"] = "mm"
    return kept


def arranged(scan: Scan, like: FileScan | None) -> tuple[Shape, int | None]:
    """A result's shape, and the axis of its channels, which is where the input has its own."""
    if scan.channels == 1:
        return scan.grid.shape, None
    if like is not None and like.has_channels_last:
        return (*scan.grid.shape, scan.channels), scan.grid.dims
    return scan.shape, 0


def axis_names(scan: Scan, channel_axis: int | None) -> list[str]:
    return _with_channels(list("zyx"[-scan.grid.dims :]), channel_axis, "c")


def chunks_for(scan: Scan, channel_axis: int | None) -> Shape:
    return tuple(_with_channels(list(spatial_chunks(scan)), channel_axis, 1))


def spatial_chunks(scan: Scan) -> Shape:
    return tuple(min(n, _CHUNK_EDGES[scan.grid.dims]) for n in scan.grid.shape)


def in_whole_chunks(scan: Scan) -> Iterator[tuple[Box, Buffer]]:
    boxes = slabs(scan.grid.shape, BLOCK_VALUES // scan.channels, spatial_chunks(scan))
    return ((box, scan.read(box)) for box in boxes)


def fill(array: Any, scan: Scan, channel_axis: int | None) -> None:
    for box, values in in_whole_chunks(scan):
        moved = values[0] if channel_axis is None else np.moveaxis(values, 0, channel_axis)
        array[*_with_channels(list(box), channel_axis, slice(None))] = moved


def name_for(scan: Scan) -> str:
    return "labels" if scan.channels == 1 and scan.dtype.kind != "f" else "values"


def _with_channels(spatial: list[Any], axis: int | None, item: Any) -> list[Any]:
    return spatial if axis is None else [*spatial[:axis], item, *spatial[axis:]]


def _text(value: Any) -> str:
    first = np.ravel(value)[0] if np.size(value) else ""
    return first.decode(errors="replace") if isinstance(first, bytes) else str(first)
