"""Checking that a label map, or another channel, lies on an image's grid."""

import itertools
from collections.abc import Iterator

import numpy as np

from lamella.core.dtypes import Buffer
from lamella.core.errors import ShapeError
from lamella.data.scans.grid import TOLERANCE, Grid
from lamella.data.scans.scan import Scan
from lamella.data.scans.stored import files_of

# Programs round a spacing when they show it, and people type it in again.
_SPACING_TOLERANCE = 0.01


def aligned(scan: Scan, image: Scan) -> Scan:
    """On the image's grid. It may be stored in another order, but is never resampled."""
    own, wanted = scan.grid, image.grid
    if own.unit is None and wanted.unit is not None and own.oriented:
        own = own.placed(own.affine * wanted.unit)  # Most programs copy only the affine.
    if own.oriented and wanted.oriented:
        for turned in _turns(own) if own.dims == wanted.dims else ():
            if turned.coincides(wanted):
                return scan.placed(own).on(turned).placed(wanted)
        raise _another_grid(scan, image, _difference(own, wanted))
    if _is_bare_array(scan) and wanted.oriented:
        # nibabel gives (x, y, z), and SimpleITK (z, y, x).
        if own.shape == own.shape[::-1] == wanted.shape:
            reason = "the array may have its axes in either order; save it as NIfTI"
            raise _another_grid(scan, image, reason)
        if own.shape[::-1] == wanted.shape:
            return scan.on(own.turned(range(own.dims)[::-1], ())).placed(wanted)
    if own.shape != wanted.shape:
        raise _another_grid(scan, image, _other_size(scan, image))
    if own.has_spacing and wanted.has_spacing and not _have_one_spacing(own, wanted):
        raise _another_grid(scan, image, "the spacings differ")
    if (apart := _voxels_apart(scan, image)) > TOLERANCE:
        raise _another_grid(scan, image, f"their origins are {apart:.3g} voxels apart")
    return scan.placed(wanted)


def _turns(grid: Grid) -> Iterator[Grid]:
    axes = range(grid.dims)
    flips = [flipped for n in range(grid.dims + 1) for flipped in itertools.combinations(axes, n)]
    return (
        grid.turned(order, flipped) for order in itertools.permutations(axes) for flipped in flips
    )


def _is_bare_array(scan: Scan) -> bool:
    return any("X" not in f.stored.kinds and f.stored.format != "TIFF" for f in files_of(scan))


def _have_one_spacing(own: Grid, wanted: Grid) -> bool:
    units = {1.0, (own.unit or wanted.unit or 1) if None in (own.unit, wanted.unit) else 1.0}
    ratios = np.divide(own.spacing, wanted.spacing) ** (1 if own.unit else -1)
    unset = own.unit is None and set(own.spacing) == {1}
    return unset or any(np.allclose(ratios, unit, _SPACING_TOLERANCE, 0) for unit in units)


def _voxels_apart(scan: Scan, image: Scan) -> float:
    """0 unless both say where they lie."""
    own, wanted = (next(files_of(each)).stored.position or () for each in (scan, image))
    return max((abs(a - b) for a, b in zip(own[::-1], wanted[::-1], strict=False)), default=0)


def _other_size(scan: Scan, image: Scan) -> str:
    turned = any(f.stored.format == "PNG" and f.stored.header["turned"] for f in files_of(image))
    if turned and scan.grid.shape[::-1] == image.grid.shape:
        return "the image is turned by its EXIF tag, but the other is not; turn that too"
    return "the sizes differ"


def _difference(own: Grid, wanted: Grid) -> str:
    unset = np.allclose(own.affine[:, -1], 0) and np.allclose(own.spacing, own.unit or 1)
    if unset and sorted(own.shape) == sorted(wanted.shape):
        return "it seems to have been saved without the image's affine; copy that to it"
    own, wanted = own.canonical(), wanted.canonical()
    if own.shape != wanted.shape:
        return "the sizes differ"
    if not np.allclose(own.spacing, wanted.spacing, 1e-4, 0):
        return "the spacings differ"
    if not np.allclose(_directions(own), _directions(wanted), 0, 1e-4):
        return "their axes point in other directions"
    apart = np.linalg.norm(own.affine[:, -1] - wanted.affine[:, -1])
    return f"their origins are {apart:.3g} mm apart"


def _directions(grid: Grid) -> Buffer:
    directions: Buffer = grid.affine[:, :-1] / grid.spacing
    return directions


def _another_grid(scan: Scan, image: Scan, reason: str) -> ShapeError:
    return ShapeError(
        f"{scan.origin} ({scan.grid}) is not on the grid of {image.origin} ({image.grid}): {reason}"
    )
