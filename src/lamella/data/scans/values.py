"""What the stored values of images and of label maps mean: scales, palettes and colours."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from lamella.core.dtypes import Buffer
from lamella.core.paths import unreadable
from lamella.data.scans.scan import Scan
from lamella.data.scans.stored import FileScan

#: The label of a colour is this plus 0xRRGGBB. That of a grey is its level.
FIRST_COLOUR = 2**24
_MOST_COLOURS = 256
# The levels that JPEG's ripples leave to black and to white, and the shade between them.
_NEARLY_BLACK, _NEARLY_WHITE, _PATCH = 48, 207, 4


def as_image(scan: FileScan) -> Scan:
    stored = scan.stored
    if stored.scaling is not None:
        return scan.mapped(partial(_scaled, *stored.scaling), dtype=np.float32)
    if stored.palette is not None:
        colours = _every_colour(stored.palette).T[: 1 if _is_grey(stored.palette) else 3]
        return scan.mapped(lambda indices: colours[:, indices[0]], len(colours))
    if stored.is_colour and scan.channels == 4:
        return scan.mapped(lambda values: values[:3], 3)
    return scan


def is_picture(scan: FileScan) -> bool:
    """Whether it is a flat image in grey or in colour."""
    shown = scan.stored.is_colour or scan.channels == 1
    return shown and scan.stored.format in ("PNG", "TIFF") and scan.grid.dims == 2


def with_channels(picture: Scan, channels: int) -> Scan:
    """Grey as colour, or colour as grey by the weights of ITU-R 601. Anything else stays."""
    if (picture.channels, channels) == (1, 3):
        return picture.mapped(np.asarray, 3)
    if (picture.channels, channels) == (3, 1):
        return picture.mapped(_grey, 1)
    return picture


def as_label_maps(scans: Sequence[FileScan]) -> list[Scan]:
    """They are taken together, as a value must mean the same in all."""
    coloured = [scan for scan in scans if _has_colours(scan)]
    if coloured and not coloured[0].stored.is_lossy and _is_photograph(coloured[0]):
        return list(map(as_image, scans))
    palettes = [scan.stored.palette for scan in scans if scan.stored.palette is not None]
    by_colour = bool(coloured) or all(map(_is_grey, palettes)) or not _agree(palettes)
    return [_as_label_map(scan, by_colour) for scan in scans]


def narrowed(scan: Scan) -> tuple[Scan, int, int]:
    """Whole numbers in a type that most programs read, and bounds on them."""
    if scan.dtype.kind == "b":
        return scan.mapped(np.asarray, dtype=np.uint8), 0, 1
    if scan.dtype in (np.uint8, np.uint16):
        return scan, 0, np.iinfo(scan.dtype).max
    scan = scan.cached()
    ends = [(int(values.min()), int(values.max())) for _, values in scan.blocks()]
    lowest, highest = min(low for low, _ in ends), max(high for _, high in ends)
    for dtype in (np.uint8, np.uint16, np.int16, np.int32):
        if np.iinfo(dtype).min <= lowest and highest <= np.iinfo(dtype).max:
            return scan.mapped(np.asarray, dtype=dtype), lowest, highest
    return scan, lowest, highest


def are_colours(scan: Scan, lowest: int, highest: int) -> bool:
    if scan.channels > 1 or lowest < 0 or not FIRST_COLOUR <= highest < 2 * FIRST_COLOUR:
        return False
    return not any(((block > 255) & (block < FIRST_COLOUR)).any() for _, block in scan.blocks())


def as_colours(labels: Scan) -> Scan:
    def colours(values: Buffer) -> Buffer:
        parts = np.concatenate([values >> shift & 255 for shift in (16, 8, 0)])
        return np.where(values < FIRST_COLOUR, values, parts)

    return labels.mapped(colours, 3, np.uint8)


def _as_label_map(scan: FileScan, by_colour: bool) -> Scan:
    stored = scan.stored
    if stored.scaling is not None:
        return scan.mapped(partial(_snapped, *stored.scaling), dtype=np.float32)
    if stored.is_lossy:
        return scan.mapped(partial(_black_or_white, scan.origin), 1).cached()
    if stored.palette is not None and by_colour:
        return scan.mapped(_labels_of(_every_colour(stored.palette).T)[0].take, dtype=np.int32)
    return scan.mapped(_labels_of, 1, np.int32) if _has_colours(scan) else scan


def _has_colours(scan: FileScan) -> bool:
    return scan.stored.is_colour and scan.dtype == np.uint8 and scan.channels in (3, 4)


def _is_photograph(scan: FileScan) -> bool:
    _, colours = next(scan.blocks())
    return len(np.unique(_labels_of(colours))) > _MOST_COLOURS


def _grey(colours: Buffer) -> Buffer:
    level: Buffer = 0.299 * colours[0] + 0.587 * colours[1] + 0.114 * colours[2]
    return level if colours.dtype.kind == "f" else np.rint(level)


def _scaled(slope: float, offset: float, values: Buffer) -> Buffer:
    return values * np.float64(slope) + offset


def _snapped(slope: float, offset: float, values: Buffer) -> Buffer:
    """Programs that scale floats to fit an integer type turn a label 1 into 1.004."""
    scaled = _scaled(slope, offset, values)
    if values.dtype.kind == "f" or abs(slope) >= 0.5:
        return scaled
    nearest = np.rint(scaled)
    return np.where(np.abs(scaled - nearest) <= abs(slope) * 0.51, nearest, scaled)


def _labels_of(colours: Buffer) -> Buffer:
    red, green, blue = colours[:3].astype(np.int32)
    grey = (red == green) & (green == blue)
    labels: Buffer = np.where(grey, red, FIRST_COLOUR | red << 16 | green << 8 | blue)
    return labels[None]


def _black_or_white(origin: str, values: Buffer) -> Buffer:
    """JPEG blurs the edges of a mask, which does no harm if it has only these two."""
    level = values.mean(axis=0, keepdims=True)
    between = (level > _NEARLY_BLACK) & (level < _NEARLY_WHITE)
    for axis in (-2, -1):  # What remains is a shade that fills an area, and so is no edge.
        width = min(_PATCH, between.shape[axis])
        between = np.lib.stride_tricks.sliding_window_view(between, width, axis).all(axis=-1)
    if between.any() or 0 < level.max() <= _NEARLY_BLACK:
        raise unreadable(
            origin,
            "JPEG changes values, so it can hold a label map only in black and white; save the "
            "original labels as PNG",
        )
    return np.where(level > 127.5, np.uint8(255), np.uint8(0))


def _every_colour(palette: Buffer) -> Buffer:
    return np.pad(palette[:256], ((0, max(256 - len(palette), 0)), (0, 0)))


def _is_grey(palette: Buffer) -> bool:
    return bool((palette == palette[:, :1]).all())


def _agree(palettes: Sequence[Buffer]) -> bool:
    """Whether an index has one colour in all. Programs that shrink files renumber the colours."""
    full = [_every_colour(palette) for palette in palettes]
    used = [1 + np.flatnonzero(own.any(axis=1)).max(initial=0) for own in full]  # The rest pads.
    longest = full[np.argmax(used)]
    return all((own[:n] == longest[:n]).all() for own, n in zip(full, used, strict=True))
