"""Writing named columns, such as predictions, batch by batch."""

import io
import itertools
import math
import re
import sys
import zipfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np

from lamella.core.atomic import replacing
from lamella.core.dtypes import Buffer
from lamella.core.errors import ArgumentError, ArgumentTypeError, ShapeError
from lamella.core.extras import require
from lamella.core.paths import as_path
from lamella.data.columns import PIECE_BYTES, Column, Joined
from lamella.data.derived import Derived
from lamella.data.memory import budget
from lamella.data.ragged import cells
from lamella.data.readers.arrow import pyarrow
from lamella.data.readers.table import NUMBER
from lamella.data.scratch import Scratch

Block = dict[str, Buffer]

_TREE = "predictions"


def write(target: Any, columns: Mapping[str, Any] | Iterable[Mapping[str, Any]]) -> None:
    """Writes a dict of arrays by name, or an iterable of such dicts, one for each batch.

    The suffix chooses .csv, .tsv, .parquet, .h5, .npy, .npz or .root ("out.root:tree" names the
    tree). "-" or a stream gets CSV. A file appears only once it is complete.
    """
    if not isinstance(columns, Iterable):
        raise ArgumentTypeError(f"expected a dict of arrays by name, got {type(columns).__name__}")
    blocks = _blocks([columns] if isinstance(columns, Mapping) else columns)
    if isinstance(target, str) and target == "-":
        sys.stdout.flush()
        # UTF-8 as in a file, whatever the locale. A notebook's output has no bytes beneath it.
        target = getattr(sys.stdout, "buffer", sys.stdout)
    if _takes_bytes(target):
        _csv(target, blocks)
    elif hasattr(target, "write"):
        target.writelines(_lines(blocks, ","))
    else:
        path, writer = _writer(target)
        with replacing(path) as stream:
            writer(stream, blocks)


def output_path(target: Any) -> Path:
    """The file that `write` would make. Raises if its format is unknown."""
    return _writer(target)[0]


def _takes_bytes(target: Any) -> bool:
    """Temporary files only wrap a stream, and show its mode."""
    plain = isinstance(target, io.RawIOBase | io.BufferedIOBase)
    return plain or (hasattr(target, "write") and "b" in str(getattr(target, "mode", "")))


def _writer(target: Any) -> tuple[Path, Callable[[IO[bytes], Iterator[Block]], None]]:
    path = as_path(target)
    if found := re.fullmatch(r"(.*\.root)(?::([^:]+))?", str(path), re.IGNORECASE | re.DOTALL):
        return Path(found[1]), lambda stream, blocks: _root(stream, blocks, found[2] or _TREE)
    if path.suffix.lower() not in _WRITERS:
        suffixes = ", ".join([*_WRITERS, ".root"])
        raise ArgumentError(f"cannot write {path}: the name must end in {suffixes}")
    return path, _WRITERS[path.suffix.lower()]


def _blocks(batches: Iterable[Any]) -> Iterator[Block]:
    """At least one, and each of about a piece's size, since small chunks are slow to read."""
    first: Block = {}
    waiting: list[Block] = []
    size = 0
    for batch in map(_checked, batches):
        first = first or {name: values[:0] for name, values in batch.items()}
        if _layout(batch) != _layout(first):
            raise ShapeError(f"a batch holds {_layout(batch)}, but the first held {_layout(first)}")
        count, total = len(next(iter(batch.values()))), sum(item.nbytes for item in batch.values())
        step = max(PIECE_BYTES * count // max(total, 1), 1)
        for start in range(0, max(count, 1), step):
            if size >= PIECE_BYTES:
                yield {name: np.concatenate([part[name] for part in waiting]) for name in first}
                waiting, size = [], 0
            # Copied, since the next batch may come in the same memory.
            waiting.append(
                {name: item[start : start + step].copy() for name, item in batch.items()}
            )
            size += sum(item.nbytes for item in waiting[-1].values())
    if not waiting:
        raise ArgumentError("there are no batches to write")
    yield {name: np.concatenate([part[name] for part in waiting]) for name in first}


def _checked(batch: Any) -> Block:
    if not isinstance(batch, Mapping) or not batch:
        raise ArgumentTypeError(f"expected a dict of arrays by name, got {type(batch).__name__}")
    block = {str(name): _array(name, values) for name, values in batch.items()}
    for name, values in block.items():
        if not name or values.dtype.kind not in ("biufU" if values.ndim == 1 else "biuf"):
            raise ArgumentTypeError(
                f"a column needs a name, and numbers or one text a row; {name!r} has {values.dtype}"
            )
    counts = {name: values.shape[:1] for name, values in block.items()}
    if len(set(counts.values())) > 1 or () in counts.values():
        raise ShapeError(f"all columns must have one row per sample, got {counts}")
    return block


def _array(name: object, values: Any) -> Buffer:
    try:
        return np.asarray(values)
    except ValueError:
        raise ShapeError(f"all rows of {name!r} must have one shape; pad them") from None


def _layout(block: Block) -> dict[str, str]:
    return {
        name: "text" if values.dtype.kind == "U" else f"{values.dtype}{list(values.shape[1:])}"
        for name, values in block.items()
    }


def _lines(blocks: Iterator[Block], delimiter: str) -> Iterator[str]:
    for index, block in enumerate(blocks):
        if not index:
            names = [
                "_".join([name, *map(str, cell)]) if math.prod(values.shape[1:]) > 1 else name
                for name, values in block.items()
                for cell in np.ndindex(values.shape[1:])
            ]
            yield delimiter.join(map(_as_text, names)) + "\n"
        columns = []
        for values in block.values():
            for column in values.reshape(len(values), math.prod(values.shape[1:])).T:
                # NumPy prints the fewest digits that read back as the same bits.
                texts = column.astype(str).tolist()
                columns.append(map(_as_text if values.dtype.kind == "U" else _as_number, texts))
        yield "".join(delimiter.join(row) + "\n" for row in zip(*columns, strict=True))


def _as_number(text: str) -> str:
    return text.removesuffix(".0")


def _as_text(text: str) -> str:
    """A cell that no spreadsheet takes for a formula, whichever delimiter it splits at."""
    plain_number = NUMBER.fullmatch(text) and text[-1].isdigit()
    if text.lstrip().startswith(("=", "+", "-", "@")) and not plain_number:
        text = f"'{text}"
    if not text or re.search(r'[",;\t\r\n]|^#', text):
        return '"' + text.replace('"', '""') + '"'
    return text


def _csv(stream: IO[bytes], blocks: Iterator[Block], delimiter: str = ",") -> None:
    for text in _lines(blocks, delimiter):
        stream.write(text.encode())


def _parquet(stream: IO[bytes], blocks: Iterator[Block]) -> None:
    arrow = pyarrow()

    def nested(values: Buffer) -> Any:
        array = arrow.array(values.ravel())
        for extent in reversed(values.shape[1:]):
            array = arrow.FixedSizeListArray.from_arrays(array, extent)
        return array

    tables = (arrow.table({name: nested(item) for name, item in block.items()}) for block in blocks)
    first = next(tables)
    with pyarrow(".parquet").ParquetWriter(stream, first.schema) as file:
        for table in itertools.chain([first], tables):
            file.write_table(table)


def _hdf5(stream: IO[bytes], blocks: Iterator[Block]) -> None:
    h5py = require("h5py", "hdf5", "writing HDF5")
    with h5py.File(stream, "w", track_order=True) as file:
        for block in blocks:
            for name, values in _renamed(block, r"/|^\.$").items():
                text, extents = values.dtype.kind == "U", values.shape[1:]
                if name not in file:
                    dtype = h5py.string_dtype() if text else values.dtype
                    chunks = (max(len(values), 1), *extents)
                    file.create_dataset(
                        name, (0, *extents), dtype, maxshape=(None, *extents), chunks=chunks
                    )
                start = len(file[name])
                file[name].resize(start + len(values), 0)
                file[name][start:] = values.astype(object) if text else values


def _root(stream: IO[bytes], blocks: Iterator[Block], name: str) -> None:
    uproot, awkward = (require(module, "root", "writing ROOT") for module in ("uproot", "awkward"))
    # uproot closes the stream that it is given, and ours has yet to be synced.
    with open(stream.fileno(), "r+b", closefd=False) as own, uproot.recreate(own) as file:
        for index, block in enumerate(blocks):
            branches = _renamed(block, r"[/:\[\]]")
            if not index:
                types = {
                    branch: "string"
                    if item.dtype.kind == "U"
                    else np.dtype((item.dtype, item.shape[1:]))
                    for branch, item in branches.items()
                }
                tree = file.mktree(name, types)
            if len(next(iter(block.values()))):
                tree.extend(
                    {k: awkward.Array(v) if v.dtype.kind == "U" else v for k, v in branches.items()}
                )


def _renamed(block: Block, reserved: str) -> Block:
    """With an underscore for each character that means something else to the format."""
    renamed = {re.sub(reserved, "_", name): values for name, values in block.items()}
    if len(renamed) < len(block):
        raise ArgumentError(f"this format cannot tell all of the names {list(block)} apart")
    return renamed


def _npy(stream: IO[bytes], blocks: Iterator[Block]) -> None:
    """One column is a plain array, and several are a record array."""
    columns = _collected(blocks)
    dtype = np.dtype([(name, item.dtype, item.sample_shape) for name, item in columns.items()])

    def records(*parts: Buffer) -> Buffer:
        rows = np.empty(len(parts[0]), dtype)
        for name, values in zip(columns, parts, strict=True):
            rows[name] = values
        return rows

    parts = list(columns.values())
    _write_array(stream, parts[0] if len(parts) == 1 else Derived(parts, records))


def _npz(stream: IO[bytes], blocks: Iterator[Block]) -> None:
    with zipfile.ZipFile(stream, "w") as archive:
        for name, column in _collected(_renamed(block, "/") for block in blocks).items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                _write_array(member, column)


def _collected(blocks: Iterable[Block]) -> dict[str, Column]:
    """NumPy's header comes first, and needs the number of rows and the width of text."""
    scratch = Scratch(budget(None) // 4)
    parts: dict[str, list[Column]] = {}
    for block in blocks:
        for name, values in block.items():
            parts.setdefault(name, []).append(scratch.keep(values, "the results"))
    return {name: Joined(columns) for name, columns in parts.items()}


def _write_array(stream: IO[bytes], column: Column) -> None:
    npy: Any = np.lib.format
    header = {
        "descr": npy.dtype_to_descr(column.dtype),
        "fortran_order": False,
        "shape": column.shape,
    }
    # NumPy's own function writes Latin-1, which cannot spell every name.
    text = ascii(header).encode()
    text += b" " * (-(len(text) + 13) % 64) + b"\n"
    stream.write(npy.magic(2, 0) + len(text).to_bytes(4, "little") + text)
    for piece in column.pieces():
        stream.write(cells(piece).tobytes())


_WRITERS: dict[str, Callable[[IO[bytes], Iterator[Block]], None]] = {
    ".csv": _csv,
    ".tsv": lambda stream, blocks: _csv(stream, blocks, "\t"),
    ".parquet": _parquet,
    ".h5": _hdf5,
    ".hdf5": _hdf5,
    ".npy": _npy,
    ".npz": _npz,
}
