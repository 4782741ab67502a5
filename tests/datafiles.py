"""Writes tables in each format with that format's own library."""

from pathlib import Path

import awkward as ak
import h5py
import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
import pytest
import uproot

from lamella.data import load

_PUBLIC = Path(__file__).parent.parent.parent / "shared" / "faults" / "files"


def _is_ragged(values):
    return isinstance(values, list)


def _for_root(values):
    return ak.Array(values) if _is_ragged(values) or values.dtype.kind == "U" else values


def _blocks(columns, chunk):
    count = len(next(iter(columns.values())))
    for start in range(0, count, chunk or count):
        yield {name: _for_root(item[start:][: chunk or count]) for name, item in columns.items()}


def tree(path, columns, chunk=None, name="events"):
    with (uproot.update if path.exists() else uproot.recreate)(path) as file:
        first, *rest = _blocks(columns, chunk)
        file.mktree(name, first)
        for block in rest:
            file[name].extend(block)


def rntuple(path, columns, chunk=None):
    with uproot.recreate(path) as file:
        first, *rest = _blocks(columns, chunk)
        ntuple = file.mkrntuple("events", first)
        for block in rest:
            ntuple.extend(block)


def hdf5(path, columns, chunk=None):
    with h5py.File(path, "w") as file:
        for name, values in columns.items():
            if _is_ragged(values):
                stored = file.create_dataset(name, len(values), h5py.vlen_dtype("f8"))
                for row, steps in enumerate(values):
                    stored[row] = steps
            elif values.dtype.kind == "U":
                file[name] = values.astype(object)
            else:
                file.create_dataset(name, data=values, chunks=chunk and (chunk, *values.shape[1:]))


def _arrow(columns):
    return pa.table({name: list(v) if _is_ragged(v) else v.tolist() for name, v in columns.items()})


def parquet(path, columns, chunk=None):
    pyarrow.parquet.write_table(_arrow(columns), path, row_group_size=chunk)


def csv(path, columns, chunk=None):
    pyarrow.csv.write_csv(_arrow(columns), path)


def npz(path, columns, chunk=None):
    with path.open("wb") as stream:
        np.savez(stream, **columns)


def records(path, columns, chunk=None):
    dtype = [(name, values.dtype, values.shape[1:]) for name, values in columns.items()]
    with path.open("wb") as stream:
        np.save(stream, np.rec.fromarrays(list(columns.values()), dtype))


WITH_SEQUENCES = [tree, rntuple, hdf5, parquet]
WITH_ARRAYS = [*WITH_SEQUENCES, npz, records]
ALL = [*WITH_ARRAYS, csv]


def public(name):
    """Other people's files, which are kept beside the repository."""
    if not (_PUBLIC / name).exists():
        pytest.skip(f"../shared/faults/files/{name} is not there")
    return _PUBLIC / name


def values(source, formula, **options):
    """Of one column or formula, as a list."""
    return load(source, features=[formula], label=False, **options).x.squeeze().tolist()


def whole(data, field="x", size=7, **options):
    """One field of all batches."""
    return np.concatenate([getattr(batch, field) for batch in data.batches(size, **options)])
