"""Writing named columns, such as predictions, batch by batch."""

import io
import itertools
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from lamella.core import checks
from lamella.core.array_files import HDF5_SUFFIXES, distinct
from lamella.core.atomic import check_writable
from lamella.core.dtypes import Buffer
from lamella.core.errors import ArgumentError, ArgumentTypeError, ShapeError
from lamella.core.overwriting import DATA, Destination, check_not_read, files_behind
from lamella.core.paths import as_path
from lamella.data.columns import PIECE_BYTES
from lamella.data.ragged import Ragged, Values, cells, joined
from lamella.data.writers import Block, arrays, parquet, root, text

#: It is given a block of no rows first, so that it can refuse before the others are computed.
Writer = Callable[[Destination, Block, Iterator[Block]], None]

_TREE = "predictions"
_WRITERS: dict[str, Writer] = {
    ".csv": partial(text.write, delimiter=","),
    ".tsv": partial(text.write, delimiter="\t"),
    ".parquet": parquet.write,
    **dict.fromkeys(HDF5_SUFFIXES, arrays.write_hdf5),
    ".npy": arrays.write_npy,
    ".npz": arrays.write_npz,
}


def write(
    target: Any,
    columns: Mapping[str, Any] | Iterable[Mapping[str, Any]],
    *,
    overwrite: bool = False,
) -> None:
    """Writes a dict of arrays by name, or an iterable of such dicts, one for each batch.

    The suffix chooses .csv, .tsv, .parquet, .h5, .npy, .npz or .root ("out.root:tree" names the
    tree). "-" or a stream gets CSV. A file changes only once it is complete. ROOT, HDF5 and .npz
    files keep what else they hold. A table with other columns is replaced only with `overwrite`.
    """
    if not isinstance(columns, Iterable):
        raise ArgumentTypeError(f"expected a dict of arrays by name, got {type(columns).__name__}")
    batches = [columns] if isinstance(columns, Mapping) else columns
    write_marked(target, batches, DATA, checks.flag("overwrite", overwrite))


def write_marked(
    target: Any, batches: Iterable[Any], mark: str, overwrite: bool, *, joined: bool = False
) -> None:
    """`write`, with the settings of a `Destination`."""
    if isinstance(target, str) and target == "-":
        sys.stdout.flush()
        # UTF-8 as in a file, whatever the locale. A notebook's output has no bytes beneath it.
        stream = getattr(sys.stdout, "buffer", sys.stdout)
        _write_lines(stream, map(text.for_the_terminal, text.lines(*_peeked(batches), ",")))
    elif hasattr(target, "write"):
        _write_lines(target, text.lines(*_peeked(batches), ","))
    else:
        path, tree = output_location(target)
        writer = partial(root.write, name=tree) if tree else _WRITERS[path.suffix.lower()]
        check_writable(path)
        destination = Destination(path, mark, overwrite, "overwrite=True", joined)
        writer(destination, *_peeked(_not_read_from(path, batches)))


def output_location(target: Any) -> tuple[Path, str | None]:
    """The file that `write` would write, and the tree in it. Raises if its format is unknown."""
    path = as_path(target)
    if found := re.fullmatch(r"(.*\.root)(?::([^:;]+))?", str(path), re.IGNORECASE | re.DOTALL):
        return Path(found[1]), (found[2] or "").strip("/") or _TREE
    if path.suffix.lower() not in _WRITERS:
        suffixes = ", ".join([*_WRITERS, ".root"])
        raise ArgumentError(f"cannot write {path}: the name must end in {suffixes}")
    return path, None


def _write_lines(stream: Any, lines: Iterator[str]) -> None:
    # Temporary files only wrap a stream, and show its mode.
    plain = isinstance(stream, io.RawIOBase | io.BufferedIOBase)
    takes_bytes = plain or "b" in str(getattr(stream, "mode", ""))
    for line in lines:
        stream.write(line.encode() if takes_bytes else line)


def _not_read_from(path: Path, batches: Iterable[Any]) -> Iterator[Any]:
    for batch in batches:
        if isinstance(batch, Mapping):
            check_not_read(path, "the data that it is given", files_behind(batch.values()))
        yield batch


def _peeked(batches: Iterable[Any]) -> tuple[Block, Iterator[Block]]:
    """The columns with no rows, for which only the first batch is needed, and all the rows."""
    checked = map(_checked, batches)
    if (first := next(checked, None)) is None:
        raise ArgumentError("there are no batches to write")
    empty = {name: _copied(values, slice(0)) for name, values in first.items()}
    return empty, _blocks(empty, itertools.chain([first], checked))


def _blocks(first: Block, batches: Iterable[Block]) -> Iterator[Block]:
    """At least one, and each of about a piece's size, since small chunks are slow to read."""
    waiting: list[Block] = []
    size = 0
    for batch in batches:
        if _layout(batch) != _layout(first):
            raise ShapeError(f"a batch holds {_layout(batch)}, but the first held {_layout(first)}")
        count, total = len(next(iter(batch.values()))), _size(batch)
        step = max(PIECE_BYTES * count // max(total, 1), 1)
        for start in range(0, max(count, 1), step):
            if size >= PIECE_BYTES:
                yield {name: joined([part[name] for part in waiting]) for name in first}
                waiting, size = [], 0
            # Copied, since the next batch may come in the same memory.
            rows = slice(start, start + step)
            waiting.append({name: _copied(values, rows) for name, values in batch.items()})
            size += _size(waiting[-1])
    yield {name: joined([part[name] for part in waiting]) for name in first}


def _copied(values: Values, rows: slice) -> Values:
    return values[np.arange(*rows.indices(len(values)))]


def _size(block: Block) -> int:
    lengths = (values.lengths for values in block.values() if isinstance(values, Ragged))
    return sum(array.nbytes for array in (*map(cells, block.values()), *lengths))


def _checked(batch: Any) -> Block:
    if not isinstance(batch, Mapping) or not batch:
        raise ArgumentTypeError(f"expected a dict of arrays by name, got {type(batch).__name__}")
    block = {
        name: _array(name, values)
        for name, values in zip(distinct(list(map(str, batch))), batch.values(), strict=True)
    }
    for name, values in block.items():
        kinds = "biufUMm" if isinstance(values, Ragged) or values.ndim == 1 else "biuf"
        if not name or values.dtype.kind not in kinds:
            raise ArgumentTypeError(
                f"a column needs a name, and numbers or one text a row; {name!r} has {values.dtype}"
            )
        if not _is_unicode(name, cells(values)):
            raise ArgumentError(f"{name!r} has bytes that were never decoded; give it as text")
        if 0 in values.shape[1:]:
            raise ShapeError(f"the rows of {name!r} are empty: it has the shape {values.shape}")
    counts = {name: values.shape[:1] for name, values in block.items()}
    if len(set(counts.values())) > 1 or () in counts.values():
        raise ShapeError(f"all columns must have one row per sample, got {counts}")
    return block


def _is_unicode(name: str, values: Buffer) -> bool:
    """Python keeps such bytes, as of a file's name, in surrogates, which UTF-8 cannot spell."""
    texts = values.ravel().tolist() if values.dtype.kind == "U" else []
    return not re.search("[\ud800-\udfff]", "".join([name, *texts]))


def _array(name: str, values: Any) -> Values:
    if isinstance(values, Ragged):
        return values
    if np.ma.is_masked(values):  # What lies beneath the mask would pass for data.
        raise ArgumentTypeError(f"{name!r} has masked cells: give them values with .filled() first")
    try:
        array = np.asarray(values)
    except ValueError:
        raise ShapeError(f"all rows of {name!r} must have one shape; pad them") from None
    if array.dtype.kind in "OT" and all(isinstance(cell, str) for cell in array.flat):
        return np.array(array.tolist(), str)  # As pandas holds text.
    if isinstance(values, list | tuple) and array.dtype.kind == "f":
        return _exact(name, values, array)
    return array.astype(array.dtype.newbyteorder("="), copy=False)


def _exact(name: str, given: Any, floats: Buffer) -> Buffer:
    """NumPy makes floats of a list with integers on both sides of 2**63, and rounds them."""
    if not (abs(floats) >= np.float64(2**53)).any():
        return floats
    objects = np.array(given, object)
    whole = [int(cell) for cell in objects.flat if isinstance(cell, int | np.integer)]
    if len(whole) == objects.size and min(whole) >= 0:
        return objects.astype(np.uint64)
    if any(float(cell) != cell for cell in whole):
        raise ArgumentTypeError(f"no one type holds the numbers of {name!r} exactly; give an array")
    return floats


def _layout(block: Block) -> dict[str, str]:
    return {
        name: "text" if values.dtype.kind == "U" else f"{values.dtype}{list(values.shape[1:])}"
        for name, values in block.items()
    }
