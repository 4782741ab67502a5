"""NIfTI-1 and NIfTI-2. nibabel reads and writes the headers."""

import gzip
import io
import math
from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import numpy as np

from lamella.core.atomic import replacing
from lamella.core.dtypes import Buffer, DType, Shape
from lamella.core.extras import require
from lamella.core.paths import unreadable
from lamella.data.columns import Box
from lamella.data.scans import store
from lamella.data.scans.scan import Scan
from lamella.data.scans.stored import MARK, FileScan, Stored, in_file_order
from lamella.data.table import unzipped

NAME = "NIfTI"
SUFFIXES = (".nii", ".nii.gz", ".hdr")

_UNITS = {1: 1e3, 2: 1.0, 3: 1e-3}
_LONGEST_AXIS_OF_VERSION_1 = 2**15 - 1
# It describes the values, and AFNI trusts it over the header.
_AFNI_EXTENSION = 4
# NIfTI's axes, of the array and of space, are (x, y, z).
_REVERSED = [2, 1, 0, 3]


def recognises(start: bytes) -> bool:
    return start[344:348] in (b"n+1\0", b"ni1\0") or start[4:8] in (b"n+2\0", b"ni2\0")


def read(path: Path, part: str | None, labels: bool) -> Stored:
    header = _header(path)
    extents = [*map(int, header.get_data_shape()), 1, 1]
    if min(extents) < 1:
        raise unreadable(path, f"it is damaged: its header gives the shape {tuple(extents[:-2])}")
    shape, dtype = (math.prod(extents[3:]), *extents[2::-1]), header.get_data_dtype()
    affine, unit = _affine(header, path), _UNITS.get(int(header["xyzt_units"]) & 7)
    kinds, scaling = "CXXX", None
    if colours := len(dtype.names or ()):
        shape, dtype, kinds = (*shape, colours), np.dtype(np.uint8), "CXXXC"
    elif math.isfinite(slope := float(header["scl_slope"])) and slope:
        offset = float(np.nan_to_num(header["scl_inter"], posinf=0, neginf=0))
        scaling = None if (slope, offset) == (1, 0) else (slope, offset)
    return Stored(
        NAME,
        path,
        None,
        _array(path, header, shape, dtype),
        kinds,
        steps=[float(step) * (unit or 1) for step in header["pixdim"][3:0:-1]],
        unit=unit,
        affine=None if affine is None else affine[_REVERSED][:3, _REVERSED] * (unit or 1),
        scaling=scaling,
        is_colour=colours > 0 and shape[0] == 1,
        header=header,
    )


def write(path: Path, scan: Scan, like: FileScan | None) -> None:
    header = _new_header(scan) if like is None else _header_like(like)
    shape = scan.grid.shape[::-1] if like is None else like.stored.header.get_data_shape()[:3]
    if scan.channels > 1:
        shape = (*shape, 1, 1)[:3] + (scan.channels,)  # noqa: RUF005
    steps = header["pixdim"][:4].copy()
    header.set_data_shape(shape)
    header["pixdim"] = [*steps, 1, 1, 1, 1]
    header.set_data_dtype(scan.dtype)
    header.set_slope_inter(1, 0)
    header.set_intent("none", name=MARK)
    for field in ("cal_min", "cal_max", "vox_offset", "toffset"):
        header[field] = 0
    header.write_to(start := io.BytesIO())
    packed = path.name.lower().endswith(".gz")
    with (
        replacing(path) as file,
        gzip.GzipFile("", "wb", 1, file, mtime=0) if packed else nullcontext(file) as stream,
    ):
        stream.write(start.getvalue().ljust(header.get_data_offset(), b"\0"))
        for values in in_file_order(scan):
            stream.write(values.astype(header.get_data_dtype(), copy=False).data)


def is_marked(path: Path) -> bool:
    return bool(_header(path)["intent_name"] == MARK.encode())


def _nibabel() -> Any:
    return require("nibabel", "images", "reading and writing NIfTI")


def _header(path: Path) -> Any:
    nibabel = _nibabel()
    with unzipped(path) as stream:
        second = stream.read(8)[4:] in (b"n+2\0", b"ni2\0")
        stream.seek(0)
        kind = nibabel.Nifti2Header if second else nibabel.Nifti1Header
        # Its checks print, and refuse faults in fields that are not used here.
        header = kind.from_fileobj(stream, check=False)
        if int(header["datatype"]) not in nibabel.nifti1.data_type_codes.value_set():
            raise unreadable(path, f"it is damaged: there is no data type {header['datatype']}")
        if not 2 <= header["dim"][0] <= 7:
            raise unreadable(path, f"its number of axes is {header['dim'][0]}, so it is no image")
        header.get_data_shape(), header.get_data_offset()  # Each may find damage.
    header["pixdim"][0] = -1 if header["pixdim"][0] < 0 else 1
    header["pixdim"][1:4] = [
        abs(step) if 0 < abs(step) < math.inf else 1 for step in header["pixdim"][1:4]
    ]
    return header


def _affine(header: Any, path: Path) -> Buffer | None:
    """The sform, or else the qform, as the standard says. None if the header has neither."""
    forms = [form for form in ("sform", "qform") if header[f"{form}_code"] > 0]
    for form in forms:
        try:
            affine: Buffer = getattr(header, f"get_{form}")().astype(float)
        except ValueError:  # The quaternion is no rotation.
            continue
        if np.isfinite(affine).all() and np.linalg.matrix_rank(affine[:3, :3]) == 3:
            return affine
    if forms:
        raise unreadable(path, f"its {' and '.join(forms)} cannot place voxels in space")
    return None


def _array(path: Path, header: Any, shape: Shape, dtype: DType) -> Any:
    offset = header.get_data_offset()
    if header["magic"].item().startswith(b"ni"):
        names = [path.with_suffix(suffix) for suffix in (".img", ".img.gz", ".IMG")]
        path = next((name for name in names if name.exists()), names[0])
    else:
        offset = max(offset, header.single_vox_offset)
    with unzipped(path) as stream:
        if not isinstance(stream, gzip.GzipFile):
            return store.in_file(path, offset, shape, dtype)
    opened = store.opener(path)

    def pieces() -> Iterator[tuple[Box, Buffer]]:
        with opened() as file, gzip.GzipFile(fileobj=file) as stream:
            stream.seek(offset)
            yield from store.streamed(stream, shape, dtype, str(path))

    return store.Unpacked(str(path), shape, dtype, pieces)


def _header_like(like: FileScan) -> Any:
    header = like.stored.header.copy()
    header["magic"] = header.single_magic
    header.extensions[:] = [e for e in header.extensions if e.get_code() != _AFNI_EXTENSION]
    return header


def _new_header(scan: Scan) -> Any:
    grid, nibabel = scan.grid, _nibabel()
    long = max(scan.shape) > _LONGEST_AXIS_OF_VERSION_1
    header = nibabel.Nifti2Header() if long else nibabel.Nifti1Header()
    columns = grid.affine[::-1, -2::-1].T.tolist()
    if grid.dims == 2:
        normal = np.cross(*columns)
        columns.append(normal / np.linalg.norm(normal))
    affine = np.eye(4)
    affine[:3] = np.transpose([*columns, grid.affine[::-1, -1]])
    header.set_qform(affine, int(grid.oriented))
    header.set_sform(affine, int(grid.oriented))
    header.set_xyzt_units("mm" if grid.unit else "unknown")
    return header
