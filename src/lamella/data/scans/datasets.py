"""Files that hold a sample each as an ordinary data set, in which all samples have one size."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from lamella.core import checks
from lamella.core.dtypes import Buffer, Shape
from lamella.core.errors import ArgumentError, ShapeError
from lamella.core.notices import abridged, log_notice
from lamella.data import kinship
from lamella.data.columns import Box, Stored
from lamella.data.provenance import Rows
from lamella.data.scans import files, pairing
from lamella.data.scans.collection import Scans
from lamella.data.scans.finding import Found, find, first_path
from lamella.data.scans.grid import Grid
from lamella.data.scans.loading import are_scans, load_scans, opened
from lamella.data.scans.scan import Scan
from lamella.data.scans.stored import files_of
from lamella.data.scans.words import IMAGE_WORDS, LABEL_WORDS, SPLIT_WORDS, words

#: By the number of axes: the longest side that samples of different sizes are brought to.
_LONGEST_SIDE = {2: 256, 3: 128}
_SPACING_TOLERANCE = 0.01
_MOST_FILES_OF_A_CASE, _MOST_ROLES = 10, 8


class FileSamples(NamedTuple):
    images: "ScanColumn"
    label_maps: "ScanColumn | None"
    #: That of each sample, if they came by class.
    class_names: list[str] | None
    scans: Scans


class ScanColumn(Stored):
    """A row for each scan, which must all have one shape."""

    def __init__(self, scans: Sequence[Scan], with_channels: bool = True) -> None:
        shape = scans[0].shape if with_channels else scans[0].grid.shape
        dtype = np.result_type(*{scan.dtype for scan in scans})
        super().__init__(scans[0].origin, len(scans), shape, dtype)
        self._scans, self._with_channels = scans, with_channels
        self.edges = np.arange(len(scans) + 1)

    def span(self, start: int, stop: int, box: Box) -> Buffer:
        key: Any = box if self._with_channels else (0, *box)
        rows = []
        for scan in self._scans[start:stop]:
            rows.append(scan[key] if box else scan.read()[key])
            scan.release()
        return np.stack(rows, dtype=self.dtype)

    def place(self, row: int) -> str:
        return self._scans[row].origin


def are_samples(source: Any, label: Any, shaped: bool) -> bool:
    """Whether `load` is to take each file for one sample.

    Arrays must come as a folder, with labels, classes or a shape, as they may be parts of a table.
    """
    if isinstance(source, dict):
        return bool(source) and all(are_samples(item, False, True) for item in source.values())
    if not are_scans(source, label, by_size=False):
        return False
    if label is not None or shaped or not _holds_arrays(first_path(source)):
        return True
    return _folders(find(source)) is not None


def _holds_arrays(path: Path | None) -> bool:
    return path is not None and files.suffix_of(path.name).lower() in files.OF_ARRAYS


def samples(
    source: Any, label: Any, shape: Any, classes: Sequence[str] | None, resize: bool
) -> FileSamples:
    """`shape` is one sample's, with None where it is free. Without `resize` it is only a hint."""
    channels, extents = _expected(shape)
    dims = None if extents is None else len(extents)
    names = None
    if isinstance(source, Mapping) or label is None or label is False:
        if label is not None and label is not False:
            raise ArgumentError(
                "with one source per class, the class is the label; leave `label` out"
            )
        scans, names = _by_class(source, label is None, classes, dims, channels)
    else:
        scans = load_scans(source, label, dims=dims, channels=channels)
    grids = [case.image.grid.canonical() for case in scans]
    if resize and extents is not None and None not in extents:
        size: Any = extents
    else:
        # Arrays of different lengths are as likely to be tables, which stretching would ruin.
        fixed = scans.labelled or not resize or _holds_arrays(scans[0].paths[0])
        size = _common_size(scans, may_resize=not fixed)
    grids = [grid.resized(size) for grid in grids]
    images = [_on(case.image, grid) for case, grid in zip(scans, grids, strict=True)]
    return FileSamples(ScanColumn(images), _label_maps(scans, grids), names, scans)


def _expected(shape: Any) -> tuple[int | None, tuple[int | None, ...] | None]:
    if shape is None:
        return None, None
    given = list(shape) if checks.is_sequence(shape) else [shape]
    if len(given) not in (3, 4):
        raise ShapeError(
            f"the shape of an image is (channels, y, x), and of a volume (channels, z, y, x), "
            f"got {tuple(given)}"
        )
    channels, *extents = (None if n is None else checks.integer("each extent", n, 1) for n in given)
    return channels, tuple(extents)


def _by_class(
    source: Any,
    labelled: bool,
    classes: Sequence[str] | None,
    dims: int | None,
    channels: int | None,
) -> tuple[Scans, list[str] | None]:
    if isinstance(source, Mapping):
        each = [(str(name), one) for name, item in source.items() for one in find(item)]
        names: Any = [name for name, _ in each]
        found = [one for _, one in each]
    else:
        found = find(source)
        names = _checked_folders(found, classes) if labelled else None
    if names is None:
        return opened(_singly(found), dims, channels), None
    first: dict[Any, str] = {}
    for name, one in zip(names, found, strict=True):
        if (other := first.setdefault((one.path.resolve(), one.part), name)) != name:
            raise ArgumentError(f"{one.path} is in the class {other!r} and in {name!r}")
    return opened(_singly(found), dims, channels), names if labelled else None


def _singly(found: Sequence[Found]) -> list[pairing.Pair]:
    return [pairing.Pair(one.name, {"": one}, None) for one in found]


def _folders(found: Sequence[Found]) -> list[str] | None:
    """The first folder in each name, if these look like classes."""
    names = [one.name.partition("/")[0] for one in found]
    distinct = set(names)
    if not all("/" in one.name for one in found) or not 1 < len(distinct) < len(names):
        return None
    # Among many classes there may well be a train, a test tube and a mask.
    roles = [set(words(name)) for name in distinct] if len(distinct) <= _MOST_ROLES else []
    if sum(not own.isdisjoint(SPLIT_WORDS) for own in roles) > 1:
        return None
    is_pair = all(any(own & known for own in roles) for known in (IMAGE_WORDS - {"x"}, LABEL_WORDS))
    # With a folder for each case, each holds a few files, and one of them is a label map.
    inside = [one.name for one in found if one.name.startswith(f"{names[0]}/")]
    is_cases = len(inside) <= _MOST_FILES_OF_A_CASE and any(pairing.are_labels(inside))
    return None if is_pair or is_cases else names


def _checked_folders(found: Sequence[Found], classes: Sequence[str] | None) -> list[str] | None:
    """None if the files lie in no folders."""
    nested = [one for one in found if "/" in one.name]
    if not nested:
        return None
    names = [one.name.partition("/")[0] for one in nested]
    if len(nested) < len(found):
        loose = abridged((str(one.path) for one in found if "/" not in one.name), 3)
        raise ArgumentError(
            f"each folder is a class, and {loose} is in none; move it, or pass label=False to "
            "read no classes"
        )
    if _folders(found) is None and not set(names) <= set(classes or ()):
        raise ArgumentError(
            f"the folders {abridged(dict.fromkeys(names), 4)} do not seem to be classes. Name the "
            "folder that holds one for each class, or the label maps as `label`, or give each "
            "class by its name; label=False reads no labels"
        )
    return names


def _common_size(scans: Scans, may_resize: bool) -> Shape:
    grids = [case.image.grid.canonical() for case in scans]
    for case, grid in zip(scans, grids, strict=True):
        same = np.allclose(grid.spacing, grids[0].spacing, _SPACING_TOLERANCE, 0)
        if not may_resize and (grid.shape != grids[0].shape or not same):
            raise ShapeError(
                f"{scans[0].image.origin} has {grids[0]}, but {case.image.origin} has {grid}. "
                "Train on lm.data.Patches of lm.data.load_scans(images, labels), or give `shapes` "
                "to bring all to one size"
            )
    if len({grid.shape for grid in grids}) == 1:
        return grids[0].shape
    median = np.median([grid.shape for grid in grids], axis=0)
    median *= min(_LONGEST_SIDE[scans.dims] / median.max(), 1)
    size = tuple(max(math.floor(extent), 1) for extent in median)
    log_notice(
        f"the samples differ in size, and are all brought to {' x '.join(map(str, size))}; "
        "`shapes` chooses another"
    )
    return size


def _on(image: Scan, grid: Grid) -> Scan:
    """Whole numbers stay so, which keeps photographs at a byte for each value."""
    view = image.on(grid)
    rounds = view.dtype != image.dtype and image.dtype == np.uint8
    return view.mapped(np.rint, dtype=np.uint8) if rounds else view


def _label_maps(scans: Scans, grids: Sequence[Grid]) -> ScanColumn | None:
    maps = [case.label for case in scans if case.label is not None]
    if not maps:
        return None
    counts = scans.label_counts() or {}
    # There are fewer where some are NaN, and more where each class has a channel.
    are_labels = sum(counts.values()) == sum(math.prod(scan.grid.shape) for scan in maps)
    views = [scan.on(grid, labels=bool(counts)) for scan, grid in zip(maps, grids, strict=True)]
    if are_labels:
        dtype = np.result_type(*map(np.min_scalar_type, (min(counts), max(counts))))
        views = [view.mapped(np.asarray, dtype=dtype) for view in views]
    return ScanColumn(views, with_channels=not are_labels)


def provenance_of(samples: FileSamples, images: Any, with_kinship: bool) -> list[Rows]:
    """Each sample has the column "file", to be kept beside its scores.

    `images` are the samples' as they are kept, which is quicker to read than their files.
    """

    def read(row: int) -> Buffer:
        return np.asarray(images[row : row + 1])

    scans, found = samples.scans, []
    for case in scans:
        first = next(files_of(case.image))
        source = {"file": np.array([first.origin])}
        part = frozenset([first.stored.part])
        found.append(Rows(first.origin, range(1), first.file, part, entries=1, source=source))
    if not with_kinship:
        return found
    volumes = np.arange(len(scans))
    if scans.dims == 2:
        # A class that is all one series is rather a scan of some parameter.
        fewest = max(2 * len(set(samples.class_names or ())), 1)
        classes = samples.class_names or [""] * len(scans)
        kinds = [(name, case.image.shape) for name, case in zip(classes, scans, strict=True)]
        volumes = kinship.volumes_of([case.name for case in scans], kinds, read, fewest)
    return [
        replace(rows, digest=kinship.digest_of([read(row)]), volume=volume)
        for row, (rows, volume) in enumerate(zip(found, volumes.tolist(), strict=True))
    ]
