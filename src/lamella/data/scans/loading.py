"""From folders and patterns to scans, each with its label map on its own grid."""

import math
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from lamella.core import checks
from lamella.core.errors import ArgumentError, FileError, FormatError, LamellaError, ShapeError
from lamella.data.files import are_paths, is_path
from lamella.data.scans import files, pairing, slices, values
from lamella.data.scans.aligning import aligned
from lamella.data.scans.collection import Case, Scans
from lamella.data.scans.finding import Found, find, first_path, is_folder
from lamella.data.scans.pairing import Pair
from lamella.data.scans.scan import Scan, stacked
from lamella.data.scans.stored import FileScan, Stored
from lamella.data.slice_order import changes_gradually

#: A case's headers: one for each channel's file, and the label map's.
Headers = tuple[list[Stored], Stored | None]

# How many files are compared to see whether arrays differ in size.
_ARRAYS_COMPARED = 32
_VOLUMES_LOOKED_AT = 3


def load_scans(
    images: Any, labels: Any = None, *, dims: int | None = None, channels: int | None = None
) -> Scans:
    """Opens NIfTI, TIFF, Zarr, HDF5, .npy, PNG or JPEG files that hold one sample each.

    `images` and `labels` are folders, patterns or lists of paths, and are paired by name. They may
    end in ":name" for an array within each file. `dims`, which is 2 or 3, and `channels` say what
    is expected, where the files leave that open. With `dims=3`, numbered pictures are slices.
    """
    dims = None if dims is None else checks.integer("dims", dims, 2, 3)
    channels = None if channels is None else checks.integer("channels", channels, 1)
    found = find(images)
    if by_slice := dims == 3 and len(found) > 1 and all(map(_is_picture, found)):
        dims = 2
    pairs = _unlabelled(found, dims, channels) if labels is None else _pairs(found, images, labels)
    scans = opened(pairs, dims, channels)
    return slices.as_volumes(scans) if by_slice else scans


def open_scan(source: Any, dims: int | None = None, *, labels: bool = False) -> Scan:
    """One file, or a list of files that are its channels. `labels` reads it as a label map."""
    found = []
    for item in [source] if is_path(source) or not are_paths(source) else source:
        if len(own := find(item)) > 1:
            raise ArgumentError(f"{item} names {len(own)} files; open them with load_scans")
        found += own
    dims = None if dims is None else checks.integer("dims", dims, 2, 3)
    if labels:
        scans = [FileScan(files.read(one.path, one.part, True), dims) for one in found]
        return stacked([aligned(scan, scans[0]) for scan in values.as_label_maps(scans)])
    channels = {str(index): one for index, one in enumerate(found)}
    return opened([Pair(found[0].name, channels, None)], dims, None)[0].image


def opened(pairs: Sequence[Pair], dims: int | None, channels: int | None) -> Scans:
    headers: list[Headers] = [
        (
            [files.read(one.path, one.part, False) for one in pair.channels.values()],
            pair.label and files.read(pair.label.path, pair.label.part, True),
        )
        for pair in pairs
    ]
    read = _with_one_number_of_axes(headers, dims, channels)
    maps = iter(values.as_label_maps([label for _, label in read if label is not None]))
    images = _with_same_colours([own for own, _ in read], channels)
    cases = []
    for pair, stem, image, (own, label) in zip(pairs, _stems(pairs), images, read, strict=True):
        if label is not None and label.place == own[0].place:
            raise ArgumentError(f"{label.origin} is given as both the image and its label map")
        cases.append(Case(pair.name, image, label and aligned(next(maps), image), stem))
    names = pairing.channel_names(pairs[0].name, pairs[0].channels)
    scans = Scans(cases, names if len(names) > 1 else None)
    if channels not in (None, scans.channels):
        raise ShapeError(
            f"{channels} channels are expected, but {scans[0].image.origin} has {scans.channels}"
        )
    return scans


def are_scans(source: Any, label: Any = None, *, by_size: bool = True) -> bool:
    """Whether the files hold one sample each, rather than rows of samples.

    .npy and HDF5 files may hold either. They are scans if their folder is named, or `by_size` if
    they could not be joined as rows.
    """
    try:
        if not are_paths(source) or (path := first_path(source)) is None:
            return False
    except FormatError:  # A format of scans that is not read, as `load_scans` will say.
        return True
    suffix = files.suffix_of(path.name).lower()
    if suffix not in files.OF_ARRAYS:
        return bool(suffix) or path.is_dir() or path.suffix.lower() in files.OTHER_FORMATS
    # A column's name may happen to be that of a folder.
    if is_folder(source) or (is_folder(label) and (suffix == ".npy" or "/" in str(label))):
        return True
    with suppress(LamellaError):
        if by_size and len(found := find(source)) > 1:
            sides = [found, _label_files(found, label)] if label else [found]
            return all(map(_differ_in_size, sides, (False, True)))
    return False


def are_labelled_volumes(source: Any, label: Any) -> bool:
    """Whether arrays that `are_scans` leaves for rows have a file with a label map for each.

    Rows of images with their masks have the same shapes, but a volume's slices change gradually.
    """
    with suppress(LamellaError):
        if len(found := find(source)) < 2 or len(maps := find(label)) < 2:
            return False
        image = tuple(files.read(found[0].path, found[0].part, False).array.shape)
        cells = tuple(files.read(maps[0].path, maps[0].part, True).array.shape)
        if len(cells) < 2 or not Counter(cells) <= Counter(image):
            return False
        if image[0] != cells[0] or maps[0].path.suffix != ".npy":  # Those cannot be rows.
            return True
        if len(cells) == 3 and image == cells:
            return any(map(_is_volume_of_labels, maps[:_VOLUMES_LOOKED_AT]))
    return False


def _is_volume_of_labels(one: Found) -> bool:
    voxels = FileScan(files.read(one.path, one.part, True), 3).read()[0]
    # Most slices may be empty, so only those with a structure are compared.
    voxels = voxels[(voxels != voxels[0, 0, 0]).any(axis=(1, 2))]
    return not (voxels % 1 > 0).any() and changes_gradually(voxels, 0, len(voxels))


def _is_picture(one: Found) -> bool:
    stored = files.read(one.path, one.part, False)
    return stored.format in ("PNG", "TIFF") and values.is_picture(FileScan(stored, None))


def _differ_in_size(found: list[Found], labels: bool) -> bool:
    some = found[:: -(-len(found) // _ARRAYS_COMPARED)]
    return len({files.read(one.path, one.part, labels).array.shape[1:] for one in some}) > 1


def _label_files(images: list[Found], labels: Any) -> list[Found]:
    """`labels` may also be the name of an array in each image's file."""
    together = all(files.suffix_of(one.path.name).lower() in files.WITH_PARTS for one in images)
    try:
        return find(labels)
    except FileError:
        if not together or not isinstance(labels, str) or "*" in labels or ":" in labels:
            raise
        return [one._replace(part=labels) for one in images]


def _unlabelled(found: list[Found], dims: int | None, channels: int | None) -> list[Pair]:
    if channels is None:
        return pairing.unlabelled(found, None, False)
    first = FileScan(files.read(found[0].path, found[0].part, False), dims, channels)
    each = channels // values.as_image(first).channels
    pairs = pairing.unlabelled(found, each, channels == 3 and values.is_picture(first))
    if each > 1 and len(pairs) == len(found) and all(pairing.is_channel(one.name) for one in found):
        raise ShapeError(f"{channels} channels are expected, but {first.origin} comes alone")
    return pairs


def _pairs(found: list[Found], images: Any, labels: Any) -> list[Pair]:
    maps = _label_files(found, labels)
    if len(maps) == 1:  # It may be no scan at all, but a table of labels.
        files.read(maps[0].path, maps[0].part, True)
    places, map_places = ([(one.path.resolve(), one.part) for one in own] for own in (found, maps))
    # What is among the label maps is no image. If all are, their names must tell them apart.
    if not (taken := set(map_places)).issuperset(places):
        found = [one for one, place in zip(found, places, strict=True) if place not in taken]
    elif any(said := pairing.are_labels(one.name for one in maps)) and not all(said):
        chosen = {place for place, is_label in zip(map_places, said, strict=True) if is_label}
        rest = [one for one, place in zip(found, places, strict=True) if place not in chosen]
        found = rest or found
        maps = [one for one, is_label in zip(maps, said, strict=True) if is_label]
    if len(found) == len(maps) == 1 and all(map(_is_one_file, (images, labels), (found, maps))):
        return [Pair(found[0].name, {"": found[0]}, maps[0])]
    return pairing.paired(found, maps)


def _is_one_file(source: Any, found: list[Found]) -> bool:
    given = str(source if is_path(source) else source[0])
    return "*" not in given and (found[0].path.name in given or given == found[0].part)


def _with_one_number_of_axes(
    headers: list[Headers], dims: int | None, channels: int | None
) -> list[tuple[list[FileScan], FileScan | None]]:
    """An array may be a thin volume or an image with channels. Its partner and the others tell."""

    def read(dims: int | None) -> list[tuple[list[FileScan], FileScan | None]]:
        return [
            (
                [FileScan(stored, dims, channels or _ratio(stored, label)) for stored in own],
                None if label is None else FileScan(label, dims),
            )
            for own, label in headers
        ]

    def faults(cases: list[tuple[list[FileScan], FileScan | None]]) -> int:
        kinds = Counter((own[0].grid.dims, own[0].channels) for own, _ in cases)
        count = len(cases) - max(kinds.values())
        for own, label in cases:
            count += label is not None and sorted(label.grid.shape) != sorted(own[0].grid.shape)
        return count

    best = read(dims)
    for other in (3, 2) if dims is None and faults(best) else ():
        with suppress(FormatError):
            again = read(other)
            flat = any(None in own[0].spatial for own, _ in again)
            if faults(again) < faults(best) and not flat:
                best = again
    return best


def _ratio(image: Stored, label: Stored | None) -> int | None:
    """The image's number of channels, if the label map has one."""
    if label is None:
        return None
    return int(math.prod(image.array.shape) // max(math.prod(label.array.shape), 1))


def _with_same_colours(cases: list[list[FileScan]], channels: int | None) -> list[Scan]:
    """Each case's files as one scan. Grey pictures among coloured ones get three channels."""
    images = []
    for own in cases:
        first, *rest = map(values.as_image, own)
        images.append(stacked([first, *(aligned(scan, first) for scan in rest)]))
    if not all(len(own) == 1 and values.is_picture(own[0]) for own in cases):
        return images
    depths = {own[0].dtype: own[0].origin for own in cases}
    if {np.dtype(np.uint8), np.dtype(np.uint16)} <= depths.keys():
        raise FormatError(
            f"{depths[np.dtype(np.uint8)]} has 8 bits for each value and "
            f"{depths[np.dtype(np.uint16)]} has 16, so their scales differ; save all alike"
        )
    wanted = channels or max(image.channels for image in images)
    return [values.with_channels(image, wanted) for image in images]


def _stems(pairs: Sequence[Pair]) -> list[str]:
    """The name of the image's file, with its folders if another has the same."""
    names = [
        next(iter(p.channels.values())).name if len(p.channels) == 1 else p.name for p in pairs
    ]
    short = [name.rpartition("/")[2] for name in names]
    return short if len({name.casefold() for name in short}) == len(short) else names
