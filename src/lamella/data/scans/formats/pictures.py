"""PNG, JPEG and their like, through Pillow. They are read upright, as a viewer shows them."""

import struct
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

import numpy as np

from lamella.core.atomic import replacing
from lamella.core.dtypes import Buffer
from lamella.core.errors import ArgumentError
from lamella.core.extras import require
from lamella.core.paths import reading, unreadable
from lamella.data.columns import Box
from lamella.data.scans import store
from lamella.data.scans.grid import whole
from lamella.data.scans.scan import Scan
from lamella.data.scans.stored import MARK, FileScan, Stored

NAME = "PNG"
SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".gif", ".webp")

_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "WEBP")
_PNG = b"\x89PNG\r\n\x1a\n"
# Where a PNG file gives its bits per value and whether it has colour and opacity.
_DEPTH, _COLOUR_TYPE = 24, 25
_FILTERS = threading.Lock()
_ORIENTATION = 274
#: For each EXIF orientation: whether to transpose, and then the steps along the rows and columns.
_TURNS = {
    2: (False, 1, -1),
    3: (False, -1, -1),
    4: (False, -1, 1),
    5: (True, 1, 1),
    6: (True, 1, -1),
    7: (True, -1, -1),
    8: (True, -1, 1),
}


def recognises(start: bytes) -> bool:
    bitmap = start[:2] == b"BM" and start[6:10] == bytes(4)
    webp = start[:4] == b"RIFF" and start[8:12] == b"WEBP"
    return bitmap or webp or start.startswith((_PNG, b"\xff\xd8\xff", b"GIF87a", b"GIF89a"))


def read(path: Path, part: str | None, labels: bool) -> Stored:
    opened = store.opener(path)
    with reading(path), opened() as stream:
        start = stream.read(_COLOUR_TYPE + 1)
        image = _open(stream, path)
        if image.format != "MPO" and getattr(image, "is_animated", False):
            raise unreadable(path, "it is an animation; save a stack as TIFF")
        orientation = _orientation(image)
        palette = _palette(image) if image.mode in ("P", "PA") else None
    transposed, down, across = _TURNS.get(orientation or 1, (False, 1, 1))
    deep = start.startswith(_PNG) and start[_DEPTH] == 16
    grey = not start[_COLOUR_TYPE] & 2 if deep else image.mode in ("1", "L", "LA", "P", "PA")
    shape = (*(image.size if transposed else image.size[::-1]), 1 if grey else 3)
    mode, by_pillow = "L" if grey else "RGB", not (deep and start[_COLOUR_TYPE])

    def pieces() -> Iterator[tuple[Box, Buffer]]:
        with opened() as stream:
            if not by_pillow:  # It would keep only 8 of the bits.
                codecs = require("imagecodecs", "images", "reading PNG of 16 bits with colour")
                values = codecs.png_decode(stream.read())
            else:
                image = _open(stream, path)
                as_it_is = deep or image.mode in ("P", "PA", "LA", "RGBA", mode)
                values = np.asarray(image if as_it_is else image.convert(mode))
        values = np.atleast_3d(values)
        if labels and palette is None and values.shape[-1] > shape[-1]:
            values = _on_background(values, path)
        values = values[..., : shape[-1]]
        yield whole(shape), (values.swapaxes(0, 1) if transposed else values)[::down, ::across]

    return Stored(
        NAME,
        path,
        None,
        store.Unpacked(str(path), shape, np.dtype(np.uint16 if deep else np.uint8), pieces),
        "XXC",
        palette=palette,
        is_colour=not grey,
        is_lossy=image.format in ("JPEG", "MPO"),
        header={"dpi": image.info.get("dpi"), "turned": orientation in _TURNS},
    )


def write(path: Path, scan: Scan, like: FileScan | None, colour: bool = False) -> None:
    if path.suffix.lower() != ".png":
        raise ArgumentError(f"cannot write {path}: of pictures, only PNG is written")
    fits = scan.dtype in (np.uint8, np.uint16) and (scan.channels == 1 or colour)
    if not fits or scan.grid.dims != 2:
        raise ArgumentError(
            f"cannot write {path}: PNG holds one flat map of whole numbers from 0 to 65,535, but "
            f"this is {scan.shape} of {scan.dtype}; write a TIFF file"
        )
    values = scan.read()
    image = _pillow("Image").fromarray(np.moveaxis(values, 0, -1) if colour else values[0])
    notes = _pillow("PngImagePlugin").PngInfo()
    notes.add_text("Software", MARK)
    with replacing(path) as stream:
        image.save(stream, "PNG", pnginfo=notes, dpi=like and like.stored.header["dpi"])


def is_marked(path: Path) -> bool:
    with path.open("rb") as stream:
        return bool(_open(stream, path).info.get("Software") == MARK)


def _pillow(module: str) -> Any:
    return require(f"PIL.{module}", "images", "reading and writing PNG or JPEG")


@contextmanager
def _quietly() -> Iterator[None]:
    """Pillow warns of large sizes, and of faults in the EXIF. All threads share the filters."""
    with _FILTERS, warnings.catch_warnings(action="ignore"):
        yield


def _orientation(image: Any) -> Any:
    """Asked for EXIF that it has not met yet, Pillow would unpack the whole image."""
    with _quietly(), suppress(SyntaxError, struct.error):  # Viewers pass over damaged EXIF too.
        return image.getexif().get(_ORIENTATION) if "exif" in image.info else None
    return None


def _open(stream: IO[bytes], path: Path) -> Any:
    images = _pillow("Image")
    try:
        with _quietly():
            return images.open(stream, formats=_FORMATS)
    except images.DecompressionBombError:
        raise unreadable(path, "it is too large to be unpacked at once; save it as TIFF") from None
    except images.UnidentifiedImageError:
        raise unreadable(path, "it is damaged or truncated") from None


def _on_background(values: Buffer, path: Path) -> Buffer:
    """Of a label map with opacity. What is transparent may hide any colour."""
    painted = values[..., -1:] > 0
    shown: Buffer = values[..., :-1] * painted
    if painted.any() and not painted.all() and not shown.any():
        raise unreadable(path, "its labels are black on transparent; save them as white on black")
    return shown


def _palette(image: Any) -> Buffer:
    """As many colours as the file lists."""
    palette = image.palette
    mode = palette.rawmode or palette.mode
    colours = np.frombuffer(bytes(palette.palette), np.uint8).reshape(-1, len(mode))
    return colours[:, [mode.index(colour) for colour in "RGB"]]
