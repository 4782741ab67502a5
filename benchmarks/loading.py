"""The time that `lm.data.load` takes against the number of columns, beside each format's library.

    python -m benchmarks.loading

Both read every column into one array. If the time is in proportion to the columns, the time for
each column stays the same down the table.
"""

import argparse
import tempfile
import time
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
import uproot

import lamella as lm

#: uproot takes time in proportion to the square of the branches to write a tree.
MOST_BRANCHES = 2000


def as_csv(columns, folder):
    path = folder / "table.csv"
    pa.csv.write_csv(pa.table(columns), path)
    return path, lambda: pa.csv.read_csv(path, pa.csv.ReadOptions(use_threads=False)).columns


def as_parquet(columns, folder):
    path = folder / "table.parquet"
    pa.parquet.write_table(pa.table(columns), path)
    return path, lambda: pa.parquet.ParquetFile(path).read(use_threads=False).columns


def as_hdf5(columns, folder):
    path = folder / "table.h5"
    with h5py.File(path, "w", track_order=True) as file:
        file.update(columns)

    def read():
        with h5py.File(path) as file:
            return [values[:] for values in file.values()]

    return path, read


def as_root(columns, folder):
    path = folder / "table.root"
    with uproot.recreate(path) as file:
        file.mktree("table", dict.fromkeys(columns, "f8")).extend(columns)

    def read():
        with uproot.open(path) as file:
            return [branch.array(library="np") for branch in file["table"].branches]

    return path, read


def as_npz(columns, folder):
    path = folder / "table.npz"
    np.savez(path, **columns)

    def read():
        with np.load(path) as file:
            return list(file.values())

    return path, read


def as_frame(columns, folder):
    frame = pd.DataFrame(columns)
    return frame, lambda: [frame[name] for name in frame]


#: Each saves the columns, and gives the source and the library's own way to read them.
FORMATS = {
    "csv": ("pyarrow", as_csv),
    "parquet": ("pyarrow", as_parquet),
    "hdf5": ("h5py", as_hdf5),
    "root": ("uproot", as_root),
    "npz": ("NumPy", as_npz),
    "frame": ("pandas", as_frame),
}


def measure(save, values, repeats):
    """The least seconds of Lamella and of the library, which take turns."""
    with tempfile.TemporaryDirectory() as folder:
        source, read = save({f"gene{at}": row for at, row in enumerate(values)}, Path(folder))
        readers = (lambda: lm.data.load(source).x, lambda: np.column_stack(read()))
        seconds = np.empty((repeats, len(readers)))
        for repeat, reader in np.ndindex(seconds.shape):
            start = time.perf_counter()
            result = readers[reader]()
            seconds[repeat, reader] = time.perf_counter() - start
            np.testing.assert_array_equal(result, values.T)
    return seconds.min(axis=0)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--columns", type=int, nargs="+", default=[500, 2000, 20_000])
    parser.add_argument("--rows", type=int, default=100)
    parser.add_argument("--formats", nargs="+", choices=FORMATS, default=list(FORMATS))
    parser.add_argument("--repeats", type=int, default=2)
    options = parser.parse_args()
    print(f"{options.rows:,} rows of float64\n")
    print("| Source | Columns | Seconds | µs a column | Library | Its seconds | Ratio |")
    print("|---|---|---|---|---|---|---|")
    for name in options.formats:
        library, save = FORMATS[name]
        for count in options.columns:
            if name == "root" and count > MOST_BRANCHES:
                continue
            values = np.random.default_rng(0).normal(size=(count, options.rows))
            ours, theirs = measure(save, values, options.repeats)
            print(
                f"| {name} | {count:,} | {ours:.2f} | {ours / count * 1e6:.0f} | {library} "
                f"| {theirs:.2f} | {ours / theirs:.1f} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
