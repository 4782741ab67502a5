"""Zarr arrays of versions 2 and 3, and OME-Zarr images with their scales and labels."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from lamella.core.atomic import replacing_folder
from lamella.core.extras import require
from lamella.core.paths import reading, unreadable
from lamella.data.scans.axes import kinds_of
from lamella.data.scans.formats import parts
from lamella.data.scans.scan import Scan
from lamella.data.scans.stored import MARK, FileScan, Stored
from lamella.data.scans.units import millimetres

NAME = "Zarr"
SUFFIXES = (".zarr", ".ome.zarr")

_DESCRIPTIONS = ("zarr.json", ".zarray", ".zgroup")
_TRANSFORMS = "coordinateTransformations"


def recognises(path: Path) -> bool:
    return any(os.path.isfile(path / name) for name in _DESCRIPTIONS)  # noqa: PTH113 (never raises)


def read(path: Path, part: str | None, labels: bool) -> Stored:
    with reading(path):
        inside = (part or "").strip("/")
        if not (inside and recognises(path / inside)):
            inside = parts.chosen(path, list(_images(path, "")), part, labels)
        elif (below := list(_images(path, inside))) and inside not in below:
            inside = parts.chosen(path, below, None, labels)
        place = path.absolute() / inside
        array, scales, level = _level(place)
        _check_shards(array, path)
        names = array.attrs.get("_ARRAY_DIMENSIONS") or getattr(
            array.metadata, "dimension_names", None
        )
        found = parts.described(array.shape, names or (), dict(array.attrs))
        ome = scales and {key: scales[key] for key in ("version", _TRANSFORMS) if key in scales}
        if scales:
            given = scales.get("axes") or "tczyx"[-array.ndim :]
            axes = [axis if isinstance(axis, Mapping) else {"name": axis} for axis in given]
            ome |= {"axes": axes, "datasets": [level | {"path": "0"}]}
            found |= _described(ome, array.ndim)
        header = {"version": array.metadata.zarr_format, "ome": ome, "attributes": found["header"]}
    found |= {"header": header, "chunks": array.chunks}
    return Stored(NAME, path, inside or None, array, **found)


def write(path: Path, scan: Scan, like: FileScan | None) -> None:
    header: Any = like.stored.header if like is not None else {"version": 3, "ome": None}
    with replacing_folder(path) as folder:
        if header["ome"] or path.name.lower().endswith(".ome.zarr"):
            _write_ome(folder, scan, like, header)
            return
        shape, channel_axis = parts.arranged(scan, like)
        names = parts.axis_names(scan, channel_axis)
        kept = parts.attributes_for(scan, header.get("attributes", {})) | {"written_by": MARK}
        array = _zarr().create_array(
            folder,
            shape=shape,
            dtype=scan.dtype,
            chunks=parts.chunks_for(scan, channel_axis),
            zarr_format=header["version"],
            attributes=kept | ({"_ARRAY_DIMENSIONS": names} if header["version"] == 2 else {}),
            dimension_names=None if header["version"] == 2 else names,
        )
        parts.fill(array, scan, channel_axis)


def is_marked(path: Path) -> bool:
    """Unless something has been added to it since."""
    node = _open(path)
    alone = hasattr(node, "shape") or _members(path) == ["0"]
    return node.attrs.get("written_by") == MARK and alone


def _zarr() -> Any:
    return require("zarr", "images", "reading and writing Zarr")


def _open(path: Path) -> Any:
    return _zarr().open(path.absolute(), mode="r")


def _members(group: Path) -> list[str]:
    return sorted(entry.name for entry in group.iterdir() if recognises(entry))


def _multiscales(node: Any) -> Any:
    """Version 0.5 moved it into the attribute "ome"."""
    attributes = dict(node.attrs)
    ome = attributes.get("ome", attributes)
    if not ome.get("multiscales"):
        return None
    return {key: ome[key] for key in ["version"] if key in ome} | ome["multiscales"][0]


def _images(path: Path, inside: str) -> Iterator[str]:
    """The arrays and the OME images in and below a group, but not the scales of an image."""
    node = _open(path / inside)
    if hasattr(node, "shape"):
        yield from [inside] * (node.ndim > 1)
        return
    members = _members(path / inside)
    if _multiscales(node):
        yield inside
        members = [name for name in members if name == "labels"]
    for name in members:
        yield from _images(path, f"{inside}/{name}".lstrip("/"))


def _level(place: Path) -> tuple[Any, Any, Any]:
    """The array there, or the finest of an image, with OME's entries for it if there are any."""
    node = _open(place)
    if scales := _multiscales(node):
        return node[scales["datasets"][0]["path"]], scales, scales["datasets"][0]
    for above in place.parents[:2]:
        if recognises(above) and (scales := _multiscales(_open(above))):
            for level in scales["datasets"]:
                if above / level["path"] == place:
                    return node, scales, level
    return node, None, None


def _check_shards(array: Any, path: Path) -> None:
    """zarr takes an empty one for zeros, but never writes one. A copy that broke off does."""
    for file in (array.store.root / array.path).rglob("*") if array.shards else ():
        if file.name[-1].isdigit() and file.is_file() and not file.stat().st_size:
            raise unreadable(path, f"it is damaged or truncated: {file} is empty")


def _described(ome: Mapping[str, Any], ndim: int) -> dict[str, Any]:
    axes = ome["axes"]
    names = [{"space": "x", "channel": "c"}.get(axis.get("type"), axis["name"]) for axis in axes]
    changes = [*ome["datasets"][0].get(_TRANSFORMS, ()), *ome.get(_TRANSFORMS, ())]
    scale = np.ones(ndim)
    for change in changes:
        scale *= change.get("scale", 1)
    units = [millimetres(axis.get("unit")) for axis in axes]
    steps = scale * [unit or 1 for unit in units]
    # The standard asks for a scale of 1 where none is known.
    known = any(units) or (steps[-3:] != 1).any()
    unit = next(filter(None, reversed(units)), None)
    spacing = {"steps": steps.tolist(), "steps_are_of_all_axes": True, "unit": unit}
    kinds, start = kinds_of(names), np.zeros(ndim)
    for change in changes:
        start = start * change.get("scale", 1) + change.get("translation", 0)
    of_space = [kind == "X" for kind in kinds]
    position = (start[of_space] / scale[of_space]).tolist() if start[of_space].any() else None
    return {"kinds": kinds, "position": position} | (spacing if known else {})


def _write_ome(folder: Path, scan: Scan, like: FileScan | None, header: Any) -> None:
    """One scale, with the input's axes. Those of time and of its channels get a length of 1."""
    if like is not None and header["ome"] and None not in like.spatial:
        ome, spatial = header["ome"], [axis or 0 for axis in like.spatial]
    else:
        ome, spatial = _new_ome(scan, header["version"]), list(range(scan.grid.dims))
    kinds = _described(ome, len(ome["axes"]))["kinds"]
    if scan.channels > 1 and "C" not in kinds:
        at = kinds.find("X")
        ome, kinds = _with_channel_axis(ome, at), f"{kinds[:at]}C{kinds[at:]}"
        spatial = [axis + (axis >= at) for axis in spatial]
    shape, chunks = [scan.channels if kind == "C" else 1 for kind in kinds], [1] * len(kinds)
    for axis, extent, chunk in zip(
        spatial, scan.grid.shape, parts.spatial_chunks(scan), strict=True
    ):
        shape[axis], chunks[axis] = extent, chunk
    version = {"version": ome.get("version", "0.4")}
    is_label = parts.name_for(scan) == "labels"
    if header["version"] == 2:
        attributes: Any = {"multiscales": [ome]} | ({"image-label": version} if is_label else {})
        options: Any = {"chunk_key_encoding": {"name": "v2", "separator": "/"}}
    else:
        scales = {key: value for key, value in ome.items() if key != "version"}
        label: Any = {"image-label": {}} if is_label else {}
        attributes = {"ome": version | {"multiscales": [scales]} | label}
        options = {"dimension_names": [axis["name"] for axis in ome["axes"]]}
    group = _zarr().create_group(
        folder, zarr_format=header["version"], attributes=attributes | {"written_by": MARK}
    )
    array = group.create_array("0", shape=shape, dtype=scan.dtype, chunks=chunks, **options)
    for box, values in parts.in_whole_chunks(scan):
        key: list[Any] = [slice(None) if kind == "C" else 0 for kind in kinds]
        for axis, part in zip(spatial, box, strict=True):
            key[axis] = part
        before = sum(axis < kinds.find("C") for axis in spatial)
        array[*key] = np.moveaxis(values, 0, before) if "C" in kinds else values[0]


def _new_ome(scan: Scan, version: int) -> dict[str, Any]:
    unit = {"unit": "millimeter"} if scan.grid.unit else {}
    axes = [{"name": name, "type": "space", **unit} for name in parts.axis_names(scan, None)]
    level = {"path": "0", _TRANSFORMS: [{"type": "scale", "scale": list(scan.grid.spacing)}]}
    return {"version": "0.4" if version == 2 else "0.5", "axes": axes, "datasets": [level]}


def _with_channel_axis(item: Any, at: int) -> Any:
    if isinstance(item, list):
        return [_with_channel_axis(each, at) for each in item]
    if not isinstance(item, Mapping):
        return item
    new = {"axes": {"name": "c", "type": "channel"}, "scale": 1.0, "translation": 0.0}
    return {
        key: [*value[:at], new[key], *value[at:]] if key in new else _with_channel_axis(value, at)
        for key, value in item.items()
    }
