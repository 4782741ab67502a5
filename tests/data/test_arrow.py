"""Parquet, Feather and NumPy files mean what pyarrow and NumPy make of them."""

import datetime
import gzip
import uuid
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.dataset
import pyarrow.parquet as pq
import pytest
from datafiles import public, values, whole

from lamella.core.errors import FileError, FormatError
from lamella.data import load
from lamella.data.readers import arrays


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def parquet(table):
    pq.write_table(table, "t", row_group_size=1)
    return "t"


def feather(table, writer=pa.ipc.new_file):
    with writer("t", table.schema, options=pa.ipc.IpcWriteOptions(compression="zstd")) as file:
        file.write_table(table, max_chunksize=1)
    return "t"


def stream(table):
    return feather(table, pa.ipc.new_stream)


def in_memory(table):
    return table


each_way = pytest.mark.parametrize("saved", [parquet, feather, stream, in_memory])

IMAGES = np.arange(48.0).reshape(2, 2, 3, 4)
FLAT = pa.FixedSizeListArray.from_arrays(IMAGES.ravel(), 24)
TENSOR = pa.fixed_shape_tensor(pa.float64(), (2, 3, 4), permutation=[2, 0, 1])
MOMENT = datetime.datetime(2020, 1, 1, 0, 0, 0, 123000)
TYPES = {
    "tensor": (pa.ExtensionArray.from_storage(TENSOR, FLAT), IMAGES.transpose(0, 3, 1, 2).tolist()),
    "bool8": (pa.ExtensionArray.from_storage(pa.bool8(), pa.array([-5, 0], pa.int8())), [1, 0]),
    "half": (pa.array(np.array([0.5, 2], "f2")), [0.5, 2]),
    "big": (pa.array([2**64 - 1, 1], pa.uint64()), [2**64 - 1, 1]),
    "price": (pa.array([Decimal("1.15"), Decimal("-0.07")]), [1.15, -0.07]),
    "count": (pa.array([Decimal(2**60 + 1), Decimal(2)]), [2**60 + 1, 2]),
    "coded": (pa.DictionaryArray.from_arrays([1, 0], [2.5, 7.0]), [7, 2.5]),
    "ms": (pa.array([MOMENT] * 2, pa.timestamp("ms")), [1577836800.123] * 2),
    "ns": (pa.array([MOMENT] * 2, pa.timestamp("ns", "Asia/Tokyo")), [1577836800.123] * 2),
    "day": (pa.array([datetime.date(1970, 1, 2), datetime.date.max]), [86400, 253402214400]),
    "clock": (pa.array([1500, 2], pa.time32("ms")), [1.5, 0.002]),
    "span": (pa.array([-1, 10**9 + 1], pa.duration("ns")), [-1e-9, 1.000000001]),
    "large": (pa.array([[1, 2], [3, 4]], pa.large_list(pa.int8())), [[1, 2], [3, 4]]),
    "view": (pa.array([[1, 2], [3, 4]], pa.list_view(pa.int8())), [[1, 2], [3, 4]]),
}


@each_way
def test_types_of_numbers(saved):
    # Older releases of pyarrow cannot write list views to Parquet.
    types = {name: TYPES[name] for name in TYPES if name != "view" or saved is not parquet}
    source = saved(pa.table({name: array for name, (array, _) in types.items()}))
    for name, (_, expected) in types.items():
        assert values(source, name) == expected, name


@each_way
def test_types_of_text(saved):
    words = ["b", "a", "b"]
    columns = {
        "view": pa.array(words, pa.string_view()),
        "bytes": pa.array(words, pa.binary()),
        "coded": pa.array(words).dictionary_encode(),
        "uuid": pa.array([uuid.UUID(word * 32).bytes for word in words], pa.uuid()),
    }
    source = saved(pa.table({"x": [1, 2, 3], **columns}))
    for name in columns:
        assert load(source, features="x", label=name).y.tolist() == [1, 0, 1]


@each_way
def test_nulls_at_every_level(saved):
    columns = {
        "record": [None, {"a": None}, {"a": 3}],
        "lists": [None, [1, None], [1, 2, 3]],
        "image": [None, [1, 2], [3, 4]],
        "inner": [[], [None, [1, 2]], [[3, 4]]],
        "when": pa.array([None, 1, 2], pa.timestamp("s")),
        "id": [None, 2**60 + 1, 1],
    }
    source = saved(pa.table(columns))
    assert values(source, "fill(record.a, -1)") == [-1, -1, 3]
    assert values(source, "fill(sum(lists), -1)") == [-1, -1, 6]
    assert values(source, "fill(image, 0)") == [[0, 0], [1, 2], [3, 4]]
    assert values(source, "sum(fill(inner, 10))") == [0, 23, 7]
    assert values(source, "fill(when, -1)") == [-1, 1, 2]
    for name, expected in {"lists": 3, "image": [2, 2]}.items():
        assert values(source, f"len({name})", cut=f"all(isfinite({name}))") == expected
        with pytest.raises(FormatError, match="row 0: a null list has no length"):
            load(source, features=f"len({name})")
    with pytest.raises(FormatError, match=f"{2**60 + 1} would be rounded"):
        load(source, features="fill(id, 0)")


@each_way
def test_a_column_that_cannot_be_read_says_why_and_blocks_no_other(saved):
    columns = {
        "map": (pa.array([[(1, 2)]], pa.map_(pa.int32(), pa.int32())), "'map' holds a map"),
        "png": ([b"\x89PNG"], "'png' holds bytes that are no text"),
        "uneven": ([[[1], [2, 3]]], "a list for each object.*per"),
        "deep": ([[[[1], [2, 3]]]], r"the inner ones have the lengths \[1, 2\]"),
        "fine": (pa.array([2**60 + 1], pa.timestamp("ns")), "more digits than a double holds"),
    }
    source = saved(pa.table({"a": [1.5]} | {name: item for name, (item, _) in columns.items()}))
    assert values(source, "a") == 1.5
    for name, (_, message) in columns.items():
        with pytest.raises(FormatError, match=message):
            load(source, features=name)
    with pytest.raises(FormatError, match="'map' holds a map.*name the features"):
        load(source)


@each_way
def test_a_table_with_no_rows_beside_one_with_some(saved):
    table = pa.table({"a": [[[1, 2]], [[3, 4]]], "b": TYPES["tensor"][0]})
    assert len(load(saved(table.slice(0, 0)), features={"a": "a", "b": "b"})) == 0


def test_public_files_agree_with_pyarrow():
    path = public("datapage_v2.snappy.parquet")
    expected = [sum(row) if row else -1 for row in pq.read_table(path)["e"].to_pylist()]
    assert values(path, "fill(sum(e), -1)") == expected
    path = public("nested_maps.snappy.parquet")
    assert values(path, "c") == pq.read_table(path)["c"].to_pylist()


def test_the_index_periods_and_intervals_of_pandas():
    months = pd.period_range("2020-01", periods=2, freq="M")
    columns = {"month": months, "day": months.asfreq("D", "start"), "bin": pd.interval_range(0, 2)}
    pd.DataFrame(columns, index=pd.Index([70, 50], name="run")).to_parquet("t")
    starts = [month.start_time.timestamp() for month in months]
    data = load("t")
    assert data.feature_names == ["month", "day", "bin.left", "bin.right"]
    assert data.x.T.tolist() == [starts, starts, [0, 1], [1, 2]]
    assert values("t", "run") == [70, 50]


@pytest.mark.parametrize("kind", ["parquet", "feather"])
def test_a_partitioned_folder_keeps_its_columns(kind, tmp_path):
    table = pa.table({"a": [1, 2, 3], "year": [9, 10, 10], "kind": ["a/b", "1", "a/b"]})
    options = {"partitioning": ["year", "kind"], "partitioning_flavor": "hive"}
    pyarrow.dataset.write_dataset(table, "rate=5/ds", format=kind, **options)
    (tmp_path / "rate=5/ds/_SUCCESS").touch()
    years = ["rate=5/ds/year=9", "rate=5/ds/year=10"]
    for source in ("rate=5/ds", "rate=5/ds/*/*/*", "rate=5/ds/year=*", "rate=5/ds/**", years):
        data = load(source, label="kind")
        assert data.x.tolist() == [[1, 9], [2, 10], [3, 10]]
        assert (data.classes, data.y.tolist()) == (("1", "a/b"), [1, 0, 1])
    assert values("rate=5/ds", "year", cut="kind == '1'") == 10
    # The folders that were spelt out are the same for all rows, and must not give the class away.
    assert load(years[1], label="kind").feature_names == ["a"]
    assert values(years[1], "year") == [10, 10]


def test_a_partition_of_nulls():
    pq.write_to_dataset(pa.table({"a": [1, 2], "n": [4, None]}), "ds", partition_cols=["n"])
    assert values("ds", "a + fill(n, 100)") == [5, 102]


def test_only_the_parts_of_one_data_set_are_joined(tmp_path):
    for folder, names in {"parts": ("part-0-4f", "part-1-a7"), "sets": ("train", "test")}.items():
        (tmp_path / folder).mkdir()
        for at, name in enumerate(names):
            pq.write_table(pa.table({"a": [at]}), f"{folder}/{name}.parquet")
    assert values("parts", "a") == [0, 1]
    with pytest.raises(FileError, match="is a folder.*test.parquet"):
        load("sets")


@pytest.mark.parametrize("unit", ["D", "s", "ms", "ns"])
def test_numpy_times_agree_whatever_their_unit(unit):
    days = np.array(["2021-03-04", "NaT"], f">M8[{unit}]")
    np.savez("t.npz", t=days, d=days - np.datetime64("2021-03-03"))
    assert values("t.npz", "fill(t, 0)") == [1614816000, 0]
    assert values("t.npz", "fill(d, 0)") == [86400, 0]


def test_records_in_an_archive_and_values_that_describe_it():
    jets = np.array([((1, 2), 3), ((4, 5), 6)], [("p", [("x", "f4"), ("y", ">f8")]), ("n", "i2")])
    np.savez("t.npz", jets=jets, version=3)
    data = load("t.npz")
    assert (data.feature_names, data.x.tolist()) == (
        ["jets.p.x", "jets.p.y", "jets.n"],
        [[1, 2, 3], [4, 5, 6]],
    )


@pytest.mark.filterwarnings("ignore:Stored array in format")
def test_wide_records_with_any_names_are_read_once(monkeypatch):
    table = np.arange(3000.0).reshape(3, 1000)
    np.save("t.npy", table.view([(f"η{at}", "f8") for at in range(1000)]).ravel())
    spans, span = [], arrays.Binary.span
    monkeypatch.setattr(arrays.Binary, "span", lambda *given: spans.append(1) or span(*given))
    data = load("t.npy", label=False)
    assert data.feature_names[-1] == "η999"
    np.testing.assert_equal(data.x, table)
    assert len(spans) == 1
    np.testing.assert_equal(whole(load("t.npy", label=False, memory=20_000), size=1), table)


def test_the_text_views_and_wide_integers_of_polars():
    polars = pytest.importorskip("polars")
    kinds = polars.Series(["u", "v", "u"], dtype=polars.Categorical)
    frame = polars.DataFrame({"kind": kinds, "jet": [{"tag": "b"}, None, {"tag": "c"}]})
    frame.write_ipc("t")
    assert values("t", "kind == 'v'") == [0, 1, 0]
    assert values("t", "fill(jet.tag == 'b', -1)") == [1, -1, 0]
    polars.DataFrame({"n": polars.Series([1], dtype=polars.Int128)}).write_ipc("t")
    with pytest.raises(FormatError, match="does not support .*64 bits"):
        load("t")


def test_the_far_dates_of_spark():
    days = [datetime.datetime(year, 1, 1, tzinfo=datetime.UTC) for year in (1, 2020, 9999)]
    pq.write_table(pa.table({"day": days}), "t", use_deprecated_int96_timestamps=True)
    assert values("t", "day") == [day.timestamp() for day in days]


def test_sound_files_of_other_kinds_are_not_called_damaged(tmp_path):
    packed = gzip.compress((tmp_path / parquet(pa.table({"a": [1]}))).read_bytes())
    for content, advice in {packed: "gunzip it", b"MATLAB 5.0 MAT-file\0": "-v7.3"}.items():
        (tmp_path / "t").write_bytes(content)
        with pytest.raises(FormatError, match=advice):
            load("t")
