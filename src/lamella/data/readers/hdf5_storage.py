"""Where the bytes of an HDF5 data set lie. In place of those that are lost, HDF5 gives zeros."""

import os
from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from lamella.core.dtypes import Buffer
from lamella.core.extras import require
from lamella.data.table import UnreadableError, refuse

_DEEPEST_NESTING = 16
#: Blosc, SZ, SZ3 and SPERR take it on trust that they have so many parameters, and crash without.
_FEWEST_PARAMETERS = {32001: 4, 32017: 1, 32024: 1, 32028: 1}


def h5py() -> Any:
    return require("h5py", "hdf5", "reading HDF5")


class Filter(NamedTuple):
    number: int
    #: For messages.
    name: str
    parameters: tuple[int, ...]


def filters(values: Any) -> Iterator[Filter]:
    settings = values.id.get_create_plist()
    for index in range(settings.get_nfilters()):
        number, _, parameters, description = settings.get_filter(index)
        name = description.decode(errors="replace").partition(";")[0]
        yield Filter(number, f"{name} (number {number})".strip(), parameters)


def checked_storage(values: Any, depth: int = 0) -> set[Path]:
    """The other files that hold its values. Refuses a data set that cannot be read in full."""
    for number, name, parameters in filters(values):
        if not h5py().h5z.filter_avail(number):
            require("hdf5plugin", "hdf5", f"the HDF5 filter {name}")  # It registers its filters.
        if not h5py().h5z.filter_avail(number):
            refuse(
                f"needs the filter {name}, which neither h5py nor hdf5plugin has; "
                "put its plugin in a folder on HDF5_PLUGIN_PATH"
            )
        if len(parameters) < _FEWEST_PARAMETERS.get(number, 0):
            refuse(
                f"names the filter {name} but lacks its parameters; "
                "write it again, with hdf5plugin imported"
            )
    if values.is_virtual:
        if depth > _DEEPEST_NESTING:
            refuse(f"is virtual, and its sources nest more than {_DEEPEST_NESTING} deep")
        return _virtual_sources(values, depth)
    return _raw_files(values) if values.external else set()


def check_were_read(sources: set[Path]) -> None:
    """After a read. HDF5 keeps each source open, and passes over one that it cannot open."""
    for source in sources:
        if not source.exists():
            refuse(f"has values in {source}, which is gone")
    try:
        if sources:
            os.close(os.open(os.devnull, os.O_RDONLY))
    except OSError:
        refuse(f"lies in {len(sources):,} files, more than may be open at once; raise ulimit -n")


def _raw_files(values: Any) -> set[Path]:
    folder = Path(os.fsdecode(values.id.get_access_plist().get_efile_prefix()))
    left, paths = values.size * values.id.get_type().get_size(), set()
    for name, offset, size in values.external:
        if not (size := min(size, left)):
            continue
        path, left = (folder / name).absolute(), left - size
        if not path.is_file():
            refuse(f"keeps its values in {path}, which is not there")
        if (lacking := offset + size - path.stat().st_size) > 0:
            refuse(f"keeps its values in {path}, which is {lacking:,} bytes too short")
        paths.add(path)
    return paths


def _mappings(values: Any) -> Iterator[tuple[str, str, list[tuple[Any, Any]]]]:
    """Each source's file and name, with the pairs of what it fills and what is taken from it."""
    settings = values.id.get_create_plist()
    mappings: dict[tuple[str, str], list[int]] = {}
    for index in range(settings.get_virtual_count()):
        names = (settings.get_virtual_filename(index), settings.get_virtual_dsetname(index))
        # A %b numbers the sources, and the data set ends with the last one that exists.
        if settings.get_virtual_vspace(index).get_select_type() != h5py().h5s.SEL_NONE and (
            "%b" not in "".join(names).replace("%%", "")
        ):
            file_name, name = (text.replace("%%", "%") for text in names)
            mappings.setdefault((file_name, name), []).append(index)
    for (file_name, name), indices in mappings.items():
        spaces = [
            (settings.get_virtual_vspace(i), settings.get_virtual_srcspace(i)) for i in indices
        ]
        yield file_name, name, spaces


def mapped_rows(values: Any) -> Iterator[tuple[Path, int, Buffer]]:
    """Of a virtual data set: each source's file and address, and which rows show which of its."""
    for file_name, name, spaces in _mappings(values):
        path = Path(values.file.filename) if file_name == "." else _source_file(values, file_name)
        with nullcontext(values.file) if file_name == "." else h5py().File(path, "r") as file:
            shape, address = file[name].shape, h5py().h5o.get_info(file[name].id).addr
        pairs = []
        for target, selection in spaces:
            if shape and not _is_unlimited(target):
                shown, stored = _rows(target, values.shape[0]), _rows(selection, shape[0])
                # One row may show a whole source, as where each file is an image.
                if len(shown) == len(stored) or (len(shown), len(stored)) == (1, shape[0]):
                    pairs.append(np.stack(np.broadcast_arrays(shown, stored)))
        if pairs:
            yield path, address, np.concatenate(pairs, 1)


def _rows(space: Any, count: int) -> Buffer:
    if space.get_select_type() != h5py().h5s.SEL_HYPERSLABS:
        return np.arange(count)
    if space.is_regular_hyperslab():
        start, stride, blocks, size = (each[0] for each in space.get_regular_hyperslab())
        return np.ravel(np.add.outer(start + stride * np.arange(blocks), np.arange(size)))
    ends = space.get_select_hyper_blocklist()[:, :, 0].tolist()
    return np.unique([row for first, last in ends for row in range(first, last + 1)])


def _virtual_sources(values: Any, depth: int) -> set[Path]:
    paths = set()
    for file_name, name, spaces in _mappings(values):
        try:
            if file_name == ".":
                paths |= _checked_source(values.file, name, spaces, depth)
                continue
            path = _source_file(values, file_name)
            with h5py().File(path, "r") as file:
                paths |= {path, *_checked_source(file, name, spaces, depth)}
        except (UnreadableError, OSError) as error:
            cause = error if isinstance(error, UnreadableError) else f"does not open ({error})"
            refuse(f"is virtual, and its source {file_name}:{name} {cause}")
    return paths


def _source_file(values: Any, name: str) -> Path:
    """The first of the places where HDF5 looks."""
    path, own = Path(name), Path(values.file.filename)
    prefixes = os.environ.get("HDF5_VDS_PREFIX", "").split(os.pathsep)
    prefixes.append(os.fsdecode(values.id.get_access_plist().get_virtual_prefix()))
    folders = [*map(Path, filter(None, prefixes)), own.parent, Path(), own.resolve().parent]
    places = [folder / (path.name if path.is_absolute() else path) for folder in folders]
    for place in [path, *places] if path.is_absolute() else places:
        if place.is_file():
            return place.absolute()
    refuse(f"is not there; put it back, or into {own.parent}")


def _checked_source(file: Any, name: str, spaces: list[tuple[Any, Any]], depth: int) -> set[Path]:
    source, h5s = file.get(name), h5py().h5s
    if getattr(source, "shape", None) is None:
        refuse("is no data set of that file")
    for target, selection in spaces:
        if _is_unlimited(target):
            continue
        if selection.get_select_type() == h5s.SEL_ALL:
            fitting = source.size == target.get_select_npoints()
        else:
            last = selection.get_select_bounds()[1]
            fitting = len(last) == source.ndim and all(map(int.__lt__, last, source.shape))
        if not fitting:
            refuse(f"has the shape {source.shape}, which does not fit the part that it is to fill")
    return checked_storage(source, depth + 1)


def _is_unlimited(space: Any) -> bool:
    """Such a part grows with its source."""
    h5s = h5py().h5s
    if space.get_select_type() != h5s.SEL_HYPERSLABS or not space.is_regular_hyperslab():
        return False
    _, _, counts, blocks = space.get_regular_hyperslab()
    return h5s.UNLIMITED in (*counts, *blocks)
