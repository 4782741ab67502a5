"""TIFF images and stacks, with ImageJ's and OME's descriptions. tifffile does the reading."""

import logging
import threading
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any
from xml.etree import ElementTree

import numpy as np

from lamella.core.atomic import replacing
from lamella.core.errors import ArgumentError
from lamella.core.extras import require
from lamella.core.paths import reading, unreadable
from lamella.data.scans import store
from lamella.data.scans.formats.tiff_pages import JPEG, Pages
from lamella.data.scans.grid import slabs
from lamella.data.scans.scan import Scan
from lamella.data.scans.stored import MARK, FileScan, Stored, spooled
from lamella.data.scans.units import millimetres

NAME = "TIFF"
SUFFIXES = (".tif", ".tiff", ".ome.tif", ".ome.tiff", ".btf")

_KINDS = {"X": "X", "Y": "X", "Z": "z", "C": "c", "S": "C"}
_CENTIMETRE, _RGB, _YCBCR = 3, 2, 6
# The orientation, and GeoTIFF's place on the Earth.
_GEOMETRY_TAGS = (274, 33550, 33922, 34264, 34735, 34736, 34737)
_IMAGEJ_GEOMETRY = ("spacing", "unit", "yunit", "zunit", "xorigin", "yorigin", "zorigin")
_IMAGEJ_TYPES = ("uint8", "uint16", "float32")
_STRIP_BYTES, _LARGEST_CLASSIC = 2**18, 2**32 - 2**28


def recognises(start: bytes) -> bool:
    return start[:4] in (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")


def read(path: Path, part: str | None, labels: bool) -> Stored:
    opened = store.opener(path)
    with reading(path), opened() as stream, _tiff(stream, path) as tiff:
        several = _series(tiff, path, part)
        series, page = several[0], several[0].keyframe
        shape, axes = tuple(series.shape), series.axes
        if len(several) > 1:
            shape, axes = (len(several), *shape), "I" + axes
        # tifffile takes any array's short axes for colours, and notes the shape that it had.
        any_array = series.kind == "shaped" and "axes" not in tiff.shaped_metadata[0]
        kinds = "".join("?" if any_array else _KINDS.get(axis, "?") for axis in axes)
        header = _header(tiff, page)
        steps, unit = _spacing(header)
        colour = page.photometric in (_RGB, _YCBCR) and page.samplesperpixel in (3, 4)
        if len(several) == 1 and series.dataoffset is not None:
            dtype = series.dtype.newbyteorder(tiff.byteorder)
            array: Any = store.in_file(path, series.dataoffset, shape, dtype)
        else:
            _check_codec(page, path)
            array = Pages(opened, _pages(several, path), shape)
        return Stored(
            NAME,
            path,
            part,
            array,
            kinds,
            steps,
            unit=unit,
            position=_position(page),
            chunks=getattr(array, "chunks", None),
            is_colour=colour and not (any_array and (page.extrasamples or page.planarconfig != 1)),
            is_lossy=page.compression in JPEG,
            header=header,
        )


def write(path: Path, scan: Scan, like: FileScan | None, colour: bool = False) -> None:
    header = like.stored.header if like is not None else _new_header(scan)
    *depth, rows, columns = scan.grid.shape
    layers = 1 if colour else scan.channels
    shape = (*depth, *[layers] * (layers > 1), rows, columns, *[3] * colour)
    axes = "Z" * len(depth) + "C" * (layers > 1) + "YX" + "S" * colour
    large = scan.nbytes > _LARGEST_CLASSIC
    if header["imagej"] is not None and (large or scan.dtype.name not in _IMAGEJ_TYPES):
        header = _new_header(scan)
    ome = header["ome"] is not None or ".ome." in path.name.lower()
    imagej = header["imagej"] is not None and not ome
    described = (header["ome"] or _ome_sizes(scan)) if ome else header["imagej"] or {}
    height = min(max(_STRIP_BYTES // (columns * scan.dtype.itemsize), 1), rows)

    array = spooled(scan)

    def strips() -> Iterator[bytes]:
        for plane in slabs(tuple(depth), 1):
            for layer in range(layers):
                channels = slice(layer, layer + scan.channels // layers)
                for strip in slabs((rows, columns), height * columns):
                    values = np.moveaxis(array[channels, *plane, *strip], 0, -1)
                    yield zlib.compress(values.tobytes(), 1)

    with (
        replacing(path) as stream,
        _tifffile().TiffWriter(stream, bigtiff=large, imagej=imagej, ome=ome) as writer,
    ):
        writer.write(
            strips(),
            shape=shape,
            dtype=scan.dtype,
            photometric="rgb" if colour else "minisblack",
            compression="zlib",
            rowsperstrip=height,
            software=MARK,
            metadata={"axes": axes, **described},
            **header["options"],
        )


def is_marked(path: Path) -> bool:
    with path.open("rb") as stream, _tiff(stream, path) as tiff:
        return bool(tiff.pages.first.software == MARK)


def _tifffile() -> Any:
    return require("tifffile", "images", "reading and writing TIFF")


@contextmanager
def _tiff(stream: IO[bytes], path: Path) -> Iterator[Any]:
    """tifffile only logs that pages are lost, and goes on with the others."""
    faults, thread = [], threading.get_ident()

    def note(record: logging.LogRecord) -> bool:
        if record.thread == thread and record.levelno >= logging.ERROR:
            faults.append(record.getMessage())
        return record.thread != thread

    tifffile = _tifffile()
    tifffile.logger().addFilter(note)
    try:
        with tifffile.TiffFile(stream, _multifile=False) as tiff:
            yield tiff
    finally:
        tifffile.logger().removeFilter(note)
    if serious := [fault for fault in faults if "TiffTag" not in fault]:
        raise unreadable(path, f"it is damaged or truncated ({serious[0]})")


def _series(tiff: Any, path: Path, part: str | None) -> list[Any]:
    """One, or the many that a stack becomes when it is written page by page."""
    every = tiff.series
    if not every:
        raise unreadable(path, "it is damaged or truncated: it holds no image")
    if part is not None and part.isdecimal() and int(part) < len(every):
        return [every[int(part)]]
    first, *rest = [s for s in every if s is every[0] or not s.keyframe.is_reduced]
    alike = all((s.shape, s.dtype, len(s)) == (first.shape, first.dtype, 1) for s in rest)
    if part is None and (not rest or (alike and not tiff.is_ome)):
        return [first, *rest]
    raise ArgumentError(
        f"{path} holds {len(every)} separate images or stacks; name one by its number from 0, "
        f"as in {path.name}:0"
    )


def _pages(several: list[Any], path: Path) -> list[Any]:
    pages = [page for series in several for page in series]
    if any(page is None for page in pages):
        raise unreadable(path, "some of its planes are missing, or lie in other files")
    if sum(series.size for series in several) != len(pages) * several[0].keyframe.size:
        raise unreadable(path, "it is damaged or truncated: it has fewer pages than it says")
    return pages


def _position(page: Any) -> list[float] | None:
    """GeoTIFF's, in pixels."""
    scale, tie = page.tags.valueof(33550), page.tags.valueof(33922)
    if not (scale and tie and all(scale[:2])):
        return None
    return [-tie[4] / scale[1] - tie[1], tie[3] / scale[0] - tie[0]]


def _check_codec(page: Any, path: Path) -> None:
    if page.compression not in _tifffile().TIFF.DECOMPRESSORS:
        name = getattr(page.compression, "name", page.compression)
        require("imagecodecs", "images", f"reading TIFF that is compressed with {name}")
        raise unreadable(path, f"its compression ({name}) is not supported")


def _header(tiff: Any, page: Any) -> dict[str, Any]:
    """What describes space: ImageJ's and OME's entries, if any, and options for the writer."""
    tags = [page.tags[code] for code in _GEOMETRY_TAGS if code in page.tags]
    options: dict[str, Any] = {
        "extratags": [(t.code, t.dtype, t.count, t.value, True) for t in tags]
    }
    resolution = [page.tags.valueof(f"{axis}Resolution") for axis in "XY"]
    if all(isinstance(ratio, tuple) and len(ratio) == 2 and all(ratio) for ratio in resolution):
        unit = page.resolutionunit if page.resolutionunit in range(1, 6) else 1
        options |= {"resolution": resolution, "resolutionunit": unit}
    imagej = ome = None
    if tiff.is_ome:
        pixels = ElementTree.fromstring(tiff.ome_metadata).find(".//{*}Pixels")
        entries = {} if pixels is None else pixels.attrib
        ome = {key: value for key, value in entries.items() if key.startswith("PhysicalSize")}
    elif tiff.is_imagej:
        imagej = {k: _escaped(v) for k, v in tiff.imagej_metadata.items() if k in _IMAGEJ_GEOMETRY}
    return {"options": options, "imagej": imagej, "ome": ome}


def _escaped(value: Any) -> Any:
    """As ImageJ itself writes the µ of a unit, since TIFF's text is ASCII."""
    if not isinstance(value, str):
        return value
    return "".join(c if c.isascii() else f"\\u{ord(c):04X}" for c in value)


def _spacing(header: dict[str, Any]) -> tuple[list[float | None] | None, float | None]:
    """Along z, y and x, and the unit. A resolution in dots per inch is only meant for printing."""
    ome, imagej, options = header["ome"] or {}, header["imagej"] or {}, header["options"]
    x, y = (
        pixels and length / pixels for pixels, length in options.get("resolution", [(0, 1)] * 2)
    )
    if ome:
        sizes = [float(ome.get(f"PhysicalSize{axis}", 0)) for axis in "ZYX"]
        units = [millimetres(ome.get(f"PhysicalSize{axis}Unit", "um")) for axis in "ZYX"]
    elif "spacing" in imagej or not str(imagej.get("unit", "pixel")).startswith(("pixel", "inch")):
        sizes = [float(imagej.get("spacing", 1)), y or 1, x or 1]
        units = [millimetres(imagej.get(f"{axis}unit", imagej.get("unit"))) for axis in "zyx"]
    elif options.get("resolutionunit") == _CENTIMETRE:
        sizes, units = [0, y, x], [10.0] * 3
    else:
        return None, None
    return [size * (unit or 1) for size, unit in zip(sizes, units, strict=True)], units[-1]


def _new_header(scan: Scan) -> dict[str, Any]:
    return {"options": {}, "imagej": None, "ome": _ome_sizes(scan) or None}


def _ome_sizes(scan: Scan) -> dict[str, Any]:
    sizes: dict[str, Any] = {}
    for axis, step in zip("XYZ" * scan.grid.has_spacing, scan.grid.spacing[::-1], strict=False):
        unit = "mm" if scan.grid.unit else "pixel"
        sizes |= {f"PhysicalSize{axis}": step, f"PhysicalSize{axis}Unit": unit}
    return sizes
