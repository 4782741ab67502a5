"""Label maps of new scans, each on its own grid, in bounded memory."""

import math
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from lamella.core import checks
from lamella.core.dtypes import FLOAT32, Buffer, Shape, as_numbers, on_disk
from lamella.core.errors import ArgumentError, ShapeError
from lamella.core.notices import abridged, log_notice
from lamella.core.overwriting import same_file
from lamella.core.paths import PathLike, as_path, file_errors
from lamella.data.columns import Box
from lamella.data.memory import budget
from lamella.data.scans import (
    ArrayScan,
    Grid,
    Scan,
    Scans,
    blank,
    check_replaceable,
    load_scans,
    write_scan,
)
from lamella.data.scans.files import suffix_of
from lamella.data.scans.grid import slabs
from lamella.nn import Model
from lamella.parallel import world
from lamella.segmentation.plan import Plan
from lamella.segmentation.preparation import check_units, scaled
from lamella.segmentation.progress import Meter
from lamella.train.metrics.metric import largest_channel

#: Is told the share of a scan that is done.
OnProgress = Callable[[float], object] | None

# Beyond this, the resampled image and the label map wait in scratch files.
_MOST_BYTES = 2**29
# In a tile, over all channels of the net's first level.
_TILE_VALUES = 2**24
# The logits that are resampled at once.
_VALUES_AT_ONCE = 2**22
# A scan whose spacing differs from the model's by more than this factor has other units.
_FARTHEST_SPACING = 30
_TABLES = (".csv", ".tsv", ".parquet", ".root")


def predict(
    model: Model,
    images: Any,
    out: PathLike,
    *,
    overwrite: bool = False,
    progress: bool = True,
    memory: float | str | None = None,
    device: str | None = None,
) -> list[Path]:
    """Writes a label map for each image into the folder `out`, with its name, grid and header.

    `images` is what `lm.data.load_scans` takes or gives. An input is never replaced, and any other
    file only if Lamella has written it or with `overwrite`. For a single image, `out` may be the
    file. Returns the paths.
    """
    plan, target = Plan.of(model), as_path(out)
    scans, overwrite = opened(model, images), checks.flag("overwrite", overwrite)
    if not isinstance(images, Scans):
        _check_outside(target, images if isinstance(images, list | tuple) else [images])
    paths = _paths(scans, target)
    check_alike(scans, plan)
    world.communicator().on_leader(lambda: _make_room(scans, paths, overwrite))
    share = list(zip(scans, paths, strict=True))[world.rank() :: world.size()]
    with Meter("labelling", len(share), progress) as meter:
        for case, path in share:
            found = _labels(model, case.image, memory, device, meter.part)
            write_scan(path, found, like=case.image, overwrite=overwrite)
            case.release()
            meter.done(f"wrote {path}")
    return paths


def label_map(
    model: Model,
    image: Any,
    *,
    spacing: Any = None,
    memory: float | str | None = None,
    device: str | None = None,
) -> Any:
    """The labels of one image: for a `Scan` another on its grid, and for an array an array.

    An array is (channels, *space) or (*space). Unless its `spacing` is given, it has the model's.
    """
    plan = Plan.of(model)
    scan = image if isinstance(image, Scan) else _as_scan(model, image, spacing)
    _check_spacings([scan], plan)
    found = _labels(model, scan, memory, device, None)
    return found if scan is image else found.read()[0]


def _labels(
    model: Model, image: Scan, memory: Any, device: str | None, on_progress: OnProgress
) -> Scan:
    labels = Plan.of(model).labels or []
    values = np.array(labels, np.result_type(*map(np.min_scalar_type, labels)))
    numbers = class_map(model, image, memory, device, on_progress)
    return numbers.on(image.grid, labels=True).mapped(values.take, dtype=values.dtype)


def class_map(
    model: Model,
    image: Scan,
    memory: Any,
    device: str | None,
    on_progress: OnProgress,
) -> Scan:
    """Class numbers on the image's own voxels, in canonical orientation."""
    plan, (channels, *space) = Plan.of(model), model.graph.inputs[0].shape
    if image.shape[:1] != (channels,) or image.grid.dims != len(space):
        raise ShapeError(
            f"the model takes {channels} channel(s) on {len(space)} axes, but {image.origin} has "
            f"{image.channels} on {image.grid}"
        )
    check_units(image, plan)
    allowed, upright = min(budget(memory), _MOST_BYTES), image.grid.canonical()
    seen = scaled(image, plan).at(plan.spacing).cached(allowed)
    result = blank(upright, 1, np.min_scalar_type(len(plan.labels or ()) - 1), allowed)
    # Our U-Net is local, so any tiles give the same. Another net may need windows like its patches.
    tile = round((_TILE_VALUES / plan.width) ** (1 / len(space))) if plan.width else plan.patch
    for block in model.predict_blocks(seen, tile=tile, raw=True, margin=1, device=device):
        for box, logits in _resampled(
            block.values[0], block.key[2:], seen.grid.shape, upright.shape
        ):
            result.write(box, largest_channel(logits, 0)[None])
        if on_progress is not None:
            on_progress(block.done)
    return result


def opened(model: Model, images: Any, labels: Any = None) -> Scans:
    """With the model's axes and channels, where files leave those open."""
    if isinstance(images, Scans):
        return images
    channels, *space = model.graph.inputs[0].shape
    return load_scans(images, labels, dims=len(space), channels=channels)


def _as_scan(model: Model, image: Any, spacing: Any) -> Scan:
    values = image if on_disk(image) else as_numbers(image, "the image")
    space = len(model.graph.inputs[0].shape) - 1
    if len(values.shape) not in (space, space + 1):
        raise ShapeError(f"the model takes one image of {space} axes, got shape {values.shape}")
    if len(values.shape) == space:
        values = np.asarray(values)[None]
    spacing = Plan.of(model).spacing if spacing is None else spacing
    return ArrayScan(values, Grid.plain(values.shape[1:], spacing), "the image")


def check_alike(scans: Scans, plan: Plan) -> None:
    """Refuses scans that the model would take for what they are not."""
    names = [list(each) for each in (scans.channel_names, plan.channels) if each]
    numbered = any(name.isdecimal() for each in names for name in each)
    if names and names[0] != names[-1] and not numbered:
        raise ArgumentError(
            f"the model takes the channels {names[-1]}, but the files of {scans[0].name} are "
            f"{names[0]}; give the same ones, with the same names"
        )
    _check_spacings([case.image for case in scans], plan)


def _check_spacings(images: Sequence[Scan], plan: Plan) -> None:
    if plan.spacing is None:
        return
    if bare := [image.origin for image in images if not image.grid.has_spacing]:
        log_notice(f"no spacing is given in {abridged(bare, 3)}, so the model's is assumed")
    for image in images:
        ratios = np.divide(image.grid.canonical().spacing, plan.spacing)
        if image.grid.has_spacing and abs(np.log(ratios).mean()) > math.log(_FARTHEST_SPACING):
            raise ArgumentError(
                f"{image.origin} has {image.grid}, but the model works at a spacing of "
                f"{plan.spacing}; one of the two seems to be in a wrong unit"
            )


def _paths(scans: Scans, target: Path) -> list[Path]:
    if not target.is_dir() and suffix_of(target.name) and len(scans) == 1:
        return [target]
    if not target.is_dir() and (
        target.exists() or suffix_of(target.name) or target.suffix in _TABLES
    ):
        raise ArgumentError(f"{target} names a file; name a folder, which gets a map for each scan")
    for parent in {path.parent for case in scans for path in case.paths}:
        if same_file(parent, target):
            raise ArgumentError(
                f"{target} holds the images, which their label maps would replace or be taken for; "
                "name another folder"
            )
    return [target / case.output_name for case in scans]


def _check_outside(target: Path, sources: Sequence[Any]) -> None:
    """A folder, like `**`, is searched to any depth, so the next call would find the maps."""
    tops = (Path(str(as_path(source)).partition("**")[0]) for source in sources)
    for folder in filter(Path.is_dir, tops):
        if any(same_file(parent, folder) for parent in target.resolve().parents):
            raise ArgumentError(
                f"{target} lies in {folder}, where label maps would be taken for images; name "
                "another folder, or the images by a pattern that leaves it out"
            )


def _make_room(scans: Scans, paths: list[Path], overwrite: bool) -> None:
    """All is checked before the first scan is worked on."""
    owners = {source.resolve(): case for case in scans for source in case.paths}
    for case, path in zip(scans, paths, strict=True):
        with file_errors("make the folder", path.parent):
            path.parent.mkdir(parents=True, exist_ok=True)
        # A link may lead to any of the inputs.
        check_replaceable(path, [owners.get(path.resolve(), case).image], overwrite)


def _resampled(
    logits: Buffer, key: Box, source: Shape, target: Shape
) -> Iterator[tuple[Box, Buffer]]:
    """Linearly, at the centres of those voxels of the `target` grid that lie within this block."""
    starts, positions = [], []
    for part, old, new in zip(key, source, target, strict=True):
        centres = ((np.arange(new) + 0.5) * (old / new) - 0.5).clip(0, old - 1)
        (inside,) = np.nonzero((centres >= part.start) & (centres <= part.stop - 1))
        if not len(inside):
            return
        starts.append(int(inside[0]))
        positions.append(centres[inside] - part.start)
    for box in slabs(tuple(map(len, positions)), max(_VALUES_AT_ONCE // len(logits), 1)):
        wanted = [each[part] for each, part in zip(positions, box, strict=True)]
        values = logits[:, *(slice(int(at[0]), math.ceil(at[-1]) + 1) for at in wanted)]
        # The last axis is the slowest to gather along, and so goes while there are few values.
        for axis, at in reversed(list(enumerate(wanted, start=1))):
            if source[axis - 1] != target[axis - 1]:
                values = _interpolated(values, at - int(at[0]), axis)
        yield (
            tuple(slice(n + p.start, n + p.stop) for n, p in zip(starts, box, strict=True)),
            values,
        )


def _interpolated(values: Buffer, positions: Buffer, axis: int) -> Buffer:
    below = positions.astype(np.intp)
    shares = (positions - below).astype(FLOAT32).reshape(-1, *(1,) * (values.ndim - axis - 1))
    first, change = values.take(below, axis), values.take(below + 1, axis, mode="clip")
    change -= first
    change *= shares
    first += change
    return first
