"""The slices of a scan that a report shows, and their pictures."""

import base64
import io
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lamella.core.dtypes import FLOAT32, Buffer
from lamella.data.scans import Scan
from lamella.train.report.plots import load_matplotlib

#: Those of the classes from 1 on, which stand out on grey.
COLOURS = ("#56b4e9", "#ff7f0e", "#2fd07a", "#f0e442", "#ee77c2", "#a98bf5", "#20d5d5")

#: That of the voxels whose prediction is wrong.
WRONG = "#ff2020"

_LONGEST_SIDE, _SHOWN_SIDE = 512, 270
_TINT = 0.3


class Slice(NamedTuple):
    #: Where it lies, in words.
    place: str
    #: Each is (rows, columns), as it is shown. The image runs from 0 to 255.
    image: Buffer
    true: Buffer
    predicted: Buffer
    #: The height of a pixel over its width.
    aspect: float


def telling_slices(image: Scan, true: Scan, predicted: Scan, counts: Buffer) -> list[Slice]:
    """Those with the most of the smallest structure and with the most wrong voxels."""
    grid = predicted.grid
    scans = (image.on(grid, labels=True), true, predicted)
    if grid.dims == 2:
        return [_cut(scans, None, 0, "")]
    # Thick slices are shown as they were taken, and others from the feet.
    axis = int(np.argmax(np.multiply(grid.spacing, (1.5, 1, 1))))
    smallest = 1 + np.where(counts[1, 1:], counts[1, 1:], np.inf).argmin()
    sums, others = np.zeros((2, grid.shape[axis])), tuple(n for n in range(3) if n != axis)
    for box, (actual,) in true.blocks():
        wrong = (actual != predicted.values(box)[0]) & (actual >= 0)
        sums[:, box[axis]] += [(actual == smallest).sum(others), wrong.sum(others)]
    reasons = ("Most of the smallest structure", "Most wrong voxels")
    chosen = {
        int(each.argmax()): why for each, why in zip(sums, reasons, strict=True) if each.any()
    }
    chosen = chosen or {grid.shape[axis] // 2: "The middle"}
    return [_cut(scans, axis, at, why) for at, why in chosen.items()]


def _cut(scans: tuple[Scan, ...], axis: int | None, at: int, place: str) -> Slice:
    grid = scans[-1].grid
    shown = [n for n in range(grid.dims) if n != axis]
    step = math.ceil(max(grid.shape[n] for n in shown) / _LONGEST_SIDE)
    key = [at if n == axis else slice(None, None, step) for n in range(grid.dims)]
    image, true, predicted = (scan[0, *key][:: -1 if grid.oriented else 1] for scan in scans)
    finite = image[np.isfinite(image)]
    low, high = np.quantile(finite, [0.005, 0.995]) if finite.size else (0, 1)
    grey = np.nan_to_num((image.astype(FLOAT32) - low) / ((high - low) or 1)).clip(0, 1)
    aspect = grid.spacing[shown[0]] / grid.spacing[shown[1]]
    return Slice(place, (255 * grey).astype(np.uint8), true.copy(), predicted.copy(), aspect)


def colour_of(number: int) -> str:
    return COLOURS[(number - 1) % len(COLOURS)]


def picture(cut: Slice, classes: Buffer | None = None, colours: Sequence[str] = COLOURS) -> str:
    """As a data address: the image, on which the classes from 1 on are tinted and outlined."""
    rows, columns = cut.image.shape
    zoom = max(_SHOWN_SIDE / max(columns, rows * cut.aspect), 1)
    sizes = (max(round(rows * zoom * cut.aspect), 1), round(columns * zoom))
    enlarged = np.ix_(
        *(np.arange(n) * old // n for n, old in zip(sizes, (rows, columns), strict=True))
    )
    pixels = cut.image[enlarged][..., None].repeat(3, -1).astype(FLOAT32)
    if classes is not None:
        numbers = classes[enlarged].astype(int)
        around = np.pad(numbers, 1, mode="edge")
        sides = np.array([around[:-2, 1:-1], around[2:, 1:-1], around[1:-1, :-2], around[1:-1, 2:]])
        shares = np.where((sides != numbers).any(axis=0), 1, _TINT) * (numbers > 0)
        table = np.array([list(bytes.fromhex(colour[1:])) for colour in colours])
        pixels += shares[..., None] * (table[(numbers - 1) % len(table)] - pixels)
    stream, unsigned = io.BytesIO(), {"Software": None}
    load_matplotlib("image").imsave(
        stream, pixels.astype(np.uint8), format="png", metadata=unsigned
    )
    return f"data:image/png;base64,{base64.b64encode(stream.getvalue()).decode()}"
