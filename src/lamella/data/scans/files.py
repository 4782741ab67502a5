"""Reading a file of any format, which is told by its content, and writing one."""

import stat
from pathlib import Path
from typing import Any

import numpy as np

from lamella.core import checks
from lamella.core.atomic import check_writable
from lamella.core.errors import ArgumentError, ArgumentTypeError, FileError, ShapeError
from lamella.core.overwriting import check_not_read, has_content
from lamella.core.paths import PathLike, as_path, file_errors, reading, unreadable
from lamella.data.readers.hdf5 import recognises as is_hdf5
from lamella.data.scans import values
from lamella.data.scans.formats import hdf5, nifti, npy, pictures, tiff, zarr
from lamella.data.scans.scan import Scan
from lamella.data.scans.stored import Stored, files_of
from lamella.data.table import unzipped

_FORMATS: tuple[Any, ...] = (nifti, tiff, pictures, npy, hdf5, zarr)
_BY_SUFFIX = {suffix: module for module in _FORMATS for suffix in module.SUFFIXES}
#: Files of these may hold an image and its labels together.
WITH_PARTS = (*hdf5.SUFFIXES, *zarr.SUFFIXES, ".npz")
#: Files of these may as well hold a row for each of many samples.
OF_ARRAYS = (*hdf5.SUFFIXES, *npy.SUFFIXES)
#: Sound scans of kinds that are not read, and what to do with them.
OTHER_FORMATS = {
    ".dcm": "DICOM; convert the series to NIfTI, as with dcm2niix",
    **dict.fromkeys((".nrrd", ".nhdr"), "NRRD; save it as NIfTI"),
    **dict.fromkeys((".mha", ".mhd"), "MetaImage; save it as NIfTI"),
    **dict.fromkeys((".mgz", ".mgh"), "FreeSurfer's format; save it as NIfTI"),
    **dict.fromkeys((".czi", ".lif", ".nd2", ".mrc"), "a microscope's format; save it as OME-TIFF"),
    **dict.fromkeys((".heic", ".avif", ".jp2", ".pgm", ".ppm"), "not read; save it as PNG"),
}
_WRITTEN_AS = dict.fromkeys(pictures.SUFFIXES, ".png") | {".hdr": ".nii", ".npz": ".npy"}
_START_BYTES = 544


def suffix_of(name: str) -> str:
    """As it is spelled in the name, if it is that of a format which is read. Otherwise ""."""
    for start in (name.rfind(".", 0, max(name.rfind("."), 0)), name.rfind(".")):
        if start > 0 and name[start:].lower() in _BY_SUFFIX:
            return name[start:]
    return ""


def result_suffix(stored: Stored) -> str:
    """That of a label map for this file: its own, unless that format would lose something."""
    module = next(module for module in _FORMATS if stored.format == module.NAME)
    suffix: str = suffix_of(stored.path.name) or module.SUFFIXES[0]
    written = _WRITTEN_AS.get(suffix.lower(), suffix.lower())
    return suffix if written == suffix.lower() else written


def read(path: Path, part: str | None, labels: bool) -> Stored:
    """Only its header. Of several arrays, `labels` chooses the label map and not the image."""
    module = _format_of(path)
    if part is not None and module in (nifti, pictures):
        raise ArgumentError(f"{path} holds one image, so it has no part {part!r}")
    stored: Stored = module.read(path, part, labels)
    return stored


def write_scan(
    path: PathLike, scan: Scan, like: Scan | None = None, *, overwrite: bool = False
) -> None:
    """Writes a label map or other values on the grid of `like`, with its header.

    The suffix chooses the format. Without `overwrite`, it only replaces a file that it has written.
    """
    path = as_path(path)
    for given in (scan, scan if like is None else like):
        if not isinstance(given, Scan):
            raise ArgumentTypeError(f"expected a scan, got {type(given).__name__}; use ArrayScan")
    if like is not None:
        if scan.grid.shape != like.grid.shape or (
            scan.grid.oriented and not scan.grid.coincides(like.grid)
        ):
            raise ShapeError(
                f"cannot write {path}: the values are not on the grid of {like.origin} "
                f"({scan.grid}, against {like.grid}); take them there with on(like.grid)"
            )
        scan = scan.placed(like.grid)
    check_replaceable(path, [scan] if like is None else [scan, like], overwrite)
    module = _BY_SUFFIX[suffix_of(path.name).lower()]
    template = next(files_of(scan if like is None else like), None)
    if template and (template.stored.format != module.NAME or template.grid != scan.grid):
        template = None
    if scan.dtype.kind != "f":
        scan, lowest, highest = values.narrowed(scan)
        if module in (tiff, pictures) and values.are_colours(scan, lowest, highest):
            module.write(path, values.as_colours(scan), template, colour=True)
            return
    elif scan.dtype == np.float16 and module in (nifti, tiff):
        scan = scan.mapped(np.asarray, dtype=np.float32)
    module.write(path, scan, template)


def check_replaceable(path: Path, inputs: list[Scan], overwrite: bool = False) -> None:
    """Refuses at once what `write_scan` would refuse after the work."""
    suffix = suffix_of(path.name).lower()
    if not suffix or _WRITTEN_AS.get(suffix, suffix) != suffix:
        raise ArgumentError(
            f"cannot write {path}: the name must end in .nii, .nii.gz, .tif, .png, .zarr, .h5 "
            "or .npy"
        )
    module = _BY_SUFFIX[suffix]
    for scan in inputs:
        check_not_read(path, scan.origin, [file.real_path for file in files_of(scan)])
    if module is zarr and path.is_dir():
        with file_errors("write", path):
            if not any(path.iterdir()):
                return
        if not zarr.recognises(path):
            raise FileError(f"cannot write {path}: it is a folder that holds other things")
    else:
        check_writable(path)
        if not has_content(path):
            return
    if not checks.flag("overwrite", overwrite) and not _is_marked(module, path):
        raise ArgumentError(
            f"writing to {path} would destroy a file that Lamella did not write; choose another "
            "name or folder, or delete that file"
        )


def _is_marked(module: Any, path: Path) -> bool:
    try:
        return _format_of(path) is module and bool(module.is_marked(path))
    except Exception:  # Damage may show as any error at all.
        return False


def _format_of(path: Path) -> Any:
    with reading(path):
        mode = path.stat().st_mode
    if stat.S_ISDIR(mode):
        if zarr.recognises(path):
            return zarr
        raise unreadable(path, "it is a folder without Zarr's zarr.json, .zarray or .zgroup")
    if not stat.S_ISREG(mode):
        raise FileError(f"cannot read {path}: it is a pipe or a device; save it as a file")
    with unzipped(path) as stream:
        start = stream.read(_START_BYTES)
    for module in (nifti, tiff, pictures, npy):
        if module.recognises(start):
            return module
    if is_hdf5(path):
        return hdf5
    kind = OTHER_FORMATS.get(".dcm" if start[128:132] == b"DICM" else path.suffix.lower())
    if start.startswith(b"version https://git-lfs"):
        kind = "only a pointer of Git LFS; fetch the file with 'git lfs pull'"
    if path.suffix.lower() == ".hdr":
        kind = "no NIfTI header. Analyze files do not say which side is left; save it as NIfTI"
    if path.suffix.lower() in (".csv", ".tsv", ".xlsx"):
        kind = "a table. Images take label maps, or their classes from a folder for each"
    unknown = "not a NIfTI, TIFF, PNG, JPEG, HDF5 or NumPy file, or is damaged"
    raise unreadable(path, f"it is {kind or unknown}" if start else "it is empty")
